import numpy as np
import pytest

from gbmviewer.analysis.segmentation.compartments import find_compartments
from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import ignore_progress
from tests.support import segmentation_cases as cases
from tests.support.real_data import DATA, needs_data
from tests.support.segmentation_cases import compute_dice, read_nifti, segment_case

pytestmark = needs_data


def auto_contour(directory, *names):
    return find_compartments(
        NetworkInputs(*(read_nifti(directory / f"{n}.nii.gz") for n in names)), ignore_progress
    ).masks


def test_one_line_on_labelled_gliomas():
    scores = [
        compute_dice(segment_case(case, [line]).mask, case.lesion)
        for case in map(cases.read_tumour, cases.list_tumour_names())
        for line in cases.read_lines(case.name)[1:3]
    ]
    assert np.mean(scores) >= 0.78 and np.mean(np.less(scores, 0.5)) <= 0.08


def test_no_leak_in_thick_oblique_slices():
    case = cases.read_thick_oblique()
    for line in cases.draw_random_lines(case, 2, normal_axis=2):
        assert compute_dice(segment_case(case, [line]).mask, case.lesion) > 0.8


def test_a_background_of_nan_gives_the_same_mask():
    case = cases.read_tumour("Brats18_TCIA05_396_1")
    lines = cases.read_lines(case.name)[:1]
    masks = (segment_case(x, lines).mask for x in (case, cases.convert_to_z_scores(case, np.nan)))
    assert compute_dice(*masks) > 0.95


def test_three_compartments_from_t1ce_and_flair():
    directory = cases.TUMOURS / "UCSF-PDGM-0004"
    masks, labels = auto_contour(directory, "t1ce", "flair"), read_nifti(directory / "seg.nii.gz")
    core = masks["enhancing"] | masks["necrosis"]
    for mask, values in ((masks["enhancing"], [4]), (core, [1, 4]), (core | masks["edema"], [1, 2, 4])):
        assert compute_dice(mask, Mask.of(labels.grid, np.isin(labels.data, values))) > 0.85
    assert not masks["cavity"]


def test_auto_contour_stays_out_of_a_real_skull_and_scalp():
    case = cases.read_head_with_skull()
    masks = find_compartments(NetworkInputs(case.image), ignore_progress).masks
    core = masks["enhancing"] | masks["necrosis"]
    assert (core & case.lesion).count > 0.5 * case.lesion.count and (core - case.lesion).volume_ml < 3
    assert not masks["cavity"] and "edema" not in masks


@pytest.mark.parametrize(
    "path", [DATA / "physiology" / "mrsi3d_oryx" / "T1_Bet", cases.TUMOURS / "UCSF-PDGM-0004" / "t1"]
)
def test_a_brain_without_enhancement_gives_an_empty_result(path):
    assert not any(auto_contour(path.parent, path.name).values())


@pytest.mark.parametrize("visit", ["week-000-2", "week-023"])
def test_a_resection_cavity_is_not_necrosis(visit):
    directory = DATA / "six-visits" / visit
    masks, labels = auto_contour(directory, "t1ce", "flair", "t1"), read_nifti(directory / "seg.nii.gz")
    assert compute_dice(masks["cavity"], Mask.of(labels.grid, labels.data == 1)) > 0.65
    assert (masks["enhancing"] | masks["necrosis"]).volume_ml < 1
