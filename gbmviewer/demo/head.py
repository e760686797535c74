"""A normal head: the ICBM152 template's brain inside a synthetic skull and scalp."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from gbmviewer.core.grid import Grid
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume
from gbmviewer.io.template import read_template

WHITE_MATTER_SIGNAL = 420.0

# Signal at each distance outside the brain: fluid, dura, bone, marrow, bone, muscle, fat, skin, air.
_LAYERS_MM = (0, 2, 3.2, 4.5, 6.5, 8.5, 10, 12, 14, 15.5, 16.5)
_LAYER_SIGNAL = (120, 130, 330, 40, 260, 40, 300, 820, 700, 350, 0)


@dataclass(frozen=True, eq=False)
class Head:
    """Arrays on the template's 1 mm grid. Tissues are fractions; ADC is in 10⁻⁶ mm²/s."""

    grid: Grid
    t1ce: np.ndarray
    adc: np.ndarray
    white: np.ndarray
    grey: np.ndarray
    brain: np.ndarray


def subsample_grid(grid: Grid, step: int) -> Grid:
    """Return the grid of every `step`-th voxel."""
    shape = tuple(-(-size // step) for size in grid.shape)
    return Grid(shape, grid.affine @ np.diag([step, step, step, 1]))


@cache
def create_normal_head() -> Head:
    t1 = read_template("t1")
    white, grey = (tissue.data / np.float32(255) for tissue in (read_template("wm"), read_template("gm")))
    coarse = ndimage.binary_fill_holes(t1.data[::2, ::2, ::2] > 0)
    envelope = ndimage.gaussian_filter(coarse.astype(np.float32), 2.5) > 0.4
    outside_mm = ndimage.gaussian_filter(ndimage.distance_transform_edt(~envelope, sampling=2), 1)
    distance_mm = resample(Volume(outside_mm.astype(np.float32), subsample_grid(t1.grid, 2)), t1.grid)
    distance_tenths_mm = np.nan_to_num(distance_mm * 10, nan=255).clip(0, 255).astype(np.uint8)
    layers = np.interp(np.arange(256) / 10, _LAYERS_MM, _LAYER_SIGNAL).astype(np.float32)[distance_tenths_mm]
    signal = t1.data * np.float32(WHITE_MATTER_SIGNAL / np.median(t1.data[white > 0.9]))
    brain = distance_tenths_mm < 10
    fluid = np.clip(1 - white - grey, 0, 1)
    adc = (720 * white + 860 * grey + 2900 * fluid) * brain
    return Head(t1.grid, np.asfortranarray(np.maximum(signal, layers)), adc, white, grey, brain)
