"""Conversion between a mask's slice and polygons. Points are fractional indices; centres are integers."""

from collections.abc import Iterator, Sequence

import numpy as np
from skimage.measure import find_contours

from gbmviewer.core.errors import InputError

_MAX_CROSSINGS = 1_000_000

_Corner = tuple[int, int]
"""A pixel index, standing for that pixel's corner nearest to the origin."""


def fill_polygons(polygons: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Return the pixels whose centres lie in an odd number of the (n, 2) `polygons` (even-odd rule).

    The polygons must lie within `shape`. A centre on an edge is inside on a polygon's low sides only.
    """
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    first, stop = np.sort(np.ceil([starts[:, 1], ends[:, 1]]).astype(int), axis=0)
    counts = stop - first
    if counts.sum() > _MAX_CROSSINGS:
        raise InputError(
            f"the contours cross pixel rows more than {_MAX_CROSSINGS:,} times, so the file is damaged. "
            "Export it again."
        )
    edges = np.repeat(np.arange(len(counts)), counts)
    rows = stop[edges] - (np.cumsum(counts)[edges] - np.arange(len(edges)))
    (x, y), (dx, dy) = starts[edges].T, (ends - starts)[edges].T
    columns = np.ceil(np.round(x + (rows - y) * dx / dy, 9)).astype(int)
    parity_changes = np.zeros((shape[0] + 1, shape[1]), bool)
    np.logical_xor.at(parity_changes, (columns, rows), True)
    return np.logical_xor.accumulate(parity_changes, axis=0)[:-1]


def trace_outlines(pixels: np.ndarray) -> list[np.ndarray]:
    """Return one (n, 2) polygon along pixel edges for each island.

    Each hole is joined to its island's outline by a slit of no width, a keyhole, because some readers fill
    nested polygons. The result is then the same whether polygons are united or cancel each other.
    """
    padded = np.pad(pixels, 1)
    islands: list[list[_Corner]] = []
    holes: dict[_Corner, list[_Corner]] = {}
    for ring in _trace_boundaries(padded):
        row, column = ring[0]
        if padded[row, column]:
            islands.append(ring)
            continue
        # The slit runs from the hole's first corner between two columns of pixels, to the next boundary.
        while padded[row - 1, column - 1] and padded[row - 1, column]:
            row -= 1
        holes[row, column] = [*ring, ring[0], (row, column)]
    return [_remove_collinear_points(np.array(_insert_keyholes(ring, holes))) - 1.5 for ring in islands]


def _trace_boundaries(padded: np.ndarray) -> Iterator[list[_Corner]]:
    """Yield each boundary's corners, starting at the lowest. Diagonal neighbours are not connected."""
    for contour in find_contours(padded, 0.5, fully_connected="low"):
        # Marching squares steps between the middles of pixel edges, and each step passes one corner.
        corners = np.ceil((contour[:-1] + contour[1:]) / 2).astype(int)
        ring = [(row, column) for row, column in corners.tolist()]
        start_index = ring.index(min(ring))
        yield ring[start_index:] + ring[:start_index]


def _insert_keyholes(ring: list[_Corner], holes: dict[_Corner, list[_Corner]]) -> list[_Corner]:
    path, pending = [], ring[::-1]
    while pending:
        path.append(pending.pop())
        pending += reversed(holes.pop(path[-1], []))
    return path


def _remove_collinear_points(path: np.ndarray) -> np.ndarray:
    direction = np.sign(np.roll(path, -1, axis=0) - path)
    return path[(direction != np.roll(direction, 1, axis=0)).any(axis=1)]
