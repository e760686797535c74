"""RTSTRUCT writer, with contours along voxel edges in the planes of the source's slices."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from gbmviewer.core.grid import get_box_start
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Roi
from gbmviewer.io.rois.annotation import format_annotation, shorten_name
from gbmviewer.io.rois.derived import create_dataset, create_derived_dataset, format_decimals, save_dataset
from gbmviewer.io.rois.frames import LPS_SIGNS
from gbmviewer.io.rois.labels import parse_hex_colour
from gbmviewer.io.rois.polygons import trace_outlines
from gbmviewer.io.rois.source import Source

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def write_rtstruct(path: Path, rois: Sequence[Roi], source: Source, description: str) -> None:
    """Write `rois`, which must be on `source.grid`."""
    dataset = create_derived_dataset(source, RTStructureSetStorage, "RTSTRUCT", description)
    dataset.OperatorsName = ""
    dataset.StructureSetLabel = "gbmviewer"
    dataset.StructureSetName = description
    dataset.StructureSetDate = dataset.SeriesDate
    dataset.StructureSetTime = dataset.SeriesTime
    dataset.ApprovalStatus = "UNAPPROVED"
    dataset.ReferencedFrameOfReferenceSequence = [_create_frame_of_reference(source)]
    dataset.StructureSetROISequence = [
        create_dataset(
            ROINumber=roi.number,
            ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
            ROIName=shorten_name(roi.name),
            ROIDescription=format_annotation(roi),
            ROIGenerationAlgorithm="SEMIAUTOMATIC",
        )
        for roi in rois
    ]
    dataset.ROIContourSequence = [_create_roi_contours(roi, source) for roi in rois]
    # The type stays empty: whether a contour is a target for treatment is for a clinician to say.
    dataset.RTROIObservationsSequence = [
        create_dataset(
            ObservationNumber=roi.number,
            ReferencedROINumber=roi.number,
            RTROIInterpretedType="",
            ROIInterpreter="",
        )
        for roi in rois
    ]
    # With explicit value representations a contour could have only 64 kB.
    save_dataset(path, dataset, ImplicitVRLittleEndian)


def _create_frame_of_reference(source: Source) -> Dataset:
    series = create_dataset(
        SeriesInstanceUID=source.header.SeriesInstanceUID,
        ContourImageSequence=source.create_instance_references(),
    )
    study = create_dataset(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=source.header.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    return create_dataset(
        FrameOfReferenceUID=source.frame_of_reference_uid, RTReferencedStudySequence=[study]
    )


def _create_roi_contours(roi: Roi, source: Source) -> Dataset:
    contours = create_dataset(ReferencedROINumber=roi.number, ROIDisplayColor=parse_hex_colour(roi.colour))
    if roi.mask:
        contours.ContourSequence = list(_generate_contours(roi.mask, source))
    return contours


def _generate_contours(mask: Mask, source: Source) -> Iterator[Dataset]:
    start = get_box_start(mask.box)
    for offset in range(mask.voxels.shape[2]):
        for polygon in trace_outlines(mask.voxels[..., offset]):
            index = np.column_stack([polygon, np.full(len(polygon), offset)]) + start
            text = "\\".join(format_decimals((mask.grid.to_world(index) * LPS_SIGNS).ravel())).encode()
            contour = create_dataset(
                ContourImageSequence=[source.create_reference(source.images[start[2] + offset])],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(polygon),
            )
            # As bytes, which the file holds either way; pydicom would make an object of each number.
            contour.add_new("ContourData", "OB", text + b" " * (len(text) % 2))
            yield contour
