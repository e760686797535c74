"""Resampling between grids by header geometry, shared by display and analysis."""

from typing import TYPE_CHECKING

import numpy as np

from gbmviewer.core.grid import Grid, get_box_shape
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume

if TYPE_CHECKING:  # VTK is imported on first use, which many commands never reach
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkCommonMath import vtkMatrix4x4

# A centre between two voxels of a mask goes to the left, posterior or inferior one, in any axis order.
# The components differ so that no diagonal is perpendicular to it; its length exceeds header rounding.
_TIE_BREAK_MM = np.array([-1.3, -1.1, -0.7]) * 1e-3


def to_vtk_image(voxels: np.ndarray) -> "vtkImageData":
    """Return the 3D array `voxels` as a VTK image in index space. Fortran-ordered memory is shared."""
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonDataModel import vtkImageData

    image = vtkImageData()
    image.SetDimensions(*voxels.shape)
    flat = voxels.ravel(order="F")
    image.GetPointData().SetScalars(numpy_to_vtk(flat.view(np.uint8) if flat.dtype == bool else flat))
    return image


def to_vtk_matrix(affine: np.ndarray) -> "vtkMatrix4x4":
    from vtkmodules.vtkCommonMath import vtkMatrix4x4

    matrix = vtkMatrix4x4()
    matrix.DeepCopy(affine.ravel().tolist())
    return matrix


def _reslice(voxels: np.ndarray, source: Grid, target: Grid, *, linear: bool) -> np.ndarray:
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkCommonCore import VTK_FLOAT
    from vtkmodules.vtkImagingCore import vtkImageReslice

    reslice = vtkImageReslice()
    reslice.SetInputData(to_vtk_image(voxels))
    reslice.SetResliceAxes(to_vtk_matrix(source.inverse @ target.affine))
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent(*(bound for size in target.shape for bound in (0, size - 1)))
    reslice.SetInterpolationMode(int(linear))
    # An image reaches half a voxel past its outer centres, which is 5 mm on an MRSI grid.
    reslice.SetBorder(True)
    if voxels.dtype != bool:
        reslice.SetOutputScalarType(VTK_FLOAT)
        reslice.SetBackgroundLevel(np.nan)
    reslice.Update()
    return vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars()).reshape(target.shape, order="F")


def resample(volume: Volume, target: Grid, *, linear: bool = True) -> np.ndarray:
    """Resample an image onto another grid, by their affines.

    Parameters
    ----------
    volume : Volume
        A 3D image.
    target : Grid
        The output grid, in the same RAS space.
    linear : bool
        Interpolate trilinearly if true, else by nearest neighbour.

    Returns
    -------
    numpy.ndarray
        Float32 values in `volume.unit`, of shape `target.shape`. NaN outside `volume` and where it was
        not measured.
    """
    values = _reslice(volume.data, volume.grid, target, linear=linear)
    if linear and volume.has_gaps:
        # Interpolation spreads NaN into measured neighbours; those keep their own value instead.
        np.copyto(values, _reslice(volume.data, volume.grid, target, linear=False), where=np.isnan(values))
    return values


def resample_mask(mask: Mask, target: Grid) -> Mask:
    """Resample a mask onto another grid by nearest neighbour.

    Parameters
    ----------
    mask : Mask
        A mask on any grid.
    target : Grid
        The output grid, in the same RAS space.

    Returns
    -------
    Mask
        The voxels of `target` whose centres lie in `mask`.
    """
    if mask.grid.matches(target):
        return Mask(target, mask.box, mask.voxels)
    if not mask:
        return Mask.empty(target)
    source = mask.grid.crop(mask.box)
    box = target.get_bounding_box(source.corners_mm)
    if 0 in get_box_shape(box):
        return Mask.empty(target)
    affine = source.affine.copy()
    affine[:3, 3] -= _TIE_BREAK_MM
    offset_grid = Grid(source.shape, affine)
    return Mask.of(target, _reslice(mask.voxels, offset_grid, target.crop(box), linear=False), box)
