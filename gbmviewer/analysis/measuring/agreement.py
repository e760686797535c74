"""How well two masks agree, as between two readers."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample_mask


@dataclass(frozen=True)
class Agreement:
    dice: float
    """1 when both are empty: the readers agree that there is no tumour."""
    hausdorff95_mm: float
    """The larger of the two directed 95th percentiles between surface voxels. NaN if just one is empty."""
    volume_difference_ml: float
    """The volume of the second mask minus that of the first."""


def _get_surface_points_mm(mask: Mask) -> np.ndarray:
    return Mask.of(mask.grid, mask.voxels & ~ndimage.binary_erosion(mask.voxels), mask.box).get_points_mm()


def compute_dice(first: Mask, second: Mask) -> float:
    """Return the Dice coefficient, with the overlap counted on the finer of the two grids."""
    if not first or not second:
        return float(not first and not second)
    fine, coarse = sorted((first, second), key=lambda mask: mask.grid.voxel_ml)
    overlap_ml = (fine & resample_mask(coarse, fine.grid)).volume_ml
    return min(1.0, 2 * overlap_ml / (first.volume_ml + second.volume_ml))


def compare_masks(first: Mask, second: Mask) -> Agreement:
    """Measure the agreement of two masks.

    Parameters
    ----------
    first, second : Mask
        Masks in the same RAS space, on any grids.

    Returns
    -------
    Agreement
        `dice` from 0 to 1, `hausdorff95_mm` in mm, and `volume_difference_ml` (second minus first) in
        ml.
    """
    distance_mm = float("nan") if first or second else 0.0
    if first and second:
        surfaces = _get_surface_points_mm(first), _get_surface_points_mm(second)
        distance_mm = max(np.percentile(KDTree(b).query(a)[0], 95) for a, b in (surfaces, surfaces[::-1]))
    return Agreement(compute_dice(first, second), float(distance_mm), second.volume_ml - first.volume_ml)
