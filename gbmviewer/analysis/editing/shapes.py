"""Rasterisation of drawn shapes on any grid. A voxel is covered if its centre is."""

import numpy as np

from gbmviewer.core.grid import Box, Grid, get_box_shape, get_box_start
from gbmviewer.core.mask import Mask
from gbmviewer.core.plane import Plane

# Makes the result for a voxel centre exactly on the boundary independent of rounding.
_TOLERANCE_MM = 1e-4


def _project_voxel_centres(grid: Grid, box: Box, direction: np.ndarray, origin_mm: np.ndarray) -> np.ndarray:
    """Return each voxel centre's distance from `origin_mm` along the unit vector `direction`."""
    steps = (direction @ grid.affine[:3, :3]).astype(np.float32)
    first, second, third = np.ogrid[tuple(slice(size) for size in get_box_shape(box))]
    start = np.float32(direction @ (grid.to_world(get_box_start(box)) - origin_mm))
    in_plane_mm = first.astype(np.float32) * steps[0] + second.astype(np.float32) * steps[1] + start
    return in_plane_mm + third.astype(np.float32) * steps[2]


def _select_slice_voxels(grid: Grid, box: Box, plane: Plane) -> np.ndarray:
    """Return a gapless layer, one voxel thick, along `plane`, for any orientation of `grid`."""
    half_mm = np.abs(plane.normal @ grid.affine[:3, :3]).max() / 2
    offset = _project_voxel_centres(grid, box, plane.normal, plane.depth_mm * plane.normal) + _TOLERANCE_MM
    return (offset > -half_mm) & (offset <= half_mm)


def rasterize_stroke(
    grid: Grid,
    plane: Plane,
    start_mm: np.ndarray,
    end_mm: np.ndarray,
    radius_mm: float,
    *,
    ball: bool = False,
) -> Mask:
    """Sweep a disc, or a `ball`, from `start_mm` to `end_mm`. The voxel at the end is always covered."""
    length_mm = float(np.linalg.norm(end_mm - start_mm))
    forward = (end_mm - start_mm) / length_mm if length_mm > _TOLERANCE_MM else plane.right
    sideways = np.cross(plane.normal, forward)
    axes = np.array([forward, sideways, plane.normal * ball]) * radius_mm
    signs = 2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1
    box = grid.get_bounding_box([start_mm + signs @ axes, end_mm + signs @ axes])
    if 0 in get_box_shape(box):
        return Mask.empty(grid)
    forward_mm = _project_voxel_centres(grid, box, forward, start_mm)
    squared_distance = (forward_mm - forward_mm.clip(0, length_mm)) ** 2 + _project_voxel_centres(
        grid, box, sideways, start_mm
    ) ** 2
    if ball:
        squared_distance += _project_voxel_centres(grid, box, plane.normal, start_mm) ** 2
    covered = squared_distance <= (radius_mm + _TOLERANCE_MM) ** 2
    if not ball:
        covered &= _select_slice_voxels(grid, box, plane)
    # A brush smaller than the voxels would otherwise leave gaps, or nothing.
    path = np.linspace(start_mm, end_mm, 2 + int(2 * length_mm / grid.spacing_mm.min()))
    path_indices = grid.to_nearest_index(path[grid.contains(path)]) - get_box_start(box)
    covered[tuple(np.clip(path_indices, 0, np.array(covered.shape) - 1).T)] = True
    return Mask.of(grid, covered, box)


def rasterize_polygon(grid: Grid, plane: Plane, corners_mm: np.ndarray) -> Mask:
    """Return the voxels of `plane`'s slice inside the polygon `corners_mm`."""
    box = grid.get_bounding_box(corners_mm)
    return clip_to_outline(Mask.of(grid, _select_slice_voxels(grid, box, plane), box), plane, corners_mm)


def clip_to_outline(mask: Mask, plane: Plane, corners_mm: np.ndarray) -> Mask:
    """Return the voxels of `mask` whose projection onto `plane` is inside the polygon `corners_mm`."""
    from skimage.measure import points_in_poly

    voxels = np.zeros_like(mask.voxels)
    voxels[mask.voxels] = points_in_poly(plane.to_plane(mask.get_points_mm()), plane.to_plane(corners_mm))
    return Mask.of(mask.grid, voxels, mask.box)
