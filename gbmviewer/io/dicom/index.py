"""Read-only indexing of DICOM files: the few attributes needed to group a directory tree into series."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydicom.config import IGNORE
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import data_element_generator, read_sequence
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian

from gbmviewer.io.dicom.attributes import (
    ATTRIBUTE_TAGS,
    PHILIPS_SCALE_SLOPE,
    ImageAttributes,
    decode_text,
    parse_attributes,
)

_Elements = dict[int, DataElement | RawDataElement]

_SOP_CLASS, _TRANSFER_SYNTAX = 0x00020002, 0x00020010
_INSTANCE_UID, _SERIES_UID = 0x00080018, 0x0020000E
_POSITION, _ORIENTATION = 0x00200032, 0x00200037
_INSTANCE_NUMBER, _PIXEL_SPACING = 0x00200013, 0x00280030
_PATIENT_AND_STUDY_TAGS = (0x00100010, 0x00100020, 0x0020000D)
_SHARED_GROUPS, _PER_FRAME_GROUPS = 0x52009229, 0x52009230
_PIXEL_DATA = 0x7FE00010
_PIXEL_TAGS = frozenset((0x7FE00008, 0x7FE00009, _PIXEL_DATA))
_DIFFUSION_GROUP, _PHILIPS_FRAME_GROUP = 0x00189117, 0x2005140F
# Plane position and orientation, frame content and type, echo, rescale, diffusion and its direction.
_FRAME_GROUPS = frozenset(
    (0x00209113, 0x00209116, 0x00209111, 0x00189226, 0x00189114, 0x00289145, _DIFFUSION_GROUP, 0x00189076)
)
_INDEXED_TAGS = [0, _INSTANCE_UID, _SERIES_UID, _POSITION, _ORIENTATION, _INSTANCE_NUMBER]
_INDEXED_TAGS += [_PIXEL_SPACING, *_PATIENT_AND_STUDY_TAGS, _SHARED_GROUPS, _PER_FRAME_GROUPS, *_PIXEL_TAGS]
_INDEXED_TAGS += [*ATTRIBUTE_TAGS, _DIFFUSION_GROUP]

_FILE_META_GROUP = 0x0002
_UNDEFINED_LENGTH = 0xFFFFFFFF
_PREAMBLE_BYTES = 132
_PREFIX_BYTES = 1 << 17
_MAX_VALUE_BYTES = 1024
_MAX_ZERO_RUN_BYTES = 1 << 20
_MAX_MAGNITUDE = 1e9

NOT_DICOM = "not DICOM"
PDF = "a PDF document"
NO_SERIES = "not part of a series"
TRUNCATED = "truncated or damaged"
NON_SERIES_PROBLEMS = (NOT_DICOM, PDF, NO_SERIES)

# pydicom's warnings quote tag values, which can be names.
warnings.filterwarnings("ignore", module=r"pydicom(\.|$)")


class Plane(NamedTuple):
    position: tuple[float, ...]
    orientation: tuple[float, ...]


@dataclass(frozen=True)
class DicomFile:
    """`problem` is the reason that the file is unusable. A damaged file keeps a readable series UID."""

    path: Path
    series_uid: str = ""
    instance_uid: str = ""
    position: tuple[float, ...] = ()
    orientation: tuple[float, ...] = ()
    has_pixels: bool = False
    problem: str = ""
    images: tuple[ImageAttributes, ...] = (ImageAttributes(),)
    """The attributes of each of `planes`."""
    frames: tuple[Plane, ...] = ()
    """The plane of each frame of an enhanced multi-frame file."""
    patient_study_key: str = field(default="", repr=False)
    """PatientName, PatientID and StudyInstanceUID: some anonymisers reuse a series UID across patients."""
    spacing_mm: tuple[float, ...] = ()
    instance_number: str = ""
    pixel_offset: int = 0
    """The file offset of uncompressed pixel data, or 0."""

    @cached_property
    def planes(self) -> tuple[Plane, ...]:
        return self.frames or (Plane(self.position, self.orientation),)


def walk_files(source: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[Path]:
    """Yield every non-hidden file under `source` in a fixed order, following each link once."""
    if not source.is_dir():
        yield source
        return
    visited = set()
    for directory, subdirectories, names in os.walk(source, onerror=on_error, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        parent = Path(directory)
        yield from (parent / name for name in sorted(names) if not name.startswith("."))


def index_file(path: Path) -> DicomFile:
    """Return the index entry of `path`. An unusable file sets `problem` and raises no error."""
    try:
        if not path.is_file():  # opening a pipe would block
            return DicomFile(path, problem="not a readable file")
        with _ZeroRunLimitedFile(path) as file:
            prefix, file_size = file.read(_PREFIX_BYTES), os.fstat(file.fileno()).st_size
            start = _PREAMBLE_BYTES if prefix[_PREAMBLE_BYTES - 4 : _PREAMBLE_BYTES] == b"DICM" else 0
            # Old archives omit the preamble and begin with group 0008.
            if not start and prefix[:2] != b"\x08\x00":
                return DicomFile(path, problem=PDF if prefix.startswith(b"%PDF") else NOT_DICOM)
            # Most images reach their pixel data within the prefix, which parses twice as fast as the file.
            image = _index_stream(path, io.BytesIO(prefix), start, file_size, _INDEXED_TAGS)
            if image.has_pixels and not image.problem:
                return image
            # Every element is needed to verify that the last one ends where the file does.
            return _index_stream(path, io.BufferedReader(file), start, file_size, None)
    except PermissionError:
        return DicomFile(path, problem="not readable: no permission")
    except (OSError, ValueError):
        return DicomFile(path, problem=TRUNCATED)


class _ZeroRunLimitedFile(io.FileIO):
    """Stops at the zeros of an unfinished copy, which pydicom would parse as millions of empty elements."""

    _zero_run_bytes = 0

    def readinto(self, buffer: Any) -> int:
        byte_count = super().readinto(buffer) or 0
        is_zero = bytes(buffer[:byte_count]) == bytes(byte_count)
        self._zero_run_bytes = self._zero_run_bytes + byte_count if is_zero else 0
        if self._zero_run_bytes > _MAX_ZERO_RUN_BYTES:
            raise EOFError(f"the header contains {self._zero_run_bytes} consecutive zero bytes")
        return byte_count


def _index_stream(
    path: Path, stream: BinaryIO, start: int, file_size: int, tags: list[int] | None
) -> DicomFile:
    """Parse `stream` from the offset `start`, reading the top-level `tags`, or all if that is None."""
    elements: _Elements = {}
    frames: tuple[Plane, ...] = ()
    images: tuple[ImageAttributes, ...] = ()

    def read_elements(
        is_little_endian: bool, stop_when: Callable[..., bool] | None, tags: list[int] | None
    ) -> None:
        end = stream.tell()
        # The transfer syntax can misstate whether value representations are explicit.
        vr = stream.read(6)[4:]
        stream.seek(end)
        is_implicit = not (vr.isalpha() and vr.isupper())
        # Not dcmread, which accepts a truncated file and loses the series UID of a damaged one.
        for element in data_element_generator(
            stream, is_implicit, is_little_endian, stop_when, _MAX_VALUE_BYTES, specific_tags=tags
        ):
            tag = int(element.tag)
            if isinstance(element, RawDataElement) and element.length != _UNDEFINED_LENGTH:
                end = element.value_tell + element.length
            else:
                end = stream.tell()
            if end > file_size or tag == 0:
                raise EOFError(f"the element {element.tag} ends at byte {end} of {file_size}")
            elements[tag] = element
            if tag in _PIXEL_TAGS:
                return
        if end != stream.tell():
            raise EOFError(f"the element header at byte {end} is incomplete")

    try:
        stream.seek(start)
        read_elements(True, lambda tag, *_: tag >> 16 != _FILE_META_GROUP, None)
        transfer_syntax = decode_text(elements.get(_TRANSFER_SYNTAX))
        if transfer_syntax == DeflatedExplicitVRLittleEndian:
            return DicomFile(path, problem="deflated as a whole, which is not supported")
        read_elements(transfer_syntax != ExplicitVRBigEndian, None, tags)
        # Canon and others put the diffusion group in classic files too.
        for item in _read_items(stream, elements.get(_DIFFUSION_GROUP)):
            elements |= _flatten_groups(item)
        if _PER_FRAME_GROUPS in elements:
            frames, images = _read_frames(stream, elements)
        is_complete = not _PIXEL_TAGS.isdisjoint(elements) or _is_non_image_class(elements)
    except Exception:  # pydicom raises many kinds of error on damaged bytes
        is_complete = False
    series_uid, pixels = decode_text(elements.get(_SERIES_UID)), elements.get(_PIXEL_DATA)
    return DicomFile(
        path,
        series_uid,
        decode_text(elements.get(_INSTANCE_UID)),
        _decode_numbers(elements.get(_POSITION), 3),
        _decode_numbers(elements.get(_ORIENTATION), 6),
        not _PIXEL_TAGS.isdisjoint(elements),
        TRUNCATED if not is_complete else "" if series_uid else NO_SERIES,
        images or (parse_attributes(elements),),
        frames,
        "\\".join([decode_text(elements.get(tag)) for tag in _PATIENT_AND_STUDY_TAGS]),
        _decode_numbers(elements.get(_PIXEL_SPACING), 2),
        decode_text(elements.get(_INSTANCE_NUMBER)),
        pixels.value_tell if isinstance(pixels, RawDataElement) and pixels.length != _UNDEFINED_LENGTH else 0,
    )


def _read_items(stream: BinaryIO, element: DataElement | RawDataElement | None) -> list[Dataset]:
    """Return the items of a sequence. pydicom has already parsed one of undefined length."""
    if not isinstance(element, RawDataElement):
        return list(element.value) if element else []
    stream.seek(element.value_tell)
    return list(
        read_sequence(stream, element.is_implicit_VR, element.is_little_endian, element.length, "latin-1")
    )


def _is_non_image_class(elements: _Elements) -> bool:
    class_name = UID(decode_text(elements.get(_SOP_CLASS)), validation_mode=IGNORE).name
    return bool(class_name or _SERIES_UID in elements) and "Image Storage" not in class_name


def _read_frames(
    stream: BinaryIO, elements: _Elements
) -> tuple[tuple[Plane, ...], tuple[ImageAttributes, ...]]:
    """Return the plane and the attributes of each frame of an enhanced file."""
    shared = {tag: element for tag, element in elements.items() if tag not in (_POSITION, _ORIENTATION)}
    for groups in _read_items(stream, elements.get(_SHARED_GROUPS)):
        shared |= _flatten_groups(groups)
    planes, images = [], []
    for index, groups in enumerate(_read_items(stream, elements[_PER_FRAME_GROUPS])):
        frame = shared | _flatten_groups(groups)
        planes.append(
            Plane(_decode_numbers(frame.get(_POSITION), 3), _decode_numbers(frame.get(_ORIENTATION), 6))
        )
        images.append(parse_attributes(frame, index))
    return tuple(planes), tuple(images)


def _flatten_groups(groups: Dataset) -> _Elements:
    """Return the unconverted elements of `groups` and of the relevant sequences nested in it."""
    elements: _Elements = {}
    for key, element in list(groups.items()):
        if (tag := int(key)) in _FRAME_GROUPS:
            for item in groups[key].value[:1]:
                elements |= _flatten_groups(item)
        elif tag == _PHILIPS_FRAME_GROUP and element.VR == "SQ":
            for item in groups[key].value[:1]:
                if scale_slope := item.get_item(PHILIPS_SCALE_SLOPE):
                    elements[PHILIPS_SCALE_SLOPE] = scale_slope
        else:
            elements[tag] = element
    return elements


def _decode_numbers(element: DataElement | RawDataElement | None, count: int) -> tuple[float, ...]:
    return _parse_numbers(decode_text(element), count)


@lru_cache(maxsize=64)  # the files of a series repeat the orientation and the spacing
def _parse_numbers(text: str, count: int) -> tuple[float, ...]:
    values = text.split("\\")
    numbers = tuple(map(float, values)) if len(values) == count else ()
    if numbers and not sum(map(abs, numbers)) < _MAX_MAGNITUDE:
        # NaN would pass every later check of the stack.
        raise ValueError(f"positions, spacings and cosines must be below {_MAX_MAGNITUDE:g}; got {numbers}")
    return numbers
