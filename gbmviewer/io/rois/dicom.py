"""Recognising a SEG or an RTSTRUCT, and parsing it within limits."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import read_file_meta_info, read_partial
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian, RTStructureSetStorage, SegmentationStorage

import gbmviewer.io.dicom.index  # noqa: F401  (it silences pydicom's warnings, which can quote names)
from gbmviewer.core.errors import GbmError, InputError

DicomFormat = Literal["seg", "rtstruct"]

MAX_BYTES = 256 * 2**20
# pydicom makes an object of each item of a sequence. A SEG has about eight for each frame.
MAX_ITEMS = 200_000

_FORMATS: dict[str, DicomFormat] = {
    SegmentationStorage: "seg",
    "1.2.840.10008.5.1.4.1.1.66.7": "seg",  # label maps
    RTStructureSetStorage: "rtstruct",
}
_DAMAGED_MESSAGE = "the DICOM file is truncated or damaged. Copy or export it again."
_SOP_CLASS = Tag("SOPClassUID")
_START_BYTES = 4096
_BYTES_BEFORE_META = 144
_ITEM_TAGS = (b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00")
_UNDEFINED_LENGTH = 0xFFFFFFFF


@contextmanager
def report_parse_errors() -> Iterator[None]:
    """Convert the many exception types of pydicom's lazy parsing to `InputError`."""
    try:
        yield
    except (GbmError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        raise InputError(_DAMAGED_MESSAGE) from error


def detect_dicom_format(path: Path) -> DicomFormat | None:
    """Return the format of a DICOM ROI file from its first bytes, or None for any other file."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        first_bytes = stream.read(_START_BYTES)
    try:
        sop_class = _read_file_meta(path, first_bytes).get("MediaStorageSOPClassUID")
        if not sop_class:
            partial_dataset = read_partial(
                io.BytesIO(first_bytes), lambda tag, *_: tag > _SOP_CLASS, force=True
            )
            sop_class = partial_dataset.get("SOPClassUID")
        return _FORMATS.get(sop_class)
    except Exception:  # pydicom raises many exception types on bytes that are not DICOM
        return None


def _read_file_meta(path: Path, first_bytes: bytes) -> Dataset:
    # Old planning systems leave out the preamble and the meta information.
    return read_file_meta_info(path) if first_bytes[128:132] == b"DICM" else Dataset()


def read_dataset(path: Path) -> Dataset:
    """Read the whole file. Raise `InputError` if it is too large or truncated."""
    _check_limit(path.stat().st_size, MAX_BYTES, "bytes")
    content = body = path.read_bytes()
    meta = _read_file_meta(path, content)
    if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        deflated = content[_BYTES_BEFORE_META + meta.FileMetaInformationGroupLength :]
        body = zlib.decompressobj(-zlib.MAX_WBITS).decompress(deflated, MAX_BYTES + 1)
    check_limits(body)
    dataset = pydicom.dcmread(io.BytesIO(content), force=True)
    # pydicom would silently return the contours before the truncation.
    if any(map(_is_truncated, dataset.values())):
        raise InputError(_DAMAGED_MESSAGE)
    return dataset


def _is_truncated(element: object) -> bool:
    if not isinstance(element, RawDataElement) or element.length == _UNDEFINED_LENGTH:
        return False
    return len(element.value or b"") < element.length


def check_limits(content: bytes) -> None:
    """Raise `InputError` if parsing `content` would take too much time or memory."""
    _check_limit(len(content), MAX_BYTES, "bytes")
    _check_limit(sum(map(content.count, _ITEM_TAGS)), MAX_ITEMS, "DICOM items")


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(
            f"the file holds more than {limit:,} {unit}. Export fewer ROIs, or as NIfTI or NRRD."
        )
