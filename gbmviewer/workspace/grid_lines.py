"""Intersections of a grid's voxel boundaries with a slice."""

import numpy as np

from gbmviewer.core.grid import Grid
from gbmviewer.core.plane import Plane

_PARALLEL_TOLERANCE = 1e-9


def compute_grid_lines(grid: Grid, plane: Plane) -> np.ndarray:
    """Return (n, 2, 2) segments in the plane's millimetres, clipped to `grid`."""
    origin = grid.to_index(plane.to_world((0, 0))) + 0.5
    jacobian = grid.inverse[:3, :3] @ np.array([plane.right, plane.up]).T
    segments = []
    for axis, gradient in enumerate(jacobian):
        if gradient @ gradient < _PARALLEL_TOLERANCE:
            continue
        direction = np.array([-gradient[1], gradient[0]]) / np.linalg.norm(gradient)
        points = np.outer(np.arange(grid.shape[axis] + 1) - origin[axis], gradient / (gradient @ gradient))
        other_axes = np.arange(3) != axis
        starts, slopes = (origin + points @ jacobian.T)[:, other_axes], (jacobian @ direction)[other_axes]
        slopes = np.where(np.abs(slopes) < _PARALLEL_TOLERANCE, _PARALLEL_TOLERANCE, slopes)
        bounds = np.stack([-starts, np.array(grid.shape)[other_axes] - starts]) / slopes
        intervals = np.stack([bounds.min(axis=0).max(axis=1), bounds.max(axis=0).min(axis=1)], axis=1)
        segments.append(
            (points[:, None] + intervals[..., None] * direction)[intervals[:, 0] < intervals[:, 1]]
        )
    return np.concatenate(segments)


def make_box_grid(corners_mm: np.ndarray) -> Grid:
    """Return a one-voxel grid that fills a box. The corners are in the order of `Grid.corners_mm`."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([*(corners_mm[[4, 2, 1]] - corners_mm[0]), corners_mm.mean(axis=0)])
    return Grid((1, 1, 1), affine)
