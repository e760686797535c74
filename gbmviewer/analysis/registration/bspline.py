"""EPI distortion as cubic B-splines along the phase-encode axis, fitted by SciPy's L-BFGS.

The objective is mutual information minus bending energy, after Rueckert et al., IEEE TMI 18:712 (1999).
SimpleITK's B-spline has no bending term, and without one it fits differences in contrast as distortion.
The mutual information is the mean of two terms: between the intensities, and between the locally
normalised intensities, in which a low-contrast sulcus has the same weight as a ventricle wall.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy import ndimage, optimize
from threadpoolctl import threadpool_limits

from gbmviewer.analysis.registration.mutual_information import BIN_COUNT, compute_mutual_information
from gbmviewer.analysis.registration.preprocessing import downsample_volume, get_head_mask, smooth_volume
from gbmviewer.core.alignment import (
    BSplineTransform,
    compute_spline_basis,
    create_rigid_transform,
    multiply_along_axes,
    transform_grid,
)
from gbmviewer.core.grid import Grid
from gbmviewer.core.progress import Progress, scale_progress
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

_KNOT_SPACING_MM = 25.0
_BENDING_WEIGHT = 150.0
_MEMBRANE_WEIGHT = 0.02
_MAX_SAMPLE_COUNT = 150_000
_MAX_ITERATIONS = 40
_HEAD_RADIUS_MM = 55.0
_RIGID_UNIT_MM = 0.1
_MIN_JACOBIAN = 0.2
_NORMALISATION_SIGMA_MM = 3.0
# Whole blocks are held out, because a single voxel is correlated with its neighbours in the training set.
_HOLDOUT_BLOCK_MM = 8.0
_HOLDOUT_FRACTION = 0.25
# Differences in contrast between undistorted sequences reach either of these, but not both.
_MIN_HOLDOUT_GAIN = 0.08
_MIN_DISTORTION_MM = 1.2


@dataclass(frozen=True)
class _Fit:
    coefficients_mm: np.ndarray
    """Shape (1, *knots)."""
    to_moving: np.ndarray


@dataclass(frozen=True)
class _Samples:
    """Voxels of one resolution level, with the fixed image's histogram bins at them."""

    flat_indices: np.ndarray
    indices: np.ndarray
    """Shape (3, n)."""
    channels: list[tuple[np.ndarray, np.ndarray]]
    """The fixed image's bins and the moving image: of the raw, then of the normalised intensities."""

    def compute_similarity(self, indices: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the mean mutual information with the moving image read at `indices`, and its gradient."""
        values, gradients = zip(
            *(compute_mutual_information(bins, image, indices) for bins, image in self.channels), strict=True
        )
        return sum(values) / 2, (gradients[0] + gradients[1]) / 2


class _Level:
    """The registration problem at the resolution of `moving`, linearised around the transform `to_moving`."""

    def __init__(self, fixed: Volume, moving: Volume, grid: Grid, to_moving: np.ndarray, axis: int) -> None:
        self.grid, self.axis, self.to_moving = moving.grid, axis, to_moving
        self.knot_counts = _count_knots(grid)
        self.knot_spacing_mm = grid.size_mm / (np.array(self.knot_counts) - 3)
        to_full_grid = grid.inverse @ self.grid.affine
        indices = [
            to_full_grid[n, n] * np.arange(size) + to_full_grid[n, 3]
            for n, size in enumerate(self.grid.shape)
        ]
        self.bases = list(map(compute_spline_basis, indices, grid.shape, self.knot_counts))

        transformed = downsample_volume(
            Volume(fixed.data, transform_grid(fixed.grid, to_moving)), self.grid.spacing_mm.min()
        )
        resampled = resample(transformed, self.grid)
        target = Volume(np.nan_to_num(resampled), self.grid)
        flat_indices = np.flatnonzero(get_head_mask(target, 4).full() & np.isfinite(resampled))
        self.similarity_weight = len(flat_indices) * self.grid.voxel_ml * 1000 / self.knot_spacing_mm.prod()
        flat_indices = np.sort(np.random.default_rng(0).permutation(flat_indices)[:_MAX_SAMPLE_COUNT])
        voxels = np.array(np.unravel_index(flat_indices, self.grid.shape))
        self.centre_mm = self.grid.to_world(voxels.mean(axis=1))
        # Blocks are defined on the full grid, so every level holds out the same tissue.
        blocks = [
            ((index + 0.5) * mm // _HOLDOUT_BLOCK_MM).astype(int)
            for index, mm in zip(indices, grid.spacing_mm, strict=True)
        ]
        block_counts = (grid.size_mm // _HOLDOUT_BLOCK_MM).astype(int) + 1
        is_block_held_out = np.random.default_rng(0).random(block_counts) < _HOLDOUT_FRACTION
        is_held_out = is_block_held_out[np.ix_(*blocks)].ravel()[flat_indices]
        channels = [
            (np.rint(fixed_image.ravel()[flat_indices] * (BIN_COUNT - 1)).astype(np.int64), moving_image)
            for fixed_image, moving_image in (
                (target.data, moving.data),
                (_normalise_locally(target), _normalise_locally(moving)),
            )
        ]
        self.training, self.holdout = (
            _Samples(
                flat_indices[rows],
                np.ascontiguousarray(voxels[:, rows], float),
                [(bins[rows], image) for bins, image in channels],
            )
            for rows in (~is_held_out, is_held_out)
        )

    def compute_displacements_mm(self, coefficients_mm: np.ndarray, samples: _Samples) -> np.ndarray:
        return multiply_along_axes(coefficients_mm, self.bases).ravel()[samples.flat_indices]

    def score_holdout(self, fit: _Fit) -> float:
        """Return the mutual information of the held-out samples' normalised intensities under `fit`.

        The raw intensities are left out, because bending towards another contrast also improves their match.
        """
        update = self.grid.inverse @ fit.to_moving @ np.linalg.inv(self.to_moving) @ self.grid.affine
        indices = update[:3, :3] @ self.holdout.indices + update[:3, 3:]
        indices[self.axis] += (
            self.compute_displacements_mm(fit.coefficients_mm, self.holdout) / self.grid.spacing_mm[self.axis]
        )
        return compute_mutual_information(*self.holdout.channels[1], indices)[0]

    def optimize(self, start_mm: np.ndarray | None, progress: Progress) -> _Fit:
        """Fit the rigid transform and, unless `start_mm` is None, the coefficients to the training set."""
        samples, axis, shape = self.training, self.axis, (1, *self.knot_counts)
        offsets = (self.grid.to_world(samples.indices.T) - self.centre_mm) / _HEAD_RADIUS_MM
        # The change of each voxel index per unit of three translations and three small rotations.
        modes = [
            *np.broadcast_to(np.eye(3)[:, None], (3, *offsets.shape)),
            *np.cross(np.eye(3)[:, None], offsets),
        ]
        rigid_jacobian = (
            np.array([(self.grid.inverse[:3, :3] @ mode.T).ravel() for mode in modes]) * _RIGID_UNIT_MM
        )
        voxel_mm, weight = self.grid.spacing_mm[axis], self.similarity_weight
        field_gradient = np.zeros((1, *self.grid.shape))
        call_counter = count()

        def compute_cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            progress(min(1, next(call_counter) / _MAX_ITERATIONS), "Correcting distortion")
            indices = samples.indices + (parameters[:6] @ rigid_jacobian).reshape(3, -1)
            if start_mm is not None:
                coefficients_mm = parameters[6:].reshape(shape)
                indices[axis] += self.compute_displacements_mm(coefficients_mm, samples) / voxel_mm
            similarity, gradient = samples.compute_similarity(indices)
            rigid_gradient = -weight * (rigid_jacobian @ gradient.ravel())
            if start_mm is None:
                return -weight * similarity, rigid_gradient
            field_gradient.ravel()[samples.flat_indices] = gradient[axis] / voxel_mm
            spline_gradient = multiply_along_axes(field_gradient, [basis.T for basis in self.bases])
            penalty, penalty_gradient = _compute_penalty(coefficients_mm, self.knot_spacing_mm)
            return penalty - weight * similarity, np.r_[
                rigid_gradient, (penalty_gradient - weight * spline_gradient).ravel()
            ]

        start = np.zeros(6) if start_mm is None else np.r_[np.zeros(6), start_mm.ravel()]
        optimum = optimize.minimize(
            compute_cost, start, jac=True, method="L-BFGS-B", options={"maxiter": _MAX_ITERATIONS}
        ).x
        translation_mm, rotation_mm = optimum[:6].reshape(2, 3) * _RIGID_UNIT_MM
        update = create_rigid_transform(
            translation_mm, np.degrees(rotation_mm / _HEAD_RADIUS_MM), self.centre_mm
        )
        return _Fit(
            np.zeros(shape) if start_mm is None else optimum[6:].reshape(shape), update @ self.to_moving
        )


def estimate_distortion(
    fixed: Volume, moving: Volume, grid: Grid, to_moving: np.ndarray, axis: int, progress: Progress
) -> tuple[BSplineTransform, np.ndarray] | None:
    """Fit the distortion of `moving` along the voxel axis `axis`, and validate it on held-out samples.

    Parameters
    ----------
    fixed, moving : preprocessed images.
    grid : the grid of the moving image before preprocessing, which the B-splines span.
    to_moving : the 4×4 rigid transform from fixed to moving RAS points.

    Returns
    -------
    The warp and the refined `to_moving`, or None unless they match measurably better than a rigid transform.
    """
    moving = downsample_volume(moving, 2)
    fit = _Fit(np.zeros((1, *_count_knots(grid))), to_moving)
    # One BLAS thread, so that rounding does not depend on the core count.
    with threadpool_limits(1, "blas"):
        for image, start, stop in ((downsample_volume(moving, 4), 0, 0.2), (moving, 0.2, 0.85)):
            level = _Level(fixed, image, grid, fit.to_moving, axis)
            if min(len(level.training.flat_indices), len(level.holdout.flat_indices)) == 0:
                return None
            fit = level.optimize(fit.coefficients_mm, scale_progress(progress, start, stop))
        displacements_mm = level.compute_displacements_mm(fit.coefficients_mm, level.training)
        if np.percentile(np.abs(displacements_mm - np.median(displacements_mm)), 99) < _MIN_DISTORTION_MM:
            return None
        while (
            compute_min_jacobian(
                warp := BSplineTransform.from_coefficients((axis,), fit.coefficients_mm), grid
            )
            < _MIN_JACOBIAN
        ):
            fit = _Fit(0.9 * fit.coefficients_mm, fit.to_moving)
        rigid_fit = level.optimize(None, scale_progress(progress, 0.85, 1))
        if level.score_holdout(fit) < (1 + _MIN_HOLDOUT_GAIN) * level.score_holdout(rigid_fit):
            return None
    return warp, fit.to_moving


def _count_knots(grid: Grid) -> tuple[int, ...]:
    return tuple(np.maximum(np.round(grid.size_mm / _KNOT_SPACING_MM), 1).astype(int) + 3)


def compute_min_jacobian(warp: BSplineTransform, grid: Grid) -> float:
    """Return the minimum Jacobian determinant of `warp` over `grid`. At 0 or below, the warp folds."""
    indices = [
        np.linspace(-0.5, size - 0.5, 5 * knots) for size, knots in zip(grid.shape, warp.knots, strict=True)
    ]
    (axis,) = warp.axes
    (displacements_mm,) = multiply_along_axes(
        warp.coefficients_mm, list(map(compute_spline_basis, indices, grid.shape, warp.knots))
    )
    return 1 + float(np.gradient(displacements_mm, indices[axis] * grid.spacing_mm[axis], axis=axis).min())


def _compute_penalty(coefficients_mm: np.ndarray, knot_spacing_mm: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the weighted sum of bending and membrane energy, and its gradient."""

    def apply_laplacian(values: np.ndarray) -> np.ndarray:
        kernels = np.outer(knot_spacing_mm**-2, (-1, 2, -1))
        return np.sum([ndimage.correlate1d(values, kernels[n], n + 1, mode="nearest") for n in range(3)], 0)

    laplacian = apply_laplacian(coefficients_mm)
    half_gradient = _BENDING_WEIGHT * apply_laplacian(laplacian) + _MEMBRANE_WEIGHT * laplacian
    return float((half_gradient * coefficients_mm).sum()), 2 * half_gradient


def _normalise_locally(image: Volume) -> np.ndarray:
    """Return each voxel's z-score within its neighbourhood, mapped to the range 0 to 1."""
    sigma_mm = _NORMALISATION_SIGMA_MM * max(1, image.grid.spacing_mm.min() / 2)
    residual = image.data - smooth_volume(image, sigma_mm).data
    variance = smooth_volume(Volume(residual**2, image.grid), sigma_mm).data
    # The floor keeps noise in uniform tissue from being amplified.
    floor = 0.3 * np.median(variance[image.data >= 0.1 * image.data.max()]) + 1e-12
    return np.asfortranarray(np.clip(0.5 + 0.2 * residual / np.sqrt(variance + floor), 0, 1), np.float32)
