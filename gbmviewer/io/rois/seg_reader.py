"""DICOM SEG reader: binary, fractional and label map. Frames may be omitted, so positions order them."""

from collections.abc import Iterator, Sequence

import numpy as np
from highdicom.color import CIELabColor
from pydicom.dataset import Dataset
from pydicom.pixels import iter_pixels

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Box, Grid, create_box, get_box_shape, get_box_start
from gbmviewer.core.mask import Mask
from gbmviewer.io.dicom.tags import get_number
from gbmviewer.io.rois.annotation import apply_annotation
from gbmviewer.io.rois.frames import (
    LATTICE_TOLERANCE_VOXELS,
    Plane,
    create_lattice_grid,
    get_frame_groups,
    get_frame_item,
    get_frame_plane,
    reorder_to_frames,
)
from gbmviewer.io.rois.labels import Label, RoiFile, check_roi_count, create_roi_file, format_hex_colour
from gbmviewer.io.voxels import check_voxel_count

_SAME_PLANE_MM = 0.01
_FRACTIONAL_NOTE = "The SEG is fractional. A voxel was kept where its fraction is at least a half."


def read_seg(dataset: Dataset, reference: Grid | None) -> RoiFile:
    groups = get_frame_groups(dataset)
    check_voxel_count((dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1)))
    segments = _get_segments(dataset)
    planes = [plane for frame in groups if (plane := get_frame_plane(dataset, frame))]
    if len(planes) != int(dataset.get("NumberOfFrames") or 1) or len(planes) != len(groups):
        raise InputError(
            f"the SEG gives a position for {len(planes)} frames, not for every frame. "
            "Export it again, or as NIfTI."
        )
    grid, starts = _locate_frames(dataset, planes, reference)
    read_masks = _read_label_map_masks if dataset.SegmentationType == "LABELMAP" else _read_segment_masks
    labels = map(
        _create_label,
        segments,
        read_masks(dataset, [segment.SegmentNumber for segment in segments], grid, starts),
    )
    return create_roi_file(
        labels, reference, [_FRACTIONAL_NOTE] if dataset.SegmentationType == "FRACTIONAL" else []
    )


def list_segments(dataset: Dataset, placeholder_mask: Mask) -> list[Label]:
    return [_create_label(segment, placeholder_mask) for segment in _get_segments(dataset)]


def _get_segments(dataset: Dataset) -> list[Dataset]:
    segments = list(dataset.SegmentSequence)
    if dataset.SegmentationType == "LABELMAP":
        background = dataset.get("PixelPaddingValue") or 0
        segments = [segment for segment in segments if segment.SegmentNumber != background]
    check_roi_count(len(segments))
    return segments


def _create_label(segment: Dataset, mask: Mask) -> Label:
    try:
        lab = CIELabColor.from_dicom_value(segment.get("RecommendedDisplayCIELabValue", ()))
        colour = format_hex_colour(lab.to_rgb(clip=True))
    except (TypeError, ValueError):
        colour = ""
    label = Label(mask, segment.SegmentNumber, str(segment.get("SegmentLabel") or ""), colour)
    return apply_annotation(label, str(segment.get("SegmentDescription") or ""))


def _locate_frames(
    dataset: Dataset, planes: Sequence[Plane], reference: Grid | None
) -> tuple[Grid, np.ndarray]:
    """Return a grid that holds every frame, and the index on it of each frame's first pixel."""
    size = np.array([dataset.Columns, dataset.Rows, 1])
    corners = np.array([[0, 0, 0], [size[0], 0, 0], [0, size[1], 0]])
    corners_mm = np.array([plane.to_world(corners[:, :2]) for plane in planes])
    for lattice in _generate_lattices(dataset, planes, reference):
        index = lattice.to_index(corners_mm) - corners
        starts = np.rint(index[:, 0])
        if np.abs(index - starts[:, None]).max() <= LATTICE_TOLERANCE_VOXELS:
            first = starts.min(axis=0)
            return create_lattice_grid(lattice.affine, first, starts.max(axis=0) + size), (
                starts - first
            ).astype(int)
    raise InputError("the SEG's frames are not parallel and evenly spaced. Export it again, or as NIfTI.")


def _generate_lattices(dataset: Dataset, planes: Sequence[Plane], reference: Grid | None) -> Iterator[Grid]:
    """Yield the lattices that the frames may lie on, most likely first. A gap may be omitted slices."""
    measures = get_frame_item(dataset, get_frame_groups(dataset)[0], "PixelMeasuresSequence")
    stated_mm, thickness_mm = (
        abs(get_number(measures, key) or 0) for key in ("SpacingBetweenSlices", "SliceThickness")
    )
    normal = planes[0].normal
    origins = np.array(sorted((plane.origin for plane in planes), key=normal.dot))
    gaps = np.diff(origins @ normal)
    gaps = gaps[gaps > _SAME_PLANE_MM]
    stack = reorder_to_frames(reference, planes[0].steps) if reference else None
    # Much thicker or thinner slices than the reference's can lie on its lattice too, by chance.
    if stack and stated_mm / 1.5 < stack.spacing_mm[2] < 1.5 * gaps.min(initial=np.inf):
        yield stack
    # With only two planes, their distance says less than the stated thickness.
    candidates_mm = [gaps.min(), thickness_mm] if gaps.size > 1 else [thickness_mm, *gaps, 1.0]
    for step_mm in (stated_mm, *candidates_mm):
        if not _SAME_PLANE_MM <= step_mm < np.inf:
            continue
        step = (
            (origins[-1] - origins[0]) / max(1, np.rint(gaps / step_mm).sum())
            if gaps.size
            else normal * step_mm
        )
        affine = np.eye(4)
        affine[:3] = np.column_stack([*planes[0].steps, step, origins[0]])
        yield Grid((1, 1, 1), affine)


def _read_label_map_masks(
    dataset: Dataset, numbers: Sequence[int], grid: Grid, starts: np.ndarray
) -> Iterator[Mask]:
    box, values = _assemble_frames(dataset, range(len(starts)), starts)
    return (Mask.of(grid, values == segment, box) for segment in numbers)


def _read_segment_masks(
    dataset: Dataset, numbers: Sequence[int], grid: Grid, starts: np.ndarray
) -> Iterator[Mask]:
    items = (
        get_frame_item(dataset, frame, "SegmentIdentificationSequence") for frame in get_frame_groups(dataset)
    )
    frame_segments = [
        item.get("ReferencedSegmentNumber", numbers[0] if len(numbers) == 1 else None) for item in items
    ]
    if not set(frame_segments) <= set(numbers) or len(set(numbers)) < len(numbers):
        raise InputError("the SEG does not state which segment each frame belongs to. Export it again.")
    for segment in numbers:
        frames = [index for index, frame_segment in enumerate(frame_segments) if frame_segment == segment]
        if not frames:
            yield Mask.empty(grid)
            continue
        box, values = _assemble_frames(dataset, frames, starts)
        # Some writers call a mask of zeros and ones fractional, out of 255.
        max_value = (dataset.get("MaximumFractionalValue") or 255) if values.max() > 1 else 1
        yield Mask.of(grid, values >= (max_value + 1) // 2, box)


def _assemble_frames(dataset: Dataset, frames: Sequence[int], starts: np.ndarray) -> tuple[Box, np.ndarray]:
    """Return the bounding box of `frames`, and their values in it."""
    size = np.array([dataset.Columns, dataset.Rows, 1])
    starts = starts[list(frames)]
    box = create_box(starts.min(axis=0), starts.max(axis=0) + size)
    values = np.zeros(get_box_shape(box), np.uint16 if dataset.BitsAllocated > 8 else np.uint8, order="F")
    for start, pixels in zip(starts - get_box_start(box), _decode_frames(dataset, frames), strict=True):
        target = values[create_box(start, start + size)][..., 0]
        np.maximum(target, pixels.T, out=target)
    return box, values


def _decode_frames(dataset: Dataset, frames: Sequence[int]) -> Iterator[np.ndarray]:
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if dataset.BitsAllocated == 1 and not (syntax and syntax.is_compressed):
        # A frame of single bits may start in the middle of a byte.
        packed, bits_per_frame = np.frombuffer(dataset.PixelData, np.uint8), dataset.Rows * dataset.Columns
        for frame in frames:
            first, bit_offset = divmod(frame * bits_per_frame, 8)
            unpacked = np.unpackbits(packed[first : first + bits_per_frame // 8 + 2], bitorder="little")
            yield unpacked[bit_offset : bit_offset + bits_per_frame].reshape(dataset.Rows, dataset.Columns)
        return
    try:
        yield from iter_pixels(dataset, indices=frames, raw=True)
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            "the SEG's compressed frames cannot be decoded. Export it without compression."
        ) from error
