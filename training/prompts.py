"""A simulated user: a first line, and further lines and exclusions aimed at the network's errors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from training.batches import Batch
from training.fields import (
    DEVICE,
    VOLUME_AXES,
    blur_mask,
    compute_masked_mean,
    draw_bernoulli,
    draw_field,
    draw_points,
    draw_uniform,
)
from training.network import PROMPT_CHANNELS

_RAY_STEP_COUNT = 48


@dataclass(frozen=True)
class Prompts:
    """The arguments of the same names of `encode_inputs`."""

    segments: Tensor
    channels: Tensor

    def __add__(self, other: Prompts) -> Prompts:
        return Prompts(
            torch.cat([self.segments, other.segments], 1), torch.cat([self.channels, other.channels], 1)
        )


def _build_prompt(name: str, start: Tensor, end: Tensor, is_enabled: Tensor) -> Prompts:
    """`start` and `end` are indices of the 2 mm grid."""
    one_hot = torch.arange(len(PROMPT_CHANNELS), device=DEVICE) == PROMPT_CHANNELS.index(name)
    return Prompts(2 * torch.cat([start, end], 1)[:, None] + 0.5, one_hot * is_enabled.view(-1, 1, 1).float())


def _draw_direction(count: int) -> Tensor:
    """Draw unit vectors in an axial, or less often a coronal or sagittal, plane."""
    is_in_plane = torch.randint(5, (count, 1), device=DEVICE).clamp(max=2) != torch.arange(3, device=DEVICE)
    return F.normalize(torch.randn(count, 3, device=DEVICE) * is_in_plane, dim=1)


def _trace_ray(mask: Tensor, start: Tensor, direction: Tensor, gap_step_count: int) -> Tensor:
    """Return the number of steps after which the ray stays outside `mask` for `gap_step_count` steps."""
    points = start[:, None] + torch.arange(_RAY_STEP_COUNT, device=DEVICE)[:, None] * direction[:, None]
    grid = (points * 2 / (mask.shape[-1] - 1) - 1).flip(-1)[:, None, None]
    inside = F.grid_sample(mask, grid, align_corners=True).view(len(mask), 1, -1)
    ahead = F.max_pool1d(F.pad(inside, (0, gap_step_count - 1)), gap_step_count, 1)[:, 0] > 0.3
    return ahead.float().cumprod(1).sum(1, True)


def _simulate_line(core: Tensor, weights: Tensor, start_channel: str, is_enabled: Tensor) -> Prompts:
    start, direction = draw_points(weights), _draw_direction(len(core))
    overshoot = 0.7 + 10 * draw_uniform(core, 0, 1).view(-1, 1) ** 1.5
    end = start + direction * (_trace_ray(core, start, direction, 3) + overshoot)
    start = start + 0.35 * torch.randn_like(start)
    is_enabled = is_enabled * (weights.amax(VOLUME_AXES, True) > 0)
    return (
        _build_prompt("line", start, end, is_enabled)
        + _build_prompt(start_channel, start, start, is_enabled)
        + _build_prompt("end", end, end, is_enabled)
    )


def _compute_coarse_regions(batch: Batch) -> tuple[Tensor, Tensor]:
    enhancing, core = F.avg_pool3d(batch.targets[:, :2], 2).split(1, 1)
    return enhancing, core.contiguous()


def simulate_first_line(batch: Batch, probability: float, start_channel: str = "start") -> Prompts:
    """Start in the enhancing rim or anywhere in the core. Small lesions are oversampled."""
    enhancing, core = _compute_coarse_regions(batch)
    is_start = torch.lerp(enhancing, core, draw_bernoulli(core, 0.4)) > 0.45
    weights = is_start / (blur_mask(core, 4) + 0.02)
    has_enhancement = enhancing.amax(VOLUME_AXES, True) > 0
    return _simulate_line(core, weights, start_channel, draw_bernoulli(core, probability) * has_enhancement)


def simulate_correction(batch: Batch, logits: Tensor) -> Prompts:
    """Aim a further line at a thick false negative, or an exclusion along a thick false positive."""
    enhancing, core = _compute_coarse_regions(batch)
    predicted = (logits[:, :8] > 0).float().mean(1, True)
    missed, surplus = F.relu(enhancing - predicted), F.relu(predicted - enhancing)
    missed_weights, surplus_weights = (
        (error > 0.45) * blur_mask(error, 2) ** 6 for error in (missed, surplus)
    )
    missed_peak, surplus_peak = (x.amax(VOLUME_AXES, True) for x in (missed_weights, surplus_weights))
    is_addition = missed_peak * torch.exp(draw_uniform(core, -3, 3)) > surplus_peak
    middle, direction = draw_points(surplus_weights), _draw_direction(len(core))
    start, end = (
        middle + way * (_trace_ray(surplus, middle, way, 1) - 1).clamp(0, 12)
        for way in (direction, -direction)
    )
    exclusion = _build_prompt("exclusion", start, end, ~is_addition & (surplus_peak > 0))
    return _simulate_line(core, missed_weights, "further_start", is_addition) + exclusion


def simulate_rater(batch: Batch, probability: float) -> Batch:
    """Make the enhancing target more inclusive or stricter in a random region.

    The labels come from one model, so the network's errors on them are too small to teach it to follow a
    correction. Human raters disagree about faint enhancement, and a correction says which reading is meant.
    """
    enhancing, core, whole, cavity, brain = batch.targets.split(1, 1)
    image, density = F.avg_pool3d(batch.t1ce, 3, 1, 1).lerp(batch.t1ce, 0.5), blur_mask(core, 4)
    bright = compute_masked_mean(image, enhancing)
    contrast = bright - compute_masked_mean(image, (density > 0.05) * (1 - enhancing) * brain)
    level = (image - bright) / contrast.clamp(min=0.1)
    region = (draw_field(image, 20) > draw_uniform(image, -2, 0.8)) * draw_bernoulli(image, probability)
    region = region * (bright > 0)
    is_inclusive = draw_bernoulli(image, 0.6)
    reach = density + 0.05 * draw_field(image, 7) * (density > 0.02) > draw_uniform(image, 0.03, 0.6)
    added = (reach | (core > 0)) * (level > draw_uniform(image, -1.15, -0.45)) * brain * (1 - cavity)
    added = added * region * is_inclusive
    is_lobe = draw_bernoulli(image, 0.3) * (draw_field(image, 20) > 0.5) * (1 - is_inclusive) * region
    removed = ((level < draw_uniform(image, -0.55, 0)) * region * (1 - is_inclusive)).maximum(is_lobe)
    enhancing, core = enhancing.maximum(added) * (1 - removed), core.maximum(added) * (1 - is_lobe)
    return replace(batch, targets=torch.cat([enhancing, core, whole.maximum(core), cavity, brain], 1))
