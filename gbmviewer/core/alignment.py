"""Registration results, stored beside an image. The stored voxels are never rewritten."""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from gbmviewer.core.grid import Grid
from gbmviewer.core.volume import Volume

AlignmentStatus = Literal["proposed", "accepted", "rejected", "failed", "verified", "unverified"]
"""An image supplied as registered is "verified" if registration confirms it, else "unverified"."""
Matrix = tuple[tuple[float, ...], ...]


def to_matrix(affine: ArrayLike) -> Matrix:
    return tuple(map(tuple, np.asarray(affine, float).tolist()))


def transform_grid(grid: Grid, rigid: ArrayLike) -> Grid:
    """Return `grid` with its affine left-multiplied by the 4×4 RAS transform `rigid`."""
    return Grid(grid.shape, np.asarray(rigid) @ grid.affine)


def transform_points(points_mm: ArrayLike, rigid: ArrayLike) -> np.ndarray:
    matrix = np.asarray(rigid)
    return np.asarray(points_mm, float) @ matrix[:3, :3].T + matrix[:3, 3]


def create_rigid_transform(shift_mm: ArrayLike, degrees: ArrayLike, centre_mm: ArrayLike) -> np.ndarray:
    """Return the 4×4 rotation by `degrees` about R, A and S through `centre_mm`, followed by `shift_mm`."""
    from scipy.spatial.transform import Rotation  # slow to import, and few runs need it

    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    matrix[:3, 3] = np.add(centre_mm, shift_mm) - matrix[:3, :3] @ np.asarray(centre_mm)
    return matrix


def compute_spline_basis(index: np.ndarray, size: int, knot_count: int) -> np.ndarray:
    """Return the (n, `knot_count`) cubic B-spline weights at voxel `index` of an axis of `size` voxels."""
    position = np.clip((index + 0.5) / size, 0, 1) * (knot_count - 3) + 1
    distance = np.abs(position[:, None] - np.arange(knot_count))
    return (np.clip(2 - distance, 0, None) ** 3 - 4 * np.clip(1 - distance, 0, None) ** 3) / 6


def multiply_along_axes(values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    """Multiply each of the last three axes by its (new, old) matrix."""
    for matrix in matrices:
        values = np.tensordot(values, matrix, axes=(-3, 1))
    return values


@dataclass(frozen=True)
class BSplineTransform:
    """A smooth distortion of an image, as cubic B-splines that span its own grid.

    The tissue of a voxel was recorded displaced by `compute_shifts_mm` along the voxel axes `axes`.
    """

    axes: tuple[int, ...]
    knots: tuple[int, ...]
    packed: str
    """The coefficients in mm, as float16 in base 64, which keeps a manifest short."""

    def __post_init__(self) -> None:
        if not (set(self.axes) <= {0, 1, 2} and len(self.knots) == 3 and min(self.knots) > 3):
            raise ValueError(
                f"axes must be in 0-2, and knots three counts above 3; got {self.axes} and {self.knots}"
            )
        if not np.isfinite(self.coefficients_mm).all():
            raise ValueError("packed must hold finite coefficients")

    @classmethod
    def from_coefficients(cls, axes: tuple[int, ...], coefficients_mm: np.ndarray) -> BSplineTransform:
        packed = base64.b64encode(coefficients_mm.astype("<f2").tobytes()).decode()
        return cls(axes, coefficients_mm.shape[1:], packed)

    @property
    def coefficients_mm(self) -> np.ndarray:
        values = np.frombuffer(base64.b64decode(self.packed), "<f2")
        return values.astype(np.float32).reshape(len(self.axes), *self.knots)

    def compute_shifts_mm(self, grid: Grid) -> np.ndarray:
        """Return the displacement of every voxel of `grid`, as (axes, *shape)."""
        bases = [
            compute_spline_basis(np.arange(size), size, knots).astype(np.float32)
            for size, knots in zip(grid.shape, self.knots, strict=True)
        ]
        return multiply_along_axes(self.coefficients_mm, bases)

    def unwarp(self, volume: Volume) -> np.ndarray:
        """Return `volume`'s undistorted voxels by nearest-neighbour sampling, which preserves the values."""
        grid = volume.grid
        index = list(np.indices(grid.shape, sparse=True))
        for axis, shift_mm in zip(self.axes, self.compute_shifts_mm(grid), strict=True):
            steps = np.rint(shift_mm / grid.spacing_mm[axis]).astype(np.int32)
            index[axis] = np.clip(index[axis] + steps, 0, grid.shape[axis] - 1)
        return volume.data[tuple(index)]


@dataclass(frozen=True)
class Alignment:
    """The registration of an image to its reference: undo `warp`, if any, and then apply `rigid`."""

    rigid: Matrix
    """4×4, from the image's scanner RAS millimetres to the reference's."""
    reference: str = ""
    """The reference's role."""
    reference_hash: str = ""
    quality: float = 0.0
    """From 0 to 1: the weighted fraction of head regions that are locally optimal."""
    status: AlignmentStatus = "proposed"
    warp: BSplineTransform | None = None
    by_hand: bool = False
    problem: str = ""
    """Why it failed, or could not be verified."""
    is_mirrored: bool = False
    """Whether it failed because the image matches better with left and right swapped."""

    def __post_init__(self) -> None:
        rigid = np.array(self.rigid, float)
        if not (
            rigid.shape == (4, 4)
            and np.isfinite(rigid).all()
            # Not allclose, which would be most of the time that a worklist takes.
            and math.dist(self.rigid[3], (0, 0, 0, 1)) < 1e-5
            and abs(rigid[:3, :3] @ rigid[:3, :3].T - np.eye(3)).max() < 1.1e-4
            and np.linalg.det(rigid) > 0
            and math.isfinite(self.quality)
        ):
            raise ValueError(
                f"rigid must be a finite 4×4 rotation and translation, and quality finite; "
                f"got {rigid.tolist()} and {self.quality}"
            )

    @property
    def is_usable(self) -> bool:
        """Whether it is applied to the image. With any other status it is only a record."""
        return self.status in ("proposed", "accepted")

    @property
    def is_manual(self) -> bool:
        """Whether the user adjusted, accepted or rejected it."""
        return self.by_hand or self.status in ("accepted", "rejected")

    @property
    def hash(self) -> str:
        """A hash of the applied transform alone, so that accepting a proposal makes no result stale."""
        if not self.is_usable:
            return ""
        # Projects store this hash, so the text must not follow renamed classes or fields.
        warp = self.warp
        warp_text = f"Warp(axes={warp.axes}, knots={warp.knots}, packed='{warp.packed}')" if warp else "None"
        return xxhash.xxh3_64_hexdigest(f"({self.rigid}, {warp_text})".encode())

    def invert(self) -> Alignment:
        """Return the inverse rigid transform, without any warp."""
        return replace(self, rigid=to_matrix(np.linalg.inv(self.rigid)), warp=None)

    def get_source_indices(self, grid: Grid) -> np.ndarray:
        """Return, for each voxel of the registered image, the flat index of its voxel in the stored one."""
        flat_indices = np.arange(np.prod(grid.shape), dtype=np.int32).reshape(grid.shape)
        return self.transform_volume(Volume(flat_indices, grid)).data

    def transform_volume(self, volume: Volume) -> Volume:
        """Return `volume` unwarped and with its grid transformed; unchanged unless `is_usable`."""
        if not self.is_usable:
            return volume
        data = self.warp.unwarp(volume) if self.warp else volume.data
        return replace(volume, data=data, grid=transform_grid(volume.grid, self.rigid))


IDENTITY_ALIGNMENT = Alignment(to_matrix(np.eye(4)))
