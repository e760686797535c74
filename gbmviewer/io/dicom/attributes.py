"""The attributes that distinguish the images of one series: kind, time, diffusion encoding and rescale."""

import math
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from pydicom.dataelem import DataElement, RawDataElement

Elements = Mapping[int, DataElement | RawDataElement]

_IMAGE_TYPE, _FRAME_TYPE, _COMPLEX_COMPONENT = 0x00080008, 0x00089007, 0x00089208
_MANUFACTURER, _SEQUENCE_NAME, _IMAGE_COMMENTS = 0x00080070, 0x00180024, 0x00204000
_ECHO_NUMBERS, _ECHO_TIME, _EFFECTIVE_ECHO_TIME = 0x00180086, 0x00180081, 0x00189082
_INVERSION_TIME, _FLIP_ANGLE, _ROWS, _COLUMNS = 0x00180082, 0x00181314, 0x00280010, 0x00280011
_TIME, _DATE_TIME, _FRAME_DATE_TIME, _CONTENT_TIME = 0x00080032, 0x0008002A, 0x00189074, 0x00080033
_TEMPORAL_ID, _TEMPORAL_INDEX, _DIMENSION_INDICES = 0x00200100, 0x00209128, 0x00209157
_TRIGGER_TIME, _ACQUISITION_NUMBER, _SERIES_NUMBER = 0x00181060, 0x00200012, 0x00200011
_B_VALUE, _DIRECTION = 0x00189087, 0x00189089
_INTERCEPT, _SLOPE = 0x00281052, 0x00281053
_SIEMENS_B_VALUE, _SIEMENS_DIRECTION = 0x0019100C, 0x0019100E
_GE_B_VALUE, _GE_DIRECTION, _GE_COMPONENT = 0x00431039, (0x001910BB, 0x001910BC, 0x001910BD), 0x0043102F
_PHILIPS_B_VALUE, _PHILIPS_DIRECTION = 0x20011003, (0x200510B0, 0x200510B1, 0x200510B2)
_UIH_B_VALUE, _UIH_DIRECTION = 0x00651009, 0x00651037
PHILIPS_SCALE_SLOPE = 0x2005100E

ATTRIBUTE_TAGS = (
    *(_IMAGE_TYPE, _COMPLEX_COMPONENT, _MANUFACTURER, _SEQUENCE_NAME, _IMAGE_COMMENTS, _ECHO_NUMBERS),
    *(_ECHO_TIME, _INVERSION_TIME, _FLIP_ANGLE, _ROWS, _COLUMNS, _TIME, _DATE_TIME, _CONTENT_TIME),
    *(_TEMPORAL_ID, _TRIGGER_TIME, _ACQUISITION_NUMBER, _B_VALUE, _DIRECTION, _INTERCEPT, _SLOPE),
    *(_SIEMENS_B_VALUE, _SIEMENS_DIRECTION, _GE_B_VALUE, *_GE_DIRECTION, _GE_COMPONENT),
    _SERIES_NUMBER,
    *(_PHILIPS_B_VALUE, *_PHILIPS_DIRECTION, PHILIPS_SCALE_SLOPE, _UIH_B_VALUE, _UIH_DIRECTION),
)
"""The top-level tags that `parse_attributes` reads."""

_KIND_TAGS = (
    _FRAME_TYPE,
    _IMAGE_TYPE,
    _COMPLEX_COMPONENT,
    _ECHO_NUMBERS,
    _INVERSION_TIME,
    _FLIP_ANGLE,
    _SERIES_NUMBER,
)
_KIND_TAGS_AND_SIZE = (*_KIND_TAGS, _ROWS, _COLUMNS)
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_GE_B_VALUE_OFFSET = 1e9  # added by some software versions
# Siemens's "*ep_b1000t" and "ep_b1000#3", but not the ADC map's "*ep_b0_1000".
_SEQUENCE_B_VALUE = re.compile(r"_b(\d+)(?![\d_])")
_TIME_OF_DAY = re.compile(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)")


class ImageKind(NamedTuple):
    """What images have in common if they are the same kind of measurement."""

    image_type: tuple[str, ...] = ()
    """The values of ImageType or FrameType, and the complex component unless it is the magnitude."""
    echo_number: str = ""
    echo_ms: float = 0
    inversion_time: str = ""
    flip_angle: str = ""
    series_number: str = ""
    """Some anonymisers give several series one UID."""
    matrix: bytes = b""
    """Rows and Columns, undecoded."""


class ImageAttributes(NamedTuple):
    """One image: a classic file, or a frame of an enhanced file. An absent attribute is None or empty."""

    kind: ImageKind = ImageKind()
    acquisition_seconds: float | None = None
    """Since midnight, as is `content_seconds`."""
    temporal_position: float | None = None
    acquisition_number: float | None = None
    trigger_ms: float | None = None
    content_seconds: float | None = None
    dimension_indices: tuple[float, ...] = ()
    b_value: float | None = None
    direction: tuple[float, ...] = ()
    """The diffusion gradient: in LPS if `is_direction_lps`, and otherwise in the vendor's axes."""
    is_direction_lps: bool = True
    encoding_label: str = ""
    """Text that identifies the diffusion encoding, such as "ep_b1000#3"."""
    slope: float | None = None
    intercept: float | None = None
    philips_scale_slope: float | None = None
    frame_index: int = 0
    """The index within the file."""


def parse_attributes(elements: Elements, frame_index: int = 0) -> ImageAttributes:
    """Decode the unconverted `elements` of one image. A malformed value counts as absent."""
    manufacturer = decode_text(elements.get(_MANUFACTURER)).upper()
    ge_component = _unpack(elements, _GE_COMPONENT, "h") if manufacturer.startswith("GE") else ()
    kind = _parse_kind(
        tuple([_get_bytes(elements, tag) for tag in _KIND_TAGS_AND_SIZE]),
        _get_first(_unpack(elements, _EFFECTIVE_ECHO_TIME, "d")) or _parse_number(elements, _ECHO_TIME) or 0,
        _get_first(ge_component),
    )
    date_time = elements.get(_FRAME_DATE_TIME) or elements.get(_DATE_TIME)
    return ImageAttributes(
        kind,
        _parse_seconds(decode_text(date_time)[8:]) or _parse_seconds(decode_text(elements.get(_TIME))),
        _get_first(_unpack(elements, _TEMPORAL_INDEX, "I")) or _parse_number(elements, _TEMPORAL_ID),
        _parse_number(elements, _ACQUISITION_NUMBER),
        _parse_number(elements, _TRIGGER_TIME),
        _parse_seconds(decode_text(elements.get(_CONTENT_TIME))),
        _unpack(elements, _DIMENSION_INDICES, "I"),
        *_parse_diffusion(elements, manufacturer),
        _parse_number(elements, _SLOPE),
        _parse_number(elements, _INTERCEPT),
        _get_first(_unpack(elements, PHILIPS_SCALE_SLOPE, "f")) if "PHILIPS" in manufacturer else None,
        frame_index,
    )


def decode_text(element: DataElement | RawDataElement | None) -> str:
    """Return an unconverted value as text, which is several times faster than pydicom's conversion."""
    return (
        element.value.decode("latin-1").strip("\0 ") if element and isinstance(element.value, bytes) else ""
    )


@lru_cache(maxsize=256)
def _parse_kind(values: tuple[bytes, ...], echo_ms: float, ge_component: float | None) -> ImageKind:
    frame_type, image_type, component, echo_number, inversion_time, flip_angle, series_number = (
        value.decode("latin-1").strip("\0 ").upper() for value in values[: len(_KIND_TAGS)]
    )
    codes = [code.strip() for code in (frame_type or image_type).split("\\")]
    component = _GE_COMPONENTS.get(int(ge_component or 0), component)
    if component in _GE_COMPONENTS.values():
        codes.append(component)
    matrix = b"".join(values[len(_KIND_TAGS) :])
    return ImageKind(
        tuple(filter(None, codes)), echo_number, echo_ms, inversion_time, flip_angle, series_number, matrix
    )


def _parse_diffusion(
    elements: Elements, manufacturer: str
) -> tuple[float | None, tuple[float, ...], bool, str]:
    """Return the b-value from the public tag, the vendor's or the sequence name; and its encoding."""
    vendor_b_value, is_lps = None, True
    vendor_direction: tuple[float, ...] = ()
    if "SIEMENS" in manufacturer:
        vendor_b_value = _parse_number(elements, _SIEMENS_B_VALUE)
        vendor_direction = _unpack(elements, _SIEMENS_DIRECTION, "d")
    elif manufacturer.startswith("GE"):
        if (vendor_b_value := _parse_number(elements, _GE_B_VALUE)) is not None:
            vendor_b_value %= _GE_B_VALUE_OFFSET
        components = [_parse_number(elements, tag) for tag in _GE_DIRECTION]
        vendor_direction, is_lps = tuple(value for value in components if value is not None), False
    elif "PHILIPS" in manufacturer:
        vendor_b_value = _get_first(_unpack(elements, _PHILIPS_B_VALUE, "f"))
        vendor_direction = sum((_unpack(elements, tag, "f") for tag in _PHILIPS_DIRECTION), ())
    elif "UIH" in manufacturer:
        vendor_b_value = _get_first(_unpack(elements, _UIH_B_VALUE, "d"))
        vendor_direction, is_lps = _unpack(elements, _UIH_DIRECTION, "d"), False
    sequence_name = decode_text(elements.get(_SEQUENCE_NAME))
    match = _SEQUENCE_B_VALUE.search(sequence_name)
    b_values = _get_first(_unpack(elements, _B_VALUE, "d")), vendor_b_value, match and float(match[1])
    b_value = next((value for value in b_values if value is not None and 0 <= value < 1e5), None)
    if not b_value:  # GE's direction tags have other uses in other sequences
        return b_value, (), True, ""
    if len(direction := _unpack(elements, _DIRECTION, "d")) == 3:
        vendor_direction, is_lps = direction, True
    # Canon writes the direction only as a comment: "b=1000(0.895,0.000,0.445)".
    comment = decode_text(elements.get(_IMAGE_COMMENTS))
    label = sequence_name if match else comment if comment.startswith("b=") else ""
    return b_value, vendor_direction if len(vendor_direction) == 3 else (), is_lps, label


def _get_bytes(elements: Elements, tag: int) -> bytes:
    element = elements.get(tag)
    return element.value if element and isinstance(element.value, bytes) else b""


def _get_first(values: tuple[float, ...]) -> float | None:
    return values[0] if values else None


def _unpack(elements: Elements, tag: int, format_code: str) -> tuple[float, ...]:
    """Return the finite binary numbers of the element `tag`, whose type is struct's `format_code`."""
    if tag not in elements or not (isinstance(element := elements[tag], RawDataElement) and element.value):
        return ()
    count, remainder = divmod(len(element.value), struct.calcsize(format_code))
    if remainder or element.VR in ("DS", "IS", "LO", "SH", "CS"):
        return ()
    values = struct.unpack(f"{'<' if element.is_little_endian else '>'}{count}{format_code}", element.value)
    return values if math.isfinite(sum(values)) else ()


def _parse_number(elements: Elements, tag: int) -> float | None:
    """Return the first number of the text element `tag`."""
    if tag in elements:
        with suppress(ValueError):
            value = float(decode_text(elements[tag]).partition("\\")[0])
            return value if math.isfinite(value) else None
    return None


def _parse_seconds(time: str) -> float | None:
    match = _TIME_OF_DAY.match(time) if time else None
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3]) if match else None
