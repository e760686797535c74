import numpy as np
import pytest

from gbmviewer.core.grid import Grid
from gbmviewer.core.plane import Plane
from gbmviewer.workspace.grid_lines import compute_grid_lines, make_box_grid
from tests.support.phantoms import make_centred_affine

AXIAL = Plane(np.array([-1.0, 0, 0]), np.array([0, 1.0, 0]), np.array([0, 0, 1.0]), 2, 1)


def test_axis_aligned_grid_has_one_line_per_voxel_boundary():
    grid = Grid((5, 3, 3), make_centred_affine((5, 3, 3), (10, 10, 10)))
    lengths = np.linalg.norm(np.diff(compute_grid_lines(grid, AXIAL), axis=1), axis=2).ravel()
    assert sorted(lengths) == pytest.approx([30] * 6 + [50] * 4)
    outline = compute_grid_lines(make_box_grid(grid.corners_mm), AXIAL)
    assert np.abs(outline) == pytest.approx(np.broadcast_to([25, 15], (4, 2, 2)))


def test_oblique_grid_lines_lie_on_voxel_boundaries_and_end_on_its_faces():
    grid = Grid((5, 7, 3), make_centred_affine((5, 7, 3), (10, 8, 15), (25, -10, 30)))
    index = grid.to_index(AXIAL.to_world(compute_grid_lines(grid, AXIAL))) + 0.5
    assert len(index) > 12
    assert np.isclose(index, index[:, :1].round()).all(axis=1).any(axis=1).all()
    assert (np.isclose(index, 0) | np.isclose(index, grid.shape)).any(axis=2).all()


def test_slice_outside_the_grid_has_no_lines():
    grid = Grid((2, 2, 1), np.diag([10, 10, 1, 1]))
    assert not len(compute_grid_lines(grid, AXIAL))
