"""Tissue that is already bright before contrast, such as blood, and so does not enhance."""

import numpy as np
from scipy import ndimage

from gbmviewer.analysis.segmentation.components import dilate_mask
from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.core.grid import Box, get_box_shape, pad_box
from gbmviewer.core.mask import find_bounding_box

_MARGIN_VOXELS = 24
_MIN_SAMPLE_COUNT = 500
# Relative to the median of normal tissue, and to white matter, for which its 85th percentile stands.
_WHITE_MATTER_PERCENTILE = 85
_MIN_BRIGHTNESS = 1.12
_MIN_UNCHANGED_FRACTION = 0.6


def find_blood(inputs: NetworkInputs, window: Box, lesion: np.ndarray) -> np.ndarray:
    """Return the voxels of a window, in and around `lesion`, whose brightness precedes contrast.

    None are returned without a pre-contrast image that covers the lesion's surroundings, or if bright normal
    tissue such as vessels is unchanged too, which shows that the image was acquired after contrast.
    """
    blood, extent = np.zeros(lesion.shape, bool), find_bounding_box(lesion)
    if inputs.precontrast is None or 0 in get_box_shape(extent):
        return blood
    box = pad_box(extent, _MARGIN_VOXELS, lesion.shape)
    grid = inputs.lattice.crop(window).crop(box)
    after, before = (image.resample_signal(grid) for image in (inputs.t1ce, inputs.precontrast))
    is_tissue, is_near = (before > 0.5) & (after > 0.5), dilate_mask(lesion[box], 3)
    # Erosion breaks the bridges through the skull to the scalp, whose fat is bright before contrast.
    labels, _ = ndimage.label(~dilate_mask(~(is_tissue | lesion[box]), 2))
    is_brain = np.isin(labels, np.setdiff1d(labels[is_near], 0))
    is_normal = dilate_mask(is_brain, 2) & is_tissue & ~is_near
    if np.count_nonzero(is_normal) < _MIN_SAMPLE_COUNT:
        return blood
    normal_after, normal_before = after[is_normal][::3], before[is_normal][::3]
    after = after / np.percentile(normal_after, _WHITE_MATTER_PERCENTILE)
    before = np.nan_to_num(before) / np.percentile(normal_before, _WHITE_MATTER_PERCENTILE)
    is_unchanged = (before > _MIN_BRIGHTNESS) & (before - 1 > _MIN_UNCHANGED_FRACTION * (after - 1))
    is_vessel = is_normal & (after > 1.3)
    if np.count_nonzero(is_vessel) > 20 and is_unchanged[is_vessel].mean() > 0.7:
        return blood
    # Single voxels are noise. The dilation takes in the partial volume at the edge of a clot.
    clots = ndimage.uniform_filter(is_unchanged.astype(np.float32), 3) > 0.4
    blood[box] = dilate_mask(clots & is_unchanged, 1) & (before - 1 > _MIN_UNCHANGED_FRACTION * (after - 1))
    return blood
