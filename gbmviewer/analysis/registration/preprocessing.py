"""Preprocessing for registration: cropping, downsampling, bias field correction and scaling to 0-1."""

import numpy as np
from scipy import ndimage

from gbmviewer.analysis.tissue import is_foreground
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import get_box_shape
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

_MARGIN_MM = 12.0
_BIAS_FIELD_SIGMA_MM = 10.0
_MIN_EXTENT_MM = 12.0
_MAX_SPACING_MM = 7.0
_MIN_HEAD_VOLUME_ML = 10.0


def interpolate_at_points(volume: Volume, points_mm: np.ndarray) -> np.ndarray:
    """Return `volume` interpolated linearly at the RAS points `points_mm`."""
    return ndimage.map_coordinates(volume.data, volume.grid.to_index(points_mm).T, order=1, mode="nearest")


def compute_block_means(data: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return float32 means over blocks of size `factors`. Summing planes is faster than reshaping."""
    for axis, factor in reversed(list(enumerate(factors))):
        planes = np.moveaxis(data, axis, 0)
        stop = len(planes) // factor * factor
        total = planes[0:stop:factor].astype(np.float32)
        for offset in range(1, factor):
            total += planes[offset:stop:factor]
        data = np.moveaxis(total, 0, axis)
    return data / np.float32(factors.prod())


def downsample_volume(volume: Volume, voxel_mm: float) -> Volume:
    """Return `volume` averaged over blocks of about `voxel_mm`, keeping at least four voxels per axis."""
    grid, data = volume.grid, volume.data
    factors = np.clip(np.floor(voxel_mm / grid.spacing_mm + 0.4), 1, np.maximum(1, np.array(grid.shape) // 4))
    if factors.max() == 1:
        return volume
    data = compute_block_means(data, factors.astype(int))
    return Volume(data, grid.rescale(factors, data.shape))


def smooth_volume(volume: Volume, sigma_mm: float) -> Volume:
    sigma = sigma_mm / volume.grid.spacing_mm
    return Volume(ndimage.gaussian_filter(volume.data.T, sigma[::-1], truncate=2.5).T, volume.grid)


def _correct_bias_field(image: Volume) -> Volume:
    """Return `image` divided by the local mean of tissue."""
    coarse = downsample_volume(image, 4)
    is_tissue = (coarse.data > min(0.1, coarse.data.max() / 2)).astype(np.float32)
    weight, total = (
        smooth_volume(Volume(x, coarse.grid), _BIAS_FIELD_SIGMA_MM).data
        for x in (is_tissue, is_tissue * coarse.data)
    )
    gain = (weight + 1e-3) / (total + 1e-3 * total.sum() / weight.sum())
    gain /= np.percentile((gain * coarse.data)[is_tissue > 0], 99.5) * 1.15
    values = image.data * np.nan_to_num(resample(Volume(gain, coarse.grid), image.grid), nan=gain.mean())
    return Volume(np.minimum(values, 1, out=values), image.grid)


def get_head_mask(image: Volume, margin_mm: float = 0.0) -> Mask:
    """Return the tissue of a preprocessed `image`, dilated by about `margin_mm`."""
    window = 2 * np.round(margin_mm / image.grid.spacing_mm).astype(int) + 1
    return Mask.of(image.grid, ndimage.maximum_filter(image.data.T > 0.1, window[::-1]).T)


def preprocess_image(volume: Volume, voxel_mm: float, name: str) -> Volume:
    """Return the first frame of `volume`, preprocessed at about `voxel_mm`. Errors call it `name`."""
    grid, volume = volume.grid, volume.get_frame(0)
    if np.median(grid.spacing_mm) > _MAX_SPACING_MM:
        raise InputError(
            f"{name} is too coarse to register: its median spacing exceeds {_MAX_SPACING_MM:g} mm. "
            "Position it by its header (register --fourier) or manually."
        )
    if min(grid.shape) < 4 or grid.size_mm.min() < _MIN_EXTENT_MM:
        raise InputError(
            f"{name} has too few slices to register: each axis needs 4 voxels and {_MIN_EXTENT_MM:g} mm. "
            "Position it by its header or manually."
        )
    tissue = volume.sample[is_foreground(volume.sample, volume)]
    if not tissue.size or tissue.min() == tissue.max():
        raise InputError(
            f"{name} is blank or a mask, with no anatomy to register. Choose an image of the head."
        )
    # Very low padding values or a few outliers would compress all contrast into one histogram bin.
    low, high = np.percentile(volume.sample, 0.5), np.percentile(tissue, 99.5)
    low = max(low, 0) if np.percentile(tissue, 1) > 0 else low
    values = np.fmax(volume.data, low, dtype=np.float32)
    values -= low
    values /= high - low
    image = downsample_volume(Volume(np.minimum(values, 1, out=values), grid), voxel_mm)
    head = get_head_mask(image)
    box = head.get_padded_box(_MARGIN_MM)
    if head.volume_ml < _MIN_HEAD_VOLUME_ML or min(get_box_shape(box)) < 4:
        raise InputError(
            f"{name} contains too little tissue ({head.volume_ml:.1f} ml). Choose an image of the head."
        )
    return _correct_bias_field(Volume(image.data[box], image.grid.crop(box)))
