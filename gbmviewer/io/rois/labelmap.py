"""Label maps: images whose values are ROI numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Box, Grid
from gbmviewer.core.mask import Mask, find_bounding_box
from gbmviewer.core.visit import Roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.rois.labels import MAX_NUMBER, MAX_ROIS, Label, RoiFile, create_roi_file
from gbmviewer.io.voxels import check_voxel_count

# Scaled storage gives values such as 0.9999. An image that rounds to zero, as ADC does, gets no tolerance.
_MAX_NOISE = 0.01
# An 8-bit image has no more values than an atlas, but its neighbouring voxels seldom agree.
_MAX_UNCHECKED_LABELS = 16
_MIN_AGREEING_FRACTION = 0.5


def get_label_values(volume: Volume) -> list[int] | None:
    """Return the non-zero values in ascending order, or None if the volume is no label map."""
    if volume.frame_count > MAX_ROIS or _get_integer_values(volume.sample, _MAX_NOISE) is None:
        return None
    if volume.sample.any() and 0 < volume.data.max() < 0.5:  # too small to tell from noise in the sample
        return None
    values: set[int] = set()
    for index in range(volume.frame_count):
        _, voxels = _crop_to_content(volume.get_frame(index))
        labels = _get_integer_values(voxels[voxels != 0])
        if labels is None or (len(labels) > _MAX_UNCHECKED_LABELS and not _forms_regions(voxels)):
            return None
        values.update(labels)
    return sorted(values) if len(values) <= MAX_ROIS else None


def _crop_to_content(frame: Volume) -> tuple[Box, np.ndarray]:
    """Return the bounding box of the voxels that are neither zero nor NaN, and its content."""
    data = np.nan_to_num(frame.data) if frame.has_gaps else frame.data
    box = find_bounding_box(data)
    return box, data[box]


def _get_integer_values(values: np.ndarray, tolerance: float | None = None) -> list[int] | None:
    if not values.size:
        return []
    if values.dtype.kind == "f":
        rounded = np.rint(values)
        tolerance = tolerance or (_MAX_NOISE if rounded.max() else 0)
        if not np.abs(values - rounded).max() <= tolerance:
            return None
        values = rounded
    if values.min() < 0 or float(values.max()) > MAX_NUMBER:
        return None
    labels = np.unique(values[values != 0])
    return [int(value) for value in labels] if labels.size <= MAX_ROIS else None


def _forms_regions(voxels: np.ndarray) -> bool:
    labelled = voxels > 0.5
    equal_neighbour_counts = [
        np.count_nonzero((np.diff(voxels, axis=axis) == 0) & np.delete(labelled, 0, axis))
        for axis in range(3)
    ]
    return bool(max(equal_neighbour_counts) >= _MIN_AGREEING_FRACTION * np.count_nonzero(labelled))


def _extract_frame_labels(frame: Volume) -> Iterator[Label]:
    """Yield one label for each non-zero value of a 3D label map."""
    box, voxels = _crop_to_content(frame)
    voxels = np.rint(voxels) if voxels.dtype.kind == "f" else voxels
    for value in np.unique(voxels[voxels != 0]):
        yield Label(Mask.of(frame.grid, voxels == value, box), int(value))


def extract_label_mask(frame: Volume, value: int) -> Mask:
    """Return the voxels of a 3D label map that hold `value`."""
    return Mask.of(frame.grid, (np.rint(frame.data) if frame.data.dtype.kind == "f" else frame.data) == value)


def extract_rois(volume: Volume, reference: Grid | None, notes: Sequence[str] = ()) -> RoiFile:
    """Return one ROI per label value, or per frame of a stack of binary masks, numbered from 1."""
    values = get_label_values(volume)
    if values is None:
        raise InputError(
            f"the image has continuous values, and is not a mask of up to {MAX_ROIS} integer labels. "
            "Open it as an image, or threshold it first."
        )
    return create_roi_file(_extract_labels(volume, values), reference, notes)


def _extract_labels(volume: Volume, values: Sequence[int]) -> Iterator[Label]:
    by_frame = volume.frame_count > 1 and len(values) <= 1
    unused = (number for number in count(1) if number not in values)
    for index in range(volume.frame_count):
        label = None
        for label in _extract_frame_labels(volume.get_frame(index)):
            yield replace(label, number=index + 1) if by_frame else label
        if label is None:
            yield Label(Mask.empty(volume.grid), index + 1 if by_frame else next(unused))


def split_into_layers(rois: Sequence[Roi]) -> list[list[Roi]]:
    """Assign each of `rois`, which share a grid, to the first layer in which it overlaps no other."""
    layers: list[list[Roi]] = []
    for roi in rois:
        free_layer = next(
            (layer for layer in layers if not any(roi.mask & other.mask for other in layer)), None
        )
        if free_layer is None:
            layers.append([roi])
        else:
            free_layer.append(roi)
    return layers


def create_label_map(layers: Sequence[Sequence[Roi]], grid: Grid) -> Volume:
    """Return a label map of the ROIs' numbers. Several layers become frames."""
    check_voxel_count((*grid.shape, len(layers)))
    max_number = max(roi.number for layer in layers for roi in layer)
    dtype = np.uint8 if max_number < 2**8 else np.uint16 if max_number < 2**16 else np.int32
    data = np.zeros((*grid.shape, len(layers)), dtype, order="F")
    for index, layer in enumerate(layers):
        for roi in layer:
            data[..., index][roi.mask.box][roi.mask.voxels] = roi.number
    return Volume(data if len(layers) > 1 else data[..., 0], grid)
