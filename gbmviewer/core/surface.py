"""The surface of a mask, for the 3D view and for STL."""

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import (
    vtkFlyingEdges3D,
    vtkTriangleMeshPointNormals,
    vtkWindowedSincPolyDataFilter,
)

from gbmviewer.core.grid import get_box_start
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import to_vtk_image

_SMOOTHING_STEPS = 12
_PASS_BAND = 0.1
# Below half a voxel, smoothing cannot push a thin wall through itself or close a small hole.
_MAX_SHIFT_VOXELS = 0.25
# Marching cubes cuts corners, leaving a sixth of a single voxel, so small masks are upsampled first.
_SMALL_MASK_VOXELS = 200
_SMALL_BOX_VOXELS = 50_000
_UPSAMPLING_FACTOR = 4


def extract_surface(mask: Mask) -> vtkPolyData:
    """Return closed, lightly smoothed, outward-facing triangles in RAS mm, with point normals."""
    if not mask:
        return vtkPolyData()
    factor = (
        _UPSAMPLING_FACTOR
        if mask.count <= _SMALL_MASK_VOXELS and mask.voxels.size <= _SMALL_BOX_VOXELS
        else 1
    )
    voxels = mask.voxels if factor == 1 else np.kron(mask.voxels, np.ones((factor,) * 3, bool))
    # The border of background closes a mask that touches the image's edge.
    surface = _smooth_surface(_extract_isosurface(np.pad(voxels, 1)))
    points = vtk_to_numpy(surface.GetPoints().GetData())
    points[:] = mask.grid.to_world((points - 0.5) / factor - 0.5 + get_box_start(mask.box))
    if np.linalg.det(mask.grid.affine) < 0:
        triangles = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3)
        triangles[:] = triangles[:, ::-1]
    surface.GetPoints().Modified()
    normals = vtkTriangleMeshPointNormals()
    normals.SetInputData(surface)
    normals.Update()
    return normals.GetOutput()


def _extract_isosurface(voxels: np.ndarray) -> vtkPolyData:
    contour = vtkFlyingEdges3D()
    # Whole numbers either side of the level, which VTK may round to the voxels' type.
    contour.SetInputData(to_vtk_image(voxels.view(np.uint8) * np.uint8(2)))
    contour.SetValue(0, 1)
    contour.ComputeNormalsOff()
    contour.ComputeScalarsOff()
    contour.Update()
    return contour.GetOutput()


def _smooth_surface(surface: vtkPolyData) -> vtkPolyData:
    smoother = vtkWindowedSincPolyDataFilter()
    smoother.SetInputData(surface)
    smoother.SetNumberOfIterations(_SMOOTHING_STEPS)
    smoother.SetPassBand(_PASS_BAND)
    smoother.NormalizeCoordinatesOn()
    smoother.Update()
    original, smoothed = (
        vtk_to_numpy(mesh.GetPoints().GetData()) for mesh in (surface, smoother.GetOutput())
    )
    np.clip(smoothed, original - _MAX_SHIFT_VOXELS, original + _MAX_SHIFT_VOXELS, out=smoothed)
    return smoother.GetOutput()
