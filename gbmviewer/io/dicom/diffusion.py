"""The gradient table of a series: dcm2niix's, which knows the vendors' axes, corrected by the headers."""

from collections.abc import Sequence

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.visit import Diffusion
from gbmviewer.io.dicom.attributes import ImageAttributes
from gbmviewer.io.dicom.stack import LPS_SIGNS

_MAX_UNWEIGHTED_B_VALUE = 50
_MIN_TISSUE_ADC = 2e-4  # mm²/s
_MIN_ATTENUATION = 0.3  # as ln(S₀/S): more than drift or saturation cause
_SAMPLE_VOXELS = 20_000


def match_b_values(images: Sequence[ImageAttributes], converted: Diffusion, frame_count: int) -> list[int]:
    """Return the index in `images` of each converted frame, for a series without checksums.

    dcm2niix reorders the frames of Philips by b-value, and omits a trace image.
    """
    indices = list(range(len(images)))
    if frame_count < len(images):
        indices = [index for index in indices if not is_trace(images[index])]
    b_values = np.array([images[index].b_value or 0 for index in indices])
    if len(indices) == frame_count and np.allclose(np.sort(b_values), np.sort(converted.bvals), 0.02, 1):
        ranks = np.argsort(np.argsort(converted.bvals, kind="stable"))
        return np.array(indices)[np.argsort(b_values, kind="stable")][ranks].tolist()
    return indices


def is_trace(image: ImageAttributes) -> bool:
    """Return whether `image` is diffusion-weighted without a stated direction."""
    return bool(image.b_value) and not any(image.direction)


def build_gradient_table(
    images: Sequence[ImageAttributes], converted: Diffusion | None, data: np.ndarray, grid: Grid
) -> tuple[Diffusion, list[int]]:
    """Return the table of the 4D `data`, and the indices of the frames that it describes.

    `images` has a header for each frame. A frame is omitted if it would wrongly count as b = 0.
    """
    b_values = np.array(converted.bvals if converted else [0.0] * len(images))
    directions = np.array(converted.bvecs) if converted else np.zeros((len(images), 3))
    attenuations = _measure_attenuations(data)
    has_directions = directions.any() or any(any(image.direction) for image in images)
    for index, image in enumerate(images):
        if not image.b_value:
            continue
        # GE gives lower shells, and b = 0 within a tensor scheme, as short vectors under one nominal b-value.
        length = float(np.linalg.norm(image.direction))
        is_nominal = 0 < length < 0.97 and b_values[index] > 0
        if not length and has_directions and not b_values[index]:
            is_nominal = attenuations[index] < _MIN_TISSUE_ADC * image.b_value > _MIN_ATTENUATION / 3
        if not is_nominal and abs(b_values[index] - image.b_value) > 0.1 * image.b_value + 5:
            b_values[index] = image.b_value
        if length and image.is_direction_lps and not directions[index].any():
            directions[index] = _convert_to_fsl(image.direction, grid)
    is_unweighted = b_values <= _MAX_UNWEIGHTED_B_VALUE
    is_derived = np.zeros(len(images), bool)
    if any(image.b_value == 0 for image in images):
        is_derived = is_unweighted & [image.b_value is None for image in images]
    if (is_reference := is_unweighted & ~is_derived).any() and not is_unweighted.all():
        excess = attenuations - attenuations[is_reference].min()
        if excess[~is_unweighted].max() < -_MIN_ATTENUATION:
            raise InputError(
                "the images of b = 0 are darker than the diffusion-weighted ones, so the b-values are wrong. "
                "Export the series again with its private tags."
            )
        distances = np.abs(excess[:, None] - excess[~is_unweighted]).min(axis=1)
        is_derived |= is_unweighted & (excess > _MIN_ATTENUATION) & (distances < excess)
    indices = np.flatnonzero(~is_derived)
    table = Diffusion(tuple(b_values[indices].tolist()), tuple(map(tuple, directions[indices].tolist())))
    return table, indices.tolist()


def _measure_attenuations(data: np.ndarray) -> np.ndarray:
    """Return ln(S₀/S) of the mean tissue signal S of each frame, where S₀ is the highest."""
    voxels = data.reshape(-1, data.shape[3], order="F")
    sample = voxels[:: len(voxels) // _SAMPLE_VOXELS | 1].astype(np.float32)
    voxel_means = sample.mean(axis=1)
    is_tissue = voxel_means >= min(voxel_means.mean(), voxel_means.max())
    signals = sample[is_tissue].mean(axis=0).clip(1e-20)
    return np.log(signals.max() / signals)


def _convert_to_fsl(direction_lps: Sequence[float], grid: Grid) -> np.ndarray:
    axes = grid.affine[:3, :3] / grid.spacing_mm
    return (LPS_SIGNS * direction_lps) @ axes * (-1 if np.linalg.det(axes) > 0 else 1, 1, 1)
