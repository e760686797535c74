import numpy as np
import pytest

from gbmviewer.analysis.spectroscopy.indices import compute_abnormality_index


def simulate_heights(tumour_fraction):
    rng = np.random.default_rng(0)
    tumour = np.arange(600) < 600 * tumour_fraction
    naa = np.where(tumour, rng.uniform(20, 70, 600), rng.uniform(70, 120, 600))
    return np.where(tumour, rng.uniform(80, 120, 600), 0.55 * naa + rng.normal(0, 5, 600)), naa, tumour


@pytest.mark.parametrize("fraction", [0, 0.1, 1 / 3, 0.45])
def test_a_large_tumour_does_not_bias_the_normal_line(fraction):
    cho, naa, tumour = simulate_heights(fraction)
    index = compute_abnormality_index(cho, naa)
    is_normal = ~tumour  # the published rule, initialised with the true normal voxels
    for _ in range(30):
        residual = cho - naa * np.linalg.lstsq(naa[is_normal, None], cho[is_normal])[0]
        z = residual / np.sqrt(np.mean(residual[is_normal] ** 2))
        is_normal &= z <= 2
    np.testing.assert_allclose(index.z, z, rtol=0.02, atol=0.03)
    assert (index.z[tumour] > 2).all() and index.normal_fraction == pytest.approx(is_normal.mean(), abs=0.01)


def test_padding_and_low_signal_voxels_do_not_change_the_index():
    cho, naa, _ = simulate_heights(0.1)
    low_signal = np.random.default_rng(1).normal(3, 0.5, (2, 400))
    padded = compute_abnormality_index(*np.c_[[cho, naa], low_signal, np.zeros((2, 900)), [[np.nan], [1]]])
    np.testing.assert_allclose(padded.z[:600], compute_abnormality_index(cho, naa).z, atol=0.05)
    assert np.isnan(padded.z[1000:]).all()


@pytest.mark.parametrize("naa", [np.array([1.0, 2, 4]), np.arange(50.0), np.full(50, np.nan)])
def test_too_few_or_identical_ratios_give_no_index(naa):
    assert np.isnan(compute_abnormality_index(0.5 * naa, naa).z).all()
