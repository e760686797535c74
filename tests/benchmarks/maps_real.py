"""The maps of public spectra and curves, against what is known of them.

python -m tests.benchmarks.maps_real
"""

import numpy as np
from scipy.stats import spearmanr

from gbmviewer.analysis.spectroscopy.indices import compute_abnormality_index
from gbmviewer.analysis.spectroscopy.maps import fit_spectra
from gbmviewer.workflows.maps.series import compute_perfusion_scans
from tests.support import physiology_data
from tests.support.physiology_data import get_data_by_role


def scale_t1_effect(long, short, scale):
    """Return the TE 30 ms series with its T1 effect, measured at TE 2 ms, multiplied by `scale`."""
    long_log, short_log = (
        np.log(data / data[:, 5:40].mean(axis=1, keepdims=True))
        for data in (long.stored.data[:, 0, 0], short.stored.data[:, 0, 0])
    )
    t1_effect = (30 * short_log - 2 * long_log) / 28
    return physiology_data.create_dsc_scan(1000 * np.exp(long_log - (1 - scale) * t1_effect), 30, 1.5)


def main():
    print("| Data | Found |\n|---|---|")
    for name in (*physiology_data.BRAINS, physiology_data.PHANTOM, *physiology_data.TUMOURS):
        fids = physiology_data.read_single_voxel(name)
        fit = fit_spectra(fids, fids.echo_ms)
        values = {role: image.item() for role, image in fit.maps.items()}
        peaks = ", ".join(
            f"{role} {values[role] / values['noise']:.0f} at {ppm:.2f}"
            for role, ppm in fit.get_spectrum((0, 0, 0)).peaks_ppm.items()
        )
        print(f"| `{name}` | heights over noise, at ppm: {peaks} |")
    fids, lcmodel_ratios = physiology_data.read_oryx_mrsi()
    maps, is_measured = fit_spectra(fids, fids.echo_ms).maps, np.isfinite(lcmodel_ratios)
    correlation = spearmanr(maps["cho"][is_measured] / maps["naa"][is_measured], lcmodel_ratios[is_measured])[
        0
    ]
    abnormal_fraction = np.mean(compute_abnormality_index(maps["cho"], maps["naa"]).z[is_measured] > 2)
    print(
        f"| `mrsi3d_oryx`, {is_measured.sum()} voxels | Spearman {correlation:.2f} with LCModel's Cho/NAA; ",
        end="",
    )
    print(f"CNI above 2 in {abnormal_fraction:.0%} |")
    short, long = physiology_data.read_tumour_echoes()
    cases = {"TE 30 ms": (long, None), "both echoes": (long, short)}
    for scale in (0.2, 0.5, 0.7, 0.8):
        cases[f"TE 30 ms, T1 effect scaled to {scale:.0%}"] = scale_t1_effect(long, short, scale), None
    for name, echoes in cases.items():
        maps = get_data_by_role(compute_perfusion_scans(*echoes))
        ratios = (
            f"`{role}` {maps[role][-1].item() / maps[role][0].item():.2f}"
            for role in ("cbv", "cbv_corrected")
        )
        print(f"| `dsc_tumour_curves`, {name} | tumour over white matter: {', '.join(ratios)} |")
    maps = get_data_by_role(compute_perfusion_scans(physiology_data.read_osipi_curves()))
    for role in ("cbv", "cbv_corrected"):
        high, low = maps[role].reshape(2, 7)
        ratios = high / low
        print(f"| `dsc_osipi_dro`, `{role}` | ratio {ratios.min():.2f} to {ratios.max():.2f}; ", end="")
        print(f"the slowest flow reads {high[0] / high[-1]:.0%} of the fastest |")


if __name__ == "__main__":
    main()
