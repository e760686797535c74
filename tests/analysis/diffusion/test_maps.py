import numpy as np
import pytest

from gbmviewer.analysis.diffusion.maps import compute_diffusion_maps
from gbmviewer.analysis.diffusion.scheme import GradientScheme
from gbmviewer.core.errors import InputError
from gbmviewer.core.visit import Diffusion
from gbmviewer.io.images import read_scan
from tests.support import signals
from tests.support.physiology_data import PHYSIOLOGY_DIRECTORY
from tests.support.real_data import needs_data

BVALS, BVECS = np.r_[0, [1000.0] * 12], np.r_[[[0, 0, 0]], signals.create_directions(12)]


def create_scheme(bvals, bvecs):
    return GradientScheme.from_table(Diffusion(tuple(bvals), tuple(map(tuple, bvecs))))


def test_the_tensor_is_exact_without_noise():
    series, truth = signals.simulate_dwi((6, 5, 4), BVALS, BVECS)
    maps = compute_diffusion_maps(series, create_scheme(BVALS, BVECS))
    np.testing.assert_allclose(maps["adc"], truth["adc"], rtol=1e-4)
    np.testing.assert_allclose(maps["fa"], truth["fa"], atol=1e-4)


@needs_data
def test_a_real_scan_agrees_with_a_weighted_fit_voxel_by_voxel():
    scan = read_scan(PHYSIOLOGY_DIRECTORY / "dti_toshiba" / "dwi.nii.gz")
    maps = compute_diffusion_maps(scan.stored.data, GradientScheme.from_table(scan.diffusion))
    bvals, bvecs = np.array(scan.diffusion.bvals), np.array(scan.diffusion.bvecs)
    design = np.c_[-bvals[:, None] * np.einsum("fi,fj->fij", bvecs, bvecs).reshape(-1, 9), np.ones(13)]
    for index in map(
        tuple, np.argwhere(np.isfinite(maps["adc"]) & (scan.stored.data.min(axis=3) > 0))[::500]
    ):
        log_signal = np.log(scan.stored.data[index].astype(float))
        weights = np.exp(design @ np.linalg.lstsq(design, log_signal)[0])
        tensor = np.linalg.lstsq(design * weights[:, None], log_signal * weights)[0][:9].reshape(3, 3)
        values = np.linalg.eigvalsh(tensor).clip(0)
        assert maps["adc"][index] == pytest.approx(1e6 * values.mean(), rel=1e-3)
        fa = np.sqrt(1.5) * np.linalg.norm(values - values.mean()) / np.linalg.norm(values)
        assert maps["fa"][index] == pytest.approx(fa, abs=1e-3)
    assert np.isnan(maps["adc"][:4, :4]).all()


@pytest.mark.parametrize("noise", [0, 20])
def test_voxels_without_attenuation_have_no_fa(noise):
    series, truth = signals.simulate_dwi((6, 5, 4), BVALS, BVECS)
    series[:3] = np.random.default_rng(0).normal(1000, noise, series[:3].shape)
    maps = compute_diffusion_maps(series, create_scheme(BVALS, BVECS))
    assert np.isnan(maps["fa"][:3]).all()
    assert np.nanmax(maps["adc"][:3]) < 0.01 + 5 * noise and (noise or np.isfinite(maps["adc"]).all())
    np.testing.assert_allclose(maps["fa"][3:], truth["fa"][3:], atol=1e-4)


def test_three_directions_give_adc_alone():
    bvals, bvecs = [0, 800, 800, 800], np.r_[[[0, 0, 0]], np.eye(3)]
    series, truth = signals.simulate_dwi((4, 4, 2), bvals, bvecs)
    maps = compute_diffusion_maps(series, create_scheme(bvals, bvecs))
    assert list(maps) == ["adc"]
    np.testing.assert_allclose(maps["adc"], truth["adc"], rtol=1e-4)


def test_the_two_point_adc_is_the_mean_over_directions():
    series = signals.simulate_dwi((4, 4, 2), BVALS, BVECS, noise=20)[0]
    expected = -np.log(series[..., 1:] / series[..., :1]).mean(axis=3) * 1e3
    maps = compute_diffusion_maps(series, create_scheme(BVALS, BVECS), two_point=True)
    np.testing.assert_allclose(maps["adc"], expected, rtol=1e-4)


def test_a_trace_image_is_used_only_without_directional_frames():
    series, truth = signals.simulate_dwi((4, 4, 2), BVALS, BVECS)
    trace = series[..., :1] * np.exp(-1.0)
    appended = create_scheme([1, *BVALS[1:], 1000], [*BVECS, (0, 0, 0)])
    maps = compute_diffusion_maps(np.concatenate([series, trace], axis=3), appended)
    np.testing.assert_allclose(maps["fa"], truth["fa"], atol=2e-3)
    trace_maps = compute_diffusion_maps(
        np.concatenate([series[..., :1], trace], axis=3), create_scheme([0, 1000], np.zeros((2, 3)))
    )
    np.testing.assert_allclose(trace_maps["adc"], 1000, rtol=1e-5)


def test_coplanar_directions_determine_no_tensor():
    angles = np.arange(8) * np.pi / 8
    assert not create_scheme(
        [0] + [1000] * 8, [(0, 0, 0), *np.c_[np.cos(angles), np.sin(angles), 0 * angles]]
    ).has_tensor


def test_air_and_nan_voxels_are_not_measured():
    series = np.pad(signals.simulate_dwi((6, 6, 3), BVALS, BVECS)[0], ((5, 5), (5, 5), (0, 0), (0, 0)))
    real, imaginary = np.random.default_rng(0).normal(0, 50, (2, *series.shape))
    series = np.hypot(series + real, imaginary)
    series[7, 7, 1, 4] = np.nan
    expected = np.pad(np.ones((6, 6, 3), bool), ((5, 5), (5, 5), (0, 0)))
    expected[7, 7, 1] = False
    for image in compute_diffusion_maps(series, create_scheme(BVALS, BVECS)).values():
        assert (np.isfinite(image) != expected).sum() <= 1
        assert np.isnan(image[7, 7, 1])


@pytest.mark.parametrize("bvals", [[0, 0], [1000, 1000], [0, 1], [0, 1e9], [-500, 500]])
def test_unusable_b_values_are_rejected(bvals):
    with pytest.raises(InputError, match="s/mm²"):
        create_scheme(bvals, [(1, 0, 0)] * 2)
