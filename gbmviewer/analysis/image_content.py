"""Voxel evidence of what an anatomical image shows, to check the role that its name suggests.

The morphology is NumPy's alone, since importing scipy.ndimage takes longer than checking ten images.
"""

from collections.abc import Iterable

import numpy as np

from gbmviewer.core.volume import Volume

ENHANCED_VESSEL_SCORE = 2.0
"""A `compute_vessel_score` from which vessels count as enhancing. Black-blood sequences stay below it."""

_MIN_RELATIVE_SCORE, _MIN_SCORE_RATIO = 0.8, 4
_MIN_HEAD_AREA_MM2 = 6000
# Scalp and marrow fat are as bright as vessels, and lie less deep than this.
_INTERIOR_DEPTH_MM = 22
# Below the vertex, and above the orbits and the skull base.
_SLICE_DEPTHS_MM = np.linspace(35, 85, 9)
_VESSEL_WIDTH_MM = 7
_MIN_VESSEL_INTENSITY, _MIN_VESSEL_CONTRAST = 1.25, 0.3
_MAX_FAT_IMAGE_RATIO = 0.1
_MAX_LABEL_VALUE = 16
_SATURATED_VALUES = (255, 4095, 32767, 65535)


def compute_vessel_score(volume: Volume) -> float | None:
    """Return how much of the brain of a T1 is thin and brighter than white matter.

    Parameters
    ----------
    volume : Volume
        A T1-weighted image, with or without the skull.

    Returns
    -------
    float or None
        Voxels per thousand, in the hemisphere that has fewer, so that a haemorrhage or a tumour on one side
        does not count. None if the image shows no head.
    """
    slices, spacing_mm = _extract_axial_slices(volume, _SLICE_DEPTHS_MM)
    radii = np.round(_VESSEL_WIDTH_MM / spacing_mm).astype(int) // 2
    vessel_counts, interior_counts = np.zeros(2), np.zeros(2)
    for pixels, interior in slices:
        white_matter = np.percentile(pixels[interior][::5], 75)
        if white_matter <= 0:
            return None
        top_hat = pixels + _erode(-_erode(pixels, radii), radii)
        vessels = interior & (pixels > _MIN_VESSEL_INTENSITY * white_matter)
        vessels &= top_hat > _MIN_VESSEL_CONTRAST * white_matter
        midline = round(np.average(np.arange(len(interior)), weights=interior.sum(axis=1)))
        vessel_counts += vessels[:midline].sum(), vessels[midline:].sum()
        interior_counts += interior[:midline].sum(), interior[midline:].sum()
    return float(1000 * (vessel_counts / interior_counts).min()) if interior_counts.all() else None


def is_more_enhanced(score: float, other_score: float) -> bool:
    """Return whether, of two T1s of one visit, only the one with the vessel score `score` has contrast."""
    return (
        score >= max(_MIN_RELATIVE_SCORE, _MIN_SCORE_RATIO * other_score)
        and other_score < ENHANCED_VESSEL_SCORE
    )


def has_dark_brain(volume: Volume) -> bool:
    """Return whether `volume` shows a bright scalp around no brain signal, as a Dixon fat image does."""
    slices, _ = _extract_axial_slices(volume, _SLICE_DEPTHS_MM[2:3])
    return bool(slices) and all(
        np.median(pixels[interior]) < _MAX_FAT_IMAGE_RATIO * np.percentile(pixels[~interior], 98)
        for pixels, interior in slices
    )


def is_label_map(volume: Volume, *, any_two_values: bool = False) -> bool:
    """Return whether `volume` is a mask: mostly background, and else one value or small integers.

    A uniform phantom has two values too. It counts only with `any_two_values`, or if as small as a lesion.
    """
    if len(np.unique(volume.sample[::16])) > _MAX_LABEL_VALUE + 1:
        return False
    foreground = volume.data[volume.data > volume.data.min()]
    values, fraction = np.unique(foreground), foreground.size / volume.data.size
    if not 0 < fraction < 0.5:
        return False
    if len(values) == 1 and (any_two_values or fraction < 0.05 or values[0] in _SATURATED_VALUES):
        return True
    return bool(values[-1] <= _MAX_LABEL_VALUE and np.array_equal(values, np.rint(values)))


def _extract_axial_slices(
    volume: Volume, depths_mm: np.ndarray
) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Return the slices `depths_mm` below the vertex with their interior masks, and their pixel spacing."""
    grid, axes = volume.grid, list(volume.grid.anatomical_axes)
    data, spacing_mm = volume.get_frame(0).data.transpose(axes), np.asarray(grid.spacing_mm)[axes]
    if grid.affine[2, axes[2]] > 0:
        data = data[:, :, ::-1]
    steps = np.maximum(1, np.round(1 / spacing_mm[:2])).astype(int)
    data, pixel_mm = data[:: steps[0], :: steps[1]], spacing_mm[:2] * steps
    if data.shape[0] * data.shape[1] * pixel_mm.prod() < _MIN_HEAD_AREA_MM2:
        return [], pixel_mm
    coarse = _to_finite(data[::6, ::6])
    bright = coarse[coarse > coarse.mean()]
    if not bright.size or bright.mean() <= 0:
        return [], pixel_mm
    threshold = 0.3 * bright.mean()
    tissue = coarse > threshold
    areas, footprint = np.count_nonzero(tissue, axis=(0, 1)), tissue.any(axis=2)
    rows, columns = (np.flatnonzero(footprint.any(axis=axis)) for axis in (1, 0))
    data = data[max(0, 6 * rows[0] - 6) : 6 * rows[-1] + 6, max(0, 6 * columns[0] - 6) : 6 * columns[-1] + 6]
    vertex = int(np.argmax(areas > 0.05 * areas.max()))
    slices = []
    for index in np.unique(vertex + np.round(depths_mm / spacing_mm[2]).astype(int)):
        if index < data.shape[2]:
            pixels = _to_finite(data[:, :, index])
            if (interior := _find_interior(pixels > threshold, pixel_mm)).any():
                slices.append((pixels, interior))
    return slices, pixel_mm


def _to_finite(data: np.ndarray) -> np.ndarray:
    return np.nan_to_num(data, posinf=0, neginf=0) if data.dtype.kind == "f" else data.astype(np.float32)


def _find_interior(tissue: np.ndarray, pixel_mm: np.ndarray) -> np.ndarray:
    """Return the pixels that lie deep inside the outline of `tissue`. None do unless it is head-sized."""
    head = np.ones_like(tissue[::2, ::2])
    for axis in (0, 1):
        for step in (1, -1):
            flip = (slice(None),) * axis + (slice(None, None, step),)
            head &= np.logical_or.accumulate(tissue[::2, ::2][flip], axis)[flip]
    if head.sum() * 4 * pixel_mm.prod() < _MIN_HEAD_AREA_MM2:
        return np.zeros_like(tissue)
    # An erosion by a square and then by a diamond is one by an octagon, which approximates a disc.
    step_count = round(_INTERIOR_DEPTH_MM / (2 * pixel_mm.mean()))
    square_radius = round(0.4 * step_count)
    interior = _erode(np.pad(head, 1), (square_radius, square_radius))
    for _ in range(step_count - square_radius):
        interior = _erode(interior, (1, 0)) & _erode(interior, (0, 1))
    return interior[1:-1, 1:-1].repeat(2, 0).repeat(2, 1)[: tissue.shape[0], : tissue.shape[1]]


def _erode(pixels: np.ndarray, radii: Iterable[int]) -> np.ndarray:
    """Return the minimum of `pixels` over a rectangle that extends `radii` pixels along each axis."""
    result = pixels.copy()
    for view, radius in zip((result, result.T), radii, strict=True):
        for _ in range(radius):
            pairs = np.minimum(view[:-1], view[1:])
            view[:-1] = pairs
            np.minimum(view[1:], pairs, out=view[1:])
    return result
