"""Detection of the bolus in the mean signal of the whole brain."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gbmviewer.analysis.perfusion.gamma import (
    PEAK,
    GammaFitter,
    compute_crossing_seconds,
    compute_width_seconds,
)
from gbmviewer.core.errors import InputError

_MIN_BASELINE_FRAMES = 3
_MIN_PEAK_HEIGHT, _MIN_PEAK_TO_NOISE = 0.01, 6
_ARRIVAL_FRACTION = 0.01
_MAX_WIDTH_SECONDS = 45
_FITTED_SECONDS = 75
# Contrast reaches the arteries before the whole brain, so the baseline ends this much earlier.
_BASELINE_MARGIN_SECONDS = 2
_NO_BOLUS = (
    "the series shows no bolus: the mean signal does not drop and recover. "
    "Give a DSC series acquired during the injection."
)


@dataclass(frozen=True, eq=False)
class Bolus:
    """`baseline` and `fit_window` are frame ranges. Times count from the first frame of `fit_window`."""

    baseline: slice
    fit_window: slice
    arrival_seconds: float
    mean_parameters: np.ndarray
    """The gamma variate fitted to the mean curve."""


def find_bolus(signal: np.ndarray, frame_seconds: float) -> Bolus:
    """Locate the bolus in `signal`, the mean of all tissue per frame. Raise InputError if there is none."""
    attenuation = -np.log(signal)
    noise = 1.05 * float(np.median(np.abs(np.diff(attenuation))))
    onset, peak = _find_onset_and_peak(attenuation, noise)
    curve = attenuation - np.median(attenuation[: onset + 1])
    height = curve[peak]
    is_too_small = height < max(_MIN_PEAK_HEIGHT, _MIN_PEAK_TO_NOISE * noise)
    if is_too_small or np.sum(curve > 0.3 * height) < 2 or curve[peak:].min() > 0.8 * height:
        raise InputError(_NO_BOLUS)
    # The first frames are brighter until the magnetisation reaches its steady state.
    first_steady_frame = int(np.argmax(np.abs(curve) < max(3 * noise, 0.02 * height)))
    curve[:first_steady_frame] = 0
    fit_stop = min(len(signal), onset + round(_FITTED_SECONDS / frame_seconds))
    mean_parameters = _fit_mean_curve(curve[:fit_stop], onset, peak, frame_seconds)
    arrival_seconds = float(compute_crossing_seconds(mean_parameters, _ARRIVAL_FRACTION, is_rising=True))

    min_baseline_end = first_steady_frame + _MIN_BASELINE_FRAMES
    max_baseline_end = min(onset, int(arrival_seconds // frame_seconds)) + 1
    if min_baseline_end > max_baseline_end:
        raise _make_baseline_error()
    # The margin is reduced if the baseline would be too short.
    baseline_end = min(
        max(int((arrival_seconds - _BASELINE_MARGIN_SECONDS) // frame_seconds) + 1, min_baseline_end),
        max_baseline_end,
    )
    fit_start = max(first_steady_frame, baseline_end - round(_BASELINE_MARGIN_SECONDS / frame_seconds) - 1)
    mean_parameters[PEAK] -= fit_start * frame_seconds
    return Bolus(
        slice(first_steady_frame, baseline_end),
        slice(fit_start, fit_stop),
        arrival_seconds - fit_start * frame_seconds,
        mean_parameters,
    )


def _find_onset_and_peak(attenuation: np.ndarray, noise: float) -> tuple[int, int]:
    """Return the last frame before `attenuation` rises, and the frame of its peak."""
    # The median filter removes a single dark frame, caused by motion or a scanner fault.
    filtered = ndimage.median_filter(attenuation, 3, mode="mirror")
    peak = int(np.argmax(filtered))
    if peak > len(attenuation) - 4:  # the maximum is the end of a slow drift, not the bolus
        peak = int(np.argmax(filtered - np.minimum.accumulate(filtered[::-1])[::-1]))
    peak += int(np.argmax(attenuation[peak : peak + 2]))
    if (
        peak <= _MIN_BASELINE_FRAMES
        and attenuation[peak] - np.median(attenuation) > _MIN_PEAK_HEIGHT + 20 * noise
    ):
        raise _make_baseline_error()
    for onset in range(peak, 0, -1):
        baseline_level = np.median(attenuation[:onset])
        if attenuation[onset] - baseline_level <= 0.1 * (attenuation[peak] - baseline_level):
            return onset, peak
    return 0, peak


def _fit_mean_curve(curve: np.ndarray, onset: int, peak: int, frame_seconds: float) -> np.ndarray:
    spread_seconds = max(peak - onset, 1) * frame_seconds / 1.5
    initial_parameters = np.array([0, peak * frame_seconds, np.log(spread_seconds), 0.4, 0])
    fitter = GammaFitter(initial_parameters, len(curve), frame_seconds)
    (mean_parameters,), (is_valid,) = fitter.fit(
        curve[None].astype(np.float32), np.array([0.01 * curve[peak]])
    )
    if not is_valid or compute_width_seconds(mean_parameters) > _MAX_WIDTH_SECONDS:
        raise InputError(_NO_BOLUS)
    if compute_crossing_seconds(mean_parameters, 0.25, is_rising=False) > (len(curve) - 1) * frame_seconds:
        raise InputError("the series ends before the bolus has passed. Give the whole series.")
    return mean_parameters


def _make_baseline_error() -> InputError:
    return InputError(
        f"the series has no baseline: fewer than {_MIN_BASELINE_FRAMES} steady frames precede the bolus. "
        "Give the whole series."
    )
