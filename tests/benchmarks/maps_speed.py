"""The tensor, gamma-variate and spectral fits beside their peers on one thread, and as commands.

python -m tests.benchmarks.maps_speed    (needs dipy)

A SciPy loop is timed on a sample of the voxels and scaled to all of them.
"""

import os
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from scipy.optimize import curve_fit
from threadpoolctl import threadpool_limits

from gbmviewer.analysis.diffusion.maps import compute_diffusion_maps
from gbmviewer.analysis.diffusion.scheme import GradientScheme
from gbmviewer.analysis.perfusion.maps import fit_perfusion
from gbmviewer.analysis.spectroscopy.maps import fit_spectra
from gbmviewer.core.fids import Fids
from gbmviewer.core.visit import Diffusion
from tests.benchmarks.timing import Timing, print_timings, time_command, time_function
from tests.support import signals

MHZ, DWELL_SECONDS = 127.7, 5e-4


def format_size(series):
    return "synthetic " + "×".join(map(str, series.shape))


def time_against_peer(task, series, function, peer, peer_function, sampled_fraction=1):
    one_thread = patch.dict(os.environ, OMP_NUM_THREADS="1")
    with one_thread, threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return Timing(
            task,
            "API",
            format_size(series),
            time_function(function),
            peer,
            time_function(peer_function, 2) / sampled_fraction,
        )


def time_commands(kind, series, write, directory, *options):
    """Time the command on the series, and on ten stacked copies."""
    for copies in (1, 10):
        stacked = np.asfortranarray(np.concatenate([series] * copies, axis=2))
        path = write(directory / f"{kind}.nii", stacked)
        seconds = time_command("maps", kind, path, "-o", directory / "maps", *options)
        yield Timing(f"`maps {kind}`", "command", format_size(stacked), seconds)


def time_diffusion(directory):
    bvals, bvecs = np.r_[0, [1000] * 30], np.r_[[[0, 0, 0]], signals.create_directions(30)]
    series = signals.simulate_dwi((96, 96, 16), bvals, bvecs, 30)[0]
    scheme = GradientScheme.from_table(Diffusion(tuple(bvals), tuple(map(tuple, bvecs))))
    model = TensorModel(gradient_table(bvals, bvecs=bvecs), fit_method="WLS")
    yield time_against_peer(
        "Tensor", series, lambda: compute_diffusion_maps(series, scheme), "dipy", lambda: model.fit(series)
    )
    np.savetxt(directory / "diffusion.bval", bvals)
    np.savetxt(directory / "diffusion.bvec", bvecs.T)
    yield from time_commands("diffusion", series.astype(np.int16), signals.write_series, directory)


def time_perfusion(directory):
    series = signals.simulate_dsc((128, 128, 20), 20)[0]
    seconds, sample = np.arange(60) * 1.5, series.reshape(-1, 60, order="F")[:1000].astype(float)

    def model(t, height, start, a, b, k):
        since = np.maximum(t - start, 0)
        g = height * (since / (a * b)) ** a * np.exp(a - since / b)
        return g + k * 1.5 * np.cumsum(g)

    def fit_with_scipy():
        for signal in sample:
            curve = -np.log(signal / signal[:14].mean()) / 0.03
            curve_fit(model, seconds, curve, (curve.max(), 22, 3, 1.8, 0.01), maxfev=20_000)

    sampled_fraction = len(sample) / series[..., 0].size
    yield time_against_peer(
        "Gamma variate",
        series,
        lambda: fit_perfusion(series, 30, 1.5),
        "`curve_fit` loop",
        fit_with_scipy,
        sampled_fraction,
    )
    options = ("--te-ms", 30, "--frame-seconds", 1.5)
    yield from time_commands("perfusion", series.astype(np.int16), signals.write_series, directory, *options)


def time_spectroscopy(directory):
    signal = signals.simulate_fids((16, 16, 8), 20, MHZ, DWELL_SECONDS, lactate=50, lipid=40)[0]
    fids = Fids(signal, DWELL_SECONDS, MHZ, 144)
    ppm, sample = fids.get_ppm_axis(1024), signal.reshape(-1, 1024)[:60]
    band = (ppm > 0.5) & (ppm < 3.8)

    def model(x, phase, shift, naa, cr, cho, lactate, lipid, *rest):
        """Lorentzians with a shared phase and shift, on a quadratic baseline."""
        lines = [(2.01, naa, 0), (3.03, cr, 1), (3.21, cho, 2), (1.3, lipid, 4), (0.9, 0.4 * lipid, 4)]
        lines += [(1.31 + side * 3.45 / MHZ, -lactate, 3) for side in (-1, 1)]
        peaks = sum(height / (1 - 2j * (x - at - shift) / rest[width]) for at, height, width in lines)
        total = peaks * np.exp(1j * phase) + np.polyval(np.add(rest[5:8], 1j * np.array(rest[8:])), x)
        return np.r_[total.real, total.imag]

    def fit_with_scipy():
        for fid in sample:
            spectrum = np.fft.fft(fid)[band]
            flat = spectrum - np.polyval(np.polyfit(ppm[band], spectrum, 2), ppm[band])
            naa = np.argmax(np.abs(flat) * (np.abs(ppm[band] - 2.01) < 0.1))
            start = (np.angle(flat[naa]), ppm[band][naa] - 2.01, 100, 50, 50, 30, 30, *[0.05] * 4, 0.2)
            measured = np.r_[spectrum.real, spectrum.imag]
            curve_fit(model, ppm[band], measured, (*start, *[1] * 6), maxfev=50_000)

    sampled_fraction = len(sample) / signal[..., 0].size
    yield time_against_peer(
        "Spectra at 3 T",
        signal,
        lambda: fit_spectra(fids, 144),
        "`curve_fit` loop",
        fit_with_scipy,
        sampled_fraction,
    )
    yield from time_commands(
        "spectroscopy",
        signal,
        lambda path, stacked: signals.write_mrs(path, stacked, DWELL_SECONDS),
        directory,
    )


def measure_timings():
    for kind in (time_diffusion, time_perfusion, time_spectroscopy):
        with tempfile.TemporaryDirectory() as directory:
            yield from kind(Path(directory))


if __name__ == "__main__":
    print_timings(measure_timings())
