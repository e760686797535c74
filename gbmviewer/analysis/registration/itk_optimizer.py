"""Maximisation of Mattes mutual information with SimpleITK, whose physical space is RAS here."""

import numpy as np
import SimpleITK as sitk

from gbmviewer.core.alignment import transform_grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume

# The radius that scales rotations against translations. A small one explores; the head's converges best.
_COARSE_ROTATION_RADIUS_MM = 35.0
_HEAD_RADIUS_MM = 55.0
_SEED = 1


def _to_itk_image(volume: Volume) -> sitk.Image:
    grid = volume.grid
    image = sitk.GetImageFromArray(volume.data.T)
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm).ravel().tolist())
    return image


def optimize_transform(
    fixed: Volume,
    moving: Volume,
    region: Mask,
    start: np.ndarray,
    *,
    sample_count: int,
    steps_mm: tuple[float, float],
    bin_count: int = 32,
    affine: bool = False,
    max_iterations: int = 60,
) -> tuple[np.ndarray, float]:
    """Return the locally optimal 4×4 transform from fixed to moving points, and its mutual information.

    `fixed` is sampled inside `region`. The step length shrinks from `steps_mm[0]` to `steps_mm[1]`.
    If the images no longer overlap, return `start` and 0.
    """
    centre_mm = region.centre_mm()
    transform = sitk.AffineTransform(3) if affine else sitk.Euler3DTransform()
    transform.SetCenter(centre_mm.tolist())
    method = sitk.ImageRegistrationMethod()
    # Rounding of the metric depends on the thread count, and would change the optimisation path.
    method.SetNumberOfThreads(1)
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsMattesMutualInformation(bin_count)
    method.SetMetricFixedMask(_to_itk_image(Volume(region.full().view(np.uint8), region.grid)))
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, sample_count * fixed.grid.voxel_ml / region.volume_ml), _SEED)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        *steps_mm, max_iterations, relaxationFactor=0.6, gradientMagnitudeTolerance=1e-9
    )
    rotation_radius_mm = _HEAD_RADIUS_MM if affine or steps_mm[0] < 1 else _COARSE_ROTATION_RADIUS_MM
    method.SetOptimizerScales([rotation_radius_mm**2] * (9 if affine else 3) + [1.0] * 3)
    method.SetInitialTransform(transform, inPlace=True)
    # With `start` applied to the moving image's affine, the optimisation begins at the identity.
    initial_moving = Volume(moving.data, transform_grid(moving.grid, np.linalg.inv(start)))
    try:
        method.Execute(_to_itk_image(fixed), _to_itk_image(initial_moving))
    except RuntimeError:  # raised by ITK when no sample lies inside the moving image
        return start, 0.0
    update = np.eye(4)
    update[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    update[:3, 3] = transform.TransformPoint((0.0, 0.0, 0.0))
    return start @ update, -method.GetMetricValue()
