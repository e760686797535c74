import numpy as np
import pytest

from gbmviewer.core.adc import ADC_SCALES, infer_adc_scale
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.volume import Volume
from gbmviewer.workflows.reading import read_image
from tests.support.enhancement_projects import GRID, create_maps
from tests.support.real_data import DATA, needs_data


@pytest.mark.parametrize("scale", ADC_SCALES.values())
def test_every_unit_is_recognised_despite_a_faint_background(scale):
    stored = np.maximum(create_maps()["adc"], 0.02) / np.float32(scale)
    assert infer_adc_scale(Volume(stored, GRID)) == scale


@pytest.mark.parametrize("value", [0, -1, np.nan, 1e9])
def test_values_outside_every_adc_unit_are_rejected(value):
    with pytest.raises(InputError, match="another role"):
        infer_adc_scale(Volume(np.full(GRID.shape, value, np.float32), GRID))


@needs_data
@pytest.mark.parametrize(
    ("path", "scale"), [("tumours/UCSF-PDGM-0004/adc.nii.gz", 1e6), ("formats/adc-siemens-xa30-enh/input", 1)]
)
def test_the_unit_of_real_maps_is_inferred(path, scale):
    assert read_image(DATA / path, "adc").scale == scale


SHAPE = (48, 48, 20)
RNG = np.random.default_rng(0)
RADIUS = np.linalg.norm((np.moveaxis(np.indices(SHAPE), 0, -1) - (24, 22, 10)) / (17, 19, 9), axis=-1)
BACKGROUNDS = {
    **{f"constant {value}": np.full(SHAPE, value) for value in (-1, 1, 3000, 4095, 32767, 1e6, np.nan)},
    "uniform noise": RNG.uniform(0, 32767, SHAPE),
    "narrow noise": RNG.normal(4000, 100, SHAPE),
    "faint noise": RNG.rayleigh(40, SHAPE),
    "saturated or zero": RNG.choice([0, 32767], SHAPE),
    "fill inside a zero border": np.where(RADIUS < 1.4, 4095, 0),
}


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize("scale", [1, 1e3, 1e12])
def test_the_background_does_not_affect_the_unit(background, scale):
    data = (
        np.where(RADIUS < 1, np.random.default_rng(1).normal(870, 90, SHAPE), BACKGROUNDS[background]) / scale
    )
    assert infer_adc_scale(Volume(data.astype(np.float32), Grid(SHAPE, np.diag([4, 4, 6, 1])))) == scale


def test_a_cyst_in_a_cropped_map_is_not_taken_for_the_head():
    data = np.random.default_rng(1).normal(800, 60, SHAPE) + 2400 * (RADIUS < 0.9)
    assert infer_adc_scale(Volume(data.astype(np.float32), Grid(SHAPE, np.eye(4)))) == 1
