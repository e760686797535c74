"""Multi-resolution rigid registration by mutual information."""

from collections.abc import Iterator

import numpy as np

from gbmviewer.analysis.registration.itk_optimizer import optimize_transform
from gbmviewer.analysis.registration.preprocessing import downsample_volume, get_head_mask
from gbmviewer.analysis.registration.quality import compute_registration_quality
from gbmviewer.core.alignment import create_rigid_transform
from gbmviewer.core.progress import Progress
from gbmviewer.core.volume import Volume

_CONCLUSIVE_QUALITY = 0.6
_TILT_DEGREES = 25.0
_MIN_MIRRORED_INFORMATION_RATIO = 1.1


def estimate_rigid_transform(fixed: Volume, moving: Volume, progress: Progress) -> tuple[np.ndarray, float]:
    """Return the 4×4 transform from fixed to moving points of two preprocessed images, and its quality."""
    medium = downsample_volume(fixed, 2), downsample_volume(moving, 2)
    coarse = downsample_volume(medium[0], 4), downsample_volume(medium[1], 4)
    coarse_region, region = get_head_mask(coarse[0], 8), get_head_mask(medium[0], 4)
    best_transform, best_quality = np.eye(4), -1.0
    for attempt, starts in enumerate(_generate_initial_transforms(*coarse)):
        candidates = []
        for start in starts:
            progress(attempt / 4, "Registering")
            candidates.append(
                optimize_transform(*coarse, coarse_region, start, sample_count=3000, steps_mm=(4, 0.25))
            )
        to_moving = max(candidates, key=lambda candidate: candidate[1])[0]
        to_moving, _ = optimize_transform(*medium, region, to_moving, sample_count=6000, steps_mm=(2, 0.15))
        progress((attempt + 0.5) / 4, "Registering")
        to_moving, _ = optimize_transform(
            fixed, moving, region, to_moving, sample_count=25_000, steps_mm=(0.3, 0.03), bin_count=64
        )
        progress((attempt + 0.8) / 4, "Checking the registration")
        quality = compute_registration_quality(*medium, to_moving)
        if quality > best_quality:
            best_transform, best_quality = to_moving, quality
        if quality >= _CONCLUSIVE_QUALITY:
            break
    return best_transform, best_quality


def is_mirrored(fixed: Volume, moving: Volume, to_moving: np.ndarray, quality: float) -> bool:
    """Return whether a left-right flip matches clearly better than `to_moving`, whose quality is `quality`.

    Both may pass the quality check, as heads are nearly symmetric.
    """
    if quality >= 1:
        return False
    medium = downsample_volume(fixed, 2), downsample_volume(moving, 2)
    coarse = downsample_volume(medium[0], 4), downsample_volume(medium[1], 4)
    region = get_head_mask(medium[0], 4)
    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[0, 3] = 2 * region.centre_mm()[0]
    # Long steps correct a tilted head but can diverge from a good start, so both starts are refined.
    start = to_moving @ mirror
    coarse_start, _ = optimize_transform(
        *coarse, get_head_mask(coarse[0], 8), start, sample_count=3000, steps_mm=(2, 0.25)
    )
    unmirrored, *candidates = (
        optimize_transform(*medium, region, transform, sample_count=4000, steps_mm=(step_mm, 0.2))
        for transform, step_mm in ((to_moving, 0.3), (start, 0.9), (coarse_start, 0.9))
    )
    mirrored, information = max(candidates, key=lambda candidate: candidate[1])
    return information > _MIN_MIRRORED_INFORMATION_RATIO * unmirrored[1] and (
        compute_registration_quality(*medium, mirrored) > max(_CONCLUSIVE_QUALITY, quality)
    )


def _generate_initial_transforms(fixed: Volume, moving: Volume) -> Iterator[list[np.ndarray]]:
    """Yield groups of initial transforms: the identity, matched centroids, then tilts and offsets."""
    yield [np.eye(4)]
    centre_mm = get_head_mask(fixed).centre_mm()
    shift_mm = get_head_mask(moving).centre_mm() - centre_mm
    yield [create_rigid_transform(shift_mm, (0, 0, 0), centre_mm)]
    tilts = [
        create_rigid_transform(shift_mm, degrees, centre_mm)
        for degrees in _TILT_DEGREES * np.r_[np.eye(3), -np.eye(3)]
    ]
    # If one image includes the neck or is a slab, the centroids differ along the superior axis.
    yield tilts + [
        create_rigid_transform(np.add(shift_mm, (0, 0, superior_mm)), (0, 0, 0), centre_mm)
        for superior_mm in (-40, -20, 20, 40)
    ]
