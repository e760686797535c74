"""Separation of the head from the surrounding air."""

import numpy as np
from scipy import ndimage

from gbmviewer.analysis.editing.operations import dilate_mask, erode_mask, keep_largest_island
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

_COARSE_VOXEL_MM = 2.0
_BRIDGE_MM = 6.0


def is_foreground(values: np.ndarray, volume: Volume, fraction: float = 0.1) -> np.ndarray:
    """Return which `values` are neither `volume`'s padding nor in the lowest `fraction` of its range."""
    low, high = np.percentile(volume.sample, (0.5, 99)) if volume.sample.size else (0, 0)
    return (values > low + fraction * (high - low)) & (values != volume.data.flat[0])


def estimate_brain_outline(volume: Volume) -> Mask:
    """Return the brain's outline, good enough for orientation in 3D but not for measuring.

    The skull is dark, so eroding the bright tissue breaks the bridges between brain and scalp.
    """
    steps = np.maximum(1, np.round(_COARSE_VOXEL_MM / volume.grid.spacing_mm))
    grid = Grid(tuple(np.ceil(volume.grid.shape / steps)), volume.grid.affine @ np.diag([*steps, 1]))
    head = Mask.of(grid, is_foreground(resample(volume, grid), volume, 0.2))
    core = keep_largest_island(erode_mask(head, _BRIDGE_MM))
    brain = erode_mask(dilate_mask(dilate_mask(core, _BRIDGE_MM + 1) & head, _BRIDGE_MM), _BRIDGE_MM)
    return Mask.of(grid, ndimage.binary_fill_holes(brain.voxels), brain.box) if brain else head
