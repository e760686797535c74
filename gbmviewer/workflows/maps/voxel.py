"""Plots of a raw series: one voxel's spectrum or curve, and the excited box."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.roles import get_image_role
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.workflows.maps.fits import get_perfusion_fit, get_spectra_fit
from gbmviewer.workflows.maps.visit import SHORT_ECHO

_PEAK_LABELS = {"naa": "NAA", "cr": "Cr", "cho": "Cho", "lactate": "Lac", "lipid": "Lip"}

_source_indices: WeakKeyDictionary[Scan, np.ndarray] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class VoxelPlot:
    """`fit` is sampled at `x`, NaN outside the fitted range, and None if the voxel failed quality control."""

    x: np.ndarray
    measured: np.ndarray
    fit: np.ndarray | None
    x_label: str
    y_label: str
    index: tuple[int, ...]
    marks: dict[str, float] = field(default_factory=dict)
    """The x position of each label."""
    is_x_reversed: bool = False
    """Whether x is drawn decreasing to the right."""


def get_voxel_spectrum(
    visit: Visit, point_mm: ArrayLike, progress: Progress = ignore_progress
) -> VoxelPlot | None:
    """Return the spectrum at `point_mm`, or None. The first call fits the whole series."""
    scan = visit.scan("mrsi")
    if scan is None or (index := _get_stored_index(scan, point_mm)) is None:
        return None
    spectrum = get_spectra_fit(scan, progress).get_spectrum(index)
    if spectrum is None:
        return None
    marks = {_PEAK_LABELS[name]: ppm for name, ppm in spectrum.peaks_ppm.items()}
    y_label = f"Signal ({get_image_role('cho').unit})"
    return VoxelPlot(
        spectrum.ppm, spectrum.real, spectrum.fit, "Chemical shift (ppm)", y_label, index, marks, True
    )


def get_voxel_curve(
    visit: Visit, point_mm: ArrayLike, progress: Progress = ignore_progress
) -> VoxelPlot | None:
    """Return the DSC curve at `point_mm`, or None. The first call fits the whole series."""
    scan = visit.scan("dsc")
    if scan is None or (index := _get_stored_index(scan, point_mm)) is None:
        return None
    fit = get_perfusion_fit(scan, visit.scan(SHORT_ECHO), progress)
    curves = fit.get_curves(index)
    if curves is None:
        return None
    seconds = np.arange(scan.stored.frame_count) * fit.frame_seconds
    return VoxelPlot(seconds, *curves, "Time (s)", "ΔR2* (s⁻¹)", index, {"Arrival": fit.arrival_seconds})


def get_excited_box_mm(scan: Scan) -> np.ndarray | None:
    """Return the registered box's corners, in the order of `Grid.corners_mm`, or None if unknown."""
    corners = scan.stored.fids.box_corners if scan.stored.fids else None
    return None if corners is None else scan.grid.to_world(corners)


def _get_stored_index(scan: Scan, point_mm: ArrayLike) -> tuple[int, ...] | None:
    """Return the index of the stored voxel that registration maps to `point_mm`."""
    if not scan.grid.contains(point_mm):
        return None
    grid, index = scan.stored.grid, tuple(scan.grid.to_nearest_index(point_mm).tolist())
    if not (scan.alignment and scan.alignment.warp):
        return index
    if scan not in _source_indices:
        _source_indices[scan] = scan.alignment.get_source_indices(grid)
    return tuple(map(int, np.unravel_index(_source_indices[scan][index], grid.shape)))
