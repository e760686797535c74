"""Small grids, ROIs and DICOM series for the tests of every format."""

from collections.abc import Sequence
from itertools import permutations, product
from pathlib import Path

import nibabel as nib
import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Roi

AXIS_ORDERS = [
    np.column_stack([axes, signs]) for axes in permutations(range(3)) for signs in product((1, -1), repeat=3)
]


def create_oblique_grid(
    degrees: Sequence[float] = (10, -15, 20), spacing_mm: Sequence[float] = (0.9, 1.1, 5)
) -> Grid:
    """Return a grid of 13×11 pixels per slice, so that a frame of bits does not end on a byte."""
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return Grid((13, 11, 6), nib.affines.from_matvec(rotation * spacing_mm, (-20.3, 14.1, 7.7)))


GRID = create_oblique_grid()


def reorient_voxels(voxels: np.ndarray, grid: Grid, order: np.ndarray) -> nib.Nifti1Image:
    return nib.Nifti1Image(voxels.astype(np.uint8), grid.affine).as_reoriented(order)


def get_image_grid(image: nib.Nifti1Image) -> Grid:
    return Grid(image.shape[:3], image.affine)


def create_ring_with_island() -> np.ndarray:
    """Return a ring, an island in its hole, and a far island in the image's last corner."""
    voxels = np.zeros(GRID.shape, bool)
    voxels[1:8, 1:9, 1:3] = True
    voxels[2:7, 2:7, 1:3] = False
    voxels[4, 4, 1] = voxels[-1, -1, -1] = True
    return voxels


def create_edge_case_rois(grid: Grid = GRID, *, overlapping: bool = True) -> list[Roi]:
    block = np.zeros(grid.shape, bool)
    block[6 if overlapping else 9 : 11, :3, :4] = True
    return [
        Roi(Mask.of(grid, create_ring_with_island()), "Läsion 肿瘤", "enhancing", 4, "#e69f00"),
        Roi(Mask.of(grid, block), 'a\\n "b":=|' + "ü" * 70, None, 300, "#0000ff"),
        Roi(Mask.empty(grid), "Nothing", "cavity", 2, "#123456"),
    ]


def summarize_rois(rois: Sequence[Roi]) -> list[tuple]:
    return [
        (roi.name, roi.role, roi.number, roi.colour, np.argwhere(roi.mask.full()).tolist()) for roi in rois
    ]


def write_series(directory: Path, grid: Grid = GRID) -> list[Path]:
    """Return a classic MR series in Latin-1, one file for each slice of the grid's last axis."""
    directory.mkdir()
    lps = np.diag([-1, -1, 1]) @ grid.affine[:3]
    study, series, frame_of_reference = (generate_uid() for _ in range(3))
    paths = []
    for index in range(grid.shape[2]):
        image = Dataset()
        image.SpecificCharacterSet = "ISO_IR 100"
        image.SOPClassUID, image.SOPInstanceUID, image.Modality = MRImageStorage, generate_uid(), "MR"
        image.StudyInstanceUID, image.SeriesInstanceUID = study, series
        image.FrameOfReferenceUID = frame_of_reference
        image.PatientName, image.PatientID, image.PatientBirthDate, image.PatientSex = "Tést^Ü", "007", "", ""
        image.StudyDate, image.StudyTime, image.StudyID, image.AccessionNumber = "20200102", "1200", "1", ""
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = (lps @ (0, 0, index, 1)).round(6).tolist()
        image.ImageOrientationPatient = (lps[:, :2] / grid.spacing_mm[:2]).T.ravel().round(8).tolist()
        image.PixelSpacing = grid.spacing_mm[1::-1].round(6).tolist()
        image.SliceThickness = round(grid.spacing_mm[2], 6)
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.set_pixel_data(np.zeros(grid.shape[1::-1], np.uint16), "MONOCHROME2", 16)
        paths.append(directory / f"{index}.dcm")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths
