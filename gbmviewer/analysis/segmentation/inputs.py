"""A T1CE with its optional companions, prepared once for any number of inferences."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gbmviewer.analysis.segmentation.network import SIDE_MULTIPLE, Weights, load_network
from gbmviewer.analysis.segmentation.normalization import NormalizedImage
from gbmviewer.analysis.segmentation.proposal import Line
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Box, Grid, create_box, get_box_shape, get_box_start, get_box_stop
from gbmviewer.core.mask import find_bounding_box
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

# The network was trained at several scales, and interpolation would only blur such voxels.
_NATIVE_SPACING_MM = (0.93, 1.21)
_MAX_WINDOW_SIDE = 256


class NetworkInputs:
    """The images must be 3D and registered to each other; their grids may differ."""

    def __init__(
        self,
        t1ce: Volume,
        flair: Volume | None = None,
        precontrast: Volume | None = None,
        warnings: tuple[str, ...] = (),
    ) -> None:
        """`warnings` about the images are passed on to every result."""
        self.image, self._flair, self._precontrast, self.warnings = t1ce, flair, precontrast, warnings

    @cached_property
    def t1ce(self) -> NormalizedImage:
        if normalized := NormalizedImage.from_volume(self.image):
            return normalized
        raise InputError("The T1CE image has no contrast: all of its measured voxels have one value.")

    @cached_property
    def flair(self) -> NormalizedImage | None:
        return NormalizedImage.from_volume(self._flair) if self._flair else None

    @cached_property
    def precontrast(self) -> NormalizedImage | None:
        return NormalizedImage.from_volume(self._precontrast) if self._precontrast else None

    @cached_property
    def lattice(self) -> Grid:
        """The T1CE's field of view in voxels of about 1 mm, along its own axes in RAS order."""
        grid, axes = self.image.grid, list(self.image.grid.anatomical_axes)
        affine, shape = grid.affine[:, [*axes, 3]], np.array(grid.shape)[axes]
        for axis in np.flatnonzero(affine.diagonal()[:3] < 0):
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        spacing_mm = grid.spacing_mm[axes]
        is_native = (spacing_mm > _NATIVE_SPACING_MM[0]) & (spacing_mm < _NATIVE_SPACING_MM[1])
        steps = np.where(is_native, 1, 1 / spacing_mm)
        return Grid(tuple(shape), affine).rescale(steps, np.ceil(shape / steps - 1e-3))

    def fit_window(self, start: np.ndarray, stop: np.ndarray) -> Box:
        """Return the smallest valid window around the indices `start` to `stop`, cut to `lattice`.

        It can overhang the lattice by less than `SIDE_MULTIPLE`.
        """
        shape = np.array(self.lattice.shape)
        start, stop = np.clip(np.floor(start), 0, shape - 1), np.clip(np.ceil(stop), 1, shape)
        sides = np.clip(
            np.ceil((stop - start) / SIDE_MULTIPLE) * SIDE_MULTIPLE, SIDE_MULTIPLE, _MAX_WINDOW_SIDE
        )
        slack = shape - sides
        start = np.clip((start + stop - sides) // 2, np.minimum(slack // 2, 0), np.maximum(slack, slack // 2))
        return create_box(start, start + sides)

    def grow_window(self, window: Box, content: np.ndarray, margin: int, step: int) -> Box:
        """Extend `window` by `step` on each side that the boolean `content` comes within `margin` of."""
        extent = find_bounding_box(content)
        if 0 in get_box_shape(extent):
            return window
        start, stop, shape = get_box_start(window), get_box_stop(window), np.array(self.lattice.shape)
        has_room = stop - start < _MAX_WINDOW_SIDE
        is_low = (get_box_start(extent) < margin) & (start > 0) & has_room
        is_high = (get_box_stop(extent) > np.array(content.shape) - margin) & (stop < shape) & has_room
        if not (is_low | is_high).any():
            return window
        return self.fit_window(start - step * is_low, stop + step * is_high)

    def compute_logits(
        self,
        window: Box,
        lines: Sequence[Line],
        exclusions: Sequence[Line],
        check_cancelled: Callable[[], None],
        weights: Weights = "tumour",
    ) -> np.ndarray:
        """Run the network on a window of `lattice`."""
        from gbmviewer.analysis.segmentation import refinement  # SciPy is slow to import

        network, grid = load_network(), self.lattice.crop(window)
        t1ce = np.fmax(self.t1ce.resample(grid), 0)
        for axis, size in enumerate(self.lattice.shape):
            # The network cannot read a slab this thin, so its end slices are repeated.
            if size < SIDE_MULTIPLE:
                first = -window[axis].start
                t1ce = t1ce.take(np.clip(np.arange(SIDE_MULTIPLE), first, first + size - 1), axis)
        flair = np.full(np.array(grid.shape) // 2, -1, np.float32)
        if self.flair:
            blocks = self.flair.resample(grid)
            blocks = blocks[::2] + blocks[1::2]
            blocks = blocks[:, ::2] + blocks[:, 1::2]
            flair = np.fmax((blocks[..., ::2] + blocks[..., 1::2]) / 8, flair)
        logits = network.compute_logits(grid, t1ce, flair, lines, exclusions, check_cancelled, weights)
        if weights == "tumour":
            refinement.refine_enhancing(logits, t1ce, float(self.image.grid.spacing_mm.max()))
            for line in (*lines[1:], *exclusions):
                refinement.apply_correction(logits, t1ce, grid, line, line in exclusions)
        return logits

    def resample_to_image(self, values: np.ndarray, grid: Grid) -> tuple[Box, np.ndarray]:
        """Interpolate `values`, an array on `grid`, onto the box of T1CE voxels around it; NaN beyond it."""
        box = self.image.grid.get_bounding_box(grid.corners_mm)
        if 0 in get_box_shape(box):
            return box, np.zeros(get_box_shape(box), np.float32)
        return box, resample(Volume(values.astype(np.float32), grid), self.image.grid.crop(box))
