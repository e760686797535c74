"""The voxels under a drawn line, and their intensities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.segmentation.proposal import Line
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid, get_box_start
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume

MIN_LENGTH_MM = 2.0
MIN_VOXEL_COUNT = 3
STROKE_RADIUS_MM = 1.5

# A line that only touches a voxel's edge does not pass through it; without this, rounding would decide.
_TOLERANCE_VOXELS = 1e-4


@dataclass(frozen=True, eq=False)
class Profile:
    """The measured voxels under a line, each once, from its start to its end."""

    distance_mm: np.ndarray
    """From the start to the middle of the line's path through each voxel."""
    values: np.ndarray
    indices: np.ndarray
    """Of each voxel, as (n, 3)."""


def trace_line(grid: Grid, line: Line) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 3) indices of the voxels that `line` passes through, and their distances in mm."""
    start, end = grid.to_index([line.start_mm, line.end_mm])
    crossings = [np.array([0.0, 1.0])]
    for first, last, size in zip(start, end, grid.shape, strict=True):
        faces = np.arange(size + 1) - 0.5
        is_crossed = (faces > min(first, last)) & (faces < max(first, last))
        if abs(last - first) > _TOLERANCE_VOXELS:
            crossings.append((faces[is_crossed] - first) / (last - first))
    fractions = np.sort(np.concatenate(crossings))
    midpoints = (fractions[:-1] + fractions[1:]) / 2
    midpoints = midpoints[
        np.diff(fractions) * max(float(np.linalg.norm(end - start)), 1.0) > _TOLERANCE_VOXELS
    ]
    indices = np.floor(start + midpoints[:, None] * (end - start) + (0.5 + _TOLERANCE_VOXELS)).astype(
        np.int64
    )
    is_valid = np.all((indices >= 0) & (indices < grid.shape), axis=1)
    is_valid[1:] &= np.any(indices[1:] != indices[:-1], axis=1)
    return indices[is_valid], midpoints[is_valid] * line.length_mm


def sample_along_line(values: np.ndarray, grid: Grid, line: Line) -> np.ndarray:
    """Return the elements of `values`, an array on `grid`, that `line` passes through."""
    return values[tuple(trace_line(grid, line)[0].T)]


def intersects_line(mask: Mask, line: Line) -> bool:
    return bool(mask and sample_along_line(mask.voxels, mask.grid.crop(mask.box), line).any())


def compute_line_distance_mm(points_mm: np.ndarray, lines: Sequence[Line]) -> np.ndarray:
    """Return the distance from each of the (n, 3) points to the nearest of `lines`."""
    distance_mm = np.full(len(points_mm), np.inf)
    for line in lines:
        offsets, span = points_mm - line.start_mm, line.end_mm - line.start_mm
        fraction = np.clip(offsets @ span / max(span @ span, 1e-9), 0, 1)
        distance_mm = np.minimum(distance_mm, np.linalg.norm(offsets - fraction[:, None] * span, axis=1))
    return distance_mm


def rasterize_stroke(grid: Grid, line: Line, radius_mm: float = STROKE_RADIUS_MM) -> Mask:
    """Return the voxels that `line` passes through, and those whose centres are within `radius_mm` of it."""
    indices, _ = trace_line(grid, line)
    if not len(indices):
        return Mask.empty(grid)
    box = grid.get_bounding_box(grid.to_world(indices), radius_mm + float(grid.spacing_mm.max()))
    cropped = grid.crop(box)
    points_mm = cropped.to_world(np.indices(cropped.shape).reshape(3, -1).T)
    voxels = (compute_line_distance_mm(points_mm, [line]) <= radius_mm).reshape(cropped.shape)
    voxels[tuple((indices - get_box_start(box)).T)] = True
    return Mask.of(grid, voxels, box)


def sample_profile(image: Volume, line: Line) -> Profile:
    """Return the intensities under a line that can seed a segmentation.

    Raises
    ------
    InputError
        If an end is outside the image, or the line is too short or has no contrast along it.
    """
    if not image.grid.contains([line.start_mm, line.end_mm]).all():
        raise InputError("An end of the line is outside the image. Keep both ends on the image.")
    indices, distance_mm = trace_line(image.grid, line)
    if line.length_mm < MIN_LENGTH_MM or len(indices) < MIN_VOXEL_COUNT:
        raise InputError(
            f"The line is too short: it spans {line.length_mm:.1f} mm and {len(indices)} voxels. "
            "Draw it from inside the tumour to well outside its edge."
        )
    values = image.get_frame(0).data[tuple(indices.T)].astype(float)
    is_measured = np.isfinite(values)
    if not is_measured.any() or np.ptp(values[is_measured]) == 0:
        raise InputError(
            "There is no contrast along the line. Draw it from inside the tumour, across its bright edge, "
            "into darker tissue."
        )
    return Profile(distance_mm[is_measured], values[is_measured], indices[is_measured])


def compute_otsu_threshold(values: np.ndarray) -> float:
    """Return the maximum of the darker class, for the split of most between-class variance (Otsu, 1979).

    Every split is searched; there is no histogram. `values` must not all be equal.
    """
    levels, counts = np.unique(values, return_counts=True)
    count_below = np.cumsum(counts)[:-1]
    moment = np.cumsum(counts * (levels - values.mean()))[:-1]
    return float(levels[np.argmax(moment**2 / (count_below * (values.size - count_below)))])
