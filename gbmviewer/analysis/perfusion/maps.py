"""Perfusion maps of a DSC series."""

from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.perfusion import gamma
from gbmviewer.analysis.perfusion.bolus import Bolus, find_bolus
from gbmviewer.analysis.perfusion.gamma import HEIGHT, LEAK, PEAK, GammaFitter
from gbmviewer.analysis.voxelwise import Voxels, has_signal, map_blocks
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress

_BLOCK_VOXELS = 2048
_SAMPLE_VOXELS = 20_000
_LATE_SECONDS = 12
_MAX_MISSING_FRACTION = 0.45  # of the first pass
# Bounds the weight of the data against the priors for a noise-free curve.
_MAX_PEAK_TO_NOISE = 500
# T1 leakage hides the bolus where the late ΔR2* is negative by more than both of these.
_MAX_UNDERSHOOT_TO_PEAK = 0.5
_MAX_UNDERSHOOT_STANDARD_ERRORS = 3

QUALITY_PASSED, QUALITY_FAILED, QUALITY_T1_LEAKAGE = 1, 0, -1
"""The values of the map `perfusion_quality`."""


@dataclass(frozen=True, eq=False)
class PerfusionFit:
    """`parameters` has a row for each of `voxels`, with NaN where the fit is invalid."""

    maps: dict[str, np.ndarray]
    series: np.ndarray
    bolus: Bolus
    voxels: Voxels
    parameters: np.ndarray
    echo_ms: float
    frame_seconds: float
    missing_frame_count: int

    @property
    def arrival_seconds(self) -> float:
        """The arrival time of the bolus in the whole brain, from the first frame of the series."""
        return self.bolus.fit_window.start * self.frame_seconds + self.bolus.arrival_seconds

    @property
    def fitted_fraction(self) -> float:
        """The fraction of `voxels` whose fit passed."""
        return float(np.isfinite(self.parameters[:, HEIGHT]).mean())

    @property
    def t1_leakage_fraction(self) -> float:
        """The fraction of `voxels` that are unmeasured because T1 leakage hides the bolus."""
        return float((self.maps["perfusion_quality"] == QUALITY_T1_LEAKAGE).sum() / len(self.voxels))

    def get_curves(self, index: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray | None] | None:
        """Return the ΔR2* of the voxel `index` and its fit or None; None if the voxel has no signal."""
        row = self.voxels.get_row_index(index)
        if row is None:
            return None
        signal = self.series[index][None]
        is_missing = np.isnan(signal[0])
        measured = _compute_delta_r2_star(
            _interpolate_frames(signal, is_missing), self.bolus.baseline, self.echo_ms
        )[0][0]
        measured[is_missing] = np.nan
        if np.isnan(self.parameters[row, HEIGHT]):
            return measured, None
        fit, fit_window = np.full(len(measured), np.nan), self.bolus.fit_window
        frame_count = fit_window.stop - fit_window.start
        (fit[fit_window],) = gamma.compute_curves(self.parameters[[row]], frame_count, self.frame_seconds)
        return measured, fit


def _compute_delta_r2_star(
    signal: np.ndarray, baseline: slice, echo_ms: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row of `signal` as ΔR2* in s⁻¹, and its S₀. A non-positive signal counts as S₀/100."""
    signal = signal.astype(np.float32)
    baseline_signal = signal[:, baseline].mean(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio = np.where(signal <= 0, np.float32(0.01), signal / baseline_signal)
        return np.log(ratio) * np.float32(-1000 / echo_ms), baseline_signal[:, 0]


def remove_t1_weighting(long_echo: np.ndarray, short_echo: np.ndarray) -> np.ndarray:
    """Return the ratio of two echoes, in which T1 cancels. Its echo time is the difference of theirs."""
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio = np.divide(long_echo, short_echo, dtype=np.float32)
    ratio[short_echo <= 0] = np.nan
    ratio *= short_echo[..., :1]  # restores the contrast between tissue and air
    return ratio


def _find_missing_frames(series: np.ndarray) -> np.ndarray:
    """Return whether each frame of the 4D `series` is unmeasured in every voxel."""
    is_missing = np.isnan(series[0, 0, 0])
    for index in np.flatnonzero(is_missing):
        is_missing[index] = np.isnan(series[..., index]).all()
    return is_missing


def _interpolate_frames(series: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Return `series` with the frames of `is_missing` interpolated linearly in time."""
    if not is_missing.any() or is_missing.all():
        return series
    series, measured = series.copy(order="K"), np.flatnonzero(~is_missing)
    for index in np.flatnonzero(is_missing):
        rank, weight = divmod(np.interp(index, measured, range(len(measured))), 1)
        before, after = measured[int(rank)], measured[int(np.ceil(rank + weight))]
        series[..., index] = (1 - weight) * series[..., before] + weight * series[..., after]
    return series


def fit_perfusion(
    series: np.ndarray, echo_ms: float, frame_seconds: float, progress: Progress = ignore_progress
) -> PerfusionFit:
    """Fit every tissue voxel of the 4D `series`. Raise InputError if it has no usable bolus."""
    progress(0, "Finding the bolus")
    measured_series, is_missing = series, _find_missing_frames(series)
    series = _interpolate_frames(series, is_missing)
    is_finite = np.isfinite(series.sum(axis=3, dtype=np.float32))
    voxels = Voxels(has_signal(series[..., :3].mean(axis=3)) & is_finite)
    sample = voxels.get_rows(series, slice(None, None, 1 + len(voxels) // _SAMPLE_VOXELS)).astype(np.float32)
    if not len(sample) or (mean := sample.mean(axis=0, dtype=float)).min() <= 0:
        raise InputError("some frames of the series have no signal. Give all its magnitude images.")
    bolus = find_bolus(mean, frame_seconds)
    fit_window = bolus.fit_window
    frame_count = fit_window.stop - fit_window.start
    late_window = slice(
        fit_window.stop - min(max(1, round(_LATE_SECONDS / frame_seconds)), frame_count // 4), fit_window.stop
    )
    signal_noise = np.sqrt(np.median(sample[:, bolus.baseline].var(axis=1, ddof=1)))
    weights = _compute_corrected_area_weights(
        _compute_delta_r2_star(sample, bolus.baseline, echo_ms)[0], bolus, late_window
    )
    fitter = GammaFitter(bolus.mean_parameters, frame_count, frame_seconds)
    is_gap = is_missing[fit_window]
    (mean_curve,) = gamma.compute_curves(
        bolus.mean_parameters[None] * (1, 1, 1, 1, 0), frame_count, frame_seconds
    )
    if (is_first_pass_gap := is_gap[mean_curve >= 0.25 * mean_curve.max()]).mean() > _MAX_MISSING_FRACTION:
        raise InputError(
            f"{is_first_pass_gap.sum()} of the {is_first_pass_gap.size} frames of the bolus are missing. "
            "Export the whole series again."
        )

    parameters = np.empty((len(voxels), 5))
    is_valid, is_bolus_hidden = np.empty((2, len(voxels)), bool)
    standard_error = np.sqrt(
        sum(1 / (window.stop - window.start) for window in (bolus.baseline, late_window))
    )
    corrected, recovery = np.empty((2, len(voxels)))

    def fit_block(block: slice) -> None:
        curves, baseline_signal = _compute_delta_r2_star(
            voxels.get_rows(series, block), bolus.baseline, echo_ms
        )
        windowed_curves = np.ascontiguousarray(curves[:, fit_window])
        noise_floor = np.abs(windowed_curves).max(axis=1) / _MAX_PEAK_TO_NOISE + 1e-6
        noise = np.maximum(signal_noise / baseline_signal * (1000 / echo_ms), noise_floor).astype(float)
        parameters[block], is_valid[block] = fitter.fit(windowed_curves, noise, is_gap)
        if is_gap.any():
            fitted_curves = gamma.compute_curves(parameters[block], frame_count, frame_seconds)
            windowed_curves = np.where(is_gap & is_valid[block, None], fitted_curves, windowed_curves)
            curves[:, fit_window] = windowed_curves
        corrected[block] = curves[:, fit_window.start :] @ weights * frame_seconds
        late_means = curves[:, late_window].mean(axis=1)
        recovery[block] = _compute_recovery(windowed_curves, late_means, parameters[block], frame_seconds)
        # T1 leakage this strong also cancels the first pass, by an amount that one echo cannot give.
        is_bolus_hidden[block] = -late_means > np.maximum(
            _MAX_UNDERSHOOT_TO_PEAK * windowed_curves.max(axis=1),
            _MAX_UNDERSHOOT_STANDARD_ERRORS * standard_error * noise,
        )

    map_blocks(
        fit_block, len(voxels), _BLOCK_VOXELS, scale_progress(progress, 0.05, 1), "Fitting perfusion curves"
    )
    is_valid &= ~is_bolus_hidden
    parameters[~is_valid] = corrected[is_bolus_hidden] = np.nan
    area = gamma.compute_area(parameters)
    columns = {
        "cbv": area,
        "peak_height": parameters[:, HEIGHT],
        "peak_time": parameters[:, PEAK] - bolus.arrival_seconds,
        "peak_width": gamma.compute_width_seconds(parameters),
        "recirculation": parameters[:, LEAK] * area / parameters[:, HEIGHT] ** 2,
        "recovery": np.where(is_valid, recovery, np.nan),
        "cbv_corrected": corrected,
        "perfusion_quality": np.select(
            [is_valid, is_bolus_hidden], [QUALITY_PASSED, QUALITY_T1_LEAKAGE], QUALITY_FAILED
        ),
    }
    maps = {role: voxels.to_image(column) for role, column in columns.items()}
    return PerfusionFit(
        maps, measured_series, bolus, voxels, parameters, echo_ms, frame_seconds, int(is_missing.sum())
    )


def _compute_recovery(
    curves: np.ndarray, late_means: np.ndarray, parameters: np.ndarray, frame_seconds: float
) -> np.ndarray:
    half_maximum_seconds = gamma.compute_crossing_seconds(parameters, 0.5, is_rising=False)
    first_pass = np.arange(curves.shape[1]) * frame_seconds <= half_maximum_seconds[:, None]
    peak = np.where(first_pass, curves, 0).max(axis=1)
    return 100 * (peak - late_means) / np.where(peak > 0, peak, np.nan)


def _compute_corrected_area_weights(curves: np.ndarray, bolus: Bolus, late_window: slice) -> np.ndarray:
    """Return the frame weights that give the leakage-corrected area, which is linear in a curve C.

    After Boxerman et al., AJNR 2006: fit C = K₁R − K₂∫R, and sum C + K₂∫R.
    """
    fit_window, late_means = curves[:, bolus.fit_window], curves[:, late_window].mean(axis=1)
    noise = curves[:, bolus.baseline].std(axis=1, ddof=1)
    # Leakage shows as a late signal above the baseline, or as a recovery unlike that of most voxels.
    is_non_enhancing = late_means >= -noise - 1e-6
    if not is_non_enhancing.any():
        is_non_enhancing = late_means >= np.median(late_means)
    late_fraction = late_means / np.maximum(fit_window.max(axis=1), 1e-6)
    deviation = np.abs(late_fraction - np.percentile(late_fraction[is_non_enhancing], 50, method="lower"))
    reference = curves[
        is_non_enhancing & (deviation <= 4.5 * np.median(deviation[is_non_enhancing])),
        bolus.fit_window.start :,
    ].mean(axis=0)
    integral = np.cumsum(reference) - reference / 2
    return 1 + integral.sum() * np.linalg.pinv(np.c_[reference, -integral])[1]
