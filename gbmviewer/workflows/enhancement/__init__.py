"""Training and applying the model of new enhancement."""
