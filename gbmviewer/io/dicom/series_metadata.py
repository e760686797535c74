"""The metadata of a series, from one of its headers: patient, time and acquisition parameters."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from pydicom.dataset import Dataset
from pydicom.uid import MRSpectroscopyStorage, SecondaryCaptureImageStorage

from gbmviewer.io.dicom.tags import SYNTHETIC_MANUFACTURER, get_number, get_text, read_flat_header

_NO_AGENT = re.compile(
    r"(?i)\W*(0+(\.0+)?|no|none|n/?a|nein|keine?s?|ohne|nativ|native|without)?\b\W*(km|contrast)?"
)
_SIEMENS_DATA_TYPE = 0x00291008
_ENHANCED_SEQUENCES = {
    ("EchoPulseSequence", "SPIN"): "SE",
    ("EchoPulseSequence", "GRADIENT"): "GR",
    ("EchoPlanarPulseSequence", "YES"): "EP",
    ("InversionRecovery", "YES"): "IR",
}


@dataclass(frozen=True)
class SeriesMetadata:
    """Contains patient identifiers, so it is never stored. Times of day are seconds since midnight."""

    patient_id: str = ""
    patient_name: str = ""
    birth_date: str = ""
    sex: str = ""
    study_uid: str = ""
    day: date | None = None
    time: float | None = None
    number: float = 0
    modality: str = "MR"
    description: str = ""
    body_part: str = ""
    image_type: frozenset[str] = frozenset()
    sequence: frozenset[str] = frozenset()
    """The codes of ScanningSequence (SE, GR, EP, IR) and SequenceVariant (such as MP)."""
    sequence_name: str = ""
    is_3d: bool = False
    repetition_ms: float = 0
    echo_ms: float = 0
    inversion_ms: float = 0
    flip_deg: float = 0
    has_agent: bool = False
    injection_time: float | None = None
    is_colour_or_capture: bool = False
    """Whether the image is in colour or a screen capture."""
    is_spectroscopy: bool = False
    content_timestamp: tuple[float, float] = (0, 0)
    """The date and time at which contours were saved, as a sort key."""
    synthetic: bool = False

    @property
    def patient_fields(self) -> tuple[str, str, str, str]:
        return self.patient_id, self.patient_name, self.birth_date, self.sex

    @property
    def order(self) -> tuple[float, float]:
        """A sort key by acquisition time, then series number."""
        return self.time or 0, self.number


def read_series_metadata(path: Path) -> SeriesMetadata:
    header = read_flat_header(path)
    sequence = _get_codes(header, "ScanningSequence", "SequenceVariant")
    sequence |= {
        code for (keyword, value), code in _ENHANCED_SEQUENCES.items() if get_text(header, keyword) == value
    }
    times = (
        get_text(header, "AcquisitionTime"),
        get_text(header, "AcquisitionDateTime")[8:],
        get_text(header, "SeriesTime"),
    )
    return SeriesMetadata(
        patient_id=get_text(header, "PatientID"),
        patient_name=get_text(header, "PatientName"),
        birth_date=get_text(header, "PatientBirthDate"),
        sex=get_text(header, "PatientSex"),
        study_uid=get_text(header, "StudyInstanceUID"),
        day=_get_date(header),
        time=next(filter(None, map(_parse_time_seconds, times)), None),
        number=get_number(header, "SeriesNumber") or 0,
        modality=get_text(header, "Modality").upper(),
        description=get_text(header, "SeriesDescription") or get_text(header, "ProtocolName"),
        body_part=get_text(header, "BodyPartExamined"),
        image_type=_get_codes(header, "ImageType", "FrameType", "AcquisitionContrast"),
        sequence=sequence,
        sequence_name=get_text(header, "SequenceName"),
        is_3d=get_text(header, "MRAcquisitionType") == "3D",
        repetition_ms=get_number(header, "RepetitionTime") or 0,
        echo_ms=get_number(header, "EchoTime") or 0,
        inversion_ms=get_number(header, "InversionTime") or 0,
        flip_deg=get_number(header, "FlipAngle") or 0,
        has_agent=_has_contrast_agent(header),
        injection_time=_parse_time_seconds(get_text(header, "ContrastBolusStartTime")),
        is_colour_or_capture=(get_number(header, "SamplesPerPixel") or 1) > 1
        or get_text(header, "PhotometricInterpretation") == "PALETTE COLOR"
        or (
            get_text(header, "SOPClassUID") == SecondaryCaptureImageStorage
            and "ImagePositionPatient" not in header
        ),
        is_spectroscopy=_is_spectroscopy(header),
        content_timestamp=_get_content_timestamp(header),
        synthetic=get_text(header, "Manufacturer") == SYNTHETIC_MANUFACTURER,
    )


def _get_codes(header: Dataset, *keywords: str) -> frozenset[str]:
    return frozenset(
        code.strip() for keyword in keywords for code in get_text(header, keyword).upper().split("\\")
    ) - {""}


def _is_spectroscopy(header: Dataset) -> bool:
    # Siemens's private SOP class is also used for tensors and protocols.
    data_type = header.get_item(_SIEMENS_DATA_TYPE)
    return get_text(header, "SOPClassUID") == MRSpectroscopyStorage or (
        data_type is not None and "SPEC" in str(data_type.value)
    )


def _get_content_timestamp(header: Dataset) -> tuple[float, float]:
    for prefix in ("StructureSet", "Content", "Series"):
        if day := get_text(header, f"{prefix}Date"):
            return float(re.sub(r"[^0-9]", "", day)[:8] or 0), _parse_time_seconds(
                get_text(header, f"{prefix}Time")
            ) or 0
    return 0, 0


def _has_contrast_agent(header: Dataset) -> bool:
    if administered := get_text(header, "ContrastBolusAgentAdministered"):
        return administered == "YES"
    agent = get_text(header, "ContrastBolusAgent")
    return bool(agent and not _NO_AGENT.fullmatch(agent)) or bool(get_number(header, "ContrastBolusVolume"))


def _get_date(header: Dataset) -> date | None:
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate", "AcquisitionDateTime"):
        with suppress(ValueError):
            return date.fromisoformat(re.sub(r"\D", "", get_text(header, keyword))[:8])
    return None


def _parse_time_seconds(time: str) -> float | None:
    """Return a DICOM time as seconds since midnight; None if invalid or 000000, as anonymisers write."""
    match = re.match(r"(\d\d):?(\d\d):?(\d\d)?", time)
    return (int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0) or None) if match else None
