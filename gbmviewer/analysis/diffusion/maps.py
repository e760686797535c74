"""Two-point ADC, and the tensor by weighted least squares (Salvador et al., Hum Brain Mapp 2005)."""

import numpy as np

from gbmviewer.analysis.diffusion.scheme import GradientScheme
from gbmviewer.analysis.fitting import solve_in_place
from gbmviewer.analysis.voxelwise import Voxels, has_signal, map_blocks
from gbmviewer.core.progress import Progress, ignore_progress

_BLOCK_VOXELS = 2048
_ADC_PER_MM2_S = 1e6
# In mm²/s. No brain tissue diffuses less, so smaller eigenvalues are noise, whose FA is arbitrary.
_MIN_DIFFUSIVITY_FOR_FA = 1e-4
_EIGENVALUE_TOLERANCE = 1e-9


def compute_diffusion_maps(
    series: np.ndarray, scheme: GradientScheme, two_point: bool = False, progress: Progress = ignore_progress
) -> dict[str, np.ndarray]:
    """Return `adc` in 10⁻⁶ mm²/s, and `fa` if `scheme` determines a tensor.

    With `two_point`, or without a tensor, ADC is the two-point estimate.
    """
    voxels = Voxels(has_signal(series[..., scheme.reference].mean(axis=3)))
    tensor = _TensorFitter(scheme) if scheme.has_tensor else None
    adc, fa = np.empty((2, len(voxels)))

    def fit_block(block: slice) -> None:
        signal = voxels.get_rows(series, block).astype(float)
        unweighted = signal[:, scheme.reference].mean(axis=1, keepdims=True)
        # The signal of CSF can round to zero; it is replaced by 0.001 × S₀.
        log_signal = np.log(np.where(signal <= 0, 1e-3, signal / unweighted))
        log_signal[(signal[:, scheme.weighted] <= 0).all(axis=1)] = np.nan
        if tensor:
            adc[block], fa[block] = tensor.fit_adc_and_fa(log_signal)
        if two_point or not tensor:
            adc[block] = _compute_two_point_adc(log_signal, scheme)

    map_blocks(fit_block, len(voxels), _BLOCK_VOXELS, progress, "Fitting diffusion")
    return {"adc": voxels.to_image(adc * _ADC_PER_MM2_S)} | ({"fa": voxels.to_image(fa)} if tensor else {})


def _compute_two_point_adc(log_signal: np.ndarray, scheme: GradientScheme) -> np.ndarray:
    """Return the mean of −ln(S/S₀)/b over directions in mm²/s. Shells are weighted by b²."""
    b_differences = scheme.bvals[scheme.weighted] - scheme.bvals[scheme.reference].mean()
    return -log_signal[:, scheme.weighted] @ b_differences / (b_differences @ b_differences)


class _TensorFitter:
    def __init__(self, scheme: GradientScheme) -> None:
        self.is_used_frame = scheme.reference | scheme.weighted
        self.design = np.c_[-scheme.bvals[:, None] * scheme.products, np.ones(len(self.is_used_frame))][
            self.is_used_frame
        ]
        self.pseudoinverse = np.linalg.pinv(self.design)
        self.outer_products = np.einsum("fi,fj->fij", self.design, self.design).reshape(-1, 49)

    def fit_adc_and_fa(self, log_signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_signal = log_signal[:, self.is_used_frame]
        # The variance of ln S is proportional to 1/S², with S from an unweighted fit.
        weights = np.exp(2 * log_signal @ self.pseudoinverse.T @ self.design.T)
        elements = (weights * log_signal) @ self.design
        solve_in_place((weights @ self.outer_products).reshape(-1, 7, 7), elements)
        eigenvalues = _compute_eigenvalues(elements[:, :6])
        clipped = eigenvalues.clip(0)
        with np.errstate(invalid="ignore"):
            fa = np.sqrt(4.5 * clipped.var(axis=0) / (clipped**2).sum(axis=0))
        return (
            np.where(eigenvalues.max(axis=0) > -_EIGENVALUE_TOLERANCE, clipped.mean(axis=0), np.nan),
            np.where(eigenvalues.mean(axis=0) >= _MIN_DIFFUSIVITY_FOR_FA, fa, np.nan),
        )


def _compute_eigenvalues(elements: np.ndarray) -> np.ndarray:
    """Return (3, n) eigenvalues by the trigonometric solution, several times faster than LAPACK here."""
    xx, yy, zz, xy, xz, yz = np.ascontiguousarray(elements.T)
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = np.sqrt((xx**2 + yy**2 + zz**2 + 2 * (xy**2 + xz**2 + yz**2)) / 6) + 1e-30
    determinant = xx * (yy * zz - yz**2) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = np.arccos((determinant / (2 * spread**3)).clip(-1, 1)) / 3
    return mean + 2 * spread * np.cos(angle + 2 * np.pi / 3 * np.arange(3)[:, None])
