"""Off-screen rendering of the 3D view. Only the rendering subprocess imports this module."""

import numpy as np
import vtkmodules.vtkRenderingOpenGL2  # noqa: F401 (registers the OpenGL classes)
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkUnsignedCharArray
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersSources import vtkPlaneSource
from vtkmodules.vtkRenderingCore import (
    vtkActor,
    vtkCellPicker,
    vtkPolyDataMapper,
    vtkRenderer,
    vtkRenderWindow,
    vtkTexture,
)

from gbmviewer.core.surface import extract_surface
from gbmviewer.workspace.scene.messages import Camera, RenderRequest, RenderResponse, Slice, Surface

_SLICE_OPACITY = 0.5
_BACKGROUND_LEVEL = 25


class Renderer:
    def __init__(self) -> None:
        self._scene = vtkRenderer()
        self._window = vtkRenderWindow()
        self._window.SetOffScreenRendering(True)
        self._window.SetMultiSamples(0)
        self._window.AddRenderer(self._scene)
        self._actors: dict[str, vtkActor] = {}

    def draw(self, request: RenderRequest) -> RenderResponse:
        for key in self._actors.keys() - request.parts.keys():
            self._scene.RemoveActor(self._actors.pop(key))
        for key, part in request.parts.items():
            if part is not None:
                self._actors[key] = (
                    _make_surface_actor(part) if isinstance(part, Surface) else _make_slice_actor(part)
                )
                self._scene.AddActor(self._actors[key])
        width, height = request.size
        self._window.SetSize(width, height)
        self._set_camera(request.camera, min(1.0, width / height))
        self._window.Render()
        pixels = vtkUnsignedCharArray()
        self._window.GetPixelData(0, 0, width - 1, height - 1, True, pixels, False)
        rgb = vtk_to_numpy(pixels).reshape(height, width, 3)[::-1].copy()
        return RenderResponse(rgb, self._pick_point(*request.pick) if request.pick else None)

    def _set_camera(self, camera: Camera, aspect_ratio: float) -> None:
        _, up, view_normal = camera.get_axes()
        vtk_camera = self._scene.GetActiveCamera()
        vtk_camera.ParallelProjectionOn()
        vtk_camera.SetParallelScale(camera.radius_mm / aspect_ratio)
        vtk_camera.SetFocalPoint(*camera.centre_mm)
        vtk_camera.SetPosition(*(camera.centre_mm + 1000 * view_normal))
        vtk_camera.SetViewUp(*up)
        self._scene.ResetCameraClippingRange()

    def _pick_point(self, x: int, y: int) -> np.ndarray | None:
        """Return the point of the ROI under the pixel, even behind a slice, or else that of a slice."""
        for pick_slices in (False, True):
            picker = vtkCellPicker()
            picker.PickFromListOn()
            for actor in self._actors.values():
                if actor.GetPickable() and bool(actor.GetTexture()) == pick_slices:
                    picker.AddPickList(actor)
            if picker.Pick(x, y, 0, self._scene):
                return np.array(picker.GetPickPosition())
        return None


def _make_surface_actor(surface: Surface) -> vtkActor:
    mapper, actor = vtkPolyDataMapper(), vtkActor()
    mapper.SetInputData(extract_surface(surface.mask))
    mapper.ScalarVisibilityOff()
    actor.SetMapper(mapper)
    actor.SetPickable(surface.pickable)
    material = actor.GetProperty()
    material.SetColor(*np.divide(surface.colour, 255))
    material.SetOpacity(surface.opacity)
    material.SetAmbient(0.2)
    material.SetBackfaceCulling(True)
    return actor


def _make_slice_actor(part: Slice) -> vtkActor:
    rgba = part.rgba.copy()
    # Background pixels are transparent, so that they do not occlude the scene.
    rgba[..., 3] = (rgba[..., :3].max(axis=2) > _BACKGROUND_LEVEL) * round(255 * _SLICE_OPACITY)
    image = vtkImageData()
    image.SetDimensions(rgba.shape[1], rgba.shape[0], 1)
    image.GetPointData().SetScalars(numpy_to_vtk(rgba.reshape(-1, 4), deep=True))
    texture, quad, mapper, actor = vtkTexture(), vtkPlaneSource(), vtkPolyDataMapper(), vtkActor()
    texture.SetInputData(image)
    texture.InterpolateOn()
    for set_corner, corner in zip(
        (quad.SetOrigin, quad.SetPoint1, quad.SetPoint2), part.corners_mm, strict=True
    ):
        set_corner(*corner)
    mapper.SetInputConnection(quad.GetOutputPort())
    actor.SetMapper(mapper)
    actor.SetTexture(texture)
    actor.GetProperty().LightingOff()
    return actor
