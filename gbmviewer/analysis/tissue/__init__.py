"""The head, the brain, and the tissues within it."""

from gbmviewer.analysis.tissue.head import estimate_brain_outline, is_foreground

__all__ = ["estimate_brain_outline", "is_foreground"]
