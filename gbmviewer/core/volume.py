"""An image on its own grid."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from gbmviewer.core.fids import Fids
from gbmviewer.core.grid import Grid

_SAMPLE_VOXELS = 300_000


def compute_content_hash(grid: Grid, *arrays: np.ndarray) -> str:
    """Hash `arrays` with their `grid`. The affine is hashed as float32, the precision of a NIfTI header."""
    digest = xxhash.xxh3_128(repr(grid.shape).encode() + (grid.affine.astype("<f4") + 0.0).tobytes())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.ravel(order="F").view(np.uint8).data)
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Volume:
    """A read-only image on a grid.

    Parameters
    ----------
    data : numpy.ndarray
        Of shape `grid.shape`, optionally with frames on a fourth axis. NaN means not measured.
    grid : Grid
        The voxel geometry, in RAS mm.
    unit : str
        The unit of `data`.
    frame_seconds : float, optional
        The time between frames, in s.
    synthetic : bool
        Whether the image is simulated. Results and exports inherit this flag.
    fids : Fids, optional
        Raw spectroscopy, of which `data` is the preview image. A copy with other `data` drops it.
    """

    data: np.ndarray
    grid: Grid
    unit: str = ""
    frame_seconds: float | None = None
    synthetic: bool = False
    fids: Fids | None = None

    def __post_init__(self) -> None:
        if self.data.shape[:3] != self.grid.shape or self.data.ndim > 4:
            raise ValueError(f"data of shape {self.data.shape} does not fit a grid of {self.grid.shape}")
        # NIfTI's and VTK's memory order, so that neither reading nor slicing has to copy.
        data = np.asfortranarray(self.data).view()
        data.flags.writeable = False
        object.__setattr__(self, "data", data)
        if self.fids and not np.may_share_memory(data, self.fids.image):
            object.__setattr__(self, "fids", None)

    @classmethod
    def from_fids(cls, fids: Fids, grid: Grid, synthetic: bool = False) -> Volume:
        return cls(fids.image, grid, synthetic=synthetic, fids=fids)

    @property
    def frame_count(self) -> int:
        return self.data.shape[3] if self.data.ndim == 4 else 1

    def get_frame(self, index: int) -> Volume:
        return replace(self, data=self.data[..., index]) if self.data.ndim == 4 else self

    @cached_property
    def hash(self) -> str:
        return compute_content_hash(self.grid, *(self.fids.get_hash_inputs() if self.fids else (self.data,)))

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any voxel was not measured."""
        return self.data.dtype.kind == "f" and bool(np.isnan(self.data.min()))

    @cached_property
    def sample(self) -> np.ndarray:
        """Finite values from an even lattice through the volume, for histograms and robust ranges."""
        step = max(1, round((self.data.size / _SAMPLE_VOXELS) ** (1 / 3)))
        values = self.data[::step, ::step, ::step].astype(np.float32).ravel(order="K")
        return values[np.isfinite(values)]

    def get_value_at(self, point_mm: ArrayLike) -> float:
        """Return the value of the voxel that holds the point; NaN outside the image."""
        if not self.grid.contains(point_mm):
            return float("nan")
        return float(self.get_frame(0).data[tuple(self.grid.to_nearest_index(point_mm))])
