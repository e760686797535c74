import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.volume import Volume
from tests.support import registration_cases as cases


@pytest.fixture(autouse=True)
def input_files(cli):
    for name in ("t1ce", "adc"):
        cases.save_volume(f"{name}.nii", cases.create_synthetic_head()[name])
    cases.save_volume(
        "lesion.nii", Volume(cases.create_tumour_mask(cases.T1_GRID).full().astype("u1"), cases.T1_GRID)
    )


def test_a_stripped_image_is_its_own_mask(cli):
    cli("tissue brain t1ce.nii -o brain.nii.gz")
    assert (
        cases.compute_dice(
            nib.load("brain.nii.gz").get_fdata() > 0, cases.create_synthetic_head()["brain"].data > 0
        )
        > 0.999
    )


def test_fractions_are_written(cli):
    metrics, white = (
        cli.run_json("tissue fractions t1ce.nii --lesion lesion.nii -o out"),
        cases.create_synthetic_head()["white"],
    )
    assert metrics["wm_ml"] == pytest.approx(white.data.sum() * white.grid.voxel_ml, rel=0.15)
    assert white.data[nib.load("out/nawm.nii.gz").get_fdata() > 0].mean() > 0.9


def test_pure_values_of_an_adc_after_head_motion(cli):
    adc = cases.create_synthetic_head()["adc"]
    cases.save_volume("adc.nii", Volume(np.roll(adc.data, 3, axis=1), adc.grid))
    metrics = cli.run_json("tissue pure adc.nii --t1 t1ce.nii --lesion lesion.nii")
    assert (metrics["white"], metrics["grey"]) == pytest.approx((cases.WHITE_ADC, cases.GREY_ADC), rel=0.12)


def test_a_lesion_outside_the_image_is_refused(cli):
    cases.save_volume("far.nii", cases.translate_volume(cases.create_synthetic_head()["brain"]))
    assert "far.nii" in cli.run_expecting_error("tissue fractions t1ce.nii --lesion far.nii -o out")
