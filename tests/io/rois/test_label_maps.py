"""NIfTI, NRRD and MHA."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import create_roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.rois.formats import is_roi_file, read_rois, write_rois
from gbmviewer.io.rois.labelmap import extract_rois, get_label_values
from tests.support.roi_cases import GRID, create_edge_case_rois, create_oblique_grid, create_ring_with_island

RNG = np.random.default_rng(0)


def create_volume(data):
    return Volume(data, Grid(data.shape[:3], np.eye(4)))


def test_nifti_is_a_label_map_on_the_grid(tmp_path):
    rois = create_edge_case_rois(overlapping=False)
    write_rois(tmp_path / "a.nii.gz", rois, GRID, "nifti")
    image = nib.load(tmp_path / "a.nii.gz")
    assert np.array_equal(image.dataobj, 4 * rois[0].mask.full() + 300 * rois[1].mask.full())
    assert np.allclose(image.affine, GRID.affine, atol=1e-5)


def test_overlapping_rois_become_frames_that_need_no_names_file(tmp_path):
    rois, path = create_edge_case_rois(), tmp_path / "a.nii.gz"
    write_rois(path, rois, GRID, "nifti")
    assert np.array_equal(nib.load(path).dataobj, np.stack([roi.mask.full() for roi in rois], axis=-1))
    (tmp_path / "a.nii.gz.labels.json").unlink()
    file = read_rois(path)
    assert [(roi.number, roi.mask.count) for roi in file.rois] == [
        (n, roi.mask.count) for n, roi in enumerate(rois, 1)
    ]
    assert not file.has_names


def test_rois_on_another_grid_are_resampled(tmp_path):
    fine_grid = Grid((26, 11, 6), GRID.affine @ nib.affines.from_matvec(np.diag([0.5, 1, 1]), (-0.25, 0, 0)))
    write_rois(tmp_path / "a.nii", create_edge_case_rois()[:1], fine_grid, "nifti")
    assert np.array_equal(
        nib.load(tmp_path / "a.nii").dataobj, 4 * create_ring_with_island().repeat(2, axis=0)
    )


def test_a_mask_off_the_lattice_stays_on_its_own_grid(tmp_path):
    write_rois(tmp_path / "a.nii", create_edge_case_rois()[:1], GRID, "nifti")
    assert read_rois(tmp_path / "a.nii", create_oblique_grid((0, 0, 0))).rois[0].mask.grid.matches(GRID)


def test_a_default_roi_has_no_names_file_and_removes_an_old_one(tmp_path):
    path, roi = tmp_path / "a.nii.gz", create_roi(Mask.of(GRID, create_ring_with_island()), ())
    write_rois(path, [replace(roi, name="Old")], GRID, "nifti")
    write_rois(path, [roi], GRID, "nifti")
    assert list(tmp_path.iterdir()) == [path]
    assert not is_roi_file(path) and not read_rois(path).has_names


def test_names_of_other_voxels_are_not_used(tmp_path):
    path = tmp_path / "a.nii.gz"
    write_rois(path, create_edge_case_rois()[:1], GRID, "nifti")
    nib.save(nib.Nifti1Image(np.full(GRID.shape, 4, np.uint8), GRID.affine), path)
    file = read_rois(path)
    assert not file.has_names and file.rois[0].role is None and not is_roi_file(path)
    assert any("not used" in note for note in file.notes)


@pytest.mark.parametrize("text", ["", "[]", '{"rois": [1]}', "[" * 100_000], ids=len)
def test_a_damaged_names_file_loses_only_the_names(tmp_path, text):
    write_rois(tmp_path / "a.nii", create_edge_case_rois()[:1], GRID, "nifti")
    (tmp_path / "a.nii.labels.json").write_text(text)
    assert [roi.name for roi in read_rois(tmp_path / "a.nii").rois] == ["Label 4"]


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.nhdr"])
def test_plain_itk_label_maps(tmp_path, name):
    nib.save(nib.Nifti1Image(create_ring_with_island() * np.int16(7), GRID.affine), tmp_path / "a.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nii"), tmp_path / name)
    file = read_rois(tmp_path / name, GRID)
    assert np.array_equal(file.rois[0].mask.full(), create_ring_with_island())
    assert file.rois[0].number == 7 and not file.has_names and not is_roi_file(tmp_path / name)


@pytest.mark.parametrize(("slices", "message"), [(900, "truncated"), (90_000, "limit")])
def test_a_header_larger_than_its_data_is_rejected_before_allocation(tmp_path, slices, message):
    fields = f"type: double\ndimension: 3\nsizes: 1000 1000 {slices}\nendian: little\nencoding: gzip"
    (tmp_path / "a.seg.nrrd").write_text(f"NRRD0004\n{fields}\n\n")
    with pytest.raises(InputError, match=message):
        read_rois(tmp_path / "a.seg.nrrd")


def test_rounding_noise_is_tolerated_and_nan_is_background():
    data = np.array([0, 1e-7, np.nan, 0.99999, 1.00001, 3.9999], np.float32).reshape(6, 1, 1)
    assert [(roi.number, roi.mask.count) for roi in extract_rois(create_volume(data), None).rois] == [
        (1, 2),
        (4, 1),
    ]


def test_zeros_give_one_empty_roi():
    volume = create_volume(np.zeros((3, 3, 3), np.float32))
    assert get_label_values(volume) == []
    assert [(roi.number, roi.mask.count) for roi in extract_rois(volume, GRID).rois] == [(1, 0)]


def test_frames_with_their_own_numbers_keep_them():
    data = np.zeros((3, 3, 3, 3), np.uint8)
    data[0, ..., 1], data[1, ..., 1], data[0, ..., 2] = 1, 2, 7
    rois = extract_rois(create_volume(data), None).rois
    assert [(roi.number, roi.mask.count) for roi in rois] == [(3, 0), (1, 9), (2, 9), (7, 9)]


def test_an_atlas_is_a_label_map():
    atlas = np.kron(np.arange(125).reshape(5, 5, 5) * 17, np.ones((4, 4, 4))).astype(np.int16)
    assert get_label_values(create_volume(atlas)) == list(range(17, 125 * 17, 17))


@pytest.mark.parametrize(
    "data",
    [
        RNG.random((20, 20, 20), np.float32),
        RNG.random((20, 20, 20), np.float32) * 3e-3,
        RNG.integers(0, 200, (20, 20, 20), np.uint8),
        RNG.integers(0, 4000, (20, 20, 20), np.int16),
        RNG.integers(-2, 2, (20, 20, 20), np.int16),
    ],
    ids=["probability", "adc", "8-bit", "16-bit", "negative"],
)
def test_images_are_rejected(data):
    assert get_label_values(create_volume(data)) is None
    with pytest.raises(InputError, match="continuous"):
        extract_rois(create_volume(data), None)


def test_pynrrd_reads_the_exported_segmentation(tmp_path):
    nrrd = pytest.importorskip("nrrd")
    rois = create_edge_case_rois()
    write_rois(tmp_path / "a.seg.nrrd", rois, GRID, "nrrd")
    data, header = nrrd.read(str(tmp_path / "a.seg.nrrd"))
    assert header["kinds"] == ["list", "domain", "domain", "domain"] and len(data) == 2
    lps = np.vstack([header["space directions"][1:], header["space origin"]])
    assert np.allclose(lps * (-1, -1, 1), GRID.affine[:3].T)
    for index, roi in enumerate(rois):
        assert int(header[f"Segment{index}_LabelValue"]) == roi.number
        assert np.array_equal(data[int(header[f"Segment{index}_Layer"])] == roi.number, roi.mask.full())
    assert header["Segment1_Color"] == "0 0 1" and header["Segment0_Extent"] == "1 12 1 10 1 5"


def test_an_old_cropped_slicer_file_with_a_layer_for_each_segment(tmp_path):
    nrrd = pytest.importorskip("nrrd")
    header = {
        "space": "right-anterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([[np.nan] * 3, GRID.affine[:3, :3].T]),
        "space origin": GRID.to_world((2, 3, 4)),
        "Segment0_Name": "necrosis",
        "Segment1_Name": "Other",
    }
    nrrd.write(str(tmp_path / "a.seg.nrrd"), np.eye(2, dtype=np.uint8).reshape(2, 2, 1, 1), header)
    rois = read_rois(tmp_path / "a.seg.nrrd", GRID).rois
    assert [(roi.number, roi.role, np.argwhere(roi.mask.full()).tolist()) for roi in rois] == [
        (1, "necrosis", [[2, 3, 4]]),
        (2, None, [[3, 3, 4]]),
    ]
