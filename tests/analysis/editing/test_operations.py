import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.measure import label

from gbmviewer.analysis.editing import operations
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.workflows.reading import read_mask
from tests.support.geometry_strategies import (
    create_ball,
    create_grid,
    create_random_grid,
    create_random_mask,
    for_seeds,
    get_centres_mm,
    get_point_set,
    reorient_mask,
)
from tests.support.real_data import DATA, needs_data
from tests.support.roi_cases import AXIS_ORDERS

CUBE = create_grid((41, 41, 41), origin_mm=(-20, -20, -20))


def compute_dice(first, second):
    return 2 * (first & second).count / (first.count + second.count)


@for_seeds(15)
def test_dilation_and_erosion_match_pairwise_distances(rng):
    grid, distance_mm = create_random_grid(rng, (4, 10)), rng.uniform(0.5, 5)
    mask = create_random_mask(rng, grid, rng.choice([0.05, 0.6]))
    inside, points = mask.full().ravel(), get_centres_mm(grid).reshape(-1, 3)
    within = cdist(points, points) <= distance_mm
    assert np.array_equal(
        operations.dilate_mask(mask, distance_mm).full().ravel(), within[:, inside].any(axis=1)
    )
    assert np.array_equal(
        operations.erode_mask(mask, distance_mm).full().ravel(), ~within[:, ~inside].any(axis=1)
    )


@for_seeds(15)
def test_islands_match_scikit_image(rng):
    mask = create_random_mask(rng, create_random_grid(rng), 0.1)
    labels, islands = label(mask.full(), connectivity=3), operations.find_islands(mask)
    assert [island.count for island in islands] == sorted(np.bincount(labels.ravel())[1:], reverse=True)
    assert operations.keep_largest_island(mask).hash == islands[0].hash
    assert np.array_equal(
        operations.get_island_at(mask, get_centres_mm(mask.grid)[labels == 1][0]).full(), labels == 1
    )
    with pytest.raises(InputError, match="not in the selected label"):
        operations.get_island_at(mask, get_centres_mm(mask.grid)[labels == 0][0])


@for_seeds(15)
def test_holes_are_filled_slice_by_slice(rng):
    grid, axis = create_random_grid(rng), rng.integers(3)
    voxels = rng.random(grid.shape) < 0.6
    expected = np.stack(
        [ndimage.binary_fill_holes(section) for section in np.moveaxis(voxels, axis, 0)], axis
    )
    assert np.array_equal(operations.fill_holes(Mask.of(grid, voxels), axis).full(), expected)


def test_smoothing_removes_roughness_and_keeps_the_volume_of_a_rim():
    rim = create_ball(CUBE, 0, 14) - create_ball(CUBE, 0, 11)
    edge = create_ball(CUBE, 0, 15) - create_ball(CUBE, 0, 10)
    rough = rim ^ (edge & Mask.of(CUBE, np.random.default_rng(0).random(CUBE.shape) < 0.1))
    smoothed = operations.smooth_mask(rough, 1)
    assert smoothed.count == pytest.approx(rough.count, rel=0.01)
    assert compute_dice(smoothed, rim) > compute_dice(rough, rim) + 0.03


@pytest.mark.parametrize("axis", range(3))
def test_interpolation_restores_a_leaning_cone(axis):
    x, y, z = np.moveaxis(get_centres_mm(CUBE), -1, 0)
    cone = np.hypot(x - 0.7 * z, y) <= 6 + 0.15 * z
    truth, drawn = (
        Mask.of(CUBE, np.moveaxis(cone & (abs(z) <= 15) & (z % n == 0), 2, axis)) for n in (1, 15)
    )
    filled = operations.interpolate_slices(drawn, 2)
    assert compute_dice(filled, truth) > 0.95 and not drawn - filled
    with pytest.raises(InputError, match="no empty slices"):
        operations.interpolate_slices(filled, 2)


def test_the_core_of_a_rim_with_a_gap_is_found():
    core = create_ball(CUBE, 0, 10)
    rim = create_ball(CUBE, 0, 13) - core - create_ball(CUBE, (11, 0, 0), 3)
    enclosed = operations.find_enclosed_core(rim)
    assert compute_dice(enclosed, core) > 0.97 and not enclosed & rim
    assert not operations.find_enclosed_core(
        create_ball(CUBE, (-6, 0, 0), 8) | create_ball(CUBE, (6, 0, 0), 8)
    )


@needs_data
def test_necrosis_from_a_real_rim_matches_the_raters():
    path = DATA / "tumours" / "UCSF-PDGM-0004" / "seg.nii.gz"
    assert compute_dice(operations.find_enclosed_core(read_mask(path, 4)), read_mask(path, 1)) > 0.8


@pytest.mark.parametrize(
    "operation",
    [
        operations.dilate_mask,
        operations.erode_mask,
        operations.smooth_mask,
        lambda mask, _: operations.find_enclosed_core(mask),
    ],
)
def test_operations_are_independent_of_axis_order_and_accept_empty_masks(operation):
    rng = np.random.default_rng(1)
    grid = create_random_grid(rng, (18, 20), (1, 1.5))
    mask = (create_ball(grid, 0, 9) | create_random_mask(rng, grid, 0.05)) - create_ball(grid, 0, 5)
    expected = get_point_set(operation(mask, 1.6))
    assert expected and all(
        get_point_set(operation(reorient_mask(mask, order), 1.6)) == expected for order in AXIS_ORDERS[::5]
    )
    assert not operation(Mask.empty(grid), 1.6)
