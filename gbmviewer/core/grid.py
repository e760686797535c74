"""Voxel geometry. World points are scanner RAS millimetres; an integer index is a voxel's centre."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

import numpy as np
from numpy.typing import ArrayLike

from gbmviewer.core.errors import InputError

Box = tuple[slice, ...]
"""A block of voxels: three slices with explicit, non-negative bounds."""

EMPTY_BOX: Box = (slice(0, 0),) * 3

# Headers hold float32, so the same grid read from two files differs by rounding.
_TOLERANCE_VOXELS = 0.01


def create_box(start: ArrayLike, stop: ArrayLike) -> Box:
    """Return the box from `start` up to, not including, `stop`."""
    bounds = zip(np.asarray(start), np.asarray(stop), strict=True)
    return tuple(slice(int(low), int(max(low, high))) for low, high in bounds)


def get_box_start(box: Box) -> np.ndarray:
    return np.array([axis_slice.start for axis_slice in box])


def get_box_stop(box: Box) -> np.ndarray:
    return np.array([axis_slice.stop for axis_slice in box])


def get_box_shape(box: Box) -> tuple[int, ...]:
    return tuple(axis_slice.stop - axis_slice.start for axis_slice in box)


def merge_boxes(first: Box, second: Box) -> Box:
    if 0 in get_box_shape(first):
        return second
    if 0 in get_box_shape(second):
        return first
    return create_box(
        np.minimum(get_box_start(first), get_box_start(second)),
        np.maximum(get_box_stop(first), get_box_stop(second)),
    )


def intersect_boxes(first: Box, second: Box) -> Box:
    return create_box(
        np.maximum(get_box_start(first), get_box_start(second)),
        np.minimum(get_box_stop(first), get_box_stop(second)),
    )


def pad_box(box: Box, margin: int | np.ndarray, shape: tuple[int, ...]) -> Box:
    """Return `box` extended by `margin` voxels on each side, clipped to an array of `shape`."""
    return create_box(
        np.maximum(get_box_start(box) - margin, 0), np.minimum(get_box_stop(box) + margin, shape)
    )


def get_relative_box(inner: Box, outer: Box) -> Box:
    """Return `inner` as indices into an array that holds only `outer`."""
    return create_box(get_box_start(inner) - get_box_start(outer), get_box_stop(inner) - get_box_start(outer))


@dataclass(frozen=True, eq=False)
class Grid:
    """The geometry of a 3D image.

    Parameters
    ----------
    shape : tuple of int
        The voxel count along each of the three axes.
    affine : numpy.ndarray
        The 4×4 transform from voxel indices to RAS millimetres. An integer index is a voxel's centre.

    Raises
    ------
    InputError
        If an axis is empty, or `affine` is singular or not finite.
    """

    shape: tuple[int, ...]
    affine: np.ndarray

    def __post_init__(self) -> None:
        affine = np.array(self.affine, dtype=float)
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"an image needs three non-empty dimensions, not {tuple(self.shape)}")
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-9:
            raise InputError(
                f"the voxel size or orientation is zero or not a number: affine {affine.round(4).tolist()}"
            )
        affine.flags.writeable = False
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "affine", affine)

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @cached_property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def size_mm(self) -> np.ndarray:
        return self.spacing_mm * self.shape

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine))) / 1000

    @property
    def box(self) -> Box:
        return create_box((0, 0, 0), self.shape)

    @property
    def centre_mm(self) -> np.ndarray:
        return self.to_world((np.array(self.shape) - 1) / 2)

    @property
    def corners_mm(self) -> np.ndarray:
        """The eight outer corners, half a voxel beyond the outermost centres."""
        return self.to_world(list(product(*((-0.5, size - 0.5) for size in self.shape))))

    @cached_property
    def anatomical_axes(self) -> tuple[int, ...]:
        """The voxel axes that run most nearly left-right, back-front and foot-head."""
        cosines = np.abs(self.affine[:3, :3] / self.spacing_mm)
        return max(permutations(range(3)), key=lambda axes: cosines[range(3), axes].sum())

    def to_world(self, index: ArrayLike) -> np.ndarray:
        """Return the RAS millimetres of (..., 3) voxel indices, which may be fractional."""
        return np.asarray(index, dtype=float) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points_mm: ArrayLike) -> np.ndarray:
        """Return the fractional voxel indices of (..., 3) RAS points."""
        return np.asarray(points_mm, dtype=float) @ self.inverse[:3, :3].T + self.inverse[:3, 3]

    def to_nearest_index(self, points_mm: ArrayLike) -> np.ndarray:
        """Return the index of the voxel that contains each point. It may be outside the grid."""
        return np.floor(self.to_index(points_mm) + 0.5).astype(np.int64)

    def contains(self, points_mm: ArrayLike) -> np.ndarray:
        index = self.to_index(points_mm)
        return np.all((index >= -0.5) & (index < np.array(self.shape) - 0.5), axis=-1)

    def get_bounding_box(self, points_mm: ArrayLike, margin_mm: float = 0.0) -> Box:
        """Return the smallest box with every voxel within `margin_mm` of `points_mm`, clipped to the grid."""
        index = self.to_index(points_mm).reshape(-1, 3)
        margin_voxels = margin_mm * np.linalg.norm(self.inverse[:3, :3], axis=1)
        start = np.floor(index.min(axis=0) - margin_voxels + 0.5)
        stop = np.floor(index.max(axis=0) + margin_voxels + 0.5) + 1
        return create_box(np.clip(start, 0, self.shape), np.clip(stop, 0, self.shape))

    def crop(self, box: Box) -> Grid:
        """Return the grid of the voxels in the non-empty `box`, with their positions unchanged."""
        affine = self.affine.copy()
        affine[:3, 3] = self.to_world(get_box_start(box))
        return Grid(get_box_shape(box), affine)

    def rescale(self, steps: ArrayLike, shape: ArrayLike) -> Grid:
        """Return a grid of `shape` from the same outer corner, with voxels `steps` times as long."""
        scaling = np.diag(np.r_[np.broadcast_to(steps, 3), 1.0])
        scaling[:3, 3] = (scaling.diagonal()[:3] - 1) / 2
        return Grid(tuple(np.asarray(shape)), self.affine @ scaling)

    def matches(self, other: Grid) -> bool:
        """Return whether both have the same voxels in the same order."""
        if other is self:
            return True
        if self.shape != other.shape:
            return False
        offset = self.to_index(other.corners_mm) - self.to_index(self.corners_mm)
        return bool(np.abs(offset).max() < _TOLERANCE_VOXELS)

    def shares_lattice(self, other: Grid) -> bool:
        """Return whether `other`'s voxels coincide with ours, in whatever axis order and extent."""
        steps = np.round((self.inverse @ other.affine)[:3, :3])
        if not np.array_equal(steps @ steps.T, np.eye(3)):
            return False
        corners = other.to_index(other.corners_mm)
        origin = np.round(self.to_index(other.affine[:3, 3]))
        offset = self.to_index(other.corners_mm) - (corners @ steps.T + origin)
        return bool(np.abs(offset).max() < _TOLERANCE_VOXELS)

    def overlaps(self, other: Grid) -> bool:
        return all(
            0 not in get_box_shape(a.get_bounding_box(b.corners_mm))
            for a, b in ((self, other), (other, self))
        )
