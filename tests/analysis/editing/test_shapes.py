import numpy as np
from matplotlib.path import Path
from scipy.spatial.transform import Rotation

from gbmviewer.analysis.editing.shapes import clip_to_outline, rasterize_polygon, rasterize_stroke
from gbmviewer.core.plane import Plane
from tests.support.geometry_strategies import (
    create_random_grid,
    create_random_mask,
    for_seeds,
    get_centres_mm,
)

STAR = np.array([(6, 0), (1, 1), (0, 6), (-2, 1), (-7, -3), (0, -1), (3, -6)]) + 0.013


def create_voxel_plane(rng, grid):
    """Return a plane through a middle slice of `grid`, and the mask of that slice."""
    axis = rng.integers(3)
    right, up, normal = np.roll((grid.affine[:3, :3] / grid.spacing_mm).T, 2 - axis, axis=0)
    in_slice = np.indices(grid.shape)[axis] == grid.shape[axis] // 2
    return Plane(
        right, up, normal, get_centres_mm(grid)[in_slice][0] @ normal, grid.spacing_mm[axis]
    ), in_slice


def compute_distance_to_line_mm(points, start, end):
    fraction = ((points - start) @ (end - start) / np.sum((end - start) ** 2)).clip(0, 1)
    return np.linalg.norm(points - start - fraction[..., None] * (end - start), axis=-1)


@for_seeds()
def test_a_stroke_covers_the_centres_within_its_radius(rng):
    grid, radius_mm = create_random_grid(rng), rng.uniform(2.2, 6)
    plane, in_slice = create_voxel_plane(rng, grid)
    start, end = plane.to_world(rng.uniform(-8, 8, (2, 2)))
    is_within_radius = compute_distance_to_line_mm(get_centres_mm(grid), start, end) <= radius_mm
    assert np.array_equal(
        rasterize_stroke(grid, plane, start, end, radius_mm).full(), is_within_radius & in_slice
    )
    assert np.array_equal(
        rasterize_stroke(grid, plane, start, end, radius_mm, ball=True).full(), is_within_radius
    )


@for_seeds()
def test_a_tiny_brush_paints_the_voxel_under_it_and_nothing_outside_the_image(rng):
    grid = create_random_grid(rng)
    plane, _ = create_voxel_plane(rng, grid)
    point, far = plane.to_world([rng.uniform(-0.3, 0.3, 2), (500, 0)])
    dot = rasterize_stroke(grid, plane, point, point, 0.01)
    assert dot.count == 1 and dot.contains(point)
    assert not rasterize_stroke(grid, plane, far, far, 3)


@for_seeds()
def test_a_disc_on_a_tilted_plane_is_one_voxel_thick_without_holes(rng):
    grid = create_random_grid(rng, (30, 34), (0.9, 1.3))
    plane = Plane(*Rotation.from_rotvec(rng.uniform(-2, 2, 3)).as_matrix(), 0, 1)
    axis = np.abs(plane.normal @ grid.affine[:3, :3]).argmax()
    layers = rasterize_stroke(grid, plane, np.zeros(3), np.zeros(3), 9).full().sum(axis=axis)
    plane_indices = grid.to_nearest_index(plane.to_world(rng.uniform(-4.5, 4.5, (300, 2))))
    assert layers[tuple(np.delete(plane_indices, axis, axis=1).T)].all()
    assert np.count_nonzero(layers > 1) <= 1  # the voxel under the pointer is painted in any case


@for_seeds()
def test_polygon_and_scissors_agree_with_matplotlib(rng):
    grid = create_random_grid(rng)
    (plane, in_slice), mask = create_voxel_plane(rng, grid), create_random_mask(rng, grid)
    inside = (
        Path(STAR).contains_points(plane.to_plane(get_centres_mm(grid)).reshape(-1, 2)).reshape(grid.shape)
    )
    assert np.array_equal(rasterize_polygon(grid, plane, plane.to_world(STAR)).full(), inside & in_slice)
    assert np.array_equal(clip_to_outline(mask, plane, plane.to_world(STAR)).full(), inside & mask.full())
    assert not rasterize_polygon(grid, plane, plane.to_world(STAR + 500))
