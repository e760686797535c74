"""The geometry of the frames of DICOM images and segmentations."""

from dataclasses import dataclass

import numpy as np
from pydicom.dataset import Dataset

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.io.dicom.stack import LPS_SIGNS

# Scanners round positions, some to a tenth of a millimetre.
LATTICE_TOLERANCE_VOXELS = 0.2

# A file of a few kilobytes can place two contours any distance apart. This is a whole-body CT.
MAX_SPAN_VOXELS = 250_000_000

_PARALLEL_COSINE = 0.9999


@dataclass(frozen=True, eq=False)
class Plane:
    """One frame in RAS mm: its first pixel's centre, and the (2, 3) steps to the next column and row."""

    origin: np.ndarray
    steps: np.ndarray

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.steps)
        return normal / np.linalg.norm(normal)

    def to_world(self, pixels: np.ndarray) -> np.ndarray:
        return self.origin + pixels @ self.steps


def get_frame_groups(dataset: Dataset) -> list[Dataset]:
    """Return the functional groups of each frame. A classic image is one frame with none."""
    return list(dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()])


def get_frame_item(dataset: Dataset, groups: Dataset, sequence: str) -> Dataset:
    """Return the item of `sequence` in the frame's `groups`, else in the shared groups, else `dataset`."""
    for group in (groups, *dataset.get("SharedFunctionalGroupsSequence", ())):
        if group.get(sequence):
            return group[sequence][0]
    return dataset


def get_frame_plane(dataset: Dataset, groups: Dataset) -> Plane | None:
    """Return the frame's plane, or None if its position, orientation or pixel spacing is invalid."""
    try:
        position = get_frame_item(dataset, groups, "PlanePositionSequence").ImagePositionPatient
        cosines = get_frame_item(dataset, groups, "PlaneOrientationSequence").ImageOrientationPatient
        row_mm, column_mm = get_frame_item(dataset, groups, "PixelMeasuresSequence").PixelSpacing
        origin = np.array(position, float).reshape(3) * LPS_SIGNS
        steps = np.array(cosines, float).reshape(2, 3) * LPS_SIGNS * [[float(column_mm)], [float(row_mm)]]
    except (AttributeError, TypeError, ValueError):
        return None
    is_valid = np.isfinite([origin, *steps]).all() and np.cross(*steps).any()
    return Plane(origin, steps) if is_valid else None


def reorder_to_frames(grid: Grid, steps: np.ndarray) -> Grid | None:
    """Return `grid` with its first two axes along `steps`, or None if no axes are parallel to them.

    Slices ascend along the frames' normal.
    """
    directions = grid.affine[:3, :3] / grid.spacing_mm
    cosines = steps / np.linalg.norm(steps, axis=1, keepdims=True) @ directions
    axes = np.abs(cosines).argmax(axis=1).tolist()
    if axes[0] == axes[1] or np.abs(cosines).max(axis=1).min() < _PARALLEL_COSINE:
        return None
    axes.append(3 - sum(axes))
    signs = np.sign(np.sum([*steps, np.cross(*steps)] * directions.T[axes], axis=1))
    shape = np.array(grid.shape)[axes]
    reorder = np.diag([0.0, 0, 0, 1])
    reorder[axes, range(3)] = signs
    reorder[axes, 3] = np.where(signs < 0, shape - 1, 0)
    return Grid(tuple(shape), grid.affine @ reorder)


def create_lattice_grid(affine: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Grid:
    """Return the grid from `start` to `stop` of the unbounded lattice `affine`, within the size limit."""
    if np.prod(stop - start, dtype=float) > MAX_SPAN_VOXELS:
        raise InputError(
            f"the ROIs span more than {MAX_SPAN_VOXELS:,} voxels. Export fewer ROIs, or check the file."
        )
    shifted = affine.copy()
    shifted[:3, 3] += affine[:3, :3] @ start
    return Grid(tuple(stop - start), shifted)
