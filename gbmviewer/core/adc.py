"""The unit of a scanner's ADC map, inferred from tissue because headers omit or misstate it."""

import math
from itertools import product

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.volume import Volume

ADC_SCALES = {
    "10⁻⁹ mm²/s": 1e-3,
    "10⁻⁷ mm²/s": 1e-1,
    "10⁻⁶ mm²/s": 1.0,
    "10⁻⁵ mm²/s": 1e1,
    "10⁻⁴ mm²/s": 1e2,
    "10⁻³ mm²/s": 1e3,
    "mm²/s": 1e6,
    "cm²/s": 1e8,
    "m²/s": 1e12,
}
"""The storage units of ADC maps, each with its conversion factor to 10⁻⁶ mm²/s."""

# One decade, from below brain tissue's 700-1000 to free water's 3000, so that only one unit matches.
_TISSUE_MEDIAN_RANGE = (300, 3000)
_BRAIN_ADC = 900
_MAX_TISSUE_RATIO = 5  # between fluid and dense tumour
_MAX_TISSUE_VARIATION = 0.25
_MIN_TISSUE_FRACTION = 0.01
_LATTICE_SIZE = 18


def get_adc_unit_name(scale: float) -> str:
    return next(name for name, factor in ADC_SCALES.items() if factor == scale)


def infer_adc_scale(stored: Volume) -> float:
    """Return the factor that converts `stored` to 10⁻⁶ mm²/s, from the median of its tissue."""
    median = _estimate_tissue_median(stored)
    for factor in ADC_SCALES.values():
        if _TISSUE_MEDIAN_RANGE[0] <= median * factor < _TISSUE_MEDIAN_RANGE[1]:
            return factor
    raise InputError(f"the tissue median, {median:.3g}, is not an ADC in any unit. Give it another role.")


def _estimate_tissue_median(stored: Volume) -> float:
    """Return the median without the background, which may be any constant, or noise at any level."""
    patches, is_corner = _sample_patches(stored)
    values = patches[len(patches) // 2]
    is_tissue = values > 0
    if not is_tissue.any():
        raise InputError("the image has no positive values, so it is no ADC map. Give it another role.")
    min_count = _MIN_TISSUE_FRACTION * len(values)

    def restrict(condition: np.ndarray) -> np.ndarray:
        return is_tissue & condition if (is_tissue & condition).sum() >= min_count else is_tissue

    # Tissue varies a little between neighbours: a fill value does not vary, and noise varies a lot.
    variation = patches.std(axis=0) / patches.mean(axis=0).clip(1e-30)
    is_tissue = restrict((np.ptp(patches, axis=0) > 0) & (variation < _MAX_TISSUE_VARIATION))
    # What remains of the background resembles the corners, unless the image is cropped to tissue.
    if (is_background := is_tissue & is_corner).sum() > is_corner.sum() / 4:
        low, high = np.percentile(values[is_background], (0.5, 99.5))
        is_head = restrict((values < 0.9 * low) | (values > 1.1 * high))
        background, head = (float(np.median(values[region])) for region in (is_background, is_head))
        is_cropped = 1 / _MAX_TISSUE_RATIO < head / background < _MAX_TISSUE_RATIO and (
            _measure_atypicality(background) < _measure_atypicality(head)
        )
        is_tissue = is_tissue if is_cropped else is_head
    values = values[is_tissue]
    return float(np.median(values[values > 0.1 * np.percentile(values, 90)]))


def _measure_atypicality(median: float) -> float:
    """Return the distance in decades from `median` to the ADC of brain, in the nearest decimal unit."""
    return abs((math.log10(median / _BRAIN_ADC) + 0.5) % 1 - 0.5)


def _sample_patches(stored: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Return in-plane 3×3 patches on a regular lattice as columns, and whether each lies in a corner."""
    axes = np.lexsort(
        (-np.array(stored.grid.shape), stored.grid.spacing_mm.round(2), np.equal(stored.grid.shape, 1))
    )
    data = stored.get_frame(0).data.transpose(axes)
    x, y, z = (
        np.arange(size)[step // 2 :: step] for size in data.shape for step in [-(-size // _LATTICE_SIZE)]
    )
    patches = [
        data[np.ix_((x + dx).clip(0, data.shape[0] - 1), (y + dy).clip(0, data.shape[1] - 1), z)].ravel()
        for dx, dy in product((-1, 0, 1), repeat=2)
    ]
    is_outer_x, is_outer_y = (
        abs((i + 0.5) / size - 0.5) > 0.35 for i, size in zip((x, y), data.shape, strict=False)
    )
    is_corner = np.repeat(np.outer(is_outer_x, is_outer_y).ravel(), len(z))
    return np.nan_to_num(np.array(patches, float), posinf=0, neginf=0), is_corner
