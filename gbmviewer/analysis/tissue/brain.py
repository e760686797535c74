"""Brain extraction, including the CSF, from an image of any contrast."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from gbmviewer.analysis.editing.operations import dilate_mask, erode_mask, keep_largest_island
from gbmviewer.analysis.registration.preprocessing import downsample_volume, smooth_volume
from gbmviewer.analysis.tissue.atlas import Atlas
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

_INNER_MARKER_MM = 7.0
_OUTER_MARKER_MM = 7.0
_CORE_DEPTH_MM = 3.0
_MAX_OUTSIDE_FRACTION = 0.03


def compute_brain_mask(volume: Volume, image: Volume, atlas: Atlas) -> Mask:
    """Return the brain on `volume`'s grid. `atlas` is registered to `image`, its 2 mm preprocessed copy."""
    if stripped := _find_stripped_brain(volume, atlas):
        return stripped
    depth_mm = np.nan_to_num(resample(atlas.depth_mm, image.grid), nan=-99)
    markers = (depth_mm > _INNER_MARKER_MM) + 2 * (depth_mm < -_OUTER_MARKER_MM)
    # Bone is dark in every sequence, so the watershed between brain and scalp lies in it.
    unlabelled = ndimage.binary_dilation(markers == 0)
    inside = watershed(-smooth_volume(image, 1).data, markers, mask=unlabelled) == 1
    bright = image.data > 0.55 * np.median(image.data[markers == 1])
    core = depth_mm > _CORE_DEPTH_MM
    tissue = Mask.of(image.grid, core | (bright & ((depth_mm > 0) | (inside & (depth_mm > -5)))))
    # Dura and marrow are thin sheets, which the erosion removes.
    brain = _fill_largest_island(
        dilate_mask(keep_largest_island(erode_mask(tissue, 3)), 3) | Mask.of(image.grid, core)
    )
    smoothed = smooth_volume(Volume(brain.full().astype(np.float32), image.grid), 2.5)
    box = volume.grid.get_bounding_box(image.grid.crop(brain.get_padded_box(4)).corners_mm)
    return Mask.of(volume.grid, resample(smoothed, volume.grid.crop(box)) > 0.35, box)


def _find_stripped_brain(volume: Volume, atlas: Atlas) -> Mask | None:
    """Return the non-padding voxels if `volume` is already skull-stripped, else None."""
    values, counts = np.unique(np.nan_to_num(volume.data[[0, -1]]), return_counts=True)
    foreground = Volume((volume.data != values[counts.argmax()]) & np.isfinite(volume.data), volume.grid)
    coarse = downsample_volume(Volume(foreground.data.view(np.uint8), foreground.grid), 3)
    is_outside = ~(resample(atlas.depth_mm, coarse.grid) > -_OUTER_MARKER_MM)
    if coarse.data[is_outside].sum() > _MAX_OUTSIDE_FRACTION * coarse.data.sum():
        return None
    return _fill_largest_island(Mask.of(volume.grid, foreground.data))


def _fill_largest_island(mask: Mask) -> Mask:
    mask = keep_largest_island(mask)
    outside = ndimage.label(np.pad(~mask.voxels, 1, constant_values=True))[0]
    return Mask.of(mask.grid, outside[1:-1, 1:-1, 1:-1] != 1, mask.box)
