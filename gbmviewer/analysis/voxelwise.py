"""Voxelwise processing of a series, in cache-sized blocks with cancellation between them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.workers import get_default_worker_count

T = TypeVar("T")

_MIN_TISSUE_FRACTION, _MAX_AIR_FRACTION = 0.1, 0.25
# Magnitude noise passes 3.5 times its median once in 5000 voxels.
_NOISE_CEILING = 3.5


def has_signal(image: np.ndarray) -> np.ndarray:
    """Return which voxels of a magnitude `image` exceed its corners' noise and 10% of the tissue median."""
    image = np.nan_to_num(image)
    positive = image[image > 0]
    if not positive.size:
        raise InputError("the series has no positive signal. Give the magnitude images of the series.")
    positive = positive[:: 1 + positive.size // 50_000]
    tissue = np.median(positive[positive > 0.1 * np.percentile(positive, 99)])
    corner_indices = (np.r_[: (corner_size := max(1, size // 8)), -corner_size:0] for size in image.shape[:2])
    corners = np.median(image[np.ix_(*corner_indices)])
    noise = _NOISE_CEILING * corners if corners < _MAX_AIR_FRACTION * tissue else 0
    return image > np.clip(noise, _MIN_TISSUE_FRACTION * tissue, 0.4 * tissue)


def iterate_blocks(row_count: int, block_size: int, progress: Progress, message: str) -> Iterator[slice]:
    for start in range(0, row_count, block_size):
        progress(start / row_count, message)
        yield slice(start, start + block_size)


def map_blocks(
    function: Callable[[slice], T], row_count: int, block_size: int, progress: Progress, message: str
) -> list[T]:
    """Return `function` of each block, in order, computed with one thread per core."""
    # A worker process has OMP_NUM_THREADS=1, since the other cores run other workers.
    pool = ThreadPoolExecutor(1 if os.environ.get("OMP_NUM_THREADS") == "1" else get_default_worker_count())
    with threadpool_limits(1, "blas"):
        try:
            futures = [
                pool.submit(function, block)
                for block in iterate_blocks(row_count, block_size, ignore_progress, message)
            ]
            return [
                futures[block.start // block_size].result()
                for block in iterate_blocks(row_count, block_size, progress, message)
            ]
        finally:
            pool.shutdown(cancel_futures=True)


class Voxels:
    """A selection of a grid's voxels, in Fortran order."""

    def __init__(self, selection: np.ndarray) -> None:
        self.shape = selection.shape
        self.flat = np.flatnonzero(selection.ravel(order="F"))

    def __len__(self) -> int:
        return len(self.flat)

    def get_rows(self, series: np.ndarray, block: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return the selected voxels of the 4D `series` as (voxels, frames)."""
        frames = series.reshape(-1, series.shape[3], order="F").T
        return np.ascontiguousarray(frames.take(self.flat[block], axis=1).T)

    def get_row_index(self, index: tuple[int, ...]) -> int | None:
        flat = np.ravel_multi_index(index, self.shape, order="F")
        row = int(np.searchsorted(self.flat, flat))
        return row if row < len(self) and self.flat[row] == flat else None

    def to_image(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, one per row, as an image on the grid; NaN elsewhere."""
        image = np.full(self.shape, np.nan, np.float32, order="F")
        image.reshape(-1, order="F")[self.flat] = values
        return image
