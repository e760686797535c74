"""Simulated lesions and resection cavities. Each function modifies `patches` in place."""

import torch
from torch import Tensor
from torch.nn import functional as F

from training.cases import BRAIN, CORE, ENHANCING, FLAIR, WHOLE
from training.fields import (
    DEVICE,
    blur_mask,
    compute_band,
    draw_bernoulli,
    draw_field,
    draw_points,
    draw_uniform,
)


def _draw_texture(batch: Tensor, amplitude: float) -> Tensor:
    noise = torch.randn_like(batch) + draw_field(batch, 1)
    return noise * draw_uniform(batch, 0.005, 0.03) + draw_field(batch, 3) * draw_uniform(batch, 0, amplitude)


def _draw_blob(weights: Tensor, radius_mm: Tensor) -> Tensor:
    """Return the depth in mm inside a deformed ellipsoid whose centre is drawn by `weights`."""
    side = weights.shape[-1]
    axis = torch.arange(side, device=DEVICE)
    prior = torch.exp(-0.5 * ((axis - side / 2) / (side / 5)) ** 2)
    centre = draw_points(weights * (prior[:, None, None] * prior[:, None] * prior))[..., None, None, None]
    x, y, z = (
        ((coordinate - centre[:, index : index + 1]) * draw_uniform(weights, 0.75, 1.3)) ** 2
        for index, coordinate in enumerate((axis[:, None, None], axis[:, None], axis))
    )
    roughness = (0.2 * draw_field(weights, 7) + 0.05 * draw_field(weights, 3)) * draw_uniform(weights, 0, 1)
    return radius_mm * (1 + roughness) - torch.sqrt(x + y + z)


def _add_edema(patches: Tensor, depth_mm: Tensor) -> None:
    t1ce, flair, _, _, whole, _, distance_mm, _ = patches.split(1, 1)
    width_mm = draw_uniform(t1ce, -2, 9) * (1 + 0.7 * draw_field(t1ce, 7))
    is_parenchyma = ((t1ce - 0.65) * 5).clamp(0, 1) * (distance_mm < -2)
    edema = ((depth_mm + width_mm) / 3 + 0.5).clamp(0, 1) * is_parenchyma * (1 - whole)
    t1ce *= 1 - edema * draw_uniform(t1ce, 0.03, 0.25)
    flair *= 1 + edema * draw_uniform(t1ce, 0.3, 0.9)
    whole += edema


def transplant_lesions(patches: Tensor, donors: Tensor) -> None:
    """Blend in the donors' tumours, with or without their oedema."""
    extent = torch.lerp(donors[:, CORE, None], donors[:, WHOLE, None], draw_bernoulli(donors, 0.65))
    alpha = (blur_mask(extent, 2) * 3).clamp(max=1).maximum(extent) * donors[:, BRAIN, None]
    alpha *= patches[:, BRAIN, None] * (1 - patches[:, CORE, None])
    patches[:, : FLAIR + 1].lerp_(donors[:, : FLAIR + 1], alpha)
    regions = slice(ENHANCING, WHOLE + 1)
    patches[:, regions] = patches[:, regions].maximum(donors[:, regions] * alpha)


def add_synthetic_lesions(patches: Tensor) -> None:
    """Add nodules and rings. They share the cavities' textures, so texture cannot identify a cavity."""
    t1ce, flair, enhancing, core, whole, brain, distance_mm, _ = patches.split(1, 1)
    radius_mm = torch.exp(draw_uniform(t1ce, 1.1, 3.3))
    depth_mm = _draw_blob((distance_mm < -0.6 * radius_mm).float(), radius_mm)
    _add_edema(patches, depth_mm)
    rim_mm = torch.exp(draw_uniform(t1ce, 0.9, 2.6)) * torch.exp(0.25 * draw_field(t1ce, 7))
    lesion, rim = (depth_mm + 0.5).clamp(0, 1) * brain, compute_band(depth_mm, 0, rim_mm) * brain
    t1ce.lerp_(draw_uniform(t1ce, 0.25, 0.9) + _draw_texture(t1ce, 0.08), lesion)
    t1ce.lerp_(draw_uniform(t1ce, 1.35, 2.6) * (1 + _draw_texture(t1ce, 0.12)), rim)
    flair.lerp_(draw_uniform(t1ce, 0.8, 2.1) + _draw_texture(t1ce, 0.15), lesion)
    enhancing.lerp_(rim, lesion)
    for region in (core, whole):
        region.clamp_(min=lesion)


def remove_enhancement(patches: Tensor) -> None:
    """Imitate a tumour before contrast, which must give neither enhancing tumour nor a cavity."""
    t1ce, _, enhancing, core, _, brain, _, _ = patches.split(1, 1)
    ceiling = draw_uniform(t1ce, 0.6, 0.95) + _draw_texture(t1ce, 0.04)
    ceiling -= F.relu(t1ce - ceiling).clamp(max=1) * draw_uniform(t1ce, 0, 0.15)
    t1ce.lerp_(t1ce.minimum(ceiling), (blur_mask(core, 2) * 4).clamp(max=1).maximum(core) * brain)
    enhancing.zero_()


def add_cavities(patches: Tensor, resected_core: Tensor) -> None:
    """Cut a cavity that opens to the brain's surface and takes all or most of `resected_core`.

    It holds fluid, and sometimes blood, air and debris. Its thin lining and the dura over it may enhance,
    and are not tumour.
    """
    t1ce, flair, enhancing, core, whole, brain, distance_mm, cavity = patches.split(1, 1)
    radius_mm = draw_uniform(t1ce, 8, 25)
    is_superficial = (distance_mm < -2) & (distance_mm > -0.8 * radius_mm)
    depth_mm = _draw_blob(is_superficial * (blur_mask(resected_core, 8) ** 3 + 1e-9), radius_mm)
    residual = F.relu(draw_field(t1ce, 20) + 0.5 * draw_field(t1ce, 7)) * draw_bernoulli(t1ce, 0.5)
    resected = blur_mask(resected_core, 4)
    resected_mm = torch.where(resected > 0.01, 14 * (resected.sqrt() - 0.4 - 0.6 * residual), -30)
    depth_mm = depth_mm.maximum(resected_mm + draw_field(t1ce, 3) * draw_uniform(t1ce, 0, 1))
    _add_edema(patches, depth_mm)
    wall_mm = depth_mm.minimum(-distance_mm - draw_uniform(t1ce, 0, 3))
    removed = (depth_mm / draw_uniform(t1ce, 1, 3) + 0.5).clamp(0, 1) * brain

    is_early = draw_bernoulli(t1ce, 0.4)
    debris = is_early * (0.6 * draw_field(t1ce, 3) + 0.5 * draw_field(t1ce, 1))
    fluid = draw_uniform(t1ce, 0.15, 0.65) + 0.18 * is_early + _draw_texture(t1ce, 0.03)
    fluid += debris * draw_uniform(t1ce, 0.03, 0.16)
    blood = is_early * ((debris + draw_field(t1ce, 7) - 0.1 * depth_mm - 0.6) * 2).clamp(0, 1)
    air = is_early * ((draw_field(t1ce, 7) - draw_uniform(t1ce, 0.7, 3)) * 8).clamp(0, 1)
    t1ce.lerp_((fluid + blood * draw_uniform(t1ce, 0, 0.8)) * (1 - air), removed)
    flair_fluid = draw_uniform(t1ce, 0.1, 2.2) * (1 + 0.12 * debris) + blood * draw_uniform(t1ce, -0.5, 0.8)
    flair.lerp_(flair_fluid.clamp(min=0) * (1 - air) + _draw_texture(t1ce, 0.05), removed)
    for region in (enhancing, core, whole):
        region *= 1 - removed
    cavity += removed * (wall_mm + 0.5).clamp(0, 1)

    patchiness = (draw_uniform(t1ce, 0, 1) + 0.5 * draw_field(t1ce, 7)).clamp(0, 1)
    lining = compute_band(depth_mm, -1, draw_uniform(t1ce, 0.5, 1.7)) * patchiness * draw_bernoulli(t1ce, 0.6)
    dura = (0.5 - wall_mm).clamp(0, 1) * ((depth_mm + draw_uniform(t1ce, 0, 15)) / 4).clamp(0, 1)
    dura *= (distance_mm + 3).clamp(0, 1) * draw_bernoulli(t1ce, 0.6)
    scar = lining.maximum(dura) * brain * (1 - core)
    t1ce.lerp_(draw_uniform(t1ce, 1.1, 2.3) * (1 + _draw_texture(t1ce, 0.15)), scar)
    flair.lerp_(draw_uniform(t1ce, 0.9, 2.0).expand_as(flair), scar)


def vary_enhancement(patches: Tensor) -> None:
    """Scale the enhancement of tumour and vessels separately, and add bright tubes that are not tumour."""
    t1ce, _, _, core, whole, _, distance_mm, _ = patches.split(1, 1)
    near_core = (blur_mask(core, 2) * 3).clamp(max=1).maximum(core)
    gain = torch.exp(draw_uniform(t1ce, -0.8, 0.5) + 0.3 * draw_field(t1ce, 7) * draw_uniform(t1ce, 0, 1)) - 1
    tumour = F.relu(t1ce - 0.95) * gain * draw_bernoulli(t1ce, 0.6)
    t1ce += torch.lerp(F.relu(t1ce - 1.25) * draw_uniform(t1ce, -0.6, 1.0), tumour, near_core)
    t1ce *= 1 - blur_mask(whole, 4) * draw_uniform(t1ce, -0.08, 0.3) * draw_bernoulli(t1ce, 0.3)
    squared_radius = draw_field(t1ce, 7) ** 2 + draw_field(t1ce, 7) ** 2
    vessels = torch.exp(-squared_radius / draw_uniform(t1ce, 0.07, 0.22) ** 2) * (distance_mm < 0)
    vessels *= torch.sigmoid((draw_field(t1ce, 20) - 0.7) * 5) * (1 - near_core)
    t1ce += vessels * (draw_uniform(t1ce, 0.4, 1.6) * draw_bernoulli(t1ce, 0.25))
