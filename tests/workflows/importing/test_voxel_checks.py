"""Roles that the voxels confirm, infer or contradict."""

import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
from scipy import ndimage

from gbmviewer.analysis.image_content import ENHANCED_VESSEL_SCORE, compute_vessel_score, is_more_enhanced
from gbmviewer.core.grid import Grid
from gbmviewer.core.volume import Volume
from gbmviewer.io.images import read_scan
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.workflows.importing.tree import import_source, list_series
from tests.support.dicom_builders import write_series
from tests.support.real_data import DATA, needs_data

AFFINE = np.diag([1.5, 1.5, 5, 1])


def create_head(brain=500, vessel_sides=()):
    """Return a head with bright scalp fat, and thin vertical vessels on each of `vessel_sides` (-1 or 1)."""
    x, y, z = np.ogrid[-60:60, -70:70, -16:16]
    radius = np.sqrt((x / 52) ** 2 + (y / 64) ** 2 + (z / 15) ** 2)
    data = np.select([radius < 0.85, radius < 0.92, radius < 1], [brain, 60, 1400], 5).astype(float)
    for side in vessel_sides:
        data[(radius < 0.85) & (x % 9 == 4) & (y % 9 == 0) & (side * x > 0)] = 1100
    return np.rint(data * np.random.default_rng(0).normal(1, 0.03, data.shape)).astype(np.int16)


def import_images(tmp_path, images, roles=None):
    """Import `images`, by name, as one visit. Return the name that has each role, and the messages."""
    (tmp_path / "P7").mkdir(exist_ok=True)
    for name, data in images.items():
        nib.save(nib.Nifti1Image(data, AFFINE), tmp_path / "P7" / f"{name}.nii")
    report = import_source(tmp_path / "P7", tmp_path / "project", roles or {})
    patients = map(Patient.open, list_patient_directories(tmp_path / "project"))
    scans = [scan for patient in patients for scan in patient.load("visit1").scans]
    names = {
        scan.role: name
        for scan in scans
        for name, data in images.items()
        if np.array_equal(data, scan.stored.data)
    }
    return names, " ".join(report.format_lines())


@pytest.fixture(scope="module")
def pre():
    return create_head()


@pytest.fixture(scope="module")
def post():
    return create_head(vessel_sides=(-1, 1))


def test_enhancing_vessels_tell_two_unlabelled_t1s_apart(tmp_path, pre, post):
    names, _ = import_images(tmp_path, {"t1_se": post, "t1_mprage": pre})
    assert names == {"t1ce": "t1_se", "t1": "t1_mprage"}


def test_scalp_fat_and_a_haemorrhage_on_one_side_are_no_contrast(tmp_path):
    assert import_images(tmp_path, {"t1": create_head(vessel_sides=(1,))})[0] == {"t1": "t1"}


def test_swapped_names_are_asked_about_and_an_answer_is_final(tmp_path, pre, post):
    images = {"t1": post, "t1ce": pre}
    names, messages = import_images(tmp_path, images)
    assert not names and "--role t1=t1ce" in messages and "--role t1ce=t1" in messages
    assert import_images(tmp_path, images, {"t1": "t1", "t1ce": "t1ce"})[0] == {"t1": "t1", "t1ce": "t1ce"}


def test_dark_vessels_alone_do_not_overrule_a_name(tmp_path, pre):
    names, messages = import_images(tmp_path, {"t1_space_gd": pre})
    assert names == {"t1ce": "t1_space_gd"} and "No enhancing vessels" in messages


def test_a_fat_image_is_no_t1ce_whatever_its_name(tmp_path, post):
    names, messages = import_images(tmp_path, {"t1_post": create_head(brain=30), "t1_post_water": post})
    assert names == {"t1ce": "t1_post_water"} and "Dixon fat image" in messages


@pytest.mark.parametrize("value", [1, 255, 1000])
def test_a_mask_saved_with_the_header_of_a_flair_is_no_flair(tmp_path, value):
    write_series(tmp_path / "tree/a", "AX FLAIR")
    for path in write_series(tmp_path / "tree/b", "AX FLAIR", SeriesNumber=9):
        header, pixels = pydicom.dcmread(path), np.zeros((12, 10), np.uint16)
        pixels[4:8, 4:8] = value
        header.set_pixel_data(pixels, "MONOCHROME2", 16)
        header.save_as(path)
    report = import_source(tmp_path / "tree", tmp_path / "project")
    (flair,) = Patient.open(tmp_path / "project" / report.patients[0]).load("visit1").scans
    assert flair.stored.data.max() == 804 and "those of a mask" in report.skipped[0].reason


def test_a_t1_precedes_its_repeat_in_another_study_of_the_day(tmp_path):
    for number, name in enumerate(
        ("t1 axial: Processed_CaPTk", "t1 axial stealth-post : Processed_CaPTk"), 1
    ):
        tags = {"StudyInstanceUID": f"1.{number}", "ImageType": ["DERIVED", "SECONDARY"]}
        write_series(tmp_path / "tree" / str(number), name, SeriesNumber=number, **tags)
    assert [row.role for row in list_series(tmp_path / "tree")[0]] == ["t1", "t1ce"]


@needs_data
@pytest.mark.parametrize(
    "case", ["tumours/Brats18_TCIA02_370_1", "tumours/Brats18_CBICA_AQN_1", "six-visits/week-000-2"]
)
def test_real_pairs_are_told_apart_under_neutral_names(tmp_path, case):
    (tmp_path / "P7").mkdir()
    for role, name in (("t1ce", "t1_ax"), ("t1", "t1_tra")):
        shutil.copy(DATA / case / f"{role}.nii.gz", tmp_path / "P7" / f"{name}.nii.gz")
    assert {row.protocol: row.role for row in list_series(tmp_path / "P7")[0]} == {
        "t1_ax": "t1ce",
        "t1_tra": "t1",
    }


@needs_data
def test_the_vessel_score_ignores_the_axis_order_and_a_bright_scalp():
    scores = {}
    for role in ("t1", "t1ce"):
        volume = read_scan(DATA / f"six-visits/week-023/{role}.nii.gz").stored
        distance_mm = 2 * ndimage.distance_transform_edt(
            ~ndimage.binary_fill_holes(volume.data[::2, ::2, ::2] > 0)
        )
        scalp = ((distance_mm > 6) & (distance_mm < 13)).repeat(2, 0).repeat(2, 1).repeat(2, 2)
        data = np.where(scalp, 3 * np.median(volume.data[volume.data > 0]), volume.data).astype(np.float32)
        permuted_grid = Grid(data.shape[::-1], volume.grid.affine[:, [2, 1, 0, 3]])
        scores[role] = compute_vessel_score(Volume(data, volume.grid))
        assert compute_vessel_score(Volume(data.T, permuted_grid)) == scores[role]
    assert is_more_enhanced(scores["t1ce"], scores["t1"]) and scores["t1ce"] > ENHANCED_VESSEL_SCORE
