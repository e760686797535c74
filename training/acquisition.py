"""Simulated differences between scanners, protocols and fields of view."""

import random

import torch
from torch import Tensor
from torch.nn import functional as F

from training.fields import DEVICE, draw_bernoulli, draw_field, draw_uniform


def vary_intensity(image: Tensor) -> Tensor:
    """Apply a bias field, gamma, offset, gain, noise and saturation. Empty background stays 0."""
    is_measured = (image * 20).clamp(0, 1)
    image = image.clamp(min=0) * torch.exp(draw_field(image, 20) * draw_uniform(image, 0, 0.09))
    image = image ** torch.exp(draw_uniform(image, -0.4, 0.4) * draw_bernoulli(image, 0.7))
    offset = draw_uniform(image, -0.2, 0.6) * draw_bernoulli(image, 0.4)
    gain = torch.exp(draw_uniform(image, -0.15, 0.15) + draw_uniform(image, -0.15, 0.15)) / (1 + offset)
    noise = (torch.randn_like(image) + 0.6 * draw_field(image, 1)) * (0.11 * draw_uniform(image, 0, 1) ** 3)
    ceiling = draw_uniform(image, 1.6, 2.8) + 10 * draw_bernoulli(image, 0.9)
    return (image * gain + (offset * gain + noise) * is_measured).clamp(min=0).minimum(ceiling)


def vary_resolution(image: Tensor, thick_slice_probability: float) -> Tensor:
    """Average over 1.5-7 mm slices or coarse voxels and interpolate back, or sharpen; in place."""
    side = image.shape[-1]
    for sample in image.split(1):
        shape, choice = [side] * 3, random.random()
        if choice < thick_slice_probability:
            shape[random.choice((0, 1, 2, 2, 2, 2))] = round(side / random.uniform(1.5, 7))
        elif choice < thick_slice_probability + 0.05:
            shape = [round(side / random.uniform(1.2, 2.2))] * 3
        else:
            if choice > 0.85:
                sample.lerp_(F.avg_pool3d(sample, 3, 1, 1), -random.uniform(0.2, 1)).clamp_(min=0)
            continue
        sample.copy_(F.interpolate(F.adaptive_avg_pool3d(sample, shape), (side,) * 3, mode="trilinear"))
    return image


def draw_coverage(image: Tensor, truncation_probability: float) -> Tensor:
    """Return 1 inside a field of view that may end part-way through the patch, broadcastable to `image`."""
    side = image.shape[-1]
    shape = [1] * 5
    shape[random.choice((2, 3, 4, 4, 4))] = side
    position = torch.linspace(-1, 1, side, device=DEVICE).view(shape)
    is_inside = (position > draw_uniform(image, -1.3, -0.05)) & (position < draw_uniform(image, 0.05, 1.3))
    return is_inside.float().maximum(draw_bernoulli(image, 1 - truncation_probability))
