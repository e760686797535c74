"""The fractions of CSF, grey matter and white matter in each voxel of a T1-weighted image.

Three classes and the bias field are fitted alternately (after Van Leemput et al., IEEE TMI 18:885, 1999).
A voxel is then modelled as a mixture of the two classes whose mean intensities bracket its own.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import ndimage
from threadpoolctl import threadpool_limits

from gbmviewer.analysis.tissue.atlas import Atlas
from gbmviewer.core.alignment import multiply_along_axes
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

_SAMPLE_COUNT = 60_000
_ITERATION_COUNT = 12
_BIAS_FIELD_DEGREE = 3
_DENOISING_MM = 0.6
_PRIOR_FLOOR = 0.1
_MIN_CONTRAST = 0.04


@dataclass(frozen=True)
class Fractions:
    """Each from 0 to 1, summing to 1. NaN outside the brain, in the lesion, and in bright vessels."""

    fluid: Volume
    grey: Volume
    white: Volume
    is_from_template: bool = False
    """Whether the template separated grey and white matter, which can look alike after contrast."""


def compute_tissue_fractions(
    t1: Volume, normal: Mask, atlas: Atlas, name: str, progress: Progress
) -> Fractions:
    """Return the tissue fractions of `t1` within `normal`: the brain without the lesion, on its grid."""
    grid = t1.grid.crop(normal.box)
    values = np.nan_to_num(t1.data[normal.box].astype(np.float32))
    inside = normal.voxels & np.isfinite(t1.data[normal.box])
    sigma = _DENOISING_MM / grid.spacing_mm
    weight = ndimage.gaussian_filter(inside.astype(np.float32), sigma, truncate=2)
    values = ndimage.gaussian_filter(values * inside, sigma, truncate=2) / np.maximum(weight, 1e-3)
    values -= min(0, np.percentile(values[inside][::17], 0.1))
    sample_indices = np.unravel_index(
        np.random.default_rng(0).choice(np.flatnonzero(inside), _SAMPLE_COUNT), grid.shape
    )
    priors = atlas.get_probabilities(grid.to_world(np.transpose(sample_indices)))
    bases = [legvander(np.linspace(-1, 1, size), _BIAS_FIELD_DEGREE) for size in grid.shape]
    orders = np.indices((_BIAS_FIELD_DEGREE + 1,) * 3).reshape(3, -1)
    orders = orders[:, orders.sum(axis=0) <= _BIAS_FIELD_DEGREE]
    design = np.prod(
        [
            basis[indices][:, order]
            for basis, indices, order in zip(bases, sample_indices, orders, strict=True)
        ],
        0,
    )
    with threadpool_limits(1, "blas"):  # these products are too small to parallelise
        means, white_sd, log_bias = _fit_classes_and_bias(
            values[sample_indices].astype(float), priors, design, progress
        )
    contrast = 1 - means[1] / means[2]
    if not (means[0] < means[1:].min() and contrast > -2 * _MIN_CONTRAST):
        raise InputError(
            f"{name} does not look T1-weighted, with dark fluid and bright white matter. Choose a T1, "
            "best without contrast."
        )
    coefficients = np.zeros((_BIAS_FIELD_DEGREE + 1,) * 3)
    coefficients[tuple(orders)] = log_bias
    values = values / np.exp(multiply_along_axes(coefficients, bases))
    inside &= values < means[2] + max(5 * white_sd, 0.2 * means[2])
    is_from_template = bool(contrast < _MIN_CONTRAST)
    if is_from_template:
        fluid = np.interp(values[inside], (means[0], means[1:].min()), (1, 0))
        grey, white = (np.nan_to_num(resample(prior, grid))[inside] for prior in (atlas.grey, atlas.white))
        white = (1 - fluid) * white / (grey + white + 1e-3)
        fractions = [fluid, 1 - fluid - white, white]
    else:
        fractions = [np.interp(values[inside], means, pure) for pure in np.eye(3)]
    maps = []
    for fraction in fractions:
        image = np.full(t1.grid.shape, np.nan, np.float32, order="F")
        image[normal.box][inside] = fraction
        maps.append(Volume(image, t1.grid, synthetic=t1.synthetic))
    return Fractions(maps[0], maps[1], maps[2], is_from_template)


def _fit_classes_and_bias(
    values: np.ndarray, priors: np.ndarray, design: np.ndarray, progress: Progress
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the class means, white matter's SD, and the coefficients of the log bias field."""
    posteriors, corrected, log_bias = priors**3, values, np.zeros(design.shape[1])
    # Enhancing vessels would bias the white-matter mean upwards.
    is_inlier = values < 1.5 * np.median(values)
    for iteration in range(_ITERATION_COUNT):
        progress(iteration / _ITERATION_COUNT, "Segmenting tissues")
        posteriors = posteriors * is_inlier + 1e-12
        means = posteriors @ corrected / posteriors.sum(axis=1)
        squares = (corrected - means[:, None]) ** 2
        variances = (
            (posteriors * squares).sum(axis=1) / posteriors.sum(axis=1) + (1e-3 * means[2]) ** 2 + 1e-12
        )
        density = np.exp(-squares / (2 * variances[:, None])) / np.sqrt(variances)[:, None]
        posteriors = (priors + _PRIOR_FLOOR) * density + 1e-300
        posteriors /= posteriors.sum(axis=0)
        precision = posteriors[1:] * is_inlier * (means**2 / variances)[1:, None]
        log_residual = np.log(
            np.maximum(values, 1e-3 * means[2] + 1e-12) / np.maximum(means[1:, None], 1e-12)
        )
        normal_matrix = design.T @ (design * precision.sum(axis=0)[:, None])
        log_bias = np.linalg.lstsq(normal_matrix, design.T @ (precision * log_residual).sum(axis=0))[0]
        corrected = values / np.exp(design @ log_bias)
        is_inlier = corrected < means[2] + 4 * np.sqrt(variances[2])
    return means, float(np.sqrt(variances[2])), log_bias
