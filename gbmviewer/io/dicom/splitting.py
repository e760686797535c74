"""Splitting a series that contains several images, such as echoes, or an ADC map and its exponential."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from gbmviewer.core.errors import InputError
from gbmviewer.io.dicom.attributes import ImageAttributes, ImageKind
from gbmviewer.io.dicom.index import DicomFile, Plane
from gbmviewer.io.dicom.stack import count_positions, select_usable_files

_MAP_CODES = frozenset(("ADC", "EADC", "EXP", "FA", "DIFFUSION_ANISO", "COLFA", "TENSOR"))
_AUXILIARY_CODES = frozenset(("EADC", "EXP", "COLFA", "P", "PHASE", "R", "REAL", "I", "IMAGINARY"))
_MIN_TIME_SERIES_FRAMES = 8
_MIN_SLICES_PER_ORIENTATION = 10  # the stacks of a localiser have fewer


def split_series(files: Sequence[DicomFile]) -> dict[str, list[DicomFile]]:
    """Return the files of each image of a series, under a label such as "echo 2"; "" if there is one.

    An enhanced file is restricted to the frames of the image. A damaged file belongs to every image.
    """
    intact = [file for file in files if file.has_pixels and not file.problem]
    planes = [plane for file in intact for plane in file.planes]
    kinds = {image.kind for file in intact for image in file.images}
    if len(kinds) < 2 and len({plane.orientation for plane in planes}) < 2:
        return {"": list(files)}
    stacks = []
    for group in _group_images(intact, lambda image, _: _get_separating_key(image.kind)):
        by_kind = _group_images(group, lambda image, _: image.kind)
        for stack in [group] if len(by_kind) == 1 or _is_one_image(by_kind) else by_kind:
            by_orientation = _group_images(stack, lambda _, plane: plane.orientation)
            stacks += by_orientation if _are_separate_stacks(by_orientation) else [stack]
    if len(stacks) < 2:
        return {"": list(files)}
    stacks.sort(key=lambda stack: (_get_kind(stack), stack[0].planes[0].orientation))
    damaged = [file for file in files if file.problem]
    return {label: stack + damaged for label, stack in zip(_get_labels(stacks), stacks, strict=True)}


def select_stack(files: Sequence[DicomFile], role: str | None = None) -> list[DicomFile]:
    """Return the usable files of the one image of a series that can have `role`, or raise InputError."""
    stacks = split_series(files)
    codes = {label: set(_get_kind(stack).image_type) for label, stack in stacks.items() if label}
    labels = [label for label in codes if not codes[label] & _AUXILIARY_CODES]
    if role in ("adc", "fa"):
        expected_codes = {"ADC"} if role == "adc" else {"FA", "DIFFUSION_ANISO"}
        labels = [label for label in labels if codes[label] & expected_codes]
    elif role == "dwi":
        labels = [label for label in labels if not codes[label] & _MAP_CODES]
    if codes and len(labels) != 1:
        raise InputError(
            f"the series contains {len(stacks)} different images ({'; '.join(stacks)}). "
            "Import its directory as a tree, where each is a series, or keep the files of one."
        )
    return select_usable_files(stacks[labels[0] if codes else ""])


def select_echoes(files: Sequence[DicomFile]) -> list[list[DicomFile]]:
    """Return the files of each echo of a series' magnitude image, or raise InputError."""
    stacks = [
        stack
        for label, stack in split_series(files).items()
        if label and not _AUXILIARY_CODES.intersection(_get_kind(stack).image_type)
    ]
    has_distinct_echoes = len({_get_kind(stack).echo_ms for stack in stacks}) == len(stacks) > 1
    return stacks if has_distinct_echoes else [select_stack(files)]


def _get_kind(stack: Sequence[DicomFile]) -> ImageKind:
    return stack[0].images[0].kind


def _get_separating_key(kind: ImageKind) -> Hashable:
    return kind.echo_number, kind.matrix, _MAP_CODES.intersection(kind.image_type)


def _group_images(
    files: Sequence[DicomFile], get_key: Callable[[ImageAttributes, Plane], Hashable]
) -> list[list[DicomFile]]:
    groups = defaultdict(list)
    for file in files:
        if not file.frames:
            groups[get_key(file.images[0], file.planes[0])].append(file)
            continue
        frames_by_key = defaultdict(list)
        for image, plane in zip(file.images, file.frames, strict=True):
            frames_by_key[get_key(image, plane)].append((image, plane))
        for key, frames in frames_by_key.items():
            images, planes = zip(*frames, strict=True)
            groups[key].append(replace(file, images=images, frames=planes))
    return list(groups.values())


def _is_one_image(groups: Sequence[Sequence[DicomFile]]) -> bool:
    """Return whether `groups`, which differ in kind, are slices, b-values or time points of one image."""
    images = [
        [(image, plane) for file in group for image, plane in zip(file.images, file.planes, strict=True)]
        for group in groups
    ]

    def is_disjoint(get_key: Callable[[ImageAttributes], Hashable]) -> bool:
        keys = [{(plane.position, get_key(image)) for image, plane in group} for group in images]
        return sum(map(len, keys)) == len(set().union(*keys))

    if is_disjoint(lambda _: None):
        # One image of another kind is a reference image, unless it continues the stack.
        return _is_regular([file for group in groups for file in group]) or not all(map(_is_regular, groups))
    all_images = [image for group in images for image, _ in group]
    if any(image.b_value for image in all_images):
        return is_disjoint(lambda image: (image.b_value or 0, any(image.direction) and image.direction))
    position_count = len({plane.position for group in images for _, plane in group})
    # Magnitude and phase, or two echoes, have equally many images whatever their time stamps.
    return (
        len(all_images) >= _MIN_TIME_SERIES_FRAMES * position_count
        and (len(set(map(len, images))) > 1 or len(groups) >= _MIN_TIME_SERIES_FRAMES)
        and is_disjoint(lambda image: (image.temporal_position, image.acquisition_seconds))
    )


def _is_regular(files: Sequence[DicomFile]) -> bool:
    try:
        return bool(select_usable_files(files))
    except InputError:
        return False


def _are_separate_stacks(groups: Sequence[Sequence[DicomFile]]) -> bool:
    return (
        len(groups) > 1
        and all(
            _is_regular(group) and count_positions(select_usable_files(group)) >= _MIN_SLICES_PER_ORIENTATION
            for group in groups
        )
        and not _is_parallel([group[0].planes[0].orientation for group in groups])
    )


def _is_parallel(orientations: Sequence[Sequence[float]]) -> bool:
    return all(max(cosines) - min(cosines) < 1e-2 for cosines in zip(*orientations, strict=False))


def _get_labels(stacks: Sequence[Sequence[DicomFile]]) -> list[str]:
    """Return a distinct label for each of `stacks`, from the attributes in which they differ."""
    kinds = list(map(_get_kind, stacks))
    common_codes = frozenset.intersection(*(frozenset(kind.image_type) for kind in kinds))
    columns = [
        [f"echo {kind.echo_number}" for kind in kinds],
        [" ".join(code for code in kind.image_type if code not in common_codes) for kind in kinds],
        [f"TE {kind.echo_ms:g}" for kind in kinds],
        [f"TI {kind.inversion_time}" for kind in kinds],
        [f"flip angle {kind.flip_angle}" for kind in kinds],
        [f"series {kind.series_number}" for kind in kinds],
        [f"stack {index + 1}" for index in range(len(kinds))],
    ]
    labels = [""] * len(kinds)
    for column in columns:
        if len(set(zip(labels, column, strict=True))) > len(set(labels)):
            labels = [f"{label} {word}".strip() for label, word in zip(labels, column, strict=True)]
    return [label or "main image" for label in labels]
