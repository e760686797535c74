import numpy as np
import pytest

from gbmviewer.analysis.perfusion.maps import fit_perfusion
from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.workflows.maps.series import compute_perfusion_scans
from tests.support import physiology_data, signals
from tests.support.physiology_data import get_data_by_role
from tests.support.real_data import needs_data
from tests.support.signals import compute_median_error

SHAPE = (10, 10, 3)
FRAME_INDICES = np.arange(60)


@pytest.mark.parametrize(("step", "frames"), [(1, 90), (1.5, 60), (2, 40)])
def test_every_map_is_recovered_from_noise_free_curves(step, frames):
    series, truth = signals.simulate_dsc(SHAPE, step=step, frames=frames)
    fit = fit_perfusion(series, 30, step)
    for role in ("cbv", "peak_height", "peak_width", "recirculation"):
        np.testing.assert_allclose(fit.maps[role], truth[role], rtol=0.03, err_msg=role)
    assert 22 < fit.arrival_seconds < 24
    np.testing.assert_allclose(fit.maps["peak_time"] + fit.arrival_seconds, truth["peak_time"] + 22, atol=0.1)
    curves = -np.log(series / 800)
    np.testing.assert_allclose(
        fit.maps["recovery"], 100 * (1 - curves[..., -1] / curves.max(axis=3)), atol=0.2
    )


@pytest.mark.parametrize(
    "gain",
    [1, 1 + 0.4 * np.exp(-FRAME_INDICES / 0.7), np.where(FRAME_INDICES, 1, 0.5)],
    ids=["steady", "settling", "dark"],
)
def test_errors_stay_under_five_percent_in_noise(gain):
    series, truth = signals.simulate_dsc(SHAPE, peak_to_noise=20)
    maps = fit_perfusion(series * gain, 30, 1.5).maps
    assert maps["perfusion_quality"].all()
    assert compute_median_error(maps["cbv"], truth["cbv"]) < 0.05
    assert compute_median_error(maps["peak_height"], truth["peak_height"]) < 0.05


@pytest.mark.parametrize("leakage_rate", [0.04, -0.03])
def test_leakage_correction_restores_the_area(leakage_rate):
    normal = -np.log(signals.simulate_dsc((1, 1, 1))[0].ravel() / 800) / 0.03
    curves = np.tile(normal, (20, 1))
    curves[-2:] = 3 * normal - leakage_rate * 1.5 * (np.cumsum(normal) - normal / 2)
    corrected = (
        fit_perfusion(800 * np.exp(-0.03 * curves)[:, None, None], 30, 1.5).maps["cbv_corrected"].ravel()
    )
    assert abs(curves[-1].sum() / normal.sum() - 3) > 0.5
    assert corrected[0] == pytest.approx(1.5 * normal.sum(), rel=1e-3)
    assert corrected[-1] / corrected[0] == pytest.approx(3, rel=1e-3)


@pytest.mark.parametrize("enhancement", [0.6, 3], ids=["reduced first pass", "no first pass"])
def test_a_bolus_hidden_by_t1_leakage_is_unmeasured_in_every_map(enhancement):
    series = signals.simulate_dsc(SHAPE, peak_to_noise=20)[0]
    series[0] *= 1 + enhancement * np.clip((FRAME_INDICES - 15) / 8, 0, 1)
    maps = fit_perfusion(series, 30, 1.5).maps
    quality = maps.pop("perfusion_quality")
    assert (quality[0] == -1).all() and (quality[1:] == 1).all()
    for role, image in maps.items():
        assert np.isnan(image[0]).all() and np.isfinite(image[1:]).all(), role


def test_air_nan_and_voxels_without_a_bolus_are_unmeasured():
    series = signals.simulate_dsc(SHAPE, peak_to_noise=20)[0]
    series[0], series[1, 1, 1, 30] = 0, np.nan
    series[2] = np.random.default_rng(0).normal(800, 10, series[2].shape)
    maps = fit_perfusion(series, 30, 1.5).maps
    for role, image in maps.items():
        assert np.isnan(image[0]).all() and np.isnan(image[1, 1, 1]) and np.isfinite(image[3:]).all(), role
    assert not maps["perfusion_quality"][2].any() and np.isnan(maps["cbv"][2]).all()


@pytest.mark.parametrize(
    "curve",
    [
        0 * FRAME_INDICES,
        -FRAME_INDICES,
        -100 * (FRAME_INDICES > 30),
        -200 * (FRAME_INDICES == 30),
        200 * np.exp(-((FRAME_INDICES - 25) ** 2) / 20),
    ],
    ids=["flat", "drift", "step", "one dark frame", "brighter"],
)
@pytest.mark.parametrize("noise", [0, 10])
def test_a_series_without_a_bolus_is_rejected(curve, noise):
    with pytest.raises(InputError, match="no bolus"):
        fit_perfusion(np.random.default_rng(0).normal(500, noise, (*SHAPE, 60)) + curve, 30, 1.5)


@pytest.mark.parametrize(("arrival", "message"), [(0, "no baseline"), (76, "ends before")])
def test_a_truncated_series_is_rejected(arrival, message):
    with pytest.raises(InputError, match=message):
        fit_perfusion(signals.simulate_dsc(SHAPE, 20, arrival=arrival)[0], 30, 1.5)


def test_fitting_can_be_cancelled():
    def progress(fraction, message):
        if fraction > 0.3:
            raise Cancelled

    with pytest.raises(Cancelled):
        fit_perfusion(signals.simulate_dsc((40, 40, 3))[0], 30, 1.5, progress)


@needs_data
def test_osipi_curves_keep_their_ratio_of_two():
    maps = get_data_by_role(compute_perfusion_scans(physiology_data.read_osipi_curves()))
    for role in ("cbv", "cbv_corrected"):
        np.testing.assert_allclose(np.divide(*maps[role].reshape(2, 7)), 2, rtol=0.08)


@needs_data
def test_a_real_tumour_with_t1_leakage_is_unmeasured_with_one_echo_and_measured_with_two():
    short, long = physiology_data.read_tumour_echoes()
    scans = compute_perfusion_scans(long)
    single_echo, dual_echo = get_data_by_role(scans), get_data_by_role(compute_perfusion_scans(long, short))
    assert single_echo.pop("perfusion_quality").ravel().tolist() == [1] * 8 + [-1]
    for role, image in single_echo.items():
        assert np.isnan(image[-1]) and np.isfinite(image[:-1]).all() and np.isfinite(dual_echo[role]).all()
    assert single_echo["cbv"][0] == pytest.approx(dual_echo["cbv"][0], rel=0.1)
    assert dual_echo["cbv_corrected"][-1] > 1.05 * dual_echo["cbv_corrected"][0]
    assert "T1 leakage hides the bolus" in scans[0].notes[0]
    assert scans[0].provenance.parameters["fitted_share"] == pytest.approx(8 / 9)


@pytest.mark.parametrize("missing", [[5, 6], [17], [18, 19], [30, 31, 32, 33]])
def test_missing_frames_do_not_bias_the_blood_volume(missing):
    series, truth = signals.simulate_dsc((8, 8, 2), 30)
    series[..., missing] = np.nan
    fit = fit_perfusion(series, 30, 1.5)
    assert np.median(fit.maps["cbv"] / truth["cbv"]) == pytest.approx(1, abs=0.02)
    assert np.flatnonzero(np.isnan(fit.get_curves((1, 1, 1))[0])).tolist() == missing


def test_a_bolus_that_is_mostly_missing_is_rejected():
    series = signals.simulate_dsc((8, 8, 2), 30)[0]
    series[..., 17:22] = np.nan
    with pytest.raises(InputError, match="frames of the bolus are missing"):
        fit_perfusion(series, 30, 1.5)
