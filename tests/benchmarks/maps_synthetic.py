"""The median error of each fit, against dipy or against the truth of synthetic signals.

python -m tests.benchmarks.maps_synthetic    (needs dipy)
"""

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel

from gbmviewer.analysis.diffusion.maps import compute_diffusion_maps
from gbmviewer.analysis.diffusion.scheme import GradientScheme
from gbmviewer.analysis.perfusion.maps import fit_perfusion
from gbmviewer.analysis.spectroscopy.maps import fit_spectra
from gbmviewer.core.fids import Fids
from gbmviewer.io.images import read_scan
from tests.benchmarks.tables import print_table
from tests.support import signals
from tests.support.real_data import DATA
from tests.support.signals import compute_median_error


def measure_tensor_error():
    scan = read_scan(DATA / "physiology" / "dti_toshiba" / "dwi.nii.gz")
    maps = compute_diffusion_maps(scan.stored.data, GradientScheme.from_table(scan.diffusion))
    brain, table = (
        np.isfinite(maps["adc"]),
        gradient_table(scan.diffusion.bvals, bvecs=np.array(scan.diffusion.bvecs)),
    )
    fit = TensorModel(table, fit_method="WLS").fit(scan.stored.data, mask=brain)
    adc, fa = (
        compute_median_error(fit.md[brain] * 1e6, maps["adc"][brain]),
        np.median(np.abs(maps["fa"] - fit.fa)[brain]),
    )
    return "Tensor, real DTI, from dipy's weighted fit", f"ADC {100 * adc:.1g}%, FA {fa:.1g}"


def measure_perfusion_error():
    series, truth = signals.simulate_dsc((64, 64, 10), 20)
    maps = fit_perfusion(series, 30, 1.5).maps
    errors = (
        f"`{name}` {compute_median_error(maps[name], truth[name]):.1%}" for name in ("cbv", "peak_height")
    )
    return "Gamma variate, peak-to-noise 20", ", ".join(errors)


def measure_spectral_error(tesla, mhz, dwell, lactate, lipid):
    signal, truth = signals.simulate_fids((16, 16, 4), 20, mhz, dwell, lactate=lactate, lipid=lipid)
    maps = fit_spectra(Fids(signal, dwell, mhz, 144), 144).maps
    errors = {name: compute_median_error(maps[name], values) for name, values in truth.items()}
    heights, widths = (max(errors[name + suffix] for name in signals.PPM) for suffix in ("", "_width"))
    return (
        f"Spectra at {tesla} T; lactate at SNR {lactate / 5:g} on lipid at {lipid / 5:g}",
        f"singlets' heights {heights:.1%} and widths {widths:.1%}, "
        f"lactate {errors['lactate']:.1%}, lipid {errors['lipid']:.1%}",
    )


if __name__ == "__main__":
    rows = [*([measure_tensor_error()] if DATA.is_dir() else []), measure_perfusion_error()]
    for scanner in ((1.5, 63.87, 1e-3), (3, 127.7, 5e-4)):
        rows += [measure_spectral_error(*scanner, *heights) for heights in ((100, 100), (50, 40))]
    print_table(("Case", "Median error"), rows)
