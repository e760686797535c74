from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.analysis.registration.preprocessing import downsample_volume
from gbmviewer.core.volume import Volume
from tests.support import registration_cases as cases

MAP_COMMAND = "roi map mask.nii --source t1ce.nii -o out.nii.gz --target"


@pytest.fixture(autouse=True)
def input_files(cli):
    cases.save_volume("t1ce.nii", cases.create_synthetic_head()["t1ce"])
    cases.save_volume("adc.nii", Volume(cases.create_moved_adc().data * 1e-6, cases.EPI_GRID))
    cases.save_volume(
        "mask.nii", Volume(cases.create_tumour_mask(cases.T1_GRID).full().astype("u1"), cases.T1_GRID)
    )


def test_register_keeps_the_unit_and_reads_the_phase_axis_from_a_sidecar(cli):
    distorted = cases.distort_volume(cases.create_moved_adc(), "waves")[0]
    cases.save_volume("adc.nii", Volume(distorted.data * 1e-6, cases.EPI_GRID))
    assert cli.run_json("register t1ce.nii adc.nii --deformable -o out.nii")["axes"] == []
    Path("adc.json").write_text('{"PhaseEncodingDirection": "j-"}')
    assert cli.run_json("register t1ce.nii adc.nii --deformable -o out.nii")["axes"] == ["j"]
    out, expected = (
        nib.load("out.nii"),
        cases.simulate_scan(cases.create_moved_adc(), cases.T1_GRID, np.linalg.inv(cases.MOTION)).data,
    )
    assert out.affine == pytest.approx(cases.T1_GRID.affine)
    inside = np.isfinite(out.get_fdata()) & (expected > 0)
    assert np.median(np.abs(out.get_fdata()[inside] * 1e6 / expected[inside] - 1)) < 0.025


def test_register_rotates_gradient_directions(cli):
    adc = cases.create_moved_adc()
    cases.save_volume("dwi.nii", Volume(np.stack([np.sqrt(adc.data), adc.data], -1), adc.grid))
    Path("dwi.bval").write_text("1000 0")
    Path("dwi.bvec").write_text("1 0\n0 0\n0 0")
    cli("register t1ce.nii dwi.nii -o out.nii")
    # The first voxel axis, in the head's own frame; FSL negates it on the right-handed output grid.
    expected = np.linalg.inv(cases.MOTION)[:3, :3] @ adc.grid.affine[:3, 0] / 2.8 * (-1, 1, 1)
    assert np.loadtxt("out.bvec")[:, 0] == pytest.approx(expected, abs=0.01)


def test_roi_map_corrects_motion_unless_header_only(cli):
    moved_mm = np.linalg.norm(cases.apply_affine(cases.MOTION, cases.TUMOUR_MM) - cases.TUMOUR_MM)
    for options, motion, motion_mm in (("", cases.MOTION, moved_mm), ("--header-only", None, 0)):
        metrics = cli.run_json(f"{MAP_COMMAND} adc.nii {options}")
        assert metrics["motion_mm"] == pytest.approx(motion_mm, abs=0.5) and metrics["coverage"] == 1
        expected = cases.create_tumour_mask(cases.EPI_GRID, motion).full()
        assert cases.compute_dice(nib.load("out.nii.gz").get_fdata() > 0, expected) > 0.92


def test_roi_measure_registers_the_adc_to_the_image_that_the_mask_was_drawn_on(cli):
    for option in ("--reference", "--image"):
        metrics = cli.run_json(f"roi measure mask.nii --adc adc.nii {option} t1ce.nii")
        assert metrics["adc"]["mean"] == pytest.approx(cases.TUMOUR_ADC, rel=0.05)
    assert "--reference" in cli.run_json("roi measure mask.nii --adc adc.nii")["adc_flags"][-1]


def test_roi_measure_registers_the_image_to_an_adc_on_the_masks_grid(cli):
    mask = cases.create_tumour_mask(cases.EPI_GRID, cases.MOTION)
    cases.save_volume("on_adc.nii", Volume(mask.full().astype("u1"), cases.EPI_GRID))
    t1ce = cases.create_synthetic_head()["t1ce"]
    expected = np.median(t1ce.data[cases.create_tumour_mask(cases.T1_GRID).full()])
    metrics = cli.run_json("roi measure on_adc.nii --adc adc.nii --image t1ce.nii")
    assert metrics["image"]["p25"] == pytest.approx(expected, rel=0.05)
    assert cli.run_json("roi measure on_adc.nii --image t1ce.nii")["image"]["p25"] < 0.8 * expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--adc adc.nii", [("adc", "warning")]),
        ("--image adc.nii", [("adc", "warning")]),
        ("--image t1ce.nii", [("t1ce", "info")]),
        ("--adc adc.nii --header-only", []),
    ],
)
def test_roi_measure_lists_each_unverified_position_in_its_json(cli, options, expected):
    diagnostics = cli.run_json(f"roi measure mask.nii {options}")["diagnostics"]
    unverified = [entry for entry in diagnostics if entry["code"] == "registration_unverified"]
    assert [(entry["role"], entry["severity"]) for entry in unverified] == expected


def test_mrsi_is_resampled_by_its_header_geometry(cli):
    cases.save_volume("cho.nii", downsample_volume(cases.create_synthetic_head()["adc"], 10))
    assert "--fourier" in cli.run_expecting_error("register t1ce.nii cho.nii -o out.nii")
    assert "--header-only" in cli.run_expecting_error(f"{MAP_COMMAND} cho.nii")
    cli("register t1ce.nii cho.nii --fourier -o out.nii")
    assert nib.load("out.nii").get_fdata()[2::5, 2::5, 2::5][:16, :20, :16] == pytest.approx(
        nib.load("cho.nii").get_fdata(), abs=1
    )


def test_subtract_gives_adc_in_one_unit(cli):
    cases.save_volume("later_adc.nii", Volume(cases.create_moved_adc().data * 1.1, cases.EPI_GRID))
    cli("subtract later_adc.nii adc.nii -o out.nii")
    white = np.abs(cases.create_moved_adc().data - 750) < 20
    assert np.nanmedian(nib.load("out.nii").get_fdata()[white]) == pytest.approx(75, abs=5)
    assert "one kind" in cli.run_expecting_error("subtract t1ce.nii adc.nii -o out.nii")


def test_failures_write_nothing(cli):
    cases.save_volume("far.nii", cases.translate_volume(cases.create_moved_adc()))
    cases.save_volume("noise.nii", cases.create_noise_like(cases.create_moved_adc()))
    assert "far.nii and t1ce.nii do not overlap" in cli.run_expecting_error(
        "register t1ce.nii far.nii -o out.nii"
    )
    assert "far.nii: the image does not overlap the mask" in cli.run_expecting_error(
        f"{MAP_COMMAND} far.nii --header-only"
    )
    assert "noise.nii: registration to t1ce.nii failed" in cli.run_expecting_error(f"{MAP_COMMAND} noise.nii")
    assert "also an input" in cli.run_expecting_error("register t1ce.nii adc.nii -o adc.nii")
    assert "not a project" in cli.run_expecting_error("align .")
