"""A template brain, registered to a patient's by an affine transform, as a spatial prior."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import ndimage

from gbmviewer.analysis.registration.itk_optimizer import optimize_transform
from gbmviewer.analysis.registration.preprocessing import (
    downsample_volume,
    get_head_mask,
    interpolate_at_points,
    preprocess_image,
)
from gbmviewer.core.alignment import create_rigid_transform, transform_grid, transform_points
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.volume import Volume

_CROWN_MM = 90.0
_PITCH_DEGREES = (0, -20, 20)
_SCALP_MM = (0, 10)
_INITIAL_SCALES = (0.87, 0.96)  # the template is larger than most brains
# Each stage refines the best candidates of the previous one: (candidates, samples, steps in mm).
_STAGES = (
    (12, 3000, (3, 0.5)),
    (5, 5000, (2, 0.2)),
    (3, 5000, (2, 0.2)),
    (3, 8000, (1.5, 0.15)),
    (1, 20_000, (0.7, 0.08)),
)
_PERTURBED_STAGE = 2  # also perturbs the best candidate, which may be a local optimum at the skull
# If this many searches converge within this distance of the best, skip to the last stage.
_MIN_CONVERGED_COUNT, _CONVERGENCE_MM = 3, 2.0
_MIN_INFORMATION = 0.15


@dataclass(frozen=True)
class Atlas:
    """At 2 mm. `white` and `grey` are probabilities; `depth_mm` is the distance inside the brain."""

    t1: Volume
    white: Volume
    grey: Volume
    depth_mm: Volume

    @classmethod
    def from_templates(cls, t1: Volume, white: Volume, grey: Volume) -> Atlas:
        white, grey = (
            downsample_volume(Volume(volume.data / np.float32(255), volume.grid), 2)
            for volume in (white, grey)
        )
        tissue = ndimage.binary_fill_holes(ndimage.gaussian_filter(white.data + grey.data, 1.5) > 0.25)
        depth_mm = ndimage.distance_transform_edt(tissue, 2) - ndimage.distance_transform_edt(~tissue, 2)
        depth_mm -= np.sign(depth_mm) + 1.5
        return cls(
            preprocess_image(t1, 2, "the template"),
            white,
            grey,
            Volume(depth_mm.astype(np.float32), white.grid),
        )

    def register_to(self, image: Volume, name: str, progress: Progress) -> Atlas:
        """Return the atlas registered to the preprocessed head `image`, with or without skull."""
        # Smoothing would remove the thin dark skull, and leave only the scalp to match.
        images = self.t1, image, get_head_mask(self.t1, 4)
        centre_mm = _get_crown_centre_mm(self.t1)
        shift_mm = _get_crown_centre_mm(image) - centre_mm
        probe_points_mm = centre_mm + 60 * np.r_[np.eye(3), -np.eye(3)]
        candidates = [
            (
                create_rigid_transform(shift_mm - (0, 0, down_mm), (pitch, 0, 0), centre_mm)
                @ _create_scaling(scale, centre_mm),
                0.0,
            )
            for scale, pitch, down_mm in product(_INITIAL_SCALES, _PITCH_DEGREES, _SCALP_MM)
        ]
        for stage, (candidate_count, sample_count, steps_mm) in enumerate(_STAGES):
            ranked = [transform for transform, _ in sorted(candidates, key=lambda candidate: -candidate[1])]
            if 1 < stage < len(_STAGES) - 1 and _have_converged(ranked, probe_points_mm):
                continue
            starts, candidates = ranked[:candidate_count], []
            if starts and stage == _PERTURBED_STAGE:
                rotations = [
                    create_rigid_transform((0, 0, 0), rotation, centre_mm)
                    for rotation in 12 * np.r_[np.eye(3), -np.eye(3)]
                ]
                starts += [starts[0] @ rotation @ _create_scaling(0.94, centre_mm) for rotation in rotations]
            for start in starts:
                progress(stage / len(_STAGES), "Registering the template")
                candidates.append(
                    optimize_transform(
                        *images,
                        start,
                        sample_count=sample_count,
                        steps_mm=steps_mm,
                        bin_count=24,
                        affine=stage > 0,
                    )
                )
            # A brain also fits the outline of the whole head well, but is then too large.
            candidates = [candidate for candidate in candidates if _is_brain_sized(candidate[0])]
        if not candidates or candidates[0][1] < _MIN_INFORMATION:
            raise InputError(
                f"no brain was found in {name}. Choose an anatomical image of an adult's whole head, "
                "or draw the mask."
            )
        affine = candidates[0][0]
        return Atlas(
            *(replace(volume, grid=transform_grid(volume.grid, affine)) for volume in vars(self).values())
        )

    def get_probabilities(self, points_mm: np.ndarray) -> np.ndarray:
        """Return the (3, n) probabilities of CSF, grey and white matter at `points_mm`."""
        grey = interpolate_at_points(self.grey, points_mm)
        white = interpolate_at_points(self.white, points_mm)
        return np.stack([np.clip(1 - grey - white, 0, 1), grey, white])


def _get_crown_centre_mm(image: Volume) -> np.ndarray:
    """Return the centroid of the top 90 mm of the head, which excludes neck and face."""
    points_mm = get_head_mask(image).get_points_mm()
    return points_mm[points_mm[:, 2] > np.percentile(points_mm[:, 2], 99.5) - _CROWN_MM].mean(axis=0)


def _create_scaling(scale: float, centre_mm: np.ndarray) -> np.ndarray:
    matrix = np.diag([scale, scale, scale, 1])
    matrix[:3, 3] = (1 - scale) * centre_mm
    return matrix


def _have_converged(ranked: list[np.ndarray], points_mm: np.ndarray) -> bool:
    transformed_mm = [transform_points(points_mm, affine) for affine in ranked]
    distances_mm = [np.linalg.norm(points - transformed_mm[0], axis=1).max() for points in transformed_mm]
    return sum(distance_mm < _CONVERGENCE_MM for distance_mm in distances_mm) >= _MIN_CONVERGED_COUNT


def _is_brain_sized(affine: np.ndarray) -> bool:
    scales = np.linalg.svd(affine[:3, :3], compute_uv=False)
    return bool(scales.min() > 0.65 and scales.max() < 1.2 and scales.prod() < 1.15)
