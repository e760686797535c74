import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.volume import Volume
from tests.support.geometry_strategies import (
    create_grid,
    create_random_grid,
    create_random_mask,
    for_seeds,
    get_centres_mm,
    get_point_set,
    reorient_mask,
)
from tests.support.roi_cases import AXIS_ORDERS


def resample_with_scipy(data, source, target, order):
    """Return the resampled values, NaN outside, and which centres are not on a voxel face."""
    index = nib.affines.apply_affine(np.linalg.inv(source.affine), get_centres_mm(target))
    values = ndimage.map_coordinates(
        data.astype(float), np.moveaxis(index, -1, 0), order=order, mode="nearest"
    )
    values[((index < -0.5) | (index > np.subtract(source.shape, 0.5))).any(axis=-1)] = np.nan
    return values, (np.abs(index % 1 - 0.5) > 0.005).all(axis=-1)


@pytest.mark.parametrize("linear", [True, False])
@for_seeds(30)
def test_values_agree_with_scipy(rng, linear):
    source, target = create_random_grid(rng, (1, 9)), create_random_grid(rng)
    data = rng.uniform(0, 250, source.shape).astype(rng.choice(["u1", "i2", "u2", "i4", "f4"]))
    expected, is_unambiguous = resample_with_scipy(data, source, target, int(linear))
    values = resample(Volume(data, source), target, linear=linear)
    np.testing.assert_allclose(values[is_unambiguous], expected[is_unambiguous], atol=0.01)


@for_seeds(30)
def test_masks_agree_with_scipy(rng):
    mask, target = create_random_mask(rng, create_random_grid(rng)), create_random_grid(rng)
    expected, is_unambiguous = resample_with_scipy(mask.full(), mask.grid, target, 0)
    assert np.array_equal(resample_mask(mask, target).full()[is_unambiguous], expected[is_unambiguous] == 1)


@for_seeds(3)
def test_a_mask_in_any_axis_order_resamples_to_the_same_voxels(rng):
    mask = create_random_mask(rng, create_random_grid(rng))
    for order in AXIS_ORDERS:
        assert np.array_equal(resample_mask(reorient_mask(mask, order), mask.grid).full(), mask.full())


def test_ties_are_independent_of_axis_order():
    mask = create_random_mask(np.random.default_rng(0), create_grid((12, 12, 12)))
    halved = Mask.of(create_grid((6, 6, 6), (2, 2, 2), (0.5, 0.5, 0.5)), np.ones((6, 6, 6)))
    expected = get_point_set(Mask.of(halved.grid, mask.full()[::2, ::2, ::2]))
    for order in AXIS_ORDERS:
        assert get_point_set(resample_mask(reorient_mask(mask, order), halved.grid)) == expected
        assert get_point_set(resample_mask(mask, reorient_mask(halved, order).grid)) == expected


def test_a_coarse_voxel_covers_its_whole_cube_and_nan_does_not_spread():
    data = np.full((3, 3, 1), np.nan, np.float32)
    data[0, 1, 0] = 7
    fine = create_grid((40, 40, 20), origin_mm=(-9.5, -9.5, -9.5))
    values = resample(Volume(data, create_grid((3, 3, 1), (10, 10, 10))), fine)
    cube = (np.abs(get_centres_mm(fine) - (0, 10, 0)) < 5).all(axis=-1)
    assert np.array_equal(values, np.where(cube, 7, np.nan), equal_nan=True)


def test_a_mask_outside_the_target_becomes_empty():
    mask = Mask.of(create_grid((2, 2, 2)), np.ones((2, 2, 2)))
    assert not resample_mask(mask, create_grid((4, 4, 4), origin_mm=(50, 0, 0)))
