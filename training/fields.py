"""Random numbers, smooth random fields and mask filters on the training device."""

import math
import random
from functools import cache

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOLUME_AXES = (1, 2, 3, 4)
_BANK_SIDE, _BANK_SIZE = 192, 48 if DEVICE == "cuda" else 8


def copy_to_device(values: ArrayLike) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32).to(DEVICE, non_blocking=True)


def draw_uniform(batch: Tensor, low: float, high: float) -> Tensor:
    """Draw one number for each sample of `batch`, in a shape that broadcasts against it."""
    return torch.empty(len(batch), 1, 1, 1, 1, device=DEVICE).uniform_(low, high)


def draw_bernoulli(batch: Tensor, probability: float) -> Tensor:
    return torch.empty(len(batch), 1, 1, 1, 1, device=DEVICE).bernoulli_(probability)


def draw_subset(batch: Tensor, probability: float) -> Tensor:
    """Draw sample indices on the host, so that an empty subset can be skipped without a device sync."""
    indices = [index for index in range(len(batch)) if random.random() < probability]
    return torch.tensor(indices, dtype=torch.long).to(DEVICE, non_blocking=True)


@cache
def _build_field_bank(sigma_mm: int) -> Tensor:
    frequency = torch.fft.fftfreq(_BANK_SIDE, device=DEVICE) ** 2
    squared_radius = frequency[:, None, None] + frequency[:, None] + frequency
    transfer = torch.exp(-2 * (math.pi * sigma_mm) ** 2 * squared_radius)
    bank = torch.stack(
        [
            torch.fft.ifftn(torch.fft.fftn(torch.randn_like(transfer)) * transfer).real
            for _ in range(_BANK_SIZE)
        ]
    )
    return bank / bank.std()


def draw_field(batch: Tensor, sigma_mm: int) -> Tensor:
    """Draw a smooth Gaussian field of unit variance for each sample, as a view into a precomputed bank."""
    count, side = len(batch), batch.shape[-1]
    x, y, z = (slice(start, start + side) for start in random.choices(range(_BANK_SIDE - side + 1), k=3))
    first = random.randint(0, _BANK_SIZE - count)
    return _build_field_bank(sigma_mm)[first : first + count, None, x, y, z]


def draw_points(weights: Tensor) -> Tensor:
    """Draw one (N, 3) voxel index per sample, with probability proportional to `weights`."""
    flat, side = weights.flatten(1), weights.shape[-1]
    index = (flat / torch.empty_like(flat).exponential_()).argmax(1)
    return torch.stack([index // side**2, index // side % side, index % side], 1).float()


def blur_mask(mask: Tensor, factor: int) -> Tensor:
    """Blur with a standard deviation of about `factor` voxels."""
    coarse = F.avg_pool3d(F.pad(F.avg_pool3d(mask, factor), (1,) * 6), 3, 1)
    return F.interpolate(coarse, scale_factor=factor, mode="trilinear")


def compute_band(distance_mm: Tensor, start_mm: Tensor | float, width_mm: Tensor | float) -> Tensor:
    """Return the partial volume of the layer that lies `start_mm` to `start_mm + width_mm` away."""
    inside_mm = distance_mm - start_mm
    return (inside_mm + 0.5).clamp(0, 1) - (inside_mm - width_mm + 0.5).clamp(0, 1)


def compute_masked_mean(image: Tensor, mask: Tensor) -> Tensor:
    return (image * mask).sum(VOLUME_AXES, True) / mask.sum(VOLUME_AXES, True).clamp(min=1)
