"""Morphological operations on a mask, each computed within the mask's bounding box."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import create_box, get_box_start, get_box_stop
from gbmviewer.core.mask import Mask

_FULL_CONNECTIVITY = np.ones((3, 3, 3), bool)
_TOLERANCE_MM = 1e-4
_RIM_GAP_MM = 3.0


def find_islands(mask: Mask) -> list[Mask]:
    """Return the 26-connected components of `mask`, largest first."""
    if not mask:
        return []
    labels, _ = ndimage.label(mask.voxels, _FULL_CONNECTIVITY)
    start = get_box_start(mask.box)
    islands = [
        Mask.of(
            mask.grid,
            labels[box] == label,
            create_box(start + get_box_start(box), start + get_box_stop(box)),
        )
        for label, box in enumerate(ndimage.find_objects(labels), start=1)
    ]
    return sorted(islands, key=lambda island: -island.count)


def keep_largest_island(mask: Mask) -> Mask:
    return find_islands(mask)[0] if mask else mask


def get_island_at(mask: Mask, point_mm: np.ndarray) -> Mask:
    if not mask.contains(point_mm):
        raise InputError("That point is not in the selected label. Click on one of its pieces.")
    return next(island for island in find_islands(mask) if island.contains(point_mm))


def fill_holes(mask: Mask, axis: int) -> Mask:
    """Fill the holes of each slice perpendicular to `axis`, which includes all 3D holes."""
    if not mask:
        return mask
    within_slice = ndimage.generate_binary_structure(3, 1)
    np.moveaxis(within_slice, axis, 0)[[0, 2]] = False
    return Mask.of(mask.grid, ndimage.binary_fill_holes(mask.voxels, within_slice), mask.box)


def dilate_mask(mask: Mask, distance_mm: float) -> Mask:
    """Add every voxel whose centre is within `distance_mm` of a voxel centre of `mask`."""
    if not mask:
        return mask
    box = mask.get_padded_box(distance_mm)
    outside_mm = ndimage.distance_transform_edt(~mask.crop(box), sampling=mask.grid.spacing_mm)
    return Mask.of(mask.grid, outside_mm <= distance_mm + _TOLERANCE_MM, box)


def erode_mask(mask: Mask, distance_mm: float) -> Mask:
    """Remove the voxels within `distance_mm` of the background. The image border is not background."""
    if not mask:
        return mask
    box = mask.get_padded_box(_TOLERANCE_MM)
    voxels = mask.crop(box)
    if voxels.all():
        return mask
    inside_mm = ndimage.distance_transform_edt(voxels, sampling=mask.grid.spacing_mm)
    return Mask.of(mask.grid, inside_mm > distance_mm + _TOLERANCE_MM, box)


def smooth_mask(mask: Mask, sigma_mm: float) -> Mask:
    """Apply a Gaussian filter and a volume-preserving threshold; a threshold of 0.5 erodes thin rims."""
    if not mask:
        return mask
    box = mask.get_padded_box(2 * sigma_mm)
    blurred = ndimage.gaussian_filter(mask.crop(box).astype(np.float32), sigma_mm / mask.grid.spacing_mm)
    threshold = np.partition(blurred, -mask.count, axis=None)[-mask.count]
    return Mask.of(mask.grid, blurred >= threshold, box)


def interpolate_slices(mask: Mask, preferred_axis: int) -> Mask:
    """Fill the empty slices between drawn ones by blending their signed distance maps.

    The shapes are aligned by their centroids first, so that a displaced outline does not shrink.
    """
    axes = [preferred_axis, *(axis for axis in range(3) if axis != preferred_axis)]
    axis = next((axis for axis in axes if not np.moveaxis(mask.voxels, axis, 0).any(axis=(1, 2)).all()), None)
    if axis is None:
        raise InputError("There are no empty slices between drawn ones. Draw on every few slices first.")
    voxels = mask.voxels.copy()
    stack = np.moveaxis(voxels, axis, 0)
    spacing_mm = np.delete(mask.grid.spacing_mm, axis)
    for first, last in pairwise(np.flatnonzero(stack.any(axis=(1, 2)))):
        if last - first == 1:
            continue
        first_distance_mm, last_distance_mm = (
            _compute_signed_distance_mm(stack[index], spacing_mm) for index in (first, last)
        )
        centroid_shift = np.subtract(
            ndimage.center_of_mass(stack[last]), ndimage.center_of_mass(stack[first])
        )
        for index in range(first + 1, last):
            fraction = (index - first) / (last - first)
            from_first = ndimage.shift(first_distance_mm, fraction * centroid_shift, order=1, mode="nearest")
            from_last = ndimage.shift(
                last_distance_mm, (fraction - 1) * centroid_shift, order=1, mode="nearest"
            )
            stack[index] = ((1 - fraction) * from_first + fraction * from_last > 0)[1:-1, 1:-1]
    return Mask.of(mask.grid, voxels, mask.box)


def _compute_signed_distance_mm(pixels: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    padded = np.pad(pixels, 1)
    return ndimage.distance_transform_edt(padded, spacing_mm) - ndimage.distance_transform_edt(
        ~padded, spacing_mm
    )


def find_enclosed_core(rim: Mask) -> Mask:
    """Return the voxels that `rim`, with small gaps closed, bounds in at least 5 of 6 directions."""
    if not rim:
        return rim
    closed = erode_mask(dilate_mask(rim, _RIM_GAP_MM), _RIM_GAP_MM).crop(rim.box) | rim.voxels
    bounded_side_count = np.zeros(closed.shape, np.uint8)
    for axis in range(3):
        bounded_side_count += np.logical_or.accumulate(closed, axis)
        bounded_side_count += np.flip(np.logical_or.accumulate(np.flip(closed, axis), axis), axis)
    candidates = (bounded_side_count >= 5) & ~rim.voxels
    # Closing also fills concavities of the outer surface, which contain no fully enclosed voxel.
    seeds = (
        candidates
        & ndimage.binary_erosion(bounded_side_count == 6, iterations=1)
        & (~closed | ndimage.binary_fill_holes(rim.voxels))
    )
    return Mask.of(rim.grid, ndimage.binary_propagation(seeds, mask=candidates), rim.box)
