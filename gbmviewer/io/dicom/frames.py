"""Assigning the images of a stack to frames, and timing those, by what the headers say of the acquisition."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.io.dicom.attributes import ImageAttributes
from gbmviewer.io.dicom.index import DicomFile
from gbmviewer.io.dicom.stack import get_slice_indices

_DAY_SECONDS = 86_400
_TIME_FIELDS = ("acquisition_seconds", "temporal_position", "acquisition_number")
# In gated diffusion these two say nothing of the order.
_WEAK_TIME_FIELDS = ("trigger_ms", "dimension_indices")
_MIN_TIMED_FRAMES = 10
_DIRECTION_TOLERANCE = 0.05


class Image(NamedTuple):
    file: DicomFile
    attributes: ImageAttributes

    @property
    def storage_order(self) -> tuple[int, tuple[float, ...], int]:
        """The sort key of dcm2niix: InstanceNumber, then the order within an enhanced file."""
        number = self.file.instance_number
        instance_number = int(number) if number.removeprefix("-").isdecimal() else 0
        return instance_number, self.attributes.dimension_indices, self.attributes.frame_index


Frames = list[tuple[Image, ...]]
"""The images of each frame, in ascending order along the slice normal."""


def order_frames(files: Sequence[DicomFile], has_equal_pixels: Callable[[Frames], bool]) -> Frames:
    """Return the frames of the regular stack `files`. Raise InputError if their order is ambiguous.

    `has_equal_pixels` tests whether frames are copies of each other, whose order is irrelevant.
    """
    images = [Image(file, attributes) for file in files for attributes in file.images]
    slice_indices = get_slice_indices(files)
    positions: list[list[Image]] = [[] for _ in range(max(slice_indices) + 1)]
    for image, slice_index in zip(images, slice_indices, strict=True):
        positions[slice_index].append(image)

    def sort_frames(get_key: Callable[[ImageAttributes], tuple[object, ...]]) -> Frames:
        columns = (
            sorted(position, key=lambda image: (get_key(image.attributes), image.storage_order))
            for position in positions
        )
        return list(zip(*columns, strict=True))

    stored_frames = sort_frames(lambda _: ())
    if len(stored_frames) == 1:
        return stored_frames
    if is_diffusion(stored_frames):
        get_time = _create_time_key(images, _TIME_FIELDS)
        for frames in (
            sort_frames(get_time),
            sort_frames(lambda image: (_get_encoding(image), get_time(image))),
        ):
            if all(map(_has_one_encoding, frames)):
                # The order of diffusion frames has no meaning, and stored hashes depend on it.
                return stored_frames if _get_members(stored_frames) == _get_members(frames) else frames
        raise InputError("the slices differ in their b-values or directions. Export the whole series again.")
    get_time = _create_time_key(images, _TIME_FIELDS + _WEAK_TIME_FIELDS)
    frames = sort_frames(get_time)
    if all(
        len({get_time(image.attributes) for image in position}) == len(position) for position in positions
    ):
        _check_time_points(frames)
        return frames
    # ContentTime may be the time of reconstruction or of export, so it can only confirm the numbering.
    get_content_time = _create_time_key(images, ("content_seconds",))
    content_frames = sort_frames(lambda image: (get_time(image), get_content_time(image)))
    if not ((frames == content_frames and _is_regularly_numbered(frames)) or has_equal_pixels(frames)):
        raise InputError(
            f"the order of the {len(frames)} images at each position is unknown: InstanceNumber is "
            "irregular, and they differ in no acquisition time, temporal position or b-value. "
            "Export the series with those tags."
        )
    return frames


def is_diffusion(frames: Frames) -> bool:
    return any(image.attributes.b_value for frame in frames for image in frame)


def is_in_storage_order(frames: Frames) -> bool:
    """Return whether the frames at every position strictly follow `Image.storage_order`."""
    return all(
        earlier.storage_order < later.storage_order
        for frame, next_frame in pairwise(frames)
        for earlier, later in zip(frame, next_frame, strict=True)
    )


def find_time_indices(frames: Frames, repetition_seconds: float) -> tuple[np.ndarray, float | None] | None:
    """Return each frame's index in the complete time series and the seconds per index, if known.

    Return None if no frame is missing.
    """
    if len(frames) < _MIN_TIMED_FRAMES or is_diffusion(frames):
        return None
    images = [frame[0] for frame in frames]

    def get_intervals(field: str) -> np.ndarray:
        return np.diff(np.array([getattr(image.attributes, field) for image in images], float))

    seconds = get_intervals("acquisition_seconds") % _DAY_SECONDS
    if not (seconds > 0).all():
        seconds = get_intervals("trigger_ms") / 1000
    has_times = bool((seconds > 0).all())
    is_rounded = has_times and not (seconds % 1).any()
    counters = [get_intervals("temporal_position"), get_intervals("acquisition_number")]
    counters = [counter for counter in counters if (counter > 0).all()]
    if not counters and _is_regularly_numbered(frames):
        counters = [np.diff([image.storage_order[0] for image in images]).astype(float)]
    steps = np.ones(len(frames) - 1)
    if counters and counters[0].min() > 0 and (is_rounded or not has_times):
        steps = np.rint(counters[0] / np.median(counters[0])).clip(1)
    step_seconds = None
    if has_times:
        resolution = 1 if is_rounded else 0
        step_seconds = float(seconds[seconds < 1.5 * np.median(seconds) + resolution].mean())
        is_one_repetition = abs(step_seconds - repetition_seconds) < 0.1 * step_seconds
        step_seconds = repetition_seconds if is_one_repetition else step_seconds
        time_steps = np.rint(seconds / step_seconds)
        is_gap = seconds >= max(1.5 * step_seconds, step_seconds + resolution)
        # A pause of another length is part of a protocol such as DCE, unless each frame is one repetition.
        if not is_one_repetition:
            is_gap &= np.abs(seconds - time_steps * step_seconds) <= 0.1 * step_seconds + resolution
        # Whole seconds cannot count the frames of a gap as exactly as a counter does.
        steps = np.where(is_gap & (steps == 1), time_steps, steps)
    missing_count = int(steps.sum()) - len(steps)
    if missing_count > len(frames):
        raise InputError(
            f"{missing_count} time points are missing between the {len(frames)} frames. "
            "Export the whole series again."
        )
    return (np.r_[0, np.cumsum(steps)].astype(int), step_seconds) if missing_count else None


def _create_time_key(
    images: Sequence[Image], fields: Sequence[str]
) -> Callable[[ImageAttributes], tuple[object, ...]]:
    """Return a sort key of those `fields` that all `images` have. Times of day may pass midnight."""
    columns = {field: [getattr(image.attributes, field) for image in images] for field in fields}
    present = [field for field, values in columns.items() if None not in values]
    wrapping = {
        field for field in present if field.endswith("_seconds") and np.ptp(columns[field]) > _DAY_SECONDS / 2
    }
    return lambda image: tuple(
        (getattr(image, field) + _DAY_SECONDS / 2) % _DAY_SECONDS
        if field in wrapping
        else getattr(image, field)
        for field in present
    )


def _get_encoding(image: ImageAttributes) -> tuple[object, ...]:
    return image.b_value or 0, [round(component, 2) for component in image.direction], image.encoding_label


def _has_one_encoding(frame: Sequence[Image]) -> bool:
    # Siemens includes the imaging gradients, which differ a little between slices.
    b_values = [image.attributes.b_value or 0 for image in frame]
    directions = [image.attributes.direction or (0, 0, 0) for image in frame]
    return (
        max(b_values) - min(b_values) <= 10 + 0.02 * max(b_values)
        and (max(b_values) <= 50 or np.ptp(directions, axis=0).max() <= _DIRECTION_TOLERANCE)
        and len({image.attributes.encoding_label for image in frame}) == 1
    )


def _get_members(frames: Frames) -> set[tuple[int, ...]]:
    return {tuple(map(id, frame)) for frame in frames}


def _check_time_points(frames: Frames) -> None:
    """Raise InputError if the positions have equally many images, but of different time points."""

    def get_values(field: str) -> np.ndarray:
        return np.array([[getattr(image.attributes, field) for image in frame] for frame in frames], float)

    indices = get_values("temporal_position")
    # An export may also number the temporal positions image by image.
    has_shared_indices = len(np.unique(indices)) < 2 * len(frames) <= indices.size
    intervals = np.diff(get_values("acquisition_seconds"), axis=0) % _DAY_SECONDS
    tolerance = 0.75 * np.median(intervals) + (0 if (intervals % 1).any() else 1)
    is_timed = len(frames) >= _MIN_TIMED_FRAMES and (intervals > 0).all()
    if (has_shared_indices and np.ptp(indices, axis=1).max() > 0) or (
        is_timed and np.ptp(intervals, axis=1).max() > tolerance
    ):
        raise InputError("slices are missing at different time points. Export the whole series again.")


def _is_regularly_numbered(frames: Frames) -> bool:
    """Return whether InstanceNumber runs frame by frame or position by position."""
    numbers = np.array([[image.storage_order[0] for image in frame] for frame in frames])
    steps = np.diff(numbers, axis=0)
    is_one_file = len({image.file.path for frame in frames for image in frame}) == 1
    return is_one_file or bool((steps > 0).all() and (steps == steps[:, :1]).all())
