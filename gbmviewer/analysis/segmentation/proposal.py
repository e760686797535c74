"""The input and the results of line-seeded segmentation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from gbmviewer.core.mask import Mask


@dataclass(frozen=True, eq=False)
class Line:
    """A line drawn on an image.

    Parameters
    ----------
    start_mm, end_mm : numpy.ndarray
        Its ends, each of shape (3,), in scanner RAS millimetres.
    """

    start_mm: np.ndarray
    end_mm: np.ndarray

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(self.end_mm - self.start_mm))


@dataclass(frozen=True, eq=False)
class SegmentationResult:
    """A mask on the image's grid, the intensity that all its voxels exceed, and warnings such as a leak."""

    mask: Mask
    threshold: float
    warnings: tuple[str, ...] = ()


class Proposal(ABC):
    """The slow part of a segmentation, computed once so that its threshold can be dragged."""

    threshold: float
    """The method's own choice, in the image's intensities."""

    @abstractmethod
    def apply_threshold(self, threshold: float) -> SegmentationResult:
        """Return the result at any `threshold`. It may be empty, and an extreme value raises nothing."""
