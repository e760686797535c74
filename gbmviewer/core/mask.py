"""A binary mask, stored as its bounding box so that its cost depends on the lesion, not the image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gbmviewer.core.grid import (
    EMPTY_BOX,
    Box,
    Grid,
    create_box,
    get_box_shape,
    get_box_start,
    get_relative_box,
    intersect_boxes,
    merge_boxes,
    pad_box,
)
from gbmviewer.core.volume import compute_content_hash


def find_bounding_box(voxels: np.ndarray) -> Box:
    """Return the smallest box that holds every non-zero element of a 3D array."""
    columns = np.asarray(voxels.any(axis=2))
    if not columns.any():
        return EMPTY_BOX
    first, second = np.flatnonzero(columns.any(axis=1)), np.flatnonzero(columns.any(axis=0))
    third = np.flatnonzero(voxels[first[0] : first[-1] + 1, second[0] : second[-1] + 1].any(axis=(0, 1)))
    return create_box((first[0], second[0], third[0]), (first[-1] + 1, second[-1] + 1, third[-1] + 1))


@dataclass(frozen=True, eq=False)
class Mask:
    """An immutable set of voxels. Create one with `Mask.of`.

    Masks on the same grid combine with `|`, `&`, `-` and `^`. An empty mask is false.

    Attributes
    ----------
    grid : Grid
        The geometry of the whole image.
    box : tuple of slice
        The bounding box on `grid`.
    voxels : numpy.ndarray
        The read-only boolean content of `box`.
    count : int
        The number of voxels.
    volume_ml : float
        The volume in ml.
    """

    grid: Grid
    box: Box
    voxels: np.ndarray

    @classmethod
    def of(cls, grid: Grid, voxels: np.ndarray, box: Box | None = None) -> Mask:
        """Create a mask from an array.

        Parameters
        ----------
        grid : Grid
            The geometry of the whole image.
        voxels : numpy.ndarray
            Non-zero inside the mask, with the shape of `box`.
        box : tuple of slice, optional
            The part of `grid` that `voxels` covers; by default all of it.

        Returns
        -------
        Mask =
        """
        box = grid.box if box is None else box
        if voxels.shape != get_box_shape(box):
            raise ValueError(f"voxels of shape {voxels.shape} do not fill a box of {get_box_shape(box)}")
        bounding_box = find_bounding_box(voxels)
        cropped = np.array(voxels[bounding_box], dtype=bool, order="F")
        cropped.flags.writeable = False
        start = get_box_start(box) + get_box_start(bounding_box)
        return cls(grid, create_box(start, start + cropped.shape) if cropped.size else EMPTY_BOX, cropped)

    @classmethod
    def empty(cls, grid: Grid) -> Mask:
        return cls.of(grid, np.zeros((0, 0, 0), bool), EMPTY_BOX)

    def __bool__(self) -> bool:
        return self.voxels.size > 0

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.voxels))

    @property
    def volume_ml(self) -> float:
        return self.count * self.grid.voxel_ml

    @cached_property
    def hash(self) -> str:
        return compute_content_hash(self.grid, get_box_start(self.box), self.voxels)

    def get_points_mm(self) -> np.ndarray:
        """Return the centre of every voxel, as (n, 3)."""
        return self.grid.to_world(np.argwhere(self.voxels) + get_box_start(self.box))

    def centre_mm(self) -> np.ndarray:
        """Return the centroid of a non-empty mask.

        Returns
        -------
        numpy.ndarray
            The (3,) RAS point in mm.
        """
        profiles = [self.voxels.sum(axis=other_axes) for other_axes in ((1, 2), (0, 2), (0, 1))]
        mean = [np.average(np.arange(len(counts)), weights=counts) for counts in profiles]
        return self.grid.to_world(get_box_start(self.box) + mean)

    def contains(self, point_mm: ArrayLike) -> bool:
        index = self.grid.to_nearest_index(point_mm)
        return bool(self.crop(create_box(index, index + 1)).any())

    def crop(self, box: Box) -> np.ndarray:
        """Return a new boolean array of `box`, which may extend beyond the mask."""
        voxels = np.zeros(get_box_shape(box), bool, order="F")
        overlap = intersect_boxes(box, self.box)
        if 0 not in get_box_shape(overlap):
            voxels[get_relative_box(overlap, box)] = self.voxels[get_relative_box(overlap, self.box)]
        return voxels

    def full(self) -> np.ndarray:
        """Return the mask as an array.

        Returns
        -------
        numpy.ndarray
            A new boolean array of shape `grid.shape`.
        """
        return self.crop(self.grid.box)

    def get_padded_box(self, margin_mm: float) -> Box:
        """Return the box of a non-empty mask with at least `margin_mm` around it, clipped to the grid."""
        margin_voxels = np.ceil(margin_mm / self.grid.spacing_mm).astype(int)
        return pad_box(self.box, margin_voxels, self.grid.shape)

    def __or__(self, other: Mask) -> Mask:
        return self._combine(other, np.logical_or, merge_boxes(self.box, other.box))

    def __xor__(self, other: Mask) -> Mask:
        return self._combine(other, np.logical_xor, merge_boxes(self.box, other.box))

    def __and__(self, other: Mask) -> Mask:
        return self._combine(other, np.logical_and, intersect_boxes(self.box, other.box))

    def __sub__(self, other: Mask) -> Mask:
        return self._combine(other, np.greater, self.box)

    def _combine(self, other: Mask, operation: Callable[..., np.ndarray], box: Box) -> Mask:
        if not self.grid.matches(other.grid):
            raise ValueError(f"the masks are on different grids: {self.grid} and {other.grid}")
        return Mask.of(self.grid, operation(self.crop(box), other.crop(box)), box)
