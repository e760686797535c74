"""Fourier interpolation of MRSI maps by zero-filling k-space, which matches their encoding."""

import numpy as np
from scipy import ndimage

from gbmviewer.core.alignment import multiply_along_axes
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

_MAX_UPSAMPLING_FACTOR = 8
_MAX_VOXEL_COUNT = 20_000_000


def _build_upsampling_matrix(size: int, factor: int) -> np.ndarray:
    """Return the matrix from an axis of `size` voxels to `size * factor + 1` samples from edge to edge."""
    spectra = np.fft.rfft(np.eye(size), axis=0)
    if size % 2 == 0:
        spectra[-1] /= 2  # the Nyquist term is split between the positive and the negative frequency
    upsampled = np.fft.irfft(spectra, size * factor, axis=0) * factor
    return upsampled.take(np.arange(size * factor + 1) - factor // 2, 0, mode="wrap").astype(np.float32)


def resample_fourier(volume: Volume, target: Grid) -> np.ndarray:
    """Return the 3D `volume` on `target` as float32, with NaN outside it and in unmeasured voxels.

    Unmeasured voxels first take the nearest measured value, because a step to zero would cause ringing.
    """
    grid, is_missing = volume.grid, ~np.isfinite(volume.data)
    factor = min(_MAX_UPSAMPLING_FACTOR, 2 * int((_MAX_VOXEL_COUNT / is_missing.size) ** (1 / 3) / 2))
    if volume.frame_count > 1 or not factor:
        raise InputError("Fourier interpolation is for one coarse 3D map, such as MRSI gives.")
    if is_missing.all():
        return np.full(target.shape, np.nan, np.float32)
    nearest_indices = ndimage.distance_transform_edt(
        is_missing, grid.spacing_mm, return_distances=False, return_indices=True
    )
    kernels = [_build_upsampling_matrix(size, factor) for size in grid.shape]
    upsampled = multiply_along_axes(volume.data[tuple(nearest_indices)].astype(np.float32), kernels)
    scaling = np.diag([1 / factor] * 3 + [1.0])
    scaling[:3, 3] = -0.5
    values = resample(Volume(upsampled, Grid(upsampled.shape, grid.affine @ scaling)), target)
    values[~np.isfinite(resample(volume, target, linear=False))] = np.nan
    return values
