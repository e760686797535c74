"""The lines of a brain spectrum, and their fit as Voigt profiles that share a phase and a frequency error."""

from typing import NamedTuple

import numba
import numpy as np
from scipy.special import voigt_profile

from gbmviewer.analysis.fitting import Parameter, fit_least_squares
from gbmviewer.analysis.spectroscopy.band import Band

LACTATE_J_HZ = 6.9


class Line(NamedTuple):
    """A line's width is the voxel's own plus `broadening_ppm`. Those of one `group` move together."""

    name: str
    ppm: float
    broadening_ppm: float = 0
    group: str = ""
    side: int = 0
    """The component of a doublet: 1 or -1, and 0 for a singlet."""


LINES = (
    Line("naa", 2.01, group="naa"),
    Line("cr", 3.03, group="cr"),
    Line("cho", 3.21, group="cho"),
    Line("lactate", 1.31, group="lactate", side=1),
    Line("lipid", 1.30, 0.15, "lipid"),
    Line("lipid methyl", 0.90, 0.15, "lipid"),
    # These are not reported, but would bend the baseline under their neighbours at short echo times.
    Line("creatine methylene", 3.92),
    Line("inositol", 3.56, 0.02),
    Line("glutamate", 2.34, 0.12),
    Line("macromolecules", 2.10, 0.2),
    Line("lactate", 1.31, group="lactate", side=-1),
)
NAMES = list(dict.fromkeys(line.name for line in LINES))
SINGLETS, LIPID_REGION_NAMES = NAMES[:3], NAMES[3:5]

_AMPLITUDE, _PHASE, _HERTZ, _WIDTH = range(4)
_AMPLITUDE_COUNT = len(NAMES)
PHASE, DELAY, SHIFT, WIDTH, GAUSS, OPENING = range(_AMPLITUDE_COUNT, _AMPLITUDE_COUNT + 6)
"""Columns of the parameters, after an amplitude for each name. `SHIFT` and `WIDTH` are in ppm; `DELAY` is
first-order phase in radians a ppm; `GAUSS` is the square of the Gaussian width in ppm; `OPENING` is how
far lactate's two phases are from ±πJ·TE, as they are when slice selection misses its coupling partner."""

_PIVOT_PPM = 2.6
_SHARED_PARAMETERS = (
    Parameter(prior_sd=1),
    Parameter(-0.6, 0.6, 0.05),
    Parameter(-0.45, 0.45, 0.02),
    Parameter(0.002, 0.3, 0.03),
    Parameter(0, 0.04, 0.002),
    Parameter(-1.5, 1.5, 0.2),
)
_GROUP_PARAMETERS = (
    *((name, _HERTZ, Parameter(-0.04, 0.04, 0.008)) for name in (*SINGLETS, "lactate")),
    *((name, _WIDTH, Parameter(-0.04, 0.06, 0.012)) for name in SINGLETS),
    ("lipid", _HERTZ, Parameter(-0.15, 0.15, 0.02)),
    ("lipid", _WIDTH, Parameter(-0.09, 0.3, 0.045)),
    # Lipid from the scalp arrives with a phase of its own.
    ("lipid", _PHASE, Parameter(-2, 2, 0.1)),
)
_PARAMETERS = (
    *(Parameter(0 if name == "lactate" else -np.inf) for name in NAMES),
    *_SHARED_PARAMETERS,
    *(parameter for *_, parameter in _GROUP_PARAMETERS),
)
_LACTATE, _LIPID = NAMES.index("lactate"), NAMES.index("lipid")
_LIPID_SHIFT = OPENING + 1 + [entry[:2] for entry in _GROUP_PARAMETERS].index(("lipid", _HERTZ))


def _override_parameters(changes: dict[int, Parameter]) -> tuple[Parameter, ...]:
    return tuple(changes.get(column, default) for column, default in enumerate(_PARAMETERS))


_NO_LACTATE = _override_parameters({_LACTATE: Parameter(0, 0)})
# Only singlets can show that lipid is inverted, and so from outside the voxel, or that lines are narrow.
_WITHOUT_SINGLETS = _override_parameters({_LIPID: Parameter(0), WIDTH: Parameter(0.02, 0.3, 0.015)})
_MAX_INITIAL_SNR = 150
_MIN_WIDTH_HZ = 0.2
_GAUSS_RATE = np.pi**2 / (4 * np.log(2))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _fill_jacobian(
    lines: np.ndarray, effects: np.ndarray, gauss: float, step: float, out: np.ndarray
) -> None:
    """Fill `out` (parameters + 1, real and imaginary, time) with the Jacobian, and last the model."""
    size, point_count = len(out) - 1, out.shape[2]
    real, imaginary = np.empty(point_count, np.float32), np.empty(point_count, np.float32)
    seconds, envelope = np.empty(point_count, np.float32), np.empty(point_count, np.float32)
    value, ratio, curvature = 1.0, np.exp(-gauss * step**2), np.exp(-2 * gauss * step**2)
    for point in range(point_count):
        seconds[point], envelope[point] = point * step, value if value > 1e-7 else 0.0
        value, ratio = value * ratio, ratio * curvature
    out.fill(0)
    for line in range(lines.shape[1]):
        amplitude, decay = lines[0, line], np.pi * max(lines[3, line], _MIN_WIDTH_HZ) * step
        # Truncating the decayed line saves time, and avoids slow denormal numbers.
        stop = min(point_count, int(12 / decay) + 1)
        phasor_step = np.exp(complex(-decay, 2 * np.pi * lines[2, line] * step))
        phasor = np.exp(complex(0, lines[1, line]))
        for point in range(stop):
            real[point], imaginary[point] = phasor.real * envelope[point], phasor.imag * envelope[point]
            phasor *= phasor_step
        for column in range(size + 1):
            # The derivative is the line times (a + ib) + (c + id) t.
            a = np.float32(effects[0, line, column] if column < size else amplitude)
            b = c = d = np.float32(0)
            if column < size:
                b = np.float32(amplitude * effects[1, line, column])
                d = np.float32(amplitude * effects[2, line, column] * 2 * np.pi)
                c = np.float32(amplitude * effects[3, line, column] * -np.pi)
            if a or b or c or d:
                to_real, to_imaginary = out[column, 0], out[column, 1]
                for point in range(stop):
                    real_factor, imaginary_factor = a + c * seconds[point], b + d * seconds[point]
                    to_real[point] += real[point] * real_factor - imaginary[point] * imaginary_factor
                    to_imaginary[point] += real[point] * imaginary_factor + imaginary[point] * real_factor


@numba.njit(cache=True, nogil=True)
def _fill_jacobians(
    lines: np.ndarray, effects: np.ndarray, gauss: np.ndarray, step: float, out: np.ndarray
) -> None:
    for row in range(len(lines)):
        _fill_jacobian(lines[row], effects, gauss[row], step, out[row])


class LineModel:
    """Each line's amplitude, phase, frequency and Lorentzian width is linear in the parameters."""

    def __init__(self, band: Band, echo_ms: float) -> None:
        self.band, mhz = band, band.frequency_mhz
        ppm = np.array([line.ppm for line in LINES])
        sides = np.array([line.side for line in LINES])
        self._fixed = np.zeros((4, len(LINES)))
        # A doublet's lines drift apart in phase from excitation on, so lactate is inverted at TE = 1/J.
        self._fixed[_PHASE] = sides * np.pi * LACTATE_J_HZ * echo_ms / 1000
        self._fixed[_HERTZ] = band.to_hertz(ppm) + sides * LACTATE_J_HZ / 2
        self._fixed[_WIDTH] = [line.broadening_ppm * mhz for line in LINES]
        effects = self._effects = np.zeros((4, len(LINES), len(_PARAMETERS)))
        for row, line in enumerate(LINES):
            if band.has_lipid_region or line.group not in LIPID_REGION_NAMES:
                effects[_AMPLITUDE, row, NAMES.index(line.name)] = 0.5 if line.side else 1
        effects[_PHASE, :, OPENING] = sides
        effects[_PHASE, :, PHASE], effects[_PHASE, :, DELAY] = 1, ppm - _PIVOT_PPM
        scales = {_PHASE: 1, _HERTZ: -mhz, _WIDTH: mhz}
        effects[_HERTZ, :, SHIFT], effects[_WIDTH, :, WIDTH] = -mhz, mhz
        for column, (group, quantity, _) in enumerate(_GROUP_PARAMETERS, OPENING + 1):
            effects[quantity, [line.group == group for line in LINES], column] = scales[quantity]
        self._gauss_rate = _GAUSS_RATE * mhz**2
        self._gauss_derivative = (-self._gauss_rate * band.seconds**2).astype(np.float32)
        self._baseline = _stack_real_imaginary(np.r_[band.baseline, 1j * band.baseline]).T.copy()

    def create_initial_parameters(
        self, shift_ppm: np.ndarray, phase: np.ndarray, width_ppm: np.ndarray
    ) -> np.ndarray:
        values = np.zeros((len(phase), len(_PARAMETERS)))
        values[:, SHIFT], values[:, PHASE] = shift_ppm, phase
        values[:, WIDTH], values[:, GAUSS] = 0.8 * width_ppm, (0.4 * width_ppm) ** 2
        return values

    def fit(
        self, signals: np.ndarray, noise: np.ndarray, start: np.ndarray, has_singlets: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters and cost of each row of `signals`, whose points have the SD `noise`.

        At high SNR, unmodelled lines outweigh noise and would override the priors. So a first fit uses an
        inflated noise level, and the second uses the residual of the first.
        """
        limits = _PARAMETERS if has_singlets else _WITHOUT_SINGLETS
        inflated_noise = np.maximum(noise, np.linalg.norm(signals, axis=1) / _MAX_INITIAL_SNR)
        values, cost = self._fit_least_squares(signals, inflated_noise, start, start, limits)
        # Displaced lipid from outside the voxel can be fitted as spurious lactate.
        has_external_lipid = (values[:, _LIPID : _LIPID + 2].min(axis=1) < 0) & (values[:, _LACTATE] > 0)
        suspect_rows = np.flatnonzero(
            has_external_lipid & (self._compute_residual_sd(signals, values) > 1.3 * noise)
        )
        for shift_ppm in (-0.12, 0.12) if len(suspect_rows) else ():
            alternative = start[suspect_rows]
            alternative[:, _LIPID_SHIFT] = shift_ppm
            alternative, alternative_cost = self._fit_least_squares(
                signals[suspect_rows],
                inflated_noise[suspect_rows],
                alternative,
                start[suspect_rows],
                _NO_LACTATE,
            )
            better = alternative_cost < cost[suspect_rows]
            values[suspect_rows[better]], cost[suspect_rows[better]] = (
                alternative[better],
                alternative_cost[better],
            )
        noise = np.maximum(np.maximum(noise, self._compute_residual_sd(signals, values)), inflated_noise / 20)
        needs_refit = noise < 0.7 * inflated_noise
        if needs_refit.any():
            values[needs_refit] = self._fit_least_squares(
                signals[needs_refit], noise[needs_refit], values[needs_refit], start[needs_refit], limits
            )[0]
        return values, cost

    def compute_residuals(self, signals: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.band.remove_baseline(signals - self.compute_signals(values))

    def _compute_residual_sd(self, signals: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.mean(np.abs(self.compute_residuals(signals, values)) ** 2, axis=1) / 2)

    def _fit_least_squares(
        self,
        signals: np.ndarray,
        noise: np.ndarray,
        start: np.ndarray,
        prior: np.ndarray,
        parameters: tuple[Parameter, ...],
    ) -> tuple[np.ndarray, np.ndarray]:
        targets = _stack_real_imaginary(signals / noise[:, None])

        def linearise(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
            columns = self._compute_jacobian(values, len(_PARAMETERS))
            np.multiply(columns[:, -1], self._gauss_derivative, out=columns[:, GAUSS])
            columns = columns.reshape(*columns.shape[:2], -1)
            np.subtract(targets[rows], columns[:, -1], out=columns[:, -1])
            # The baseline is linear, so it is projected out instead of being fitted.
            baseline_terms = (columns.reshape(-1, columns.shape[2]) @ self._baseline).reshape(
                *columns.shape[:2], -1
            )
            return (columns @ columns.swapaxes(1, 2) - baseline_terms @ baseline_terms.swapaxes(1, 2)).astype(
                float
            )

        values = start.copy()
        values[:, :_AMPLITUDE_COUNT] = 0
        moments = linearise(np.arange(len(start)), values)
        # A line outside the band has no Jacobian; a 1 on its diagonal gives it the amplitude 0.
        is_absent = ~self._effects[_AMPLITUDE, :, :_AMPLITUDE_COUNT].any(axis=0)
        normal_matrix = moments[:, :_AMPLITUDE_COUNT, :_AMPLITUDE_COUNT] + np.diag(is_absent)
        amplitudes = np.linalg.solve(normal_matrix, moments[:, :_AMPLITUDE_COUNT, -1:])
        values[:, :_AMPLITUDE_COUNT] = amplitudes[..., 0]
        values, cost = fit_least_squares(linearise, values, prior, parameters)
        values[:, :_AMPLITUDE_COUNT] *= noise[:, None]
        return values, cost

    def compute_signals(self, values: np.ndarray, oversampling: int = 1) -> np.ndarray:
        """Return the model of each row, without baseline. `oversampling` keeps its tails from aliasing."""
        model = self._compute_jacobian(values, 0, oversampling)[:, -1]
        return model[:, 0] + 1j * model[:, 1]

    def get_positions_ppm(self, values: np.ndarray) -> np.ndarray:
        """Return the centre of each metabolite's lines in ppm, after frequency correction."""
        hertz = (
            self._compute_line_parameters(values)[:, _HERTZ] @ self._effects[_AMPLITUDE, :, :_AMPLITUDE_COUNT]
        )
        return self.band.top_ppm - hertz / self.band.frequency_mhz - values[:, SHIFT, None]

    def get_phase_correction(self, values: np.ndarray, ppm: np.ndarray) -> np.ndarray:
        """Return the phase factor that turns one row's spectrum into absorption mode, at corrected `ppm`."""
        return np.exp(-1j * (values[PHASE] + values[DELAY] * (ppm - _PIVOT_PPM)))

    def compute_heights_and_widths(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each line's unapodised real height, on the Fourier transform's scale, and FWHM in Hz."""
        lorentz = self._compute_line_parameters(values)[:, _WIDTH, :_AMPLITUDE_COUNT].clip(_MIN_WIDTH_HZ)
        gauss = np.sqrt(values[:, GAUSS, None]) * self.band.frequency_mhz
        sigma = gauss / np.sqrt(8 * np.log(2))
        peaks = voigt_profile(0, sigma, lorentz / 2)
        offsets = np.linspace(0, LACTATE_J_HZ / 2, 8)
        halves = (
            voigt_profile(offsets + side * LACTATE_J_HZ / 2, sigma, lorentz[:, _LACTATE, None] / 2) / 2
            for side in (-1, 1)
        )
        peaks[:, _LACTATE] = np.add(*halves).max(axis=1)
        # Olivero and Longbothum's width of a Voigt profile.
        widths = 0.5346 * lorentz + np.sqrt(0.2166 * lorentz**2 + gauss**2)
        return values[:, :_AMPLITUDE_COUNT] * peaks / (2 * self.band.dwell_seconds), widths

    def _compute_line_parameters(self, values: np.ndarray) -> np.ndarray:
        return self._fixed + (values @ self._effects.reshape(self._fixed.size, -1).T).reshape(
            -1, 4, len(LINES)
        )

    def _compute_jacobian(
        self, values: np.ndarray, derivative_count: int, oversampling: int = 1
    ) -> np.ndarray:
        """Return the derivatives by the first `derivative_count` parameters, followed by the model."""
        band = self.band
        columns = np.empty(
            (len(values), derivative_count + 1, 2, oversampling * band.point_count), np.float32
        )
        gauss = values[:, GAUSS] * self._gauss_rate
        _fill_jacobians(
            self._compute_line_parameters(values),
            self._effects,
            gauss,
            band.seconds[1] / oversampling,
            columns,
        )
        return columns


def _stack_real_imaginary(signals: np.ndarray) -> np.ndarray:
    return np.concatenate([signals.real, signals.imag], axis=1).astype(np.float32)
