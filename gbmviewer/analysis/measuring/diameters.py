"""A lesion's longest axial diameter and its longest perpendicular, both lying wholly inside it.

The lesion's edge runs halfway between voxel centres inside and outside, so ten 1 mm voxels span 10 mm.
"""

import numpy as np
from numba import njit

from gbmviewer.core.grid import get_box_start
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Diameters, create_segment

_EDGE_LEVEL = 0.5 - 1e-6
_CHECKS_PER_VOXEL = 3
_STEP_VOXELS = 0.02
_BISECTION_COUNT = 20


@njit(cache=True, nogil=True)
def _is_inside(section: np.ndarray, x: float, y: float) -> bool:
    """Return whether the bilinear interpolant at (x, y) reaches 0.5. `section` has a border of zeros."""
    i, j = int(x), int(y)
    s, t = x - i, y - j
    value = (1 - s) * ((1 - t) * section[i, j] + t * section[i, j + 1])
    return value + s * ((1 - t) * section[i + 1, j] + t * section[i + 1, j + 1]) >= _EDGE_LEVEL


@njit(cache=True, nogil=True)
def _find_longest_chord(
    section: np.ndarray, edge: np.ndarray, edge_mm: np.ndarray, min_length_mm: float
) -> tuple[float, int, int]:
    best_squared, endpoints = min_length_mm**2, (-1, -1)
    for first in range(len(edge)):
        for second in range(len(edge) - 1, first, -1):
            squared = (edge_mm[second, 0] - edge_mm[first, 0]) ** 2 + (
                edge_mm[second, 1] - edge_mm[first, 1]
            ) ** 2
            if squared <= best_squared:
                continue
            x, y = edge[first, 0], edge[first, 1]
            dx, dy = edge[second, 0] - x, edge[second, 1] - y
            steps = int(_CHECKS_PER_VOXEL * max(abs(dx), abs(dy))) + 2
            # Test the midpoint first: in a ring, most chords fail there.
            is_inside, step = _is_inside(section, x + dx / 2, y + dy / 2), 1
            while is_inside and step < steps:
                is_inside = _is_inside(section, x + dx * step / steps, y + dy * step / steps)
                step += 1
            if is_inside:
                best_squared, endpoints = squared, (first, second)
    return np.sqrt(best_squared), endpoints[0], endpoints[1]


@njit(cache=True, nogil=True)
def _count_steps_inside(section: np.ndarray, origins: np.ndarray, dx: float, dy: float) -> np.ndarray:
    """Return the number of steps of (dx, dy) from each of `origins` that stay inside `section`."""
    steps = np.zeros(len(origins))
    for index in range(len(origins)):
        x, y, count, stride = origins[index, 0], origins[index, 1], 0.0, 1.0
        while _is_inside(section, x + (count + 1) * dx, y + (count + 1) * dy):
            count += 1
        for _ in range(_BISECTION_COUNT):
            stride /= 2
            if _is_inside(section, x + (count + stride) * dx, y + (count + stride) * dy):
                count += stride
        steps[index] = count
    return steps


def _find_edge_points(section: np.ndarray) -> np.ndarray:
    return np.vstack([np.argwhere(np.diff(section, axis=axis)) + np.eye(2)[axis] / 2 for axis in range(2)])


def measure_axial_diameters(lesion: Mask) -> Diameters:
    """Return the two crossing diameters of a non-empty `lesion`, in the voxel plane nearest to axial."""
    grid = lesion.grid
    left_right, front_back, axial = grid.anatomical_axes
    # Use anatomical axis order, so that ties are independent of the file's axis order.
    axes = np.array([axial, left_right, front_back])
    flips = np.flatnonzero(grid.affine[[2, 0, 1], axes] < 0)
    stack = np.pad(np.flip(lesion.voxels.transpose(axes), tuple(flips)), ((0, 0), (1, 1), (1, 1)))
    stack = np.ascontiguousarray(stack, np.float32)
    to_mm = np.linalg.qr(grid.affine[:3, axes[1:]] * np.where(np.isin((1, 2), flips), -1, 1))[1]

    longest_mm, slice_index, endpoints = 0.0, 0, np.zeros((2, 2))
    for index in np.argsort(-stack.sum(axis=(1, 2)), kind="stable"):
        edge = _find_edge_points(stack[index])
        length_mm, first, second = _find_longest_chord(stack[index], edge, edge @ to_mm.T, longest_mm + 1e-4)
        if first >= 0:
            longest_mm, slice_index, endpoints = length_mm, index, edge[[first, second]]

    x_mm, y_mm = to_mm @ (endpoints[1] - endpoints[0])
    step = np.linalg.solve(to_mm, (-y_mm, x_mm))
    step *= _STEP_VOXELS / np.abs(step).max()
    origins = np.linspace(
        endpoints[0], endpoints[1], 2 * int(np.abs(endpoints[1] - endpoints[0]).max() * 2) + 3
    )
    forward = _count_steps_inside(stack[slice_index], origins, *step)
    backward = _count_steps_inside(stack[slice_index], origins, *-step)
    widest_index = int(np.argmax(forward + backward))
    crossing = origins[widest_index] + np.outer((-backward[widest_index], forward[widest_index]), step)

    position = np.column_stack([np.full(4, slice_index), np.vstack([endpoints, crossing]) - 1])
    position[:, flips] = np.array(lesion.voxels.shape)[axes[flips]] - 1 - position[:, flips]
    points = grid.to_world(position[:, np.argsort(axes)] + get_box_start(lesion.box))
    return Diameters(create_segment(*points[:2]), create_segment(*points[2:]))
