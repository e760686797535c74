"""Importing images into a project from a table, a DICOM tree or a tree of image files."""
