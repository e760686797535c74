"""Treatment effects on a synthetic tumour: cell kill raises its ADC, and receding oedema lowers it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.special import expit

from gbmviewer.analysis.response.criteria import RULES
from gbmviewer.demo.tumour import Lesion, Tumour

SITES = ("North", "South", "West")

# Mean and SD in 10⁻⁶ mm²/s, by whether the patient responds. The two effects cancel in the mean ADC.
_CELL_KILL = {True: (110, 90), False: (-10, 90)}
_OEDEMA_REDUCTION = {True: (270, 130), False: (120, 130)}
_RESPONDING_FRACTION = 39 / 85


@dataclass(frozen=True, eq=False)
class Treatment:
    early: Lesion
    outcome: Lesion
    adc_before: np.ndarray
    adc_after: np.ndarray
    """The ADC of enhancing tissue, on the tumour's box."""


def simulate_treatment(tumour: Tumour, index: int, rng: np.random.Generator) -> Treatment:
    """Return the treated tumour. Responders are evenly spaced over `index`, in the paper's proportion."""
    before, grown = tumour.baseline, tumour.followup
    baseline_voxel_count, outcome = int((before.enhancing > 0.5).sum()), grown
    if round((index + 1) * _RESPONDING_FRACTION) > round(index * _RESPONDING_FRACTION):
        outcome = _regress_lesion(before, grown, round(baseline_voxel_count * rng.uniform(0.4, 1.35)))
    responds = not RULES["volume"].has_grown(int((outcome.enhancing > 0.5).sum()), baseline_voxel_count)

    # By the early visit every tumour has grown a little, so that size does not predict response.
    proximity = expit((ndimage.gaussian_filter(before.enhancing + before.necrosis, 2) - 0.3) / 0.03)
    early = replace(
        before,
        enhancing=before.enhancing + proximity * (grown.enhancing - before.enhancing),
        necrosis=before.necrosis + proximity * (grown.necrosis - before.necrosis),
        oedema=before.oedema * (1 - proximity) * rng.uniform(0.5, 0.9),
    )
    oedema_fraction = expit((tumour.texture - rng.uniform(-0.1, 0.5)) / 0.15)
    cellular_adc, oedema_adc = rng.normal(950, 60), rng.normal(1500, 90)
    cellular_adc_after = cellular_adc + rng.normal(*_CELL_KILL[responds])
    oedema_adc_after = oedema_adc - rng.normal(*_OEDEMA_REDUCTION[responds])
    return Treatment(
        early,
        outcome,
        cellular_adc + oedema_fraction * (oedema_adc - cellular_adc),
        cellular_adc_after + oedema_fraction * (oedema_adc_after - cellular_adc_after),
    )


def _regress_lesion(before: Lesion, grown: Lesion, voxel_count: int) -> Lesion:
    """Return `grown` with only the `voxel_count` voxels nearest the strongest growth still enhancing."""
    growth = ndimage.gaussian_filter(np.maximum(grown.enhancing - before.enhancing, 0), 4)
    threshold = np.sort(growth[grown.enhancing > 0.5])[::-1][:voxel_count][-1]
    enhancing = grown.enhancing * expit((growth / threshold - 1) / 0.03)
    return replace(grown, enhancing=enhancing, oedema=0.6 * (grown.oedema + grown.enhancing - enhancing))
