"""Apply a transform to images and masks. Each target voxel samples the source, so there are no holes."""

from dataclasses import dataclass, replace

import numpy as np

from gbmviewer.core.alignment import Alignment, transform_grid, transform_points
from gbmviewer.core.grid import Grid, create_box
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.volume import Volume

_SLAB_VOXELS = 500_000


@dataclass(frozen=True)
class TransformedMask:
    mask: Mask
    motion_mm: float
    """The mean displacement of the mask's voxels."""
    coverage: float
    """The fraction of the mask inside the target's field of view."""


def transform_mask(mask: Mask, target: Grid, rigid: np.ndarray | None = None) -> TransformedMask:
    """Return the voxels of `target` whose centres lie in `mask` after the 4×4 RAS transform `rigid`."""
    if not mask:
        return TransformedMask(Mask.empty(target), 0.0, 1.0)
    rigid = np.eye(4) if rigid is None else rigid
    source_points_mm = mask.get_points_mm()
    target_points_mm = transform_points(source_points_mm, rigid)
    is_inside = target.contains(target_points_mm)
    resampled = resample_mask(replace(mask, grid=transform_grid(mask.grid, rigid)), target)
    if not resampled and is_inside.any():
        # A lesion between the centres of two thick slices is assigned to the voxel with most of it.
        voxels, counts = np.unique(
            target.to_nearest_index(target_points_mm[is_inside]), axis=0, return_counts=True
        )
        best_voxel = voxels[counts.argmax()]
        resampled = Mask.of(target, np.ones((1, 1, 1), bool), create_box(best_voxel, best_voxel + 1))
    return TransformedMask(
        resampled,
        float(np.linalg.norm(target_points_mm - source_points_mm, axis=1).mean()),
        float(is_inside.mean()),
    )


def resample_image(
    moving: Volume, alignment: Alignment, target: Grid, progress: Progress = ignore_progress
) -> Volume:
    """Resample every frame of `moving` on `target` with one linear interpolation; NaN where unmeasured."""
    transformed = replace(moving, grid=transform_grid(moving.grid, alignment.rigid))
    values = np.full((*target.shape, moving.frame_count), np.nan, np.float32, order="F")
    warp = alignment.warp
    displacements = (
        [Volume(displacement_mm, transformed.grid) for displacement_mm in warp.compute_shifts_mm(moving.grid)]
        if warp
        else []
    )
    slab_depth = max(1, _SLAB_VOXELS // (target.shape[0] * target.shape[1]))
    for start in range(0, target.shape[2], slab_depth):
        box = (*target.box[:2], slice(start, min(start + slab_depth, target.shape[2])))
        slab = target.crop(box)
        if warp:
            i, j, k = np.ogrid[slab.box]
            to_moving_index = (transformed.grid.inverse @ slab.affine)[:3]
            index = np.array([(a * i + b * j + (c * k + d)).T for a, b, c, d in to_moving_index])
            for axis, displacement in zip(warp.axes, displacements, strict=True):
                index[axis] += resample(displacement, slab).T / moving.grid.spacing_mm[axis]
        for frame_index in range(moving.frame_count):
            progress(start / target.shape[2], "Resampling")
            frame = transformed.get_frame(frame_index)
            values[box][..., frame_index] = (
                _interpolate_at_indices(frame, index).T if warp else resample(frame, slab)
            )
    return replace(moving, data=values if moving.data.ndim == 4 else values[..., 0], grid=target)


def _interpolate_at_indices(volume: Volume, index: np.ndarray) -> np.ndarray:
    from scipy import ndimage  # slow to import, and the window needs only the rest of this module

    is_inside = np.all(
        [
            (axis_index >= -0.5) & (axis_index < size - 0.5)
            for axis_index, size in zip(index, volume.grid.shape, strict=True)
        ],
        0,
    )
    inside_indices = np.array([axis_index[is_inside] for axis_index in index])
    samples = ndimage.map_coordinates(volume.data, inside_indices, np.float32, order=1, mode="nearest")
    is_missing = np.isnan(samples)
    samples[is_missing] = ndimage.map_coordinates(
        volume.data, inside_indices[:, is_missing], np.float32, order=0, mode="nearest"
    )
    values = np.full(is_inside.shape, np.nan, np.float32)
    values[is_inside] = samples
    return values
