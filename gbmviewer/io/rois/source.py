"""The DICOM series that an exported SEG or RTSTRUCT refers to, matched to a grid by position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.io.dicom.index import DicomFile, index_file
from gbmviewer.io.dicom.series import group_series, read_header
from gbmviewer.io.dicom.stack import select_usable_files
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.rois.dicom import report_parse_errors
from gbmviewer.io.rois.frames import (
    LATTICE_TOLERANCE_VOXELS,
    LPS_SIGNS,
    Plane,
    get_frame_groups,
    get_frame_plane,
    reorder_to_frames,
)

_OTHER_SERIES_MESSAGE = (
    "the series' slices are not those of the image that the ROIs are on. "
    "Choose the series that they were drawn on, or export NIfTI or NRRD."
)


@dataclass(frozen=True)
class SourceImage:
    """An instance, and the frame in it (from 1) if it has several."""

    instance_uid: str
    frame: int | None = None


@dataclass(frozen=True)
class Source:
    """`grid` runs along DICOM's columns, rows and slices, and `images` holds the image of each slice."""

    header: Dataset
    grid: Grid
    images: tuple[SourceImage, ...]

    @property
    def frame_of_reference_uid(self) -> str:
        # Anonymisers drop it, but both formats need one. All exports from such a series get the same.
        return self.header.get("FrameOfReferenceUID") or generate_uid(
            entropy_srcs=[self.header.SeriesInstanceUID]
        )

    def create_reference(self, image: SourceImage) -> Dataset:
        item = Dataset()
        item.ReferencedSOPClassUID = self.header.SOPClassUID
        item.ReferencedSOPInstanceUID = image.instance_uid
        if image.frame:
            item.ReferencedFrameNumber = image.frame
        return item

    def create_instance_references(self) -> list[Dataset]:
        uids = dict.fromkeys(image.instance_uid for image in self.images)
        return [self.create_reference(SourceImage(uid)) for uid in uids]


def read_source(paths: Sequence[Path], grid: Grid) -> Source:
    """Match the DICOM files `paths` to `grid`. Of several images at one position, the first is used."""
    with report_read_errors(paths[0].parent), report_parse_errors():
        series = list(group_series(map(index_file, paths)).values())
        if len(series) != 1:
            raise InputError(
                "the files that the image came from are gone, or are not one DICOM series. "
                "Choose the series again, or export NIfTI or NRRD."
            )
        files = select_usable_files(series[0])
        header = read_header(files[0].path)
        if not all(
            [
                header.get("StudyInstanceUID"),
                header.get("SOPClassUID"),
                *(file.instance_uid for file in files),
            ]
        ):
            raise InputError(
                "the series' UIDs were removed, so nothing can refer to it. Export NIfTI or NRRD."
            )
        return _match_series(header, files, grid)


def _match_series(header: Dataset, files: Sequence[DicomFile], grid: Grid) -> Source:
    first_plane = get_frame_plane(header, get_frame_groups(header)[0])
    steps = (
        first_plane.steps if first_plane else np.reshape(header.ImageOrientationPatient, (2, 3)) * LPS_SIGNS
    )
    stack = reorder_to_frames(grid, steps)
    if stack is None or (first_plane and not np.allclose(stack.affine[:3, :2].T, steps, atol=1e-3)):
        raise InputError(_OTHER_SERIES_MESSAGE)
    size = np.array([header.Columns, header.Rows])
    tiles, remainder = np.divmod(size, stack.shape[:2])
    if remainder.any():
        raise InputError(_OTHER_SERIES_MESSAGE)
    if tiles.prod() > 1:
        # A mosaic holds every slice. It is centred on one of them, if it states a position at all.
        if first_plane:
            _find_slice_index(first_plane, size, stack)
        return Source(header, stack, (SourceImage(files[0].instance_uid),) * stack.shape[2])
    if first_plane is None:
        raise InputError("the series' headers give no slice positions. Export NIfTI or NRRD.")
    images: dict[int, SourceImage] = {}
    for plane, image in _iterate_frames(header, first_plane, files):
        images.setdefault(_find_slice_index(plane, size, stack), image)
        if len(images) == stack.shape[2]:
            return Source(header, stack, tuple(images[index] for index in sorted(images)))
    raise InputError(_OTHER_SERIES_MESSAGE)


def _iterate_frames(
    header: Dataset, first_plane: Plane, files: Sequence[DicomFile]
) -> Iterator[tuple[Plane, SourceImage]]:
    for file in files:
        if "PerFrameFunctionalGroupsSequence" not in header:
            yield Plane(LPS_SIGNS * file.position, first_plane.steps), SourceImage(file.instance_uid)
            continue
        dataset = header if file is files[0] else read_header(file.path)
        for number, groups in enumerate(get_frame_groups(dataset), 1):
            if plane := get_frame_plane(dataset, groups):
                yield plane, SourceImage(file.instance_uid, number)


def _find_slice_index(plane: Plane, size: np.ndarray, stack: Grid) -> int:
    """Return the slice whose centre is the frame's centre."""
    centre = stack.to_index(plane.to_world((size - 1) / 2))
    index = int(np.clip(np.rint(centre[2]), 0, stack.shape[2] - 1))
    if np.abs(centre - [*(np.array(stack.shape[:2]) - 1) / 2, index]).max() > LATTICE_TOLERANCE_VOXELS:
        raise InputError(_OTHER_SERIES_MESSAGE)
    return index
