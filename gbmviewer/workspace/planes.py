"""The three viewing planes. They follow the base image's axes, so a displayed slice is a voxel slice."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gbmviewer.core.grid import Grid
from gbmviewer.core.plane import Plane

Orientation = Literal["axial", "coronal", "sagittal"]
ORIENTATIONS: tuple[Orientation, ...] = ("axial", "coronal", "sagittal")

# The RAS axes that point left on screen, up, and through the screen, in radiological convention.
_AXES: dict[Orientation, tuple[int, int, int]] = {
    "axial": (0, 1, 2),
    "coronal": (0, 2, 1),
    "sagittal": (1, 2, 0),
}
_LETTERS = ("RL", "AP", "SI")
_MAX_RASTER_SIZE, _LOW_RESOLUTION_RASTER_SIZE = 1024, 300


def get_orientation_labels(orientation: Orientation) -> tuple[str, str, str, str]:
    """Return the letters for the left, right, top and bottom edges."""
    horizontal, vertical = (_LETTERS[axis] for axis in _AXES[orientation][:2])
    return horizontal[0], horizontal[1], vertical[0], vertical[1]


def choose_scale_bar_mm(max_length_mm: float) -> float:
    """Return the largest 1, 2 or 5 times a power of ten that does not exceed `max_length_mm`."""
    decade = 10.0 ** np.floor(np.log10(max_length_mm))
    return float(max(step * decade for step in (1, 2, 5) if step * decade <= max_length_mm * 1.001))


@dataclass(frozen=True, eq=False)
class ViewFrame:
    """`grid` is the base image's grid, orthogonalised and reoriented as closely as possible to RAS."""

    grid: Grid

    @classmethod
    def from_grid(cls, base: Grid) -> ViewFrame:
        directions, upper_triangle = np.linalg.qr(base.affine[:3, :3])
        steps = (directions * np.diag(upper_triangle))[:, base.anatomical_axes]
        steps *= np.where(np.diag(steps) < 0, -1, 1)
        affine = np.eye(4)
        affine[:3] = np.column_stack([steps, base.affine[:3, 3]])
        corners = Grid((1, 1, 1), affine).to_index(base.corners_mm)
        start, stop = np.round(corners.min(axis=0) + 0.5), np.round(corners.max(axis=0) + 0.5)
        affine[:3, 3] += steps @ start
        return cls(Grid(tuple(stop - start), affine))

    def _get_direction(self, axis: int) -> np.ndarray:
        return self.grid.affine[:3, axis] / self.grid.spacing_mm[axis]

    @property
    def native_orientation(self) -> Orientation:
        """The acquisition plane if the slices are thick, and otherwise axial."""
        thickness_mm = {name: self.grid.spacing_mm[axes[2]] for name, axes in _AXES.items()}
        thickest = max(thickness_mm, key=lambda name: thickness_mm[name])
        return thickest if thickness_mm[thickest] > 2 * thickness_mm["axial"] else "axial"

    def snap_to_voxel(self, point_mm: np.ndarray) -> np.ndarray:
        """Return the nearest voxel centre inside the image."""
        return self.grid.to_world(
            np.clip(self.grid.to_nearest_index(point_mm), 0, np.array(self.grid.shape) - 1)
        )

    def get_plane(self, orientation: Orientation, cursor_mm: np.ndarray) -> Plane:
        horizontal, vertical, normal_axis = _AXES[orientation]
        normal = self._get_direction(normal_axis)
        thickness_mm = float(self.grid.spacing_mm[normal_axis])
        return Plane(
            -self._get_direction(horizontal),
            self._get_direction(vertical),
            normal,
            float(cursor_mm @ normal),
            thickness_mm,
        )

    def get_slice_number(self, orientation: Orientation, cursor_mm: np.ndarray) -> tuple[int, int]:
        """Return the 1-based slice number and the slice count."""
        normal_axis = _AXES[orientation][2]
        return int(self.grid.to_nearest_index(cursor_mm)[normal_axis]) + 1, self.grid.shape[normal_axis]

    def get_title(self, orientation: Orientation) -> str:
        """Return the plane's name, with its obliquity to the scanner axes if there is any."""
        normal_axis = _AXES[orientation][2]
        tilt_degrees = round(np.degrees(np.arccos(min(1.0, self._get_direction(normal_axis)[normal_axis]))))
        return orientation.capitalize() + (f", oblique {tilt_degrees}°" if tilt_degrees else "")

    def get_raster(
        self, orientation: Orientation, cursor_mm: np.ndarray, pixel_mm: float, low_resolution: bool
    ) -> Grid:
        """Return the slice's pixel grid, from its lower left, with an integer number of pixels per voxel.

        With `low_resolution`, a large slice is subsampled instead.
        """
        plane = self.get_plane(orientation, cursor_mm)
        axes = list(_AXES[orientation][:2])
        voxel_counts, spacing_mm = np.array(self.grid.shape)[axes], self.grid.spacing_mm[axes]
        pixels_per_voxel = np.clip(
            np.round(spacing_mm / pixel_mm), 1, np.maximum(1, _MAX_RASTER_SIZE // voxel_counts)
        )
        pixel_counts = np.minimum(
            voxel_counts * pixels_per_voxel, _LOW_RESOLUTION_RASTER_SIZE if low_resolution else np.inf
        )
        pitch_mm = spacing_mm * voxel_counts / pixel_counts
        origin_mm = plane.to_world(plane.to_plane(self.grid.corners_mm).min(axis=0) + pitch_mm / 2)
        affine = np.eye(4)
        affine[:3] = np.column_stack(
            [plane.right * pitch_mm[0], plane.up * pitch_mm[1], plane.normal, origin_mm]
        )
        return Grid((*pixel_counts, 1), affine)
