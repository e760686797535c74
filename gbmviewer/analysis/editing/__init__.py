"""Shapes and operations for correcting a mask. Sizes are in millimetres."""
