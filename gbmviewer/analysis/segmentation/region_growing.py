"""Six-connected region growing."""

import numba
import numpy as np

from gbmviewer.core.grid import create_box, get_box_shape
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume

_VISITED, _BLOCKED = 1, 2


@numba.njit(cache=True, nogil=True)
def _fill_scanlines(
    values: np.ndarray, threshold: float, state: np.ndarray, nx: int, ny: int, nz: int, seed: int
) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """Mark the region of `seed` in flat, x-fastest arrays, one run along x at a time; return its bounds."""
    low, high = (nx, ny, nz), (0, 0, 0)
    pending = [seed]
    while pending:
        first = pending.pop()
        if state[first] or not values[first] > threshold:
            continue
        row = first // nx
        stop = first + 1
        while first > row * nx and values[first - 1] > threshold and not state[first - 1]:
            first -= 1
        while stop < (row + 1) * nx and values[stop] > threshold and not state[stop]:
            stop += 1
        for voxel in range(first, stop):
            state[voxel] = _VISITED
        y, z = row % ny, row // ny
        low = min(low[0], first - row * nx), min(low[1], y), min(low[2], z)
        high = max(high[0], stop - row * nx), max(high[1], y + 1), max(high[2], z + 1)
        for exists, step in ((y > 0, -nx), (y < ny - 1, nx), (z > 0, -nx * ny), (z < nz - 1, nx * ny)):
            if exists:
                in_run = False
                neighbours, states = values[first + step : stop + step], state[first + step : stop + step]
                for i in range(len(states)):
                    is_open = not states[i] and neighbours[i] > threshold
                    if is_open and not in_run:
                        pending.append(first + step + i)
                    in_run = is_open
    return low, high


def grow_region(image: Volume, threshold: float, seed: np.ndarray, barrier: Mask) -> Mask:
    """Return the voxels above `threshold` that the index `seed` reaches without crossing `barrier`."""
    # Zeroed memory costs nothing until it is written, so the image's size hardly matters.
    state = np.zeros(image.grid.shape, np.uint8, order="F")
    state[barrier.box][barrier.voxels] = _BLOCKED
    values = image.data.astype(image.data.dtype.newbyteorder("="), copy=False).ravel(order="F")
    flat_seed = int(np.ravel_multi_index(tuple(seed), state.shape, order="F"))
    box = create_box(
        *_fill_scanlines(values, float(threshold), state.ravel(order="F"), *state.shape, flat_seed)
    )
    if 0 in get_box_shape(box):
        return Mask.empty(image.grid)
    # The box is already tight, and searching a large one again would double the time.
    voxels = np.asfortranarray(state[box] == _VISITED)
    voxels.flags.writeable = False
    return Mask(image.grid, box, voxels)
