"""Access to header tags, and the technical tags that a project stores: never text, dates or UIDs."""

import math
import re
from pathlib import Path

from pydicom.dataset import Dataset
from pydicom.filereader import read_partial, read_sequence_item
from pydicom.multival import MultiValue

from gbmviewer.core.errors import InputError
from gbmviewer.io.dicom.index import TRUNCATED

SYNTHETIC_MANUFACTURER = "gbmviewer synthetic"
"""The Manufacturer of the series that the demo writes."""

_PER_FRAME_GROUPS = 0x52009230
_FUNCTIONAL_GROUPS = (
    "MRTimingAndRelatedParametersSequence",
    "MREchoSequence",
    "MRModifierSequence",
    "MRImageFrameTypeSequence",
    "MRDiffusionSequence",
    "MRFOVGeometrySequence",
    "PixelMeasuresSequence",
    "FrameAnatomySequence",
    "ContrastBolusUsageSequence",
)
_CLASSIC_KEYWORDS = {
    "EffectiveEchoTime": "EchoTime",
    "InversionTimes": "InversionTime",
    "PulseSequenceName": "SequenceName",
}
_NUMERIC_TAGS = (
    "MagneticFieldStrength",
    "RepetitionTime",
    "EchoTime",
    "InversionTime",
    "FlipAngle",
    "SliceThickness",
)
_CODED_TAGS = {
    "Manufacturer": ("SIEMENS", "PHILIPS", "GE", "CANON", "TOSHIBA", "UIH", "HITACHI", "FUJIFILM", "BRUKER"),
    "MRAcquisitionType": ("2D", "3D"),
    "InPlanePhaseEncodingDirection": ("ROW", "COL", "COLUMN"),
}


def read_flat_header(path: Path) -> Dataset:
    """Read the header of `path`, with an enhanced file's first-frame attributes at the top level."""
    try:
        return _read_flat_header(path)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"the file {path.name} cannot be read ({error.strerror}).") from error
    except Exception as error:  # pydicom raises many kinds of error on damaged bytes
        raise InputError(f"the file {path.name} is {TRUNCATED}. Export the series again.") from error


def _read_flat_header(path: Path) -> Dataset:
    with path.open("rb") as stream:
        header = read_partial(stream, lambda tag, *_: int(tag) >= _PER_FRAME_GROUPS, force=True)
        if "SharedFunctionalGroupsSequence" not in header:
            return header
        groups = list(header.SharedFunctionalGroupsSequence[:1])
        # Only the first frame's item is read, because parsing all can take seconds.
        is_implicit, is_little_endian = map(bool, header.original_encoding)
        if stream.read(8 if is_implicit else 12)[:4] == b"\x00\x52\x30\x92":
            groups.append(read_sequence_item(stream, is_implicit, is_little_endian, "latin-1") or Dataset())
    for group in groups:
        for keyword in _FUNCTIONAL_GROUPS:
            for item in group.get(keyword) or ():
                header.update({element.tag: element for element in item if element.tag not in header})
    for enhanced, classic in _CLASSIC_KEYWORDS.items():
        if header.get(enhanced) and not header.get(classic):
            setattr(header, classic, get_text(header, enhanced).split("\\")[0][:16])
    return header


def get_text(header: Dataset, keyword: str) -> str:
    """Return the value of `keyword` on one line, joined by backslashes; "" if absent or malformed."""
    try:
        value = header.get(keyword)
        parts = value if isinstance(value, MultiValue | list) else [] if value is None else [value]
        return " ".join("\\".join(map(str, parts)).replace("\0", " ").split())
    except Exception:  # pydicom converts a value on first use, and raises many kinds of error
        return ""


def get_number(header: Dataset, keyword: str) -> float | None:
    """Return the value of `keyword` as a finite number, or None."""
    try:
        value = float(get_text(header, keyword))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def get_technical_tags(header: Dataset) -> dict[str, str]:
    """Return numeric tags and those with enumerated values, which excludes all operator-entered text."""
    tags = {keyword: f"{value:g}" for keyword in _NUMERIC_TAGS if (value := get_number(header, keyword))}
    for keyword, allowed in _CODED_TAGS.items():
        words = re.findall(r"[A-Z0-9]+", get_text(header, keyword).upper())
        if word := next((word for word in allowed if word in words), None):
            tags[keyword] = word
    return tags
