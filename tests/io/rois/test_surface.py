"""Surfaces and STL."""

from collections import Counter

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOGeometry import vtkSTLReader

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.surface import extract_surface
from gbmviewer.core.visit import Roi
from gbmviewer.io.rois.formats import write_rois
from tests.support.roi_cases import create_oblique_grid

RADIUS = np.linalg.norm(np.indices((30, 30, 30)).T - (14, 15, 13), axis=-1).T
SHAPES = {
    "ball": RADIUS < 10,
    "shell": (RADIUS < 12) & (RADIUS > 8),
    "voxel": RADIUS == 0,
    "whole image": RADIUS >= 0,
    "one slice": (RADIUS < 12) & (np.arange(30) == 13),
}
GRIDS = {
    name: Grid((30, 30, 30), create_oblique_grid(spacing_mm=spacing).affine)
    for name, spacing in {"even": (1, 1, 1), "thick and mirrored": (-0.5, 0.5, 6)}.items()
}


def get_mesh(surface):
    points = vtk_to_numpy(surface.GetPoints().GetData()).astype(float)
    return points, vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3)


def is_closed(triangles):
    edges = Counter(
        zip(triangles.ravel().tolist(), np.roll(triangles, 1, axis=1).ravel().tolist(), strict=True)
    )
    return all(count == 1 and edges[end, start] == 1 for (start, end), count in edges.items())


def compute_volume_and_centre(points, triangles):
    """Return the volume in ml, negative if the triangles face inwards, and the centroid."""
    volumes = np.linalg.det(points[triangles]) / 6
    return volumes.sum() / 1000, np.average(points[triangles].sum(axis=1) / 4, axis=0, weights=volumes)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("grid", GRIDS)
def test_a_surface_is_closed_faces_outwards_and_matches_the_mask(shape, grid):
    mask = Mask.of(GRIDS[grid], SHAPES[shape])
    points, triangles = get_mesh(extract_surface(mask))
    volume_ml, centre_mm = compute_volume_and_centre(points, triangles)
    assert is_closed(triangles)
    assert volume_ml == pytest.approx(mask.volume_ml, rel=0.1 if shape == "voxel" else 0.05)
    assert np.allclose(mask.grid.to_index(centre_mm), np.argwhere(SHAPES[shape]).mean(axis=0), atol=0.05)


@pytest.mark.parametrize("grid", GRIDS)
def test_normals_point_outwards(grid):
    mask = Mask.of(GRIDS[grid], SHAPES["ball"])
    surface = extract_surface(mask)
    normals = vtk_to_numpy(surface.GetPointData().GetNormals())
    assert (np.sum(normals * (get_mesh(surface)[0] - mask.centre_mm()), axis=1) > 0).all()


def test_the_surface_of_random_voxels_is_closed():
    voxels = np.random.default_rng(0).random((30, 30, 30)) < 0.5
    assert is_closed(get_mesh(extract_surface(Mask.of(GRIDS["even"], voxels)))[1])


def test_vtk_reads_the_exported_stl_in_lps(tmp_path):
    mask = Mask.of(GRIDS["thick and mirrored"], SHAPES["shell"])
    write_rois(tmp_path / "a.stl", [Roi(mask, "a")], mask.grid, "stl")
    reader = vtkSTLReader()
    reader.SetFileName(str(tmp_path / "a.stl"))
    reader.Update()
    points, triangles = get_mesh(reader.GetOutput())
    volume_ml, centre_mm = compute_volume_and_centre(points, triangles)
    assert "SPACE=LPS" in reader.GetHeader() and is_closed(triangles)
    assert volume_ml == pytest.approx(mask.volume_ml, rel=0.03)
    assert np.allclose(centre_mm * (-1, -1, 1), mask.centre_mm(), atol=0.2)


def test_an_empty_mask_has_no_surface(tmp_path):
    mask = Mask.empty(GRIDS["even"])
    assert extract_surface(mask).GetNumberOfPoints() == 0
    with pytest.raises(InputError, match="empty"):
        write_rois(tmp_path / "a.stl", [Roi(mask, "a")], mask.grid, "stl")
