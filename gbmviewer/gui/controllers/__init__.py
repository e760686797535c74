"""Controllers: the use cases that the widgets and actions invoke."""
