"""Maps of peak heights, linewidths and noise from FIDs."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import fft

from gbmviewer.analysis.spectroscopy.band import Band
from gbmviewer.analysis.spectroscopy.lines import LIPID_REGION_NAMES, NAMES, SHIFT, SINGLETS, LineModel
from gbmviewer.analysis.spectroscopy.referencing import InitialEstimate, Templates, compute_initial_estimates
from gbmviewer.analysis.voxelwise import Voxels, map_blocks
from gbmviewer.core.errors import InputError
from gbmviewer.core.fids import Fids
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress

HEIGHT_ROLES = NAMES[:5]

_BLOCK_VOXELS = 32
_MIN_HEIGHT_IN_NOISE = 2.5
# Choline and creatine are 0.18 ppm apart.
_MAX_WIDTH_PPM = 0.18
_MAX_SHIFT_PPM, _MAX_NEIGHBOUR_DIFFERENCE_PPM = 0.38, 0.18
_SINGLETS_PPM = (1.85, 3.35)
_PLOT_POINTS = 1024
_RESIDUAL_WATER_FRACTION = 1e-5


@dataclass(frozen=True, eq=False)
class Spectrum:
    """One voxel's corrected spectrum. If it could not be measured, `fit` is None and there are no peaks."""

    ppm: np.ndarray
    real: np.ndarray
    fit: np.ndarray | None
    peaks_ppm: dict[str, float]


@dataclass(frozen=True, eq=False)
class SpectraFit:
    """`signals` and `parameters` have a row for each of `voxels`."""

    maps: dict[str, np.ndarray]
    model: LineModel
    voxels: Voxels
    signals: np.ndarray
    parameters: np.ndarray

    def get_spectrum(self, index: tuple[int, ...]) -> Spectrum | None:
        row = self.voxels.get_row_index(index)
        if row is None:
            return None
        band, values = self.model.band, self.parameters[row : row + 1]
        points = max(_PLOT_POINTS, 2 * band.point_count)
        ppm, fit = band.compute_spectra(self.model.compute_signals(values, oversampling=4)[0], points)
        data = (
            fit + band.compute_spectra(self.model.compute_residuals(self.signals[row], values)[0], points)[1]
        )
        ppm -= values[0, SHIFT]
        correction = self.model.get_phase_correction(values[0], ppm)
        if not self.maps["spectral_quality"][index]:
            return Spectrum(ppm, (data * correction).real, None, {})
        positions = self.model.get_positions_ppm(values)[0]
        min_height = _MIN_HEIGHT_IN_NOISE * self.maps["noise"][index]
        peaks = {
            name: float(positions[column_index])
            for column_index, name in enumerate(HEIGHT_ROLES)
            if self.maps[name][index] > min_height
        }
        return Spectrum(ppm, (data * correction).real, (fit * correction).real, peaks)


def fit_spectra(fids: Fids, echo_ms: float | None, progress: Progress = ignore_progress) -> SpectraFit:
    """Fit every excited voxel. If `echo_ms` is None, lactate's sign is unknown and its map is NaN.

    If the bandwidth does not reach the lactate and lipid region, both of those maps are NaN.
    """
    progress(0, "Correcting spectra")
    band, voxels = Band(fids), Voxels(fids.excited)
    if not len(voxels):
        raise InputError("no voxel with a signal lies in the excited box. Check the VOI in the header.")
    model = LineModel(band, echo_ms or 0)
    templates = Templates(model)

    def preprocess_block(block: slice) -> tuple[np.ndarray, ...]:
        block_fids = voxels.get_rows(fids.signal, block)
        signals, noise = band.extract_signals(block_fids), band.estimate_noise(block_fids)
        floor = _RESIDUAL_WATER_FRACTION * np.abs(block_fids).max(axis=1)
        point_noise = np.maximum(np.maximum(noise * band.point_noise, _estimate_min_noise(signals)), floor)
        return signals, noise, point_noise, *templates.match_signals(signals / point_noise[:, None])

    block_results = map_blocks(
        preprocess_block,
        len(voxels),
        8 * _BLOCK_VOXELS,
        scale_progress(progress, 0, 0.2),
        "Correcting spectra",
    )
    signals, noise, point_noise, responses, widths_ppm = map(np.concatenate, zip(*block_results, strict=True))
    values, is_valid = _fit_best_estimates(
        model,
        signals,
        point_noise,
        compute_initial_estimates(responses, widths_ppm, voxels),
        scale_progress(progress, 0.2, 1),
    )

    heights, widths = model.compute_heights_and_widths(values)
    significant = heights > (_MIN_HEIGHT_IN_NOISE * point_noise / band.point_noise)[:, None]
    columns = dict(zip(HEIGHT_ROLES, np.where(is_valid, heights.T.clip(0), np.nan), strict=False))
    if echo_ms is None:
        columns["lactate"][:] = np.nan
    if not band.has_lipid_region:
        columns |= {name: np.full(len(voxels), np.nan) for name in LIPID_REGION_NAMES}
    widths = np.where(is_valid & significant.T, widths.T, np.nan)
    columns |= {f"{name}_width": column for name, column in zip(SINGLETS, widths, strict=False)}
    columns |= {"noise": noise, "spectral_quality": is_valid}
    maps = {role: voxels.to_image(column) for role, column in columns.items()}
    return SpectraFit(maps, model, voxels, signals.astype(np.complex64), values)


def _fit_best_estimates(
    model: LineModel,
    signals: np.ndarray,
    point_noise: np.ndarray,
    estimates: list[InitialEstimate],
    progress: Progress,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's parameters, and whether they pass the checks. Failed rows keep initial values."""
    total_count, done_count = sum(len(estimate.rows) for estimate in estimates), 0
    if not total_count:
        raise InputError(
            "the spectra show no peak of NAA, creatine, choline, lactate or lipid. "
            "Give the water-suppressed spectra, not the water reference."
        )
    initial_values = [
        model.create_initial_parameters(estimate.shift_ppm, estimate.phase, estimate.width_ppm)
        for estimate in estimates
    ]
    values, cost = initial_values[0].copy(), np.full(len(signals), np.inf)
    is_valid = np.zeros(len(signals), bool)

    def fit_block(kind: int, block: slice) -> None:
        rows = estimates[kind].rows[block]
        fitted_values, fitted_cost = model.fit(
            signals[rows], point_noise[rows], initial_values[kind][rows], has_singlets=not kind
        )
        passed = _check_fit_quality(model, signals[rows], point_noise[rows], fitted_values)
        passed &= ~(
            np.abs(fitted_values[:, SHIFT] - estimates[kind].expected_ppm[rows])
            > _MAX_NEIGHBOUR_DIFFERENCE_PPM
        )
        better = fitted_cost < cost[rows]
        rows = rows[better]
        values[rows], cost[rows], is_valid[rows] = fitted_values[better], fitted_cost[better], passed[better]

    for kind, estimate in enumerate(estimates):
        step_progress = scale_progress(
            progress, done_count / total_count, (done_count := done_count + len(estimate.rows)) / total_count
        )
        map_blocks(
            partial(fit_block, kind), len(estimate.rows), _BLOCK_VOXELS, step_progress, "Fitting spectra"
        )
    return np.where(is_valid[:, None], values, initial_values[0]), is_valid


def _estimate_min_noise(signals: np.ndarray) -> np.ndarray:
    """Return a low noise estimate from the band, for spectra whose noise window was zeroed elsewhere."""
    medians = [np.median(np.abs(values), axis=1) for values in (signals, fft.fft(signals, norm="ortho"))]
    return 0.6 * np.min(medians, axis=0)


def _check_fit_quality(
    model: LineModel, signals: np.ndarray, point_noise: np.ndarray, values: np.ndarray
) -> np.ndarray:
    band = model.band
    ppm, residual_spectra = band.compute_spectra(model.compute_residuals(signals, values), band.point_count)
    in_singlet_range = (ppm > _SINGLETS_PPM[0]) & (ppm < _SINGLETS_PPM[1])
    residual = np.sqrt(np.mean(np.abs(residual_spectra[:, in_singlet_range]) ** 2, axis=1) / 2)
    (heights, widths), noise = model.compute_heights_and_widths(values), point_noise / band.point_noise
    singlets = heights[:, : len(SINGLETS)]
    # Necrosis has no singlets, but a lipid peak that the model follows closely.
    has_high_residual = residual > np.max(
        [2 * noise, 0.15 * singlets.max(axis=1), 0.01 * heights.max(axis=1)], axis=0
    )
    has_unmodelled_peak = np.abs(residual_spectra).max(axis=1) > np.maximum(
        8 * noise, heights[:, : len(HEIGHT_ROLES)].max(axis=1)
    )
    is_too_wide = (
        widths[np.arange(len(values)), singlets.argmax(axis=1)] > _MAX_WIDTH_PPM * band.frequency_mhz
    )
    return ~(has_high_residual | has_unmodelled_peak | is_too_wide) & (
        np.abs(values[:, SHIFT]) < _MAX_SHIFT_PPM
    )
