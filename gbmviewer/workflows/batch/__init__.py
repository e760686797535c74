"""Unattended computation of a project's missing and stale results."""
