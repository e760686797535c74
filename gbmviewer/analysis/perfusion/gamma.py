"""The modified gamma variate C = g + k ∫g, where g = A (t − t₀)ᵃ exp(−(t − t₀)/b).

A, t₀, a and b trade off against each other, so g is fitted as its height, the time of its peak, the
logarithm of its spread b√a, and its skew 1/√a.
"""

import numba
import numpy as np
from scipy.special import gammaln, lambertw

from gbmviewer.analysis.fitting import Parameter, fit_least_squares

HEIGHT, PEAK, LOG_SPREAD, SKEW, LEAK = range(5)
"""Column indices of a parameter array. `LEAK` is k times the height."""

_SKEWS = np.linspace(0.05, 1, 96)
_MAX_SPREAD_SECONDS = 20
_DELAYS_SECONDS = np.arange(-6, 19, 1.5)
_SPREAD_FACTORS = (0.6, 1, 1.7)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "arcp"}, error_model="numpy")
def _linearise_model(
    rows: np.ndarray,
    parameters: np.ndarray,
    curves: np.ndarray,
    noise: np.ndarray,
    step: float,
    fits: np.ndarray,
) -> np.ndarray:
    """See `Linearise`. `fits` receives the model's curves, unless it is empty."""
    frame_count = curves.shape[1]
    moments, columns = np.empty((len(rows), 6, 6)), np.empty((6, frame_count))
    for index in range(len(rows)):
        row = rows[index]
        height = parameters[index, 0]
        peak = parameters[index, 1]
        skew = parameters[index, 3]
        leak = parameters[index, 4]
        spread, power = np.exp(parameters[index, 2]), 1 / skew**2
        area = d_area_peak = d_area_spread = d_area_skew = 0.0
        for frame in range(frame_count):
            offset = (frame * step - peak) / spread
            rise = 1 + skew * offset
            g = d_peak = d_spread = d_skew = 0.0
            if rise > 1e-6 and offset < 3.5 + 11 * skew:  # beyond which g is under a thousandth
                exponent = (np.log(rise) - skew * offset) * power
                g = np.exp(exponent)
                negative_slope = g * offset / rise
                d_peak, d_spread = negative_slope / spread, negative_slope * offset
                d_skew = -(2 * g * exponent + d_spread) / skew
            # Under the trapezoid rule, the current frame has half weight in the integral.
            effective_height = height + 0.5 * step * leak
            columns[0, frame] = g
            columns[1, frame] = effective_height * d_peak + leak * d_area_peak
            columns[2, frame] = effective_height * d_spread + leak * d_area_spread
            columns[3, frame] = effective_height * d_skew + leak * d_area_skew
            columns[4, frame] = area + 0.5 * step * g
            model = effective_height * g + leak * area
            columns[5, frame] = curves[row, frame] - model
            if np.isnan(curves[row, frame]):
                columns[:, frame] = 0
            if len(fits):
                fits[index, frame] = model
            area += step * g
            d_area_peak += step * d_peak
            d_area_spread += step * d_spread
            d_area_skew += step * d_skew
        _compute_gram_matrix(columns, 1 / noise[row] ** 2, moments[index])
    return moments


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_gram_matrix(columns: np.ndarray, weight: float, moments: np.ndarray) -> None:
    for i in range(6):
        for j in range(i + 1):
            total = 0.0
            for frame in range(columns.shape[1]):
                total += columns[i, frame] * columns[j, frame]
            moments[i, j] = total * weight


_NO_FITS = np.empty((0, 0))


def compute_curves(parameters: np.ndarray, frame_count: int, step_seconds: float) -> np.ndarray:
    """Return the model curve of each row of `parameters`, with time 0 at the first frame."""
    rows, fits = np.zeros(len(parameters), np.int64), np.empty((len(parameters), frame_count))
    zero_curve = np.zeros((1, frame_count), np.float32)
    _linearise_model(
        rows, np.ascontiguousarray(parameters), zero_curve, np.ones(1), float(step_seconds), fits
    )
    return fits


class GammaFitter:
    """Fits gamma variates. `mean_parameters` sets the initial values and the centre of weak priors."""

    def __init__(self, mean_parameters: np.ndarray, frame_count: int, step_seconds: float) -> None:
        self.mean_parameters, self.step_seconds = mean_parameters, float(step_seconds)
        self.parameters = (
            Parameter(0),
            Parameter(0, (frame_count - 1) * step_seconds, 6),
            Parameter(np.log(0.4 * step_seconds), np.log(_MAX_SPREAD_SECONDS), 0.7),
            Parameter(_SKEWS[0], _SKEWS[-1], 0.2),
            Parameter(),
        )
        delays, spread_factors = (axis.ravel() for axis in np.meshgrid(_DELAYS_SECONDS, _SPREAD_FACTORS))
        self.candidates = np.tile(mean_parameters * (0, 1, 1, 1, 0), (len(delays), 1))
        self.candidates[:, PEAK] = np.clip(
            mean_parameters[PEAK] + delays, 0, (frame_count - 2) * step_seconds
        )
        self.candidates[:, LOG_SPREAD] += np.log(spread_factors)
        first_passes, plateaus = (
            compute_curves(self.candidates + np.eye(5)[column], frame_count, step_seconds)
            for column in (HEIGHT, LEAK)
        )
        self.amplitude_solvers = np.linalg.pinv(np.stack([first_passes, plateaus], axis=2)).astype(np.float32)
        # An orthonormal basis per candidate: the plateau, and the first pass's orthogonal component.
        basis, triangular = np.linalg.qr(np.stack([plateaus, first_passes], axis=2))
        self.plateaus = basis[..., 0].T.astype(np.float32)
        self.first_passes = (basis[..., 1] * np.sign(triangular[:, 1, 1, None])).T.astype(np.float32)

    def fit(
        self, curves: np.ndarray, noise: np.ndarray, is_missing: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters of float32 `curves` with the SDs `noise`, and whether each has a bolus.

        The frames of `is_missing` affect only the initial values.
        """
        nearest = ((curves @ self.plateaus) ** 2 + np.maximum(curves @ self.first_passes, 0) ** 2).argmax(
            axis=1
        )
        start = self.candidates[nearest]
        start[:, [HEIGHT, LEAK]] = np.einsum("nkf,nf->nk", self.amplitude_solvers[nearest], curves)
        if is_missing is not None and is_missing.any():
            curves = np.where(is_missing, np.float32("nan"), curves)

        def linearise(rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
            return _linearise_model(rows, parameters, curves, noise, self.step_seconds, _NO_FITS)

        parameters = fit_least_squares(linearise, start, self.mean_parameters, self.parameters)[0]
        moments = linearise(np.arange(len(curves)), parameters)
        # The t statistic of the first pass, after projecting out the plateau.
        with np.errstate(invalid="ignore", divide="ignore"):
            independent_energy = (
                moments[:, HEIGHT, HEIGHT] - moments[:, LEAK, HEIGHT] ** 2 / moments[:, LEAK, LEAK]
            )
            is_valid = (
                parameters[:, HEIGHT]
                * np.sqrt(independent_energy / (moments[:, 5, 5] / (curves.shape[1] - 5)))
                > 4.5
            )
        for column in (PEAK, LOG_SPREAD):
            low, high, _ = self.parameters[column]
            is_valid &= (parameters[:, column] > low) & (parameters[:, column] < high)
        return parameters, is_valid


def compute_area(parameters: np.ndarray) -> np.ndarray:
    """Return the integral of g."""
    power = parameters[..., SKEW] ** -2
    shape = np.exp(power + gammaln(power + 1) - power * np.log(power))
    return parameters[..., HEIGHT] * np.exp(parameters[..., LOG_SPREAD]) * parameters[..., SKEW] * shape


def compute_crossing_seconds(parameters: np.ndarray, fraction: float, is_rising: bool) -> np.ndarray:
    """Return the time at which g crosses `fraction` of its height, on the rising or the falling side."""
    rise = -lambertw(-(fraction ** (_SKEWS**2)) / np.exp(1), 0 if is_rising else -1).real
    offset = np.interp(parameters[..., SKEW], _SKEWS, (rise - 1) / _SKEWS)
    return parameters[..., PEAK] + offset * np.exp(parameters[..., LOG_SPREAD])


def compute_width_seconds(parameters: np.ndarray) -> np.ndarray:
    """Return the full width of g at half maximum."""
    return compute_crossing_seconds(parameters, 0.5, is_rising=False) - compute_crossing_seconds(
        parameters, 0.5, is_rising=True
    )
