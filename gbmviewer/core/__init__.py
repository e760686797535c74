"""Geometry, images, masks and errors: the types that every other layer uses."""
