import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from tests.support.geometry_strategies import (
    create_grid,
    create_random_grid,
    create_random_mask,
    for_seeds,
    get_centres_mm,
    reorient_mask,
)
from tests.support.roi_cases import AXIS_ORDERS


@for_seeds()
def test_points_and_sizes_agree_with_nibabel(rng):
    grid = create_random_grid(rng)
    index = np.moveaxis(np.indices(grid.shape), 0, -1)
    np.testing.assert_allclose(grid.to_world(index), get_centres_mm(grid), atol=1e-9)
    np.testing.assert_allclose(grid.to_index(get_centres_mm(grid)), index, atol=1e-9)
    np.testing.assert_allclose(grid.spacing_mm, nib.affines.voxel_sizes(grid.affine))
    assert grid.voxel_ml == pytest.approx(grid.spacing_mm.prod() / 1000)
    assert list(grid.anatomical_axes) == np.argsort(nib.io_orientation(grid.affine)[:, 0]).tolist()


@for_seeds()
def test_a_voxel_extends_half_a_step_from_its_centre(rng):
    grid = create_random_grid(rng)
    index = rng.integers(-2, np.add(grid.shape, 2), (200, 3))
    points = nib.affines.apply_affine(grid.affine, index + rng.uniform(-0.499, 0.499, index.shape))
    assert np.array_equal(grid.to_nearest_index(points), index)
    assert np.array_equal(grid.contains(points), ((index >= 0) & (index < grid.shape)).all(axis=1))


@for_seeds()
def test_a_bounding_box_covers_its_margin_and_cropping_preserves_positions(rng):
    grid, point, margin_mm = create_random_grid(rng), rng.uniform(-1, 1, 3), rng.uniform(0, 6)
    box = grid.get_bounding_box(point, margin_mm)
    is_within_margin = np.linalg.norm(get_centres_mm(grid) - point, axis=-1) <= margin_mm
    assert is_within_margin[box].sum() == is_within_margin.sum()
    np.testing.assert_allclose(get_centres_mm(grid.crop(box)), get_centres_mm(grid)[box], atol=1e-9)


@for_seeds(4)
def test_every_axis_order_shares_the_lattice_and_one_matches(rng):
    mask = create_random_mask(rng, create_random_grid(rng))
    grids = [reorient_mask(mask, order).grid for order in AXIS_ORDERS]
    assert all(map(mask.grid.shares_lattice, grids))
    assert sum(map(mask.grid.matches, grids)) == 1
    shifted = Grid(mask.grid.shape, mask.grid.affine @ nib.affines.from_matvec(np.eye(3), (0.1, 0, 0)))
    assert not mask.grid.shares_lattice(shifted) and not mask.grid.matches(shifted)
    assert mask.grid.matches(Grid(mask.grid.shape, mask.grid.affine.astype(np.float32)))


def test_grids_overlap_only_if_they_intersect():
    grid = create_grid((10, 10, 10))
    assert grid.overlaps(create_grid((2, 2, 2), (10, 10, 10), (13, 0, 0)))
    assert not grid.overlaps(create_grid((2, 2, 2), (10, 10, 10), (16, 0, 0)))


@pytest.mark.parametrize(
    ("shape", "spacing_mm"), [((4, 4, 0), 1), ((4, 4), 1), ((4, 4, 4), 0), ((4, 4, 4), np.nan)]
)
def test_a_grid_without_extent_is_rejected(shape, spacing_mm):
    with pytest.raises(InputError):
        create_grid(shape, (1, 1, spacing_mm))


@for_seeds()
def test_masks_combine_as_whole_arrays_do(rng):
    grid = create_random_grid(rng)
    first, second = (create_random_mask(rng, grid, rng.choice([0, 0.02, 0.4])) for _ in "ab")
    a, b = first.full(), second.full()
    for mask, expected in zip(
        (first | second, first & second, first ^ second, first - second),
        (a | b, a & b, a ^ b, a & ~b),
        strict=True,
    ):
        assert np.array_equal(mask.full(), expected)
        assert (bool(mask), mask.count, mask.hash) == (
            expected.any(),
            expected.sum(),
            Mask.of(grid, expected).hash,
        )
    assert (first.hash == second.hash) == np.array_equal(a, b)


@for_seeds()
def test_mask_points_centroid_and_containment_match_the_array(rng):
    grid = create_random_grid(rng)
    mask = create_random_mask(rng, grid)
    inside, outside = get_centres_mm(grid)[mask.full()], get_centres_mm(grid)[~mask.full()]
    np.testing.assert_allclose(mask.get_points_mm(), inside, atol=1e-9)
    np.testing.assert_allclose(mask.centre_mm(), inside.mean(axis=0), atol=1e-9)
    assert mask.contains(inside[0]) and not mask.contains(outside[0]) and not mask.contains((-500, 0, 0))


def test_masks_on_different_grids_do_not_combine():
    first, second = (Mask.of(create_grid((2, 2, 2), (1, 1, z)), np.ones((2, 2, 2))) for z in (1, 2))
    with pytest.raises(ValueError, match="different grids"):
        first | second
