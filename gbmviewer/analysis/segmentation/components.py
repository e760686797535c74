"""Connected components of lesions."""

import numpy as np
from scipy import ndimage

from gbmviewer.core.grid import get_box_shape, pad_box
from gbmviewer.core.mask import find_bounding_box


def dilate_mask(voxels: np.ndarray, radius: int | np.ndarray) -> np.ndarray:
    """Dilate a boolean array by a box of `radius` voxels, which may differ between the axes."""
    dilated = voxels.copy(order="K")
    for axis, step_count in enumerate(np.broadcast_to(radius, 3)):
        rows = np.moveaxis(dilated, axis, 0)
        for _ in range(step_count):
            rows[1:] |= rows[:-1]
            rows[:-1] |= rows[1:]
    return dilated


def label_components(voxels: np.ndarray, radius: int | np.ndarray = 1) -> tuple[np.ndarray, int]:
    """Label `voxels` after dilating them by `radius`, so that the fragments of one lesion share a label."""
    labels, extent = np.zeros(voxels.shape, np.int32), find_bounding_box(voxels)
    if 0 in get_box_shape(extent):
        return labels, 0
    box = pad_box(extent, radius, voxels.shape)
    labels[box], count = ndimage.label(dilate_mask(voxels[box], radius))
    return labels, count
