import numpy as np
import pytest
from scipy.stats import spearmanr

from gbmviewer.analysis.spectroscopy.indices import compute_abnormality_index
from gbmviewer.analysis.spectroscopy.maps import fit_spectra
from gbmviewer.core.errors import InputError
from gbmviewer.core.fids import Fids
from tests.support import physiology_data, signals
from tests.support.real_data import needs_data
from tests.support.signals import PPM, compute_median_error

SHAPE = (5, 5, 3)
SECONDS = np.arange(1024) * 1e-3


def fit_maps(signal, mhz=127.7, echo_ms=144, dwell=1e-3):
    return fit_spectra(Fids(signal, dwell, mhz), echo_ms).maps


@pytest.mark.parametrize(("mhz", "gaussian"), [(63.87, 0), (127.7, 0), (127.7, 0.5), (127.7, 1)])
def test_heights_widths_and_noise_are_recovered_in_noise(mhz, gaussian):
    signal, truth = signals.simulate_fids(SHAPE, 20, mhz, gaussian=gaussian)
    maps = fit_maps(signal, mhz)
    for role in PPM:
        assert compute_median_error(maps[role], truth[role]) < 0.05
        assert compute_median_error(maps[f"{role}_width"], truth[f"{role}_width"]) < 0.1
    assert np.median(maps["noise"]) == pytest.approx(5, rel=0.03)
    assert np.median(maps["lactate"]) < 5 and np.median(maps["lipid"]) < 5


@pytest.mark.parametrize("echo_ms", [35, 135, 144, 288])
def test_lactate_is_positive_and_separated_from_lipid_at_any_echo_time(echo_ms):
    signal, truth = signals.simulate_fids((3, 3, 2), 1e6, echo_ms=echo_ms, lactate=50, lipid=70)
    maps = fit_maps(signal, echo_ms=echo_ms)
    for role, values in truth.items():
        np.testing.assert_allclose(maps[role], values, rtol=0.06, err_msg=role)


@pytest.mark.parametrize(
    ("heights", "checked_role"),
    [
        ({"naa": 0, "cr": 0, "cho": 100}, "cho"),
        ({"naa": 0, "cr": 0, "cho": 0, "lactate": 100}, "lactate"),
        ({"naa": 0, "cr": 0, "cho": 0, "lipid": 200}, "lipid"),
        ({"naa": 8, "cr": 6, "cho": 15, "lactate": 120, "lipid": 200}, "lactate"),
        ({"lipid": 2000}, "naa"),
    ],
    ids=["choline alone", "lactate alone", "lipid alone", "necrosis", "scalp"],
)
def test_no_peak_is_misassigned(heights, checked_role):
    signal, truth = signals.simulate_fids(SHAPE, **heights)
    maps = fit_maps(signal)
    assert compute_median_error(maps[checked_role], truth[checked_role]) < 0.1
    np.testing.assert_allclose(maps[checked_role], truth[checked_role], rtol=0.4)
    assert all(np.median(maps[role]) < 6 for role, height in heights.items() if not height)


def test_strong_water_and_a_large_frequency_error_do_not_change_heights():
    signal = signals.simulate_fids(SHAPE)[0]
    water = 2500j * np.exp(np.pi * (-2j * 0.05 * 127.7 - 8) * SECONDS)
    before, after = fit_maps(signal), fit_maps((signal + water) * np.exp(2j * np.pi * 0.2 * 127.7 * SECONDS))
    for role in PPM:
        assert compute_median_error(after[role], before[role]) < 0.01


def test_empty_voxels_and_absent_peaks_are_not_measured():
    present = np.arange(5)[:, None, None] * np.ones(SHAPE) > 1
    signal = signals.simulate_fids(SHAPE, naa=0, cr=40 * present, cho=100 * present)[0]
    signal[0], signal[4, 4, 2, 9] = 0, np.nan
    maps = fit_maps(signal)
    assert all(np.isnan(image[0]).all() and np.isnan(image[4, 4, 2]) for image in maps.values())
    assert np.isnan(maps["cho"][1]).all() and not maps["spectral_quality"][1].any()
    assert np.isfinite(maps["cho_width"][2:4]).all() and np.isnan(maps["naa_width"]).mean() > 0.95


def test_without_an_echo_time_only_lactate_is_withheld():
    maps = fit_maps(signals.simulate_fids((2, 2, 1))[0], echo_ms=None)
    assert [role for role, image in maps.items() if np.isnan(image).any()] == ["lactate"]


@pytest.mark.parametrize("snr", [20, 1e9])
def test_a_water_reference_is_rejected(snr):
    with pytest.raises(InputError, match="no peak"):
        fit_maps(signals.simulate_fids(SHAPE, snr, naa=0, cr=0, cho=0)[0])


@pytest.mark.parametrize(("mhz", "bandwidth_hz"), [(297.15, 2000), (127.7, 850)])
@pytest.mark.parametrize("is_filtered", [False, True], ids=["aliased", "filtered"])
def test_singlets_are_fitted_when_the_bandwidth_excludes_lipid(mhz, bandwidth_hz, is_filtered):
    factor = 2 if is_filtered else 1
    options = {
        "dwell": 1 / (factor * bandwidth_hz),
        "point_count": factor * 1024,
        "lactate": 60,
        "lipid": 150,
    }
    signal, truth = signals.simulate_fids((4, 4, 2), 40, mhz, **options)
    if is_filtered:
        signal = np.fft.ifft(np.fft.fft(signal)[..., np.r_[:512, -512:0]])
    maps = fit_maps(signal, mhz, dwell=1 / bandwidth_hz)
    for role in PPM:
        assert compute_median_error(maps[role], truth[role]) < 0.05
    assert maps["spectral_quality"].all() and np.isnan([maps["lactate"], maps["lipid"]]).all()


def test_a_narrow_spectrum_centred_on_the_metabolites_measures_noise_upfield():
    mhz, dwell, centre_ppm = 297.15, 5e-4, 2.3
    signal, truth = signals.simulate_fids((4, 4, 2), 20, mhz, dwell, lipid=70)
    signal *= np.exp(2j * np.pi * (centre_ppm - 4.65) * mhz * np.arange(1024) * dwell)
    maps = fit_spectra(Fids(signal, dwell, mhz, centre_ppm=centre_ppm), 144).maps
    for role in (*PPM, "lipid"):
        assert compute_median_error(maps[role], truth[role]) < 0.06
    assert np.median(maps["noise"]) == pytest.approx(5, rel=0.05)


def test_too_narrow_a_band_is_rejected():
    with pytest.raises(InputError, match="dwell time"):
        fit_maps(signals.simulate_fids((1, 1, 1))[0], dwell=5e-3)


def fit_real_spectrum(name):
    fids = physiology_data.read_single_voxel(name)
    fit = fit_spectra(fids, fids.echo_ms)
    return {role: image.item() for role, image in fit.maps.items()}, fit.get_spectrum((0, 0, 0))


@needs_data
@pytest.mark.parametrize("name", [*physiology_data.BRAINS, physiology_data.PHANTOM])
def test_real_peaks_are_at_their_chemical_shifts(name):
    values, spectrum = fit_real_spectrum(name)
    for role, ppm in PPM.items():
        in_window = np.abs(spectrum.ppm - ppm) < 0.09
        assert spectrum.ppm[in_window][spectrum.real[in_window].argmax()] == pytest.approx(ppm, abs=0.025)
        assert values[role] == pytest.approx(spectrum.real[in_window].max(), rel=0.2)
    assert values["naa"] > values["cr"] > values["cho"] > 5 * values["lactate"]


@needs_data
def test_the_phantom_has_inverted_lactate():
    values, spectrum = fit_real_spectrum(physiology_data.PHANTOM)
    assert values["lactate"] > 5 * values["noise"] > values["lipid"]
    assert spectrum.real[np.abs(spectrum.ppm - 1.32) < 0.05].min() < -5 * values["noise"]


@needs_data
@pytest.mark.parametrize("name", physiology_data.TUMOURS)
def test_tumours_have_choline_above_naa(name):
    values = fit_real_spectrum(name)[0]
    assert values["cho"] > 3 * max(values["naa"], values["cr"]) and values["lipid"] > 5 * values["noise"]


@needs_data
def test_a_phantom_of_other_chemicals_fails_the_checks():
    values, spectrum = fit_real_spectrum("svs_siemens_formats/SVS_XA60.dcm")
    assert not values["spectral_quality"] and np.isnan(values["cho"]) and spectrum.fit is None


@needs_data
def test_healthy_mrsi_correlates_with_lcmodel_and_has_a_normal_cni():
    fids, lcmodel_ratio = physiology_data.read_oryx_mrsi()
    maps, is_compared = fit_spectra(fids, fids.echo_ms).maps, np.isfinite(lcmodel_ratio)
    assert (
        spearmanr(maps["cho"][is_compared] / maps["naa"][is_compared], lcmodel_ratio[is_compared])[0] > 0.75
    )
    assert np.mean(compute_abnormality_index(maps["cho"], maps["naa"]).z[is_compared] > 2) < 0.05
