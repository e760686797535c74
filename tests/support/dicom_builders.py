"""Small DICOM series written with pydicom alone, with known voxel values and positions."""

from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

AXIAL = [1, 0, 0, 0, 1, 0]
DEPTHS = (0, 3, 6, 9, 12)


def build_item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def _build_header(description, **tags):
    header = build_item(
        SOPClassUID=MRImageStorage,
        SOPInstanceUID=generate_uid(),
        Modality="MR",
        PatientID="H-1001",
        PatientName="Phantom^Alpha",
        PatientBirthDate="19500607",
        StudyDate="20210304",
        SeriesDescription=description,
        SeriesNumber=1,
        ImageType=["ORIGINAL", "PRIMARY", "M"],
    )
    header.update(tags)
    header.setdefault("StudyInstanceUID", generate_uid(entropy_srcs=[header.PatientID, header.StudyDate]))
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return header


def write_series(
    output_directory: Path, description="t2_tse", depths=DEPTHS, value=800, **tags
) -> list[Path]:
    """Write a file for each of `depths`. Slice n is filled with `value` + n, except one zero corner."""
    output_directory.mkdir(parents=True, exist_ok=True)
    tags = {"SeriesInstanceUID": generate_uid(), "ImageOrientationPatient": AXIAL} | tags
    paths = []
    for index, depth in enumerate(depths):
        header = _build_header(
            description, InstanceNumber=index + 1, PixelSpacing=[2, 2], SliceThickness=3, **tags
        )
        header.ImagePositionPatient = [-10, -20, depth]
        pixels = np.full((12, 10), value + index, np.uint16)
        pixels[:3, :3] = 0
        header.set_pixel_data(pixels, "MONOCHROME2", 16)
        paths.append(output_directory / f"IM{index:03}")
        header.save_as(paths[-1], enforce_file_format=True)
    return paths


def write_enhanced(path: Path, depths=DEPTHS, undefined_lengths=False, syntax=ExplicitVRLittleEndian) -> Path:
    """Write an enhanced multi-frame FLAIR that only its timing parameters identify."""
    header = _build_header("", SOPClassUID=EnhancedMRImageStorage, SeriesInstanceUID=generate_uid())
    header.SharedFunctionalGroupsSequence = [
        build_item(
            PlaneOrientationSequence=[build_item(ImageOrientationPatient=AXIAL)],
            PixelMeasuresSequence=[build_item(PixelSpacing=[2, 2], SliceThickness=3)],
            MRTimingAndRelatedParametersSequence=[build_item(RepetitionTime=9000)],
            MRFOVGeometrySequence=[build_item(InPlanePhaseEncodingDirection="COLUMN")],
            MRModifierSequence=[build_item(InversionTimes=[2500.0])],
        )
    ]
    header.PerFrameFunctionalGroupsSequence = [
        build_item(
            MREchoSequence=[build_item(EffectiveEchoTime=95.0)],
            PlanePositionSequence=[build_item(ImagePositionPatient=[-10, -20, depth])],
        )
        for depth in depths
    ]
    header.set_pixel_data(np.full((len(depths), 12, 10), 800, np.uint16), "MONOCHROME2", 16)
    header.file_meta.TransferSyntaxUID = syntax
    for element in header.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined_lengths
            for sequence_item in element.value:
                sequence_item.is_undefined_length_sequence_item = undefined_lengths
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def create_voxels(frame_values, slice_count=3):
    """Return distinct images as (frame, slice, row, column), whose tissue is close to `frame_values`."""
    voxels = np.zeros((len(frame_values), slice_count, 12, 10))
    voxels[..., 2:-2, 2:-2] = np.reshape(frame_values, (-1, 1, 1, 1))
    return np.rint(voxels * np.random.default_rng(0).normal(1, 0.01, voxels.shape)).astype(np.uint16)


def build_frames(voxels, frame_tags=None, description="series", **tags) -> list[list[Dataset]]:
    """Return classic datasets by frame and slice. `frame_tags` has the tags of each frame."""
    tags = {"SeriesInstanceUID": generate_uid(), "ImageOrientationPatient": AXIAL} | tags
    frames = []
    for frame_index, frame in enumerate(voxels):
        frames.append([])
        for slice_index, pixels in enumerate(frame):
            dataset = _build_header(description, PixelSpacing=[2, 2], SliceThickness=3, **tags)
            dataset.InstanceNumber = frame_index * len(frame) + slice_index + 1
            dataset.ImagePositionPatient = [-10, -20, 3 * slice_index]
            dataset.update(frame_tags[frame_index] if frame_tags else {})
            dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
            frames[-1].append(dataset)
    return frames


def write_frames(output_directory: Path, frames, names=None) -> Path:
    """Write the datasets of `frames`, under `names` if given, and return `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for index, dataset in enumerate(dataset for frame in frames for dataset in frame):
        dataset.save_as(
            output_directory / f"IM{names[index] if names else index:04}", enforce_file_format=True
        )
    return output_directory


def write_enhanced_frames(path: Path, voxels, frame_groups, description="series", order=None) -> Path:
    """Write `voxels` as one enhanced file. `frame_groups` has the functional groups of each frame.

    `order` permutes the stored images, which otherwise run frame by frame.
    """
    header = _build_header(description, SOPClassUID=EnhancedMRImageStorage, SeriesInstanceUID=generate_uid())
    header.SharedFunctionalGroupsSequence = [
        build_item(
            PlaneOrientationSequence=[build_item(ImageOrientationPatient=AXIAL)],
            PixelMeasuresSequence=[build_item(PixelSpacing=[2, 2], SliceThickness=3)],
        )
    ]
    indices = list(np.ndindex(voxels.shape[:2]))
    indices = indices if order is None else [indices[index] for index in order]
    header.PerFrameFunctionalGroupsSequence = [
        build_item(
            PlanePositionSequence=[build_item(ImagePositionPatient=[-10, -20, 3 * slice_index])],
            **{keyword: [build_item(**tags)] for keyword, tags in frame_groups[frame_index].items()},
        )
        for frame_index, slice_index in indices
    ]
    header.set_pixel_data(np.array([voxels[index] for index in indices]), "MONOCHROME2", 16)
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def get_source_order(scan) -> np.ndarray:
    """Return the voxels of `scan` as (frame, slice, row, column), looked up at the builders' positions."""
    volume = scan.stored
    slices, rows, columns = np.indices((volume.grid.shape[2], 12, 10))
    points = np.stack([10 - 2 * columns, 20 - 2 * rows, 3 * slices], axis=-1)
    values = volume.data[tuple(np.moveaxis(volume.grid.to_nearest_index(points), -1, 0))]
    return np.moveaxis(values, -1, 0) if values.ndim == 4 else values[None]
