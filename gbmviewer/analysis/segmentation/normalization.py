"""Intensities on the network's scale: air is 0, and the median of central head tissue is 1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gbmviewer.core.grid import Grid, get_box_shape
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

_SAMPLE_SPACING_MM = 3
_MIN_PADDING_FRACTION = 0.02
# With less than this left, a constant is a phantom's tissue rather than the space around a head.
_MIN_HEAD_WIDTH_MM = 75
_TISSUE_FRACTION = 0.25
_CRANIUM_HEIGHT_MM = 170


@dataclass(frozen=True, eq=False)
class NormalizedImage:
    volume: Volume
    padding: float
    """The constant that fills the space around the head, or NaN. In a z-scored scan it is mid-grey."""
    air: float
    tissue: float
    head_points_mm: np.ndarray
    """A sparse (n, 3) sample of the head's tissue, without the neck."""

    @classmethod
    def from_volume(cls, volume: Volume) -> NormalizedImage | None:
        """Return None if `volume` has no contrast."""
        steps = np.maximum(1, np.round(_SAMPLE_SPACING_MM / volume.grid.spacing_mm)).astype(int)
        # Offsets that are symmetric under a flip keep the result nearly independent of the axis order.
        starts = (np.array(volume.grid.shape) - 1) % steps // 2
        sample = volume.data[tuple(map(slice, starts, [None] * 3, steps))].astype(np.float32)
        padding = _find_padding(volume, sample, steps * volume.grid.spacing_mm)
        is_measured = np.isfinite(sample) & (sample != padding)
        if not is_measured.any() or np.ptp(values := sample[is_measured]) == 0:
            return None
        air, high = (float(value) for value in np.percentile(values, (0.1, 90)))
        median = float(np.median(values))
        if is_measured.mean() < 1 - _MIN_PADDING_FRACTION or high == air:
            # Without fluid or air among the voxels, as in a phantom, the darkest of them is not signal-free.
            air = _estimate_air(values, air, median, padding)
        is_tissue = is_measured & (sample > air + _TISSUE_FRACTION * (max(high, median) - air))
        points_mm, values = volume.grid.to_world(starts + steps * np.argwhere(is_tissue)), sample[is_tissue]
        is_cranial = points_mm[:, 2] > np.percentile(points_mm[:, 2], 99.9) - _CRANIUM_HEIGHT_MM
        points_mm, values = points_mm[is_cranial], values[is_cranial]
        low_mm, high_mm = np.percentile(points_mm, (20, 80), axis=0)
        is_central = np.all((points_mm >= low_mm) & (points_mm <= high_mm), axis=1)
        tissue = float(np.median(values[is_central] if is_central.any() else values))
        return cls(volume, padding, air, tissue, points_mm)

    def resample(self, target: Grid) -> np.ndarray:
        """Return normalised float32 values on `target`: 0 in padding, and NaN beyond the field of view."""
        volume = self.volume
        if self.padding > self.air or volume.has_gaps:  # interpolation must not mix these with tissue
            grid = volume.grid
            box = grid.get_bounding_box(target.corners_mm, float(grid.spacing_mm.max()))
            if 0 in get_box_shape(box):
                return np.full(target.shape, np.nan, np.float32)
            data = volume.data[box].astype(np.float32, order="F")
            data[(data == self.padding) | ~np.isfinite(data)] = self.air
            volume = Volume(data, grid.crop(box))
        values = (resample(volume, target) - np.float32(self.air)) * np.float32(1 / (self.tissue - self.air))
        return np.maximum(values, 0, out=values)

    def resample_signal(self, target: Grid) -> np.ndarray:
        """Return `resample`'s values as ratios to `tissue` from the true zero, where the padding shows it.

        The darkest voxel of a skull-stripped scan differs between sequences, which would distort comparisons.
        """
        zero = self.padding if self.padding < self.air else self.air
        offset = (self.air - zero) / (self.tissue - zero)
        values = self.resample(target)
        return np.where(values == 0, 0, values * np.float32(1 - offset) + np.float32(offset))


def _find_padding(volume: Volume, sample: np.ndarray, spacing_mm: np.ndarray) -> float:
    levels, counts = np.unique(volume.data[np.ix_(*([0, -1],) * 3)], return_counts=True)
    level = np.float32(levels[counts.argmax()])
    is_level = sample == level
    remainder = np.argwhere(~is_level & np.isfinite(sample))
    if is_level.mean() < _MIN_PADDING_FRACTION or not len(remainder):
        return np.nan
    is_head = (np.ptp(remainder, axis=0) * spacing_mm).max() > _MIN_HEAD_WIDTH_MM
    return float(level) if is_head or level == 0 else np.nan


def _estimate_air(values: np.ndarray, darkest: float, median: float, padding: float) -> float:
    if padding < darkest and darkest - padding > median - darkest:
        return padding
    return darkest if darkest < median else median - float(np.ptp(values))
