"""A slice plane in scanner RAS space."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Plane:
    """Unit vectors `right` and `up` span it, and it lies `depth_mm` from the origin along `normal`."""

    right: np.ndarray
    up: np.ndarray
    normal: np.ndarray
    depth_mm: float
    thickness_mm: float

    def to_plane(self, points_mm: ArrayLike) -> np.ndarray:
        """Return the (..., 2) coordinates of `points_mm` along `right` and `up`, in mm."""
        return np.asarray(points_mm) @ np.array([self.right, self.up]).T

    def to_world(self, positions_mm: ArrayLike) -> np.ndarray:
        return np.asarray(positions_mm) @ np.array([self.right, self.up]) + self.depth_mm * self.normal

    def get_offset_mm(self, points_mm: ArrayLike) -> np.ndarray:
        """Return the signed distance from the plane."""
        return np.asarray(points_mm) @ self.normal - self.depth_mm

    def contains(self, points_mm: ArrayLike) -> bool:
        """Return whether all the points lie within the slice's thickness."""
        return bool(np.all(np.abs(self.get_offset_mm(points_mm)) <= self.thickness_mm / 2))
