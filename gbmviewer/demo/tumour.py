"""A synthetic ring-enhancing tumour, its infiltration, and its growth by the next visit."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from gbmviewer.core.grid import Box, Grid
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume
from gbmviewer.demo.head import Head, subsample_grid

# Deep white matter of the right hemisphere in template millimetres: frontal, central, parietal, temporal.
_SITES_MM = ((32, -46, 30), (28, 24, 18), (32, -12, 34), (40, -34, 4), (28, -62, 22))
_MAX_RADIUS_MM = 52


@dataclass(frozen=True, eq=False)
class Lesion:
    """One visit's tissue fractions, from 0 to 1, on a box of the template."""

    enhancing: np.ndarray
    necrosis: np.ndarray
    oedema: np.ndarray


@dataclass(frozen=True, eq=False)
class Tumour:
    box: Box
    centre_mm: np.ndarray
    baseline: Lesion
    followup: Lesion
    infiltration: np.ndarray
    """Tumour cells that do not enhance yet. They raise choline, lower ADC, and often go on to enhance."""
    texture: np.ndarray


def _draw_smooth_noise(rng: np.random.Generator, grid: Grid, size_mm: float) -> np.ndarray:
    """Return smooth noise of unit variance, with a correlation length of about `size_mm`."""
    coarse = subsample_grid(grid, 2)
    field = ndimage.gaussian_filter(
        rng.standard_normal([n + 1 for n in coarse.shape], np.float32), size_mm / 2, mode="wrap"
    )
    return resample(Volume(field / field.std(), Grid(field.shape, coarse.affine)), grid)


def _compute_distance_mm(grid: Grid, centre_mm: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
    axes = np.ogrid[grid.box]
    scales = np.ones(3) if scales is None else scales
    offsets = zip(axes, grid.to_index(centre_mm), scales, strict=True)
    return np.sqrt(
        sum(((axis - centre) / factor).astype(np.float32) ** 2 for axis, centre, factor in offsets)
    )


def _create_lesion(
    depth_mm: np.ndarray, core_mm: np.ndarray, oedema_mm: np.ndarray, tissue: np.ndarray
) -> Lesion:
    """Return the tissue fractions for signed depths inside the tumour, its necrotic core and its oedema."""
    tumour, necrosis = expit(depth_mm / 0.35), expit(core_mm / 0.4)
    return Lesion(tumour * (1 - necrosis), tumour * necrosis, expit(oedema_mm / 1.5) * (1 - tumour) * tissue)


def grow_tumour(head: Head, rng: np.random.Generator, site: int) -> Tumour:
    centre = np.array(_SITES_MM[site % len(_SITES_MM)]) * (rng.choice((-1, 1)), 1, 1) + rng.uniform(-3, 3, 3)
    box = head.grid.get_bounding_box(centre, _MAX_RADIUS_MM)
    grid = head.grid.crop(box)
    tissue = np.clip(head.white[box] + 0.5 * head.grey[box], 0, 1)
    radius = rng.uniform(13, 18)
    distance = _compute_distance_mm(grid, centre, rng.uniform(0.85, 1.15, 3))
    # The tumour stops short of the skull and of the box's edge.
    inside = 30 * (ndimage.uniform_filter(head.brain[box].astype(np.float32), 11) - 0.9)
    clearance = np.minimum(inside, _MAX_RADIUS_MM - 8 - distance)
    depth_limit = np.where(clearance > 2.9, np.float32(99), clearance)
    depth = np.minimum(radius - distance + 1.8 * _draw_smooth_noise(rng, grid, 5), depth_limit)
    core = depth - np.clip(rng.uniform(4, 5.5) + 1.4 * _draw_smooth_noise(rng, grid, 3), 2.2, None)
    oedema = depth + rng.uniform(7, 12) + 3 * _draw_smooth_noise(rng, grid, 5)

    (outcome_rng,) = rng.spawn(1)
    infiltration = np.zeros(grid.shape, np.float32)
    growth = rng.uniform(0, 1.2) + 0.8 * _draw_smooth_noise(rng, grid, 5)
    for _ in range(2):
        direction = rng.normal(size=3) * (0.6, 1, 0.5)
        lobe = centre + (radius + 5) * direction / np.linalg.norm(direction)
        cells = np.exp(-0.5 * (_compute_distance_mm(grid, lobe) / rng.uniform(8, 11)) ** 2)
        infiltration = np.maximum(infiltration, cells * rng.uniform(0.7, 1))
        growth = growth + rng.uniform(5, 13) * cells * outcome_rng.uniform(0.2, 1)
    # Some growth has no preceding infiltration, and only some distant foci go on to enhance.
    direction = outcome_rng.normal(size=3)
    unpredictable_distance = _compute_distance_mm(
        grid, centre + (radius + 5) * direction / np.linalg.norm(direction)
    )
    growth = growth + outcome_rng.uniform(4, 10) * np.exp(-0.5 * (unpredictable_distance / 9) ** 2)
    followup_depth = depth + np.maximum(growth, 0)
    for strength, enhances in ((0.6, True), (0.0, True), (0.0, True), (0.8, False), (0.8, False)):
        direction = outcome_rng.normal(size=3) * (0.5, 0.9, 0.25) - (
            np.sign(centre[0]) * 0.6,
            centre[1] / 60,
            0,
        )
        from_focus = _compute_distance_mm(
            grid, centre + outcome_rng.uniform(33, 39) * direction / np.linalg.norm(direction)
        )
        infiltration = np.maximum(
            infiltration, strength * outcome_rng.uniform(0.3, 1) * np.exp(-0.5 * (from_focus / 9) ** 2)
        )
        if enhances:
            focus = np.minimum(
                outcome_rng.uniform(7, 11) - from_focus + _draw_smooth_noise(outcome_rng, grid, 4),
                12 * (tissue - 0.4),
            )
            followup_depth = np.maximum(followup_depth, focus)
    followup_depth = np.minimum(
        followup_depth, np.maximum(depth_limit, np.minimum(inside, _MAX_RADIUS_MM - 3 - distance))
    )
    return Tumour(
        box,
        centre,
        _create_lesion(depth, core, oedema, tissue),
        _create_lesion(followup_depth, core + 0.8, oedema + np.maximum(growth, 0) / 2, tissue),
        infiltration * tissue,
        _draw_smooth_noise(rng, grid, 2.5),
    )
