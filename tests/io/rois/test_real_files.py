"""Files from scanners and other tools, and our exports read by independent programs."""

import nibabel as nib
import numpy as np
import pydicom
import pytest

from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Roi
from gbmviewer.io.dicom.series import find_single_series
from gbmviewer.io.images import read_scan
from gbmviewer.io.rois.formats import read_rois, write_rois
from gbmviewer.io.rois.labelmap import get_label_values
from tests.support.external_tools import (
    get_dciodvfy_errors,
    get_voxels_on_grid,
    read_with_dcmqi,
    read_with_plastimatch,
)
from tests.support.real_data import DATA, needs_data

pytestmark = needs_data

FORMATS = DATA / "formats"
MASKS = sorted(path.parts[-3] for path in FORMATS.glob("*/input/image"))
SERIES = sorted(
    {
        file.parent
        for pattern in ("*/input/*", "*/input/image/*")
        for file in FORMATS.glob(pattern)
        if file.is_file() and not (file.parent / "image").exists() and pydicom.misc.is_dicom(file)
    }
)


@pytest.mark.parametrize("case", MASKS)
def test_masks_match_exactly(case):
    directory = FORMATS / case / "input"
    images = list((directory / "image").iterdir())
    grid = read_scan(images[0] if len(images) == 1 else directory / "image").volume.grid
    rois = read_rois(next(path for path in directory.iterdir() if path.is_file()), grid).rois
    expected = nib.load(FORMATS / case / "expected.nii.gz")
    frames = nib.four_to_three(expected) if expected.ndim == 4 else [expected]
    for roi, frame in zip(rois, frames, strict=True):
        assert roi.mask.grid is grid
        assert np.array_equal(roi.mask.full(), get_voxels_on_grid(grid, frame))


def test_a_float_mask_reads_and_real_images_do_not():
    directory = DATA / "tumours" / "UCSF-PDGM-0004"
    (roi,) = read_rois(directory / "brainmask.nii.gz").rois
    assert roi.mask.count == (nib.load(directory / "brainmask.nii.gz").get_fdata() > 0.5).sum()
    for name in ("adc", "t1ce"):
        assert get_label_values(read_scan(directory / f"{name}.nii.gz").volume) is None


@pytest.fixture(scope="module", params=SERIES, ids=lambda directory: directory.relative_to(FORMATS).parts[0])
def export(request, tmp_path_factory):
    """Return a series with two ROIs in opposite corners: random rings and islands, and a block."""
    grid = read_scan(request.param).volume.grid
    source = [file.path for file in find_single_series(request.param)]
    speckle, block = np.zeros((2, *grid.shape), bool)
    speckle[:14, :14, :14] = np.random.default_rng(0).random(speckle[:14, :14, :14].shape) < 0.75
    block[-3:, -4:, -2:] = True
    rois = [
        Roi(Mask.of(grid, speckle), "speckle", "enhancing", 4),
        Roi(Mask.of(grid, block), "block", None, 2),
    ]
    directory = tmp_path_factory.mktemp("export")
    for format in ("seg", "rtstruct"):
        write_rois(directory / f"{format}.dcm", rois, grid, format, source=source)
    return directory, rois, grid, source


def test_exports_survive_a_round_trip(export):
    directory, rois, grid, _ = export
    for name in ("seg.dcm", "rtstruct.dcm"):
        read_back = read_rois(directory / name, grid).rois
        assert [(roi.number, roi.mask.hash) for roi in read_back] == [
            (roi.number, roi.mask.hash) for roi in rois
        ]


def test_dcmqi_reads_the_exported_seg(export):
    directory, rois, grid, _ = export
    for roi, voxels in zip(rois, read_with_dcmqi(directory / "seg.dcm", grid), strict=True):
        assert np.array_equal(voxels, roi.mask.full())


def test_plastimatch_reads_the_exported_rtstruct(export):
    directory, rois, grid, source = export
    # plastimatch fills contours only in the slices of its image's last axis, and dcm2niix may move that axis.
    image = nib.Nifti1Image(np.zeros(grid.shape, np.uint8), grid.affine)
    cosines = pydicom.dcmread(source[0], stop_before_pixels=True).get("ImageOrientationPatient")
    if cosines:
        normal = np.cross(cosines[:3], cosines[3:]) * (-1, -1, 1)
        axis = np.abs(normal @ grid.affine[:3, :3] / grid.spacing_mm).argmax()
        image = image.as_reoriented([((index + 2 - axis) % 3, 1) for index in range(3)])
    nib.save(image, directory / "image.nii")
    masks = read_with_plastimatch(directory / "rtstruct.dcm", directory / "image.nii", grid)
    for roi in rois:
        assert np.array_equal(masks[roi.name], roi.mask.full())


def test_dciodvfy_finds_only_the_errors_of_the_source(export):
    directory, _, _, source = export
    assert get_dciodvfy_errors(directory / "seg.dcm") | get_dciodvfy_errors(
        directory / "rtstruct.dcm"
    ) <= get_dciodvfy_errors(source[0])
