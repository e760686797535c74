"""Training batches: real tumours, mixed with simulated lesions, cavities, heads and protocols."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from training import lesions
from training.acquisition import draw_coverage, vary_intensity, vary_resolution
from training.cases import BRAIN, CAVITY, CORE, ENHANCING, FLAIR, T1CE, WHOLE, Case
from training.fields import DEVICE, copy_to_device, draw_bernoulli, draw_subset
from training.head import add_head
from training.patches import (
    draw_donor_transform,
    draw_healthy_transform,
    draw_tumour_transform,
    resample_patches,
)

# The steps that build a sample, and its relative frequency.
_RECIPES = {
    (): 50,
    ("transplant",): 4,
    ("remove_enhancement",): 4,
    ("resect",): 11,
    ("healthy",): 3,
    ("healthy", "transplant"): 13,
    ("healthy", "synthetic"): 4,
    ("healthy", "cavity"): 7,
    ("healthy", "transplant", "cavity"): 4,
}
_HEAD_PROBABILITY = 0.45
_FLAIR_PROBABILITY = 0.5


@dataclass(frozen=True)
class Batch:
    t1ce: Tensor
    flair: Tensor
    """At 2 mm; negative where it is missing."""
    targets: Tensor
    """The network's `REGIONS` at 1 mm."""
    has_flair: Tensor


def _modify_subset(patches: Tensor, indices: Tensor, modify: Callable[[Tensor], None]) -> None:
    if len(indices):
        subset = patches[indices]
        modify(subset)
        patches[indices] = subset


def _generate_patches(cases: Sequence[Case], count: int, side: int) -> tuple[Tensor, list[bool]]:
    recipes = random.choices(list(_RECIPES), list(_RECIPES.values()), k=count)
    selected, donor_cases = random.choices(cases, k=count), [case for case in cases if case.has_flair]
    transforms = [
        draw_healthy_transform(case) if "healthy" in recipe else draw_tumour_transform(case, side)
        for case, recipe in zip(selected, recipes, strict=True)
    ]
    patches = resample_patches(transforms, side)

    def draw_donors(donor_count: int) -> Tensor:
        donors = random.choices(donor_cases, k=donor_count)
        return resample_patches([draw_donor_transform(case, side) for case in donors], side)

    steps: dict[str, Callable[[Tensor], None]] = {
        "transplant": lambda subset: lesions.transplant_lesions(subset, draw_donors(len(subset))),
        "synthetic": lesions.add_synthetic_lesions,
        "remove_enhancement": lesions.remove_enhancement,
        "resect": lambda subset: lesions.add_cavities(subset, subset[:, CORE, None].clone()),
        "cavity": lambda subset: lesions.add_cavities(subset, torch.zeros_like(subset[:, :1])),
    }
    for name, step in steps.items():
        indices = [index for index, recipe in enumerate(recipes) if name in recipe]
        _modify_subset(patches, torch.tensor(indices).to(DEVICE, non_blocking=True), step)
    lesions.vary_enhancement(patches)
    _modify_subset(patches, draw_subset(patches, _HEAD_PROBABILITY), lambda x: add_head(x, draw_donors(1)))
    return patches, [case.has_flair for case in selected]


@torch.no_grad()
def generate_batch(cases: Sequence[Case], count: int, side: int) -> Batch:
    patches, flair_flags = _generate_patches(cases, count, side)
    t1ce = vary_resolution(vary_intensity(patches[:, T1CE, None]), 0.22)
    coverage = draw_coverage(t1ce, 0.1)
    misregistration = random.choices((0, 0, 0, 0, -1, 1), k=3)
    flair = vary_resolution(vary_intensity(patches[:, FLAIR, None]), 0.3).roll(misregistration, (2, 3, 4))
    flair = F.avg_pool3d(flair, 2)
    has_flair = copy_to_device(flair_flags).view(-1, 1, 1, 1, 1) * draw_bernoulli(flair, _FLAIR_PROBABILITY)
    flair = torch.where(has_flair * draw_coverage(flair, 0.06) > 0, flair, -1)
    regions = torch.stack([patches[:, index] for index in (ENHANCING, CORE, WHOLE, CAVITY, BRAIN)], 1)
    return Batch(t1ce * coverage, flair, (regions > 0.5) * coverage, has_flair)
