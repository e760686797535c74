"""itk-elastix with its default parameters, as the peer. It is given the same images in the same RAS world."""

import itk
import numpy as np


def to_itk_image(volume):
    grid = volume.grid
    image = itk.image_from_array(np.ascontiguousarray(volume.data.T, np.float32))
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection(itk.matrix_from_array(grid.affine[:3, :3] / grid.spacing_mm))
    return image


def register(fixed, moving, kind):
    """Return a function from fixed to moving points. As in gbmviewer's timing, resampling is excluded."""
    parameters = itk.ParameterObject.New()
    defaults = parameters.GetDefaultParameterMap(kind)
    defaults["WriteResultImage"] = ["false"]
    parameters.AddParameterMap(defaults)
    method = itk.ElastixRegistrationMethod.New(
        to_itk_image(fixed), to_itk_image(moving), parameter_object=parameters
    )
    method.Update()
    transform = method.GetCombinationTransform()
    return lambda points_mm: np.array([transform.TransformPoint(point) for point in points_mm.tolist()])
