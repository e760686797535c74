"""Raw signals with a known truth, written from the textbook formulas and sharing nothing with the fits."""

import json

import nibabel as nib
import numpy as np
from scipy.special import gamma, gammainc

AFFINE = np.array([[0, -10, 0, 40], [10, 0, 0, -30], [0, 0, 10, 5], [0, 0, 0, 1.0]])
PPM = {"naa": 2.01, "cr": 3.03, "cho": 3.21}


def create_directions(direction_count):
    height, azimuth = (
        (np.arange(direction_count) + 0.5) / direction_count,
        np.arange(direction_count) * np.pi * (3 - 5**0.5),
    )
    return np.c_[np.sqrt(1 - height**2) * np.cos(azimuth), np.sqrt(1 - height**2) * np.sin(azimuth), height]


def simulate_dwi(shape, bvals, bvecs, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(*shape, 3, 3)))[0]
    values = rng.uniform((0.8e-3, 0.4e-3, 0.3e-3), (1.7e-3, 0.8e-3, 0.7e-3), (*shape, 3))
    projections = np.einsum("fi,...ik->...fk", bvecs, axes, optimize=True) ** 2
    signal = 1000 * np.exp(-np.asarray(bvals) * (projections @ values[..., None])[..., 0])
    signal = np.hypot(signal + rng.normal(0, noise, signal.shape), rng.normal(0, noise, signal.shape))
    fa = np.sqrt(1.5 * ((values - values.mean(-1, keepdims=True)) ** 2).sum(-1) / (values**2).sum(-1))
    return np.asfortranarray(signal, np.float32), {"adc": values.mean(-1) * 1e6, "fa": fa}


def simulate_dsc(shape, peak_to_noise=np.inf, frames=60, step=1.5, echo_ms=30, arrival=22.0, seed=0):
    """Return a DSC series and its true maps, with a height, delay, shape and plateau for each voxel."""
    rng = np.random.default_rng(seed)
    height, start, a, b, plateau = (
        rng.uniform(low, high, (*shape, 1))
        for low, high in ((4, 16), (arrival, arrival + 3), (2, 4), (1.3, 2.4), (0.03, 0.25))
    )
    elapsed = np.maximum(np.arange(frames) * step - start, 0)
    scale = height / (a * b / np.e) ** a
    curves = scale * elapsed**a * np.exp(-elapsed / b) + plateau * height * gammainc(a + 1, elapsed / b)
    curves += rng.normal(size=curves.shape) * height / peak_to_noise
    fine = np.linspace(0, 1, 400) * 30
    widths = [np.sum((fine / k) ** k * np.exp(k - fine) > 0.5) * fine[1] for k in np.linspace(2, 4, 21)]
    truth = {
        "cbv": scale * b ** (a + 1) * gamma(a + 1),
        "peak_height": height,
        "peak_time": start + a * b - arrival,
        "peak_width": b * np.interp(a, np.linspace(2, 4, 21), widths),
        "recirculation": plateau,
    }
    signal = np.asfortranarray(800 * np.exp(-curves * echo_ms / 1000), np.float32)
    return signal, {name: values[..., 0] for name, values in truth.items()}


def simulate_leaking_echoes(shape, frames=60):
    """Return series by echo time in ms, brightened by 50% by T1 leakage, and their true CBV."""
    brightening = 1 + 0.5 * np.clip((np.arange(frames) - 15) / 8, 0, 1).astype(np.float32)
    echoes = {ms: simulate_dsc(shape, frames=frames, echo_ms=ms)[0] * brightening for ms in (5, 30)}
    return echoes, simulate_dsc(shape, frames=frames)[1]["cbv"]


def simulate_fids(
    shape, snr=20.0, mhz=127.7, dwell=1e-3, point_count=1024, echo_ms=144, gaussian=0.0, seed=0, **heights
):
    """Return FIDs and their true maps. NAA's default real height is 100, and the noise 100 / `snr`.

    `gaussian` is the fraction of each linewidth that is Gaussian. Water is up to 50 times NAA.
    """
    rng = np.random.default_rng(seed)
    seconds = np.arange(point_count) * dwell

    def draw_uniform(low, high):
        return rng.uniform(low, high, (*shape, 1))

    def simulate_line(ppm, height, width_hz, coupled=False):
        decay = np.exp(
            -np.pi * width_hz * (1 - gaussian) * seconds
            - (np.pi * width_hz * gaussian * seconds) ** 2 / (4 * np.log(2))
        )
        cosines = (
            np.cos(2 * np.pi * np.arange(0, 30, 0.05)[:, None] * seconds)
            * np.r_[0.5, np.ones(point_count - 1)]
        )
        profile = (decay * (np.cos(np.pi * 6.9 * seconds) if coupled else 1)) @ cosines.T
        peak = profile.max(axis=-1, keepdims=True)
        decay = decay * (np.cos(np.pi * 6.9 * (seconds + echo_ms / 1000)) if coupled else 1)
        wave = np.exp(2j * np.pi * (4.65 - ppm) * mhz * seconds)
        return height / peak * decay * wave, 0.1 * (profile > peak / 2).sum(axis=-1) - 0.05

    nominal_heights = {"naa": 100, "cr": 55, "cho": 60, "lactate": 0, "lipid": 0} | heights
    truth = {
        name: np.asarray(height)[..., None] * draw_uniform(0.85, 1.15)
        for name, height in nominal_heights.items()
    }
    width = draw_uniform(0.035, 0.065) * mhz
    signal = simulate_line(4.68, draw_uniform(500, 5000), 1.5 * width)[0] * np.exp(1j * draw_uniform(0, 6.3))
    widths = {}
    for name, ppm in PPM.items():
        singlet, widths[f"{name}_width"] = simulate_line(ppm, truth[name], width * draw_uniform(0.9, 1.1))
        signal += singlet
    signal += simulate_line(1.31, truth["lactate"], width, coupled=True)[0]
    for ppm, fraction in ((1.3, 1), (0.9, 0.4)):
        signal += simulate_line(ppm, fraction * truth["lipid"], width + 0.15 * mhz)[0]
    signal *= np.exp(1j * (draw_uniform(0, 6.3) + 2 * np.pi * draw_uniform(-0.07, 0.07) * mhz * seconds))
    signal += rng.normal(0, 100 / snr / point_count**0.5, (*signal.shape, 2)) @ (1, 1j)
    return signal.astype(np.complex64), {name: values[..., 0] for name, values in truth.items()} | widths


def write_mrs(path, signal, dwell=1e-3, **fields):
    fields = {"SpectrometerFrequency": [127.7], "ResonantNucleus": ["1H"], "EchoTime": 0.144} | fields
    image = nib.Nifti2Image(signal, AFFINE)
    image.header["pixdim"][4] = dwell
    image.header.set_xyzt_units("mm", "sec")
    content = json.dumps({name: value for name, value in fields.items() if value is not None})
    image.header.extensions.append(nib.nifti1.Nifti1Extension(44, content.encode()))
    nib.save(image, path)
    return path


def write_series(path, signal, step=None, unit="sec"):
    image = nib.Nifti1Image(signal, AFFINE)
    image.header.set_xyzt_units("mm", unit if step else "unknown")
    image.header["pixdim"][4] = step or 1
    nib.save(image, path)
    return path


def compute_median_error(actual, truth):
    """Return the median relative error of `actual`. A NaN voxel counts as an infinite error."""
    return float(np.median(np.nan_to_num(np.abs(actual / truth - 1), nan=np.inf)))
