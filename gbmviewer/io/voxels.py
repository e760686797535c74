"""Validation and conversion of the voxel arrays of every file format."""

import math
from collections.abc import Sequence

import numpy as np

from gbmviewer.core.errors import InputError

MAX_VOXELS = 1_000_000_000


def check_voxel_count(shape: Sequence[int]) -> None:
    """Raise InputError if `shape` exceeds MAX_VOXELS, before any memory is allocated."""
    if math.prod(int(size) for size in shape) > MAX_VOXELS:
        size = "×".join(map(str, shape))
        raise InputError(f"the header gives {size} voxels; the limit is {MAX_VOXELS:,}. Crop the image.")


def normalise_voxels(data: np.ndarray) -> np.ndarray:
    """Return `data` as 3D or 4D in native byte order: integers of up to 32 bits, or float32 without inf."""
    if data.dtype.kind not in "iuf":
        raise InputError(
            f"the voxels are colour or complex values ({data.dtype}). Convert them to one real value each, "
            "or to NIfTI-MRS with its header extension if they are spectroscopy."
        )
    extra_sizes = [size for size in data.shape[3:] if size > 1]
    if len(extra_sizes) > 1:
        raise InputError(f"the image has {3 + len(extra_sizes)} dimensions. Split it into 3D or 4D images.")
    data = data.reshape((*data.shape, 1, 1)[:3] + tuple(extra_sizes), order="F")
    if data.dtype.kind != "f" and data.itemsize <= 4:
        return data.astype(data.dtype.newbyteorder("="), copy=False)
    with np.errstate(over="ignore"):
        data = data.astype(np.float32, copy=False)
    is_infinite = np.isinf(data)
    return np.where(is_infinite, np.float32("nan"), data) if is_infinite.any() else data


def rescale_voxels(data: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """Return `data` * `slope` + `intercept` as float32, or `data` itself if that is the identity."""
    if (slope, intercept) == (1, 0) or data.dtype.kind not in "iuf":
        return data
    # Slice by slice, for float64's accuracy without a float64 copy of the image.
    scaled = np.empty(data.shape, np.float32, order="F")
    for index in range(data.shape[-1]):
        scaled[..., index] = data[..., index] * np.float64(slope) + np.float64(intercept)
    return scaled
