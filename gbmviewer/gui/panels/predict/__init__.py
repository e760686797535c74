"""The Predict panel. Its jobs import the workflows, so that pandas and SciPy load in the background."""
