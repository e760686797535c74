"""A diffusion gradient table, and the quantities that it determines."""

from dataclasses import dataclass

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.visit import Diffusion

# Shell tolerance in s/mm²: scanners report unweighted images with a b-value of up to 50.
_SHELL_TOLERANCE = 50
_MIN_B_RANGE, _MAX_B_VALUE = 100, 30_000
_MAX_CONDITION_NUMBER = 30


@dataclass(frozen=True, eq=False)
class GradientScheme:
    """`directions` are unit vectors, or zero where a frame has none."""

    bvals: np.ndarray
    directions: np.ndarray
    rescaled: bool = False

    @classmethod
    def from_table(cls, table: Diffusion | None) -> "GradientScheme":
        if table is None:
            raise InputError(
                "the series has no b-values. Give a diffusion series, or NIfTI with .bval and .bvec files."
            )
        bvals, vectors = np.array(table.bvals), np.array(table.bvecs)
        lengths = np.linalg.norm(vectors, axis=1)
        has_direction = lengths > 0.01
        # Some scanners make lower shells by shortening the vector under one nominal b-value.
        is_scaled = has_direction & (np.abs(lengths - 1) > 0.05) & (bvals > _SHELL_TOLERANCE)
        bvals = np.where(is_scaled, bvals * lengths**2, bvals)
        if bvals.min() < 0 or bvals.max() > _MAX_B_VALUE or np.ptp(bvals) < _MIN_B_RANGE:
            raise InputError(
                f"the b-values range from {bvals.min():g} to {bvals.max():g}. "
                "ADC needs both unweighted and weighted images, with b in s/mm²."
            )
        return cls(bvals, vectors / np.where(has_direction, lengths, np.inf)[:, None], bool(is_scaled.any()))

    @property
    def reference(self) -> np.ndarray:
        """The frames of the lowest shell."""
        return self.bvals <= self.bvals.min() + _SHELL_TOLERANCE

    @property
    def has_direction(self) -> np.ndarray:
        return np.linalg.norm(self.directions, axis=1) > 0

    @property
    def weighted(self) -> np.ndarray:
        """The other frames. A trace image, which has no direction, is used only if no frame has one."""
        is_directional = ~self.reference & self.has_direction
        return is_directional if is_directional.any() else ~self.reference

    @property
    def products(self) -> np.ndarray:
        """Each frame's coefficients of Dxx, Dyy, Dzz, Dxy, Dxz and Dyz."""
        x, y, z = self.directions.T
        products = np.stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z], axis=1)
        products[~self.has_direction, :3] = 1 / 3
        return products

    @property
    def has_tensor(self) -> bool:
        singular_values = np.linalg.svd(self.products[self.weighted], compute_uv=False)
        return len(singular_values) == 6 and bool(
            singular_values[-1] * _MAX_CONDITION_NUMBER > singular_values[0]
        )

    @property
    def is_isotropic(self) -> bool:
        """Whether the mean over the directions is approximately invariant to head rotation."""
        mean = self.products[self.weighted].mean(axis=0)
        return bool(np.abs(mean - np.repeat((1 / 3, 0), 3)).max() < 0.1)
