"""Binary DICOM SEG writer. It uses pydicom, since highdicom rejects many real source series."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from highdicom.color import CIELabColor
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, SegmentationStorage, generate_uid

from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Roi
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.rois.annotation import format_annotation, shorten_name
from gbmviewer.io.rois.derived import create_dataset, create_derived_dataset, format_decimals, save_dataset
from gbmviewer.io.rois.frames import LPS_SIGNS
from gbmviewer.io.rois.labelmap import split_into_layers
from gbmviewer.io.rois.labels import parse_hex_colour
from gbmviewer.io.rois.source import Source
from gbmviewer.io.voxels import check_voxel_count

_TISSUE = ("85756007", "SCT", "Tissue")
_ABNORMAL = ("49755003", "SCT", "Morphologically Abnormal Structure")
_ANATOMY = ("91723000", "SCT", "Anatomical Structure")
_CATEGORY_AND_TYPE = {
    "enhancing": (_ABNORMAL, ("C113842", "NCIt", "Enhancing Lesion")),
    "necrosis": (_ABNORMAL, ("6574001", "SCT", "Necrosis")),
    "edema": (_ABNORMAL, ("79654002", "SCT", "Edema")),
    "nawm": (_ANATOMY, ("68523003", "SCT", "Cerebral White Matter")),
    "brain": (_ANATOMY, ("12738006", "SCT", "Brain")),
}
_SOURCE_PURPOSE = ("121322", "DCM", "Source image for image processing operation")
_DERIVATION = ("113076", "DCM", "Segmentation")
_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}


def write_seg(path: Path, rois: Sequence[Roi], source: Source, description: str) -> None:
    """Write `rois`, which must be on `source.grid`, with a frame for each slice of their bounding boxes."""
    # A SEG needs a frame, and some readers need one for each segment, so an empty ROI gets a blank one.
    frames = [
        (segment, index)
        for segment, roi in enumerate(rois, 1)
        for index in (range(roi.mask.box[2].start, roi.mask.box[2].stop) or [0])
    ]
    columns, rows, _ = source.grid.shape
    with report_read_errors(path):
        check_voxel_count((columns, rows, len(frames)))
    slices = sorted({index for _, index in frames})
    groups_by_slice = {
        index: (rank, _create_slice_groups(source, index)) for rank, index in enumerate(slices, 1)
    }
    organisation_uid = generate_uid(None)
    dataset = create_derived_dataset(source, SegmentationStorage, "SEG", description)
    dataset.update(_create_pixel_attributes([(rois[segment - 1].mask, index) for segment, index in frames]))
    dataset.update(_get_lossy_attributes(source.header))
    dataset.update(
        create_dataset(
            ImageType=["DERIVED", "PRIMARY"],
            ContentDate=dataset.SeriesDate,
            ContentTime=dataset.SeriesTime,
            ContentLabel="GBMVIEWER",
            ContentDescription=description,
            ContentCreatorName="",
            SegmentationType="BINARY",
            SegmentsOverlap="YES" if len(split_into_layers(rois)) > 1 else "NO",
            SegmentSequence=[_create_segment(number, roi) for number, roi in enumerate(rois, 1)],
            ReferencedSeriesSequence=[
                create_dataset(
                    SeriesInstanceUID=source.header.SeriesInstanceUID,
                    ReferencedInstanceSequence=source.create_instance_references(),
                )
            ],
            DimensionOrganizationSequence=[create_dataset(DimensionOrganizationUID=organisation_uid)],
            DimensionIndexSequence=[
                create_dataset(
                    DimensionOrganizationUID=organisation_uid,
                    DimensionIndexPointer=Tag(attribute),
                    FunctionalGroupPointer=Tag(group),
                    DimensionDescriptionLabel=attribute,
                )
                for attribute, group in _DIMENSIONS.items()
            ],
            SharedFunctionalGroupsSequence=[_create_shared_groups(source.grid)],
            PerFrameFunctionalGroupsSequence=[
                _create_frame_groups(segment, *groups_by_slice[index]) for segment, index in frames
            ],
        )
    )
    save_dataset(path, dataset, ExplicitVRLittleEndian)


def _create_code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [create_dataset(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _create_pixel_attributes(frames: Sequence[tuple[Mask, int]]) -> Dataset:
    """Return the pixel attributes for `frames`, each a mask and a slice index."""
    grid = frames[0][0].grid
    pixels = (mask.crop((*grid.box[:2], slice(index, index + 1))).ravel("F") for mask, index in frames)
    # Frames follow each other bit by bit, with no padding between them, so eight end on a whole byte.
    batches = iter(lambda: list(islice(pixels, 8)), [])
    packed = b"".join(np.packbits(np.concatenate(batch), bitorder="little").tobytes() for batch in batches)
    return create_dataset(
        Columns=grid.shape[0],
        Rows=grid.shape[1],
        NumberOfFrames=len(frames),
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        PixelRepresentation=0,
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelData=packed + bytes(len(packed) % 2),
    )


def _get_lossy_attributes(header: Dataset) -> Dataset:
    """Return the lossy compression attributes, which a segmentation inherits from its source."""
    if header.get("LossyImageCompression") != "01":
        return create_dataset(LossyImageCompression="00")
    details = ("LossyImageCompressionRatio", "LossyImageCompressionMethod")
    return create_dataset(
        LossyImageCompression="01", **{key: header.get(key) for key in details if header.get(key)}
    )


def _create_segment(number: int, roi: Roi) -> Dataset:
    category, kind = _CATEGORY_AND_TYPE.get(roi.role or "", (_TISSUE, _TISSUE))
    return create_dataset(
        SegmentNumber=number,
        SegmentLabel=shorten_name(roi.name),
        SegmentDescription=format_annotation(roi),
        SegmentAlgorithmType="SEMIAUTOMATIC",
        SegmentAlgorithmName="gbmviewer",
        RecommendedDisplayCIELabValue=list(CIELabColor.from_rgb(*parse_hex_colour(roi.colour)).value),
        SegmentedPropertyCategoryCodeSequence=_create_code(*category),
        SegmentedPropertyTypeCodeSequence=_create_code(*kind),
    )


def _create_shared_groups(grid: Grid) -> Dataset:
    cosines = (grid.affine[:3, :2] / grid.spacing_mm[:2]).T * LPS_SIGNS
    slice_spacing_mm = 1 / np.linalg.norm(grid.inverse[2, :3])  # along the normal, also in a sheared stack
    column_mm, row_mm, slice_mm = format_decimals([*grid.spacing_mm[:2], slice_spacing_mm])
    return create_dataset(
        PlaneOrientationSequence=[
            create_dataset(ImageOrientationPatient=format_decimals(cosines.ravel(), digits=8))
        ],
        PixelMeasuresSequence=[
            create_dataset(
                PixelSpacing=[row_mm, column_mm], SliceThickness=slice_mm, SpacingBetweenSlices=slice_mm
            )
        ],
    )


def _create_slice_groups(source: Source, index: int) -> Dataset:
    """Return the functional groups common to all frames of slice `index`."""
    image = source.create_reference(source.images[index])
    image.PurposeOfReferenceCodeSequence = _create_code(*_SOURCE_PURPOSE)
    position = format_decimals(source.grid.to_world((0, 0, index)) * LPS_SIGNS)
    return create_dataset(
        DerivationImageSequence=[
            create_dataset(SourceImageSequence=[image], DerivationCodeSequence=_create_code(*_DERIVATION))
        ],
        PlanePositionSequence=[create_dataset(ImagePositionPatient=position)],
    )


def _create_frame_groups(segment: int, rank: int, slice_groups: Dataset) -> Dataset:
    groups = create_dataset(
        FrameContentSequence=[create_dataset(DimensionIndexValues=[segment, rank])],
        SegmentIdentificationSequence=[create_dataset(ReferencedSegmentNumber=segment)],
    )
    groups.update(slice_groups)
    return groups
