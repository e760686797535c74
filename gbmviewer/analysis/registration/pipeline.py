"""Registration of two images, with a status that says whether the result is reliable."""

from dataclasses import replace

import numpy as np

from gbmviewer.analysis.registration.preprocessing import downsample_volume, preprocess_image
from gbmviewer.analysis.registration.quality import MIN_REGISTRATION_QUALITY, compute_registration_quality
from gbmviewer.analysis.registration.rigid import estimate_rigid_transform, is_mirrored
from gbmviewer.core.alignment import Alignment, to_matrix
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.volume import Volume

_FINEST_SPACING_MM = 1.0
# Strong distortion lowers the quality of every rigid transform. A B-spline can also deform the wrong head
# into partial agreement, so a result that passes only with a warp needs a higher quality.
_MIN_QUALITY_FOR_WARP = 0.2
_MIN_RESCUED_QUALITY = 0.85


def register_images(
    fixed: Volume,
    moving: Volume,
    *,
    deformable: bool = False,
    phase_axis: int | None = None,
    anywhere: bool = False,
    names: tuple[str, str] = ("the fixed image", "the moving image"),
    progress: Progress = ignore_progress,
) -> Alignment:
    """Register the first frame of `moving` to that of `fixed`. The result's `status` may be "failed".

    Parameters
    ----------
    deformable : also correct a smooth distortion of `moving` along the voxel axis `phase_axis`. The result
        has no warp if that axis is None, or if a warp does not improve the match on held-out samples.
    anywhere : accept grids that do not overlap, as those of two visits may not.
    names : the names of `fixed` and `moving` in error messages.
    """
    if not anywhere and not fixed.grid.overlaps(moving.grid):
        raise InputError(
            f"{names[1]} and {names[0]} do not overlap, by their headers. Check that they are of one visit."
        )
    deformable = deformable and phase_axis is not None
    progress(0, "Preparing the images")
    images = (
        preprocess_image(fixed, _FINEST_SPACING_MM, names[0]),
        preprocess_image(moving, _FINEST_SPACING_MM, names[1]),
    )
    to_moving, quality = estimate_rigid_transform(
        *images, scale_progress(progress, 0.05, 0.3 if deformable else 1)
    )
    if is_mirrored(*images, to_moving, quality):
        problem = (
            "the images match better with left and right swapped, so one header is mirrored. "
            "Convert both from DICOM again."
        )
        return Alignment(
            to_matrix(np.linalg.inv(to_moving)), status="failed", problem=problem, is_mirrored=True
        )
    warp, is_reliable = None, quality >= MIN_REGISTRATION_QUALITY
    if deformable and phase_axis is not None and quality >= _MIN_QUALITY_FOR_WARP:
        from gbmviewer.analysis.registration.bspline import estimate_distortion

        correction = estimate_distortion(
            *images, moving.grid, to_moving, phase_axis, scale_progress(progress, 0.3, 0.95)
        )
        warp, to_moving = correction or (None, to_moving)
    if warp:
        distorted = downsample_volume(moving.get_frame(0), _FINEST_SPACING_MM)
        corrected = preprocess_image(Volume(warp.unwarp(distorted), distorted.grid), 2, names[1])
        corrected_quality = compute_registration_quality(
            downsample_volume(images[0], 2), corrected, to_moving
        )
        is_reliable = corrected_quality >= (MIN_REGISTRATION_QUALITY if is_reliable else _MIN_RESCUED_QUALITY)
        quality = corrected_quality if is_reliable else min(quality, corrected_quality)
    alignment = Alignment(to_matrix(np.linalg.inv(to_moving)), quality=quality, warp=warp)
    problem = (
        f"only {quality:.0%} of the head confirms the registration; the minimum is "
        f"{MIN_REGISTRATION_QUALITY:.0%}. Check that both images show one patient's head."
    )
    return alignment if is_reliable else replace(alignment, status="failed", problem=problem)
