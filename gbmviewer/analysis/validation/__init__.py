"""Classifier validation: metrics, patient folds and confidence intervals."""
