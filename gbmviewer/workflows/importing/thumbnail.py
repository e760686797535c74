"""A thumbnail of a series, from which the user can verify its role."""

from contextlib import suppress

import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels import pixel_array

from gbmviewer.core.errors import InputError
from gbmviewer.core.volume import Volume
from gbmviewer.io.dicom.conversion import convert_files
from gbmviewer.io.dicom.series import read_series
from gbmviewer.io.dicom.tags import get_text
from gbmviewer.io.images import read_scan
from gbmviewer.workflows.importing.records import DiscoveredSeries
from gbmviewer.workflows.reading import read_mask

SIDE_PIXELS = 128


def render_thumbnail(series: DiscoveredSeries) -> np.ndarray:
    """Return a middle slice as uint8 (rows, columns), at most 128 pixels a side; black if unreadable."""
    try:
        pixels, aspect_ratio = _read_dicom_slice(series) if series.files else _read_file_slice(series)
    except (InputError, OSError):
        return np.zeros((SIDE_PIXELS, SIDE_PIXELS), np.uint8)
    extent = np.array(pixels.shape) * (aspect_ratio, 1)
    shape = np.maximum(1, np.round(extent / extent.max() * SIDE_PIXELS)).astype(int)
    rows, columns = (
        ((np.arange(count) + 0.5) * size / count).astype(int)
        for count, size in zip(shape, pixels.shape, strict=True)
    )
    resized = np.nan_to_num(pixels[np.ix_(rows, columns)].astype(np.float32))
    low, high = np.percentile(resized, (0.5, 99.5))
    high = high if high > low else resized.max()
    return np.ascontiguousarray(np.clip((resized - low) / (high - low or 1), 0, 1) * 255, np.uint8)


def _read_dicom_slice(series: DiscoveredSeries) -> tuple[np.ndarray, float]:
    """Return the pixels of a middle slice, and a pixel's height divided by its width."""
    planes = [
        (plane.position, file, index) for file in series.files for index, plane in enumerate(file.planes)
    ]
    _, file, index = sorted(planes, key=lambda plane: plane[0])[len(planes) // 2]
    with suppress(Exception):  # pydicom lacks some decoders that dcm2niix has
        header = Dataset()
        pixels = pixel_array(
            file.path, ds_out=header, index=file.images[index].frame_index, specific_tags=[0x00080008]
        )
        if pixels.ndim == 2 and not {"MOSAIC", "VFRAME"} & set(get_text(header, "ImageType").split("\\")):
            return pixels, 1
    return _extract_oriented_slice(convert_files([file.path]).volume, axis=2)


def _read_file_slice(series: DiscoveredSeries) -> tuple[np.ndarray, float]:
    if series.label is None:
        volume = read_scan(series.path).stored
        return _extract_oriented_slice(volume, volume.grid.anatomical_axes[2])
    reference = read_series(series.referenced_series.files).stored.grid if series.referenced_series else None
    mask = read_mask(series.path, series.label, reference)
    voxels, axis = mask.full(), mask.grid.anatomical_axes[2]
    areas = voxels.sum(axis=tuple({0, 1, 2} - {axis}))
    return _extract_oriented_slice(Volume(voxels, mask.grid), axis, int(areas.argmax()))


def _extract_oriented_slice(volume: Volume, axis: int, index: int | None = None) -> tuple[np.ndarray, float]:
    grid = volume.grid
    column_axis, row_axis = (other for other in grid.anatomical_axes if other != axis)
    data = volume.get_frame(0).data.transpose(row_axis, column_axis, axis)
    pixels = data[..., grid.shape[axis] // 2 if index is None else index]
    # Radiological convention: right, anterior and superior come first.
    flip_axes = [
        position
        for position, voxel_axis in enumerate((row_axis, column_axis))
        if grid.affine[grid.anatomical_axes.index(voxel_axis), voxel_axis] > 0
    ]
    return np.flip(pixels, tuple(flip_axes)), float(grid.spacing_mm[row_axis] / grid.spacing_mm[column_axis])
