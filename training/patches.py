"""Cubic patches of the cases, through random affine and elastic transforms."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from training.cases import CASE_SHAPE, Case, decode_patches
from training.fields import DEVICE, copy_to_device, draw_field, draw_uniform

_HALF_EXTENT = (np.array(CASE_SHAPE) - 1) / 2


@dataclass(frozen=True)
class PatchTransform:
    case: Case
    centre: np.ndarray
    matrix: np.ndarray
    is_interpolated: bool = True
    mirrored_side: int = 0
    """-1 or 1 fills both hemispheres with the left or the right one."""


def _draw_normal(sigma: float) -> np.ndarray:
    return np.array([random.gauss(0, sigma) for _ in range(3)])


def _draw_matrix(scale: float, rotation_sigma: float) -> np.ndarray:
    scales = scale * np.exp(_draw_normal(0.07)) * (random.choice((-1, 1)), 1, 1)
    return Rotation.from_rotvec(_draw_normal(rotation_sigma)).as_matrix() * scales


def draw_tumour_transform(case: Case, side: int) -> PatchTransform:
    points = case.core_points if random.random() < 0.92 else case.brain_points
    centre = random.choice(points) + _draw_normal(side / 9)
    if random.random() < 0.35:  # interpolation blurs, so some patches keep the original voxels
        flips = [-1 if random.random() < probability else 1 for probability in (0.5, 0.2, 0.2)]
        return PatchTransform(case, np.floor(centre) + 0.5, np.diag(flips), is_interpolated=False)
    matrix = _draw_matrix(math.exp(random.uniform(-0.35, 0.4)), 0.25 if random.random() < 0.75 else 1.5)
    return PatchTransform(case, centre, matrix)


def draw_healthy_transform(case: Case) -> PatchTransform:
    """Mirror the hemisphere opposite the tumour. Tumour that crosses the midline keeps its labels."""
    mirrored_side = 1 if case.core_points[:, 0].mean() < _HALF_EXTENT[0] else -1
    centre = random.choice(case.brain_points).astype(float)
    if random.random() < 0.4:
        return PatchTransform(case, centre + 0.5, np.eye(3), False, mirrored_side)
    return PatchTransform(
        case, centre, _draw_matrix(math.exp(random.uniform(-0.15, 0.2)), 0.2), True, mirrored_side
    )


def draw_donor_transform(case: Case, side: int) -> PatchTransform:
    """Shrink a tumour by up to four times, since few of the cases are small."""
    matrix = _draw_matrix(math.exp(random.uniform(0.1, 1.4)), 1.5)
    return PatchTransform(case, case.core_points.mean(0) + matrix @ _draw_normal(side / 12), matrix)


def resample_patches(transforms: Sequence[PatchTransform], side: int) -> Tensor:
    """Return (N, 8, side, side, side) patches with the channels of `training.cases`."""
    axis = torch.arange(side, device=DEVICE) - (side - 1) / 2
    parameters = copy_to_device(
        np.array([[*t.matrix.T.ravel(), *t.centre, t.is_interpolated, t.mirrored_side] for t in transforms])
    )[..., None, None, None]
    x, y, z, centres, is_interpolated, mirrored_side = parameters.split((3, 3, 3, 3, 1, 1), 1)
    points = (centres + x * axis[:, None, None] + y * axis[:, None]) + z * axis
    amplitude = draw_uniform(points, 0, 1) * is_interpolated
    for index in range(3):
        displacement_mm = 2.5 * draw_field(points, 20) + 0.7 * draw_field(points, 7)
        points[:, index : index + 1] += amplitude * displacement_mm
    points = points / copy_to_device(_HALF_EXTENT)[:, None, None, None] - 1
    points[:, :1] = torch.where(mirrored_side == 0, points[:, :1], mirrored_side * points[:, :1].abs())
    grids = points.flip(1).permute(0, 2, 3, 4, 1)
    codes = []
    for transform, grid in zip(transforms, grids, strict=True):
        mode = "bilinear" if transform.is_interpolated else "nearest"
        codes.append(F.grid_sample(transform.case.codes[None].float(), grid[None], mode, "border", True))
    return decode_patches(torch.cat(codes))
