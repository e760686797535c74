"""Simulated tissue outside the brain, since every training scan is skull-stripped."""

import torch
from torch import Tensor
from torch.nn import functional as F

from training.cases import T1CE
from training.fields import compute_band, draw_bernoulli, draw_field, draw_uniform


def _synthesize_vault(distance_mm: Tensor, gap_mm: Tensor, fat: Tensor) -> Tensor:
    """Return marrow, muscle and subcutaneous fat."""
    batch = distance_mm
    bone_mm = draw_uniform(batch, 2.5, 9) + draw_field(batch, 7)
    marrow = compute_band(distance_mm, gap_mm + 1 + 0.3 * bone_mm, 0.45 * bone_mm)
    marrow *= draw_uniform(batch, 0.1, 2.4) * (1 + 0.35 * draw_field(batch, 3))
    muscle_mm = F.relu(draw_uniform(batch, 0, 4) + 4 * draw_field(batch, 20))
    fat_mm = draw_uniform(batch, 2, 8) * torch.exp(0.3 * draw_field(batch, 20))
    scalp_mm = distance_mm - gap_mm - 1 - bone_mm
    bone = compute_band(scalp_mm, -bone_mm, bone_mm) * draw_uniform(batch, 0, 0.3)
    muscle = compute_band(scalp_mm, 0, muscle_mm + fat_mm + 1.5) * draw_uniform(batch, 0.6, 1.2)
    return torch.lerp(bone + marrow + muscle, fat, compute_band(scalp_mm, muscle_mm, fat_mm))


def _synthesize_base(fat: Tensor, donor_t1ce: Tensor) -> Tensor:
    """Return face and neck: muscle, fat, air with enhancing mucosa, and ring-like decoys from a tumour."""
    texture = 0.9 * draw_field(fat, 7) + draw_field(fat, 3) * draw_uniform(fat, 0.1, 0.7)
    tissue = torch.lerp(draw_uniform(fat, 0.5, 1.2), fat, torch.sigmoid((texture - 0.4) * 8))
    air_mm = 6 * (draw_field(fat, 7) + 0.3 * draw_field(fat, 3) - draw_uniform(fat, 0.3, 1.5))
    mucosa = compute_band(air_mm, -2, draw_uniform(fat, 1, 6))
    fluid = draw_uniform(fat, 0, 0.6) * draw_bernoulli(fat, 0.5)
    tissue = torch.lerp(
        torch.lerp(tissue, fluid, (air_mm + 2).clamp(0, 1)), draw_uniform(fat, 1, 2.6), mucosa
    )
    return torch.lerp(tissue, donor_t1ce, (donor_t1ce - 1.1).mul(4).clamp(0, 1) * draw_bernoulli(fat, 0.5))


def add_head(patches: Tensor, donors: Tensor) -> None:
    """Fill the space outside the brain in place, as a function of the distance from it."""
    t1ce, flair, _, _, _, brain, distance_mm, _ = patches.split(1, 1)
    gap_mm = F.relu(draw_uniform(t1ce, -0.5, 3) + 0.8 * draw_field(t1ce, 7))
    csf = (gap_mm - distance_mm + 0.5).clamp(0, 1) * draw_uniform(t1ce, 0.15, 0.7)
    sinus_mm = (
        F.relu(1 - (draw_field(t1ce, 20) * 5) ** 2) * draw_uniform(t1ce, 0, 8) * (draw_field(t1ce, 20) > 0)
    )
    dura = compute_band(distance_mm, gap_mm, draw_uniform(t1ce, 0.2, 1.6) + sinus_mm)
    dura_level = draw_uniform(t1ce, 0.6, 2.6) * (1 + 0.2 * draw_field(t1ce, 3))
    fat = torch.exp(draw_uniform(t1ce, -0.4, 1.3) + 0.15 * draw_field(t1ce, 20) + 0.08 * draw_field(t1ce, 3))
    is_base = torch.sigmoid((draw_field(t1ce, 20) - draw_uniform(t1ce, -0.5, 1.5)) * 6)
    is_base *= (distance_mm - gap_mm - draw_uniform(t1ce, 0.5, 4)).clamp(0, 1)
    vault = _synthesize_vault(distance_mm, gap_mm, fat)
    outer = torch.lerp(vault, _synthesize_base(fat, donors[:, T1CE, None]), is_base) * (1 - dura)
    outer *= 1 + draw_field(t1ce, 1) * draw_uniform(t1ce, 0.02, 0.15)
    floor = draw_uniform(t1ce, 0, 0.06)
    t1ce += (outer + csf + dura * dura_level + floor).clamp(min=0) * (1 - brain)
    flair_head = (
        outer * draw_uniform(t1ce, 0.3, 1.1) + 0.4 * csf + dura * draw_uniform(t1ce, 0.2, 1.3) + floor
    )
    flair += flair_head.clamp(min=0) * (1 - brain) * draw_bernoulli(t1ce, 0.9)
