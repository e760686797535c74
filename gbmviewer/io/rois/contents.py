"""What a SEG or an RTSTRUCT holds and refers to, without its voxels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Roi
from gbmviewer.io.dicom.tags import get_text, read_flat_header
from gbmviewer.io.rois.dicom import detect_dicom_format, read_dataset, report_parse_errors
from gbmviewer.io.rois.frames import get_frame_groups
from gbmviewer.io.rois.labels import create_roi_file
from gbmviewer.io.rois.rtstruct_reader import list_rois
from gbmviewer.io.rois.seg_reader import list_segments

_UIDS = ("SeriesInstanceUID", "ReferencedSOPInstanceUID")


@dataclass(frozen=True)
class Contents:
    rois: tuple[Roi, ...]
    """Numbered and named as by `read_rois`, with empty masks."""
    references: frozenset[str]
    """The UIDs of the series and images that it was drawn on."""
    frames_of_reference: frozenset[str]


def read_contents(path: Path) -> Contents:
    format = detect_dicom_format(path)
    if format is None:
        raise InputError("the file's SOP class is not a supported kind of SEG or RTSTRUCT")
    empty_mask = Mask.empty(Grid((1, 1, 1), np.eye(4)))
    with report_parse_errors():
        dataset = read_dataset(path)
        labels = (list_segments if format == "seg" else list_rois)(dataset, empty_mask)
        return Contents(
            create_roi_file(labels, None).rois,
            frozenset(_get_referenced_uids(dataset)),
            _get_frames_of_reference(dataset),
        )


def check_frame_of_reference(path: Path, series: Sequence[Sequence[Path]]) -> None:
    """Raise `InputError` if the ROIs at `path` share no frame of reference with any of `series`."""
    contents = read_contents(path)
    for files in series:
        header = read_flat_header(files[0])
        frame_uid = get_text(header, "FrameOfReferenceUID")
        shared_uids = {
            get_text(header, "SeriesInstanceUID"),
            get_text(header, "SOPInstanceUID"),
        } & contents.references
        if (
            shared_uids
            or not (frame_uid and contents.frames_of_reference)
            or frame_uid in contents.frames_of_reference
        ):
            return
    raise InputError(
        "the ROIs were drawn in another frame of reference than the image's, as on another scan or patient. "
        "Transfer them with 'roi map', from the image that they were drawn on; "
        "or, if the coordinates do agree, convert the image to NIfTI first."
    )


def _get_frames_of_reference(dataset: Dataset) -> frozenset[str]:
    items = dataset.get("ReferencedFrameOfReferenceSequence") or [dataset]
    return frozenset(get_text(item, "FrameOfReferenceUID") for item in items) - {""}


def _get_referenced_uids(dataset: Dataset) -> list[str]:
    """Return the UIDs in the optional series list, each ROI's first contour and the first frame."""
    items = [
        *dataset.get("ReferencedSeriesSequence", ()),
        *dataset.get("ReferencedFrameOfReferenceSequence", ()),
        *dataset.get("SourceImageSequence", ()),
        *get_frame_groups(dataset)[0].get("DerivationImageSequence", ()),
    ]
    for roi_contour in dataset.get("ROIContourSequence", ()):
        items += (roi_contour.get("ContourSequence") or ())[:1]
    elements = (element for item in items for element in item.iterall())
    return [str(element.value) for element in elements if element.keyword in _UIDS and element.value]
