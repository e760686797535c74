"""Normal-appearing white matter, and a map's partial-volume-corrected white and grey matter values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.editing.operations import dilate_mask, erode_mask
from gbmviewer.analysis.registration.preprocessing import compute_block_means, downsample_volume
from gbmviewer.analysis.tissue.atlas import Atlas
from gbmviewer.analysis.tissue.fractions import Fractions
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.volume import Volume

LESION_MARGIN_MM = 20.0

_MIN_ML = 1.0
_HYPERINTENSE_SDS = 3.0
_FINE_MM = 1.2
_MIN_VOXELS = 30
_MIN_VARIATION = 0.05


@dataclass(frozen=True)
class PureValues:
    """Partial-volume-corrected values in the map's unit. The standard errors assume independent voxels."""

    white: float
    grey: float
    white_error: float
    grey_error: float
    voxels: int


def find_normal_white_matter(
    white: Volume, atlas: Atlas, near_lesion: Mask, t2_like: Sequence[Volume]
) -> Mask:
    """Return white matter by both image and template, eroded, without `near_lesion` and oedema.

    Oedema is what is hyperintense in any of `t2_like`, which are registered FLAIR or T2 images.
    """
    grid = white.grid
    mask = Mask.of(grid, (white.data > 0.7) & (resample(atlas.white, grid) > 0.7)) - near_lesion
    for volume in t2_like if mask else ():
        values = resample(volume, grid.crop(mask.box))
        sample = values[mask.voxels & np.isfinite(values)][::7]
        if sample.size:
            median = np.median(sample)
            sd = 1.4826 * np.median(np.abs(sample - median))  # from the median absolute deviation
            mask -= dilate_mask(
                Mask.of(grid, mask.voxels & (values > median + _HYPERINTENSE_SDS * sd), mask.box), 2
            )
    mask = erode_mask(mask, 1.5)
    if mask.volume_ml < _MIN_ML:
        raise InputError(
            f"only {mask.volume_ml:.1f} ml of white matter was found away from the lesion; "
            f"the minimum is {_MIN_ML:g} ml. Draw it manually."
        )
    return mask


def fit_pure_values(volume: Volume, fractions: Fractions, near_lesion: Mask) -> PureValues:
    """Regress a map on the tissue fractions of its own voxels, over those that lie wholly in normal brain."""
    if fractions.is_from_template:
        raise InputError(
            "grey and white matter look alike in the T1-weighted image. Add a T1 without contrast."
        )
    volume = downsample_volume(volume, 1)
    grid = volume.grid
    factors = np.maximum(1, np.round(grid.spacing_mm / _FINE_MM)).astype(int)
    fine = grid.rescale(1 / factors, grid.shape * factors)
    is_far_from_lesion = ~resample_mask(near_lesion, fine).full()
    voxel_fractions = np.stack(
        [
            compute_block_means(
                np.nan_to_num(resample(tissue, fine, linear=False)) * is_far_from_lesion, factors
            )
            for tissue in (fractions.white, fractions.grey, fractions.fluid)
        ],
        axis=-1,
    )
    is_normal_brain = (voxel_fractions.sum(axis=-1) > 0.9) & np.isfinite(volume.data)
    design = (
        voxel_fractions[is_normal_brain] / voxel_fractions[is_normal_brain].sum(axis=1, dtype=float)[:, None]
    )
    values = volume.data[is_normal_brain]
    if len(values) < _MIN_VOXELS or design[:, :2].std(axis=0).min() < _MIN_VARIATION:
        raise InputError(
            f"the map's {len(values)} measured voxels in normal brain are too few or too alike to separate "
            "white from grey matter. Check that it covers both, and is registered."
        )
    inverse = np.linalg.pinv(design.T @ design)
    pure = inverse @ (design.T @ values)
    errors = np.sqrt(np.diag(inverse) * ((values - design @ pure) ** 2).sum() / (len(values) - 3))
    return PureValues(float(pure[0]), float(pure[1]), float(errors[0]), float(errors[1]), len(values))
