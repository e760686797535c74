"""The attributes common to exported SEG and RTSTRUCT: the source's patient and study, and a new series."""

import io
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, generate_uid

from gbmviewer.core.versions import VERSION
from gbmviewer.io.files import report_read_errors, write_atomically
from gbmviewer.io.rois.dicom import check_limits
from gbmviewer.io.rois.source import Source

_ALWAYS_COPIED = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
)
_COPIED_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")
_SERIES_NUMBER = 900  # after the scanner's own series in a study's list
_TEXT_VRS = ("PN", "LO", "SH", "ST")


def create_dataset(**attributes: Any) -> Dataset:
    """Return a dataset from attributes by keyword."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def format_decimals(values: Iterable[float], digits: int = 6) -> list[str]:
    """Format `values` as DICOM decimal strings, which may have only 16 characters."""
    return [f"{value + 0.0:.10g}" for value in np.round(list(values), digits).tolist()]


def create_derived_dataset(source: Source, sop_class: UID, modality: str, description: str) -> Dataset:
    now = datetime.now()
    dataset = create_dataset(
        SOPClassUID=sop_class,
        SOPInstanceUID=generate_uid(None),
        InstanceNumber=1,
        Modality=modality,
        SeriesInstanceUID=generate_uid(None),
        SeriesNumber=_SERIES_NUMBER,
        SeriesDescription=description,
        SeriesDate=f"{now:%Y%m%d}",
        SeriesTime=f"{now:%H%M%S}",
        FrameOfReferenceUID=source.frame_of_reference_uid,
        Manufacturer="gbmviewer",
        ManufacturerModelName="gbmviewer",
        DeviceSerialNumber="none",
        SoftwareVersions=VERSION,
    )
    for keyword in (*_ALWAYS_COPIED, *_COPIED_IF_PRESENT):
        value = source.header.get(keyword)
        if value or keyword in _ALWAYS_COPIED:
            # As text, so that a name is encoded afresh and not kept in its source's character set.
            setattr(dataset, keyword, str(value) if keyword.endswith("Name") and value else value)
    return dataset


def save_dataset(path: Path, dataset: Dataset, transfer_syntax: UID) -> None:
    # Some planning systems refuse UTF-8, so it is declared only when it is needed.
    if not all(str(element.value).isascii() for element in dataset.iterall() if element.VR in _TEXT_VRS):
        dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    encoded = io.BytesIO()
    dataset.save_as(encoded, enforce_file_format=True)
    with report_read_errors(path):
        check_limits(encoded.getvalue())  # the reader would reject a larger file
    # Encoded in memory first, as pydicom would wrap a full-disk OSError in its own traceback.
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(encoded.getbuffer())
