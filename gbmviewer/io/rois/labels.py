"""Validation and conversion of a file's labels to ROIs, for every format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.roles import MASK_ROLES
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import Roi, create_roi
from gbmviewer.io.plausibility import check_voxel_size
from gbmviewer.io.voxels import MAX_VOXELS

MAX_ROIS = 255
MAX_NUMBER = 2**31 - 1

_MAX_NAME_LENGTH = 200
_ROLE_BY_TITLE = {title.casefold(): role for role, title in MASK_ROLES.items()} | {"edema": "edema"}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")


@dataclass(frozen=True)
class RoiFile:
    """The ROIs of one file. `has_names` is False if it gave only numbers. Notes name no file or person."""

    rois: tuple[Roi, ...]
    has_names: bool
    notes: tuple[str, ...] = ()
    grid: Grid | None = None
    """The grid in the file's own header, before the masks were put on a reference."""


@dataclass(frozen=True)
class Label:
    """One mask with its unvalidated metadata from the file. An empty string means not stated."""

    mask: Mask
    number: int
    name: str = ""
    colour: str = ""
    role: str = ""


def format_hex_colour(rgb: Sequence[float]) -> str:
    """Return `rgb` as "#rrggbb", or "" unless it has three components from 0 to 255."""
    if len(rgb) != 3 or not all(0 <= component <= 255 for component in rgb):
        return ""
    return "#" + bytes(round(component) for component in rgb).hex()


def parse_hex_colour(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:7]))


def sanitize_name(name: str) -> str:
    return _UNPRINTABLE.sub(" ", name).strip()[:_MAX_NAME_LENGTH]


def check_roi_count(count: int) -> None:
    if count > MAX_ROIS:
        raise InputError(
            f"the file holds {count:,} ROIs; the limit is {MAX_ROIS}. Export only those you need."
        )


def deduplicate_numbers(numbers: Sequence[int]) -> list[int]:
    """Return `numbers` with duplicates and out-of-range values replaced by unused ones."""
    unused = iter(sorted(set(range(1, len(numbers) + 1)) - set(numbers)))
    distinct: list[int] = []
    for number in numbers:
        distinct.append(number if 0 < number <= MAX_NUMBER and number not in distinct else next(unused))
    return distinct


def create_roi_file(labels: Iterable[Label], reference: Grid | None, notes: Sequence[str] = ()) -> RoiFile:
    """Validate `labels` and fill in missing metadata. They are consumed lazily, which bounds memory."""
    accepted, voxel_count = [], 0
    for label in labels:
        accepted.append(replace(label, name=sanitize_name(label.name)))
        voxel_count += label.mask.voxels.size
        if voxel_count > MAX_VOXELS or len(accepted) > MAX_ROIS:
            raise InputError(
                f"the ROIs are too many or too large: the limits are {MAX_ROIS} ROIs and "
                f"{MAX_VOXELS:,} voxels. Export only those you need."
            )
    if not accepted:
        raise InputError("the file holds no ROI that encloses a volume. Export it again with its contours.")
    check_voxel_size(file_grid := accepted[0].mask.grid)
    rois: list[Roi] = []
    notes = list(notes)
    for label, number in zip(
        accepted, deduplicate_numbers([label.number for label in accepted]), strict=True
    ):
        if number != label.number:
            notes.append(f"Label {label.number} became {number}, as each ROI needs its own positive number.")
        role = label.role if label.role in MASK_ROLES else _ROLE_BY_TITLE.get(label.name.casefold())
        mask = _adopt_reference_grid(label, reference) if reference else label.mask
        roi = create_roi(mask, rois, role=role, name=label.name, number=number, status="imported")
        colour = label.colour.lower()
        rois.append(replace(roi, colour=colour) if re.fullmatch("#[0-9a-f]{6}", colour) else roi)
    return RoiFile(tuple(rois), any(label.name for label in accepted), tuple(notes), file_grid)


def _adopt_reference_grid(label: Label, reference: Grid) -> Mask:
    """Return the label's mask on `reference` if that changes no voxel, else unchanged."""
    mask = label.mask
    if not mask:
        return Mask.empty(reference)
    if reference.shares_lattice(mask.grid):
        resampled = resample_mask(mask, reference)
        if resampled.count == mask.count:
            return resampled
        overlaps = bool(resampled)
    else:
        overlaps = reference.overlaps(mask.grid.crop(mask.box))
    if not overlaps:
        raise InputError(
            f"ROI {label.number} lies wholly outside the image. Choose the image that it was drawn on."
        )
    return mask
