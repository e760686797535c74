"""Enhancing tumour from drawn lines."""
