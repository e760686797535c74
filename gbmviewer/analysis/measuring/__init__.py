"""Sizes, statistics and agreement of masks."""
