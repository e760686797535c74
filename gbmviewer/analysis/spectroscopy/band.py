"""The fitted band of a spectrum, with water and baseline removed, and the noise estimate."""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import fft

from gbmviewer.core.errors import InputError
from gbmviewer.core.fids import Fids

FITTED_PPM = (0.2, 4.0)
_SINGLETS_PPM = (1.85, 3.5)
_LIPID_REGION_START_PPM = 1.0
# The upfield window serves a narrow spectrum that is centred on the metabolites instead of on water.
_NOISE_WINDOWS_PPM = ((6.0, 11.0), (-5.0, 0.2))
# By then a line of 3 Hz has decayed to 1%.
_FITTED_SECONDS = 0.5
_SINGLE_VOXEL_SECONDS = 2
_MIN_BINS = 40
# Within the fitted band, the tail of any water peak is a sum of lines at these chemical shifts.
_WATER_PPM = np.array([4.25, 4.5, 4.7, 5.0])
_BASELINE_DEGREE = 4
_LIPID_PPM, _ABOVE_LIPID_PPM = np.array([0.9, 1.25, 1.45, 1.58]), 1.7


def _create_baseline_basis(ppm: np.ndarray, outside_ppm: np.ndarray = _WATER_PPM) -> np.ndarray:
    """Return orthonormal columns that span a smooth baseline and the tails of peaks at `outside_ppm`."""
    span = 2 * (ppm - ppm.min()) / np.ptp(ppm) - 1
    return np.linalg.qr(np.c_[legvander(span, _BASELINE_DEGREE), 1 / (ppm[:, None] - outside_ppm)])[0]


def _select_bins(ppm: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Return the indices of `ppm` within `limits`, by ascending frequency, which is descending ppm."""
    order = np.argsort(-ppm)
    return order[(ppm[order] >= limits[0]) & (ppm[order] <= limits[1])]


class Band:
    """`extract_signals` gives FIDs of the fitted band at the times `seconds`; 0 Hz is at `top_ppm`."""

    def __init__(self, fids: Fids) -> None:
        self.frequency_mhz, self.dwell_seconds = fids.frequency_mhz, fids.dwell_seconds
        seconds = _FITTED_SECONDS if fids.excited.size > 1 else _SINGLE_VOXEL_SECONDS
        self._fitted_point_count = min(fids.point_count, round(seconds / fids.dwell_seconds))
        ppm, acquired_ppm = fids.get_ppm_axis(self._fitted_point_count), fids.get_ppm_axis(fids.point_count)
        self.has_lipid_region = bool(ppm.min() <= _LIPID_REGION_START_PPM)
        """If False, the band starts above lactate and lipid, and their tails are part of the baseline."""
        self._bins = _select_bins(
            ppm, FITTED_PPM if self.has_lipid_region else (_ABOVE_LIPID_PPM, FITTED_PPM[1])
        )
        # The outermost tenth of the bandwidth is damped by the receiver's filter.
        low_ppm, high_ppm = np.percentile(acquired_ppm, (5, 95))
        windows = (
            _select_bins(acquired_ppm, (max(low, low_ppm), min(high, high_ppm)))
            for low, high in _NOISE_WINDOWS_PPM
        )
        self._noise_bins = next((bins for bins in windows if 2 * len(bins) >= _MIN_BINS), np.empty(0, int))
        has_singlets = low_ppm <= _SINGLETS_PPM[0] and high_ppm >= _SINGLETS_PPM[1]
        if not has_singlets or len(self._bins) < _MIN_BINS or not len(self._noise_bins):
            raise InputError(
                f"the {fids.point_count} points of the FID cover "
                f"{acquired_ppm.min():.1f} to {acquired_ppm.max():.1f} ppm, too little to "
                "measure peaks and noise. Check the dwell time and frequency."
            )
        self._ppm = ppm[self._bins]
        self.top_ppm = float(self._ppm[0])
        self.seconds = (
            np.arange(len(self._bins)) * self._fitted_point_count * fids.dwell_seconds / len(self._bins)
        )
        self.point_noise = np.sqrt(self.point_count / self._fitted_point_count / fids.point_count)
        """The SD of the real or imaginary part of a band signal's point, per unit of spectral noise."""
        outside_ppm = _WATER_PPM if self.has_lipid_region else np.r_[_WATER_PPM, _LIPID_PPM]
        self._baseline_basis = _create_baseline_basis(self._ppm, outside_ppm)
        self._noise_basis = _create_baseline_basis(acquired_ppm[self._noise_bins])
        self.baseline = fft.ifft(self._baseline_basis.T, norm="ortho")
        """Orthonormal rows that span baseline and water, in time."""

    @property
    def point_count(self) -> int:
        return len(self.seconds)

    def to_hertz(self, ppm: np.ndarray | float) -> np.ndarray:
        return (self.top_ppm - np.asarray(ppm)) * self.frequency_mhz

    def extract_signals(self, fids: np.ndarray) -> np.ndarray:
        """Reduce rows of complete FIDs to this band, scaled so that each line keeps its amplitude."""
        # Without zero-filling, the tails of water are smooth even where the FID is cut off.
        spectra = fft.fft(fids[:, : self._fitted_point_count].astype(complex))[:, self._bins]
        return fft.ifft(spectra - spectra @ self._baseline_basis @ self._baseline_basis.T) * (
            self.point_count / self._fitted_point_count
        )

    def remove_baseline(self, signals: np.ndarray) -> np.ndarray:
        return signals - signals @ self.baseline.conj().T @ self.baseline

    def remove_lipid(self, signals: np.ndarray) -> np.ndarray:
        """Remove the baseline, and the lactate and lipid region with its tails."""
        above = self._ppm > _ABOVE_LIPID_PPM
        basis = _create_baseline_basis(self._ppm[above], np.r_[_WATER_PPM, _LIPID_PPM])
        spectra = fft.fft(signals)[..., above]
        return fft.ifft(spectra - spectra @ basis @ basis.T, self.point_count)

    def estimate_noise(self, fids: np.ndarray) -> np.ndarray:
        """Return the SD of the real spectrum as acquired, in a window without peaks."""
        spectra = fft.fft(fids.astype(complex))[:, self._noise_bins]
        residuals = spectra - spectra @ self._noise_basis @ self._noise_basis.T
        degrees_of_freedom = 2 * np.subtract(*self._noise_basis.shape)
        return np.sqrt((residuals.real**2 + residuals.imag**2).sum(axis=1) / degrees_of_freedom)

    def compute_spectra(self, signals: np.ndarray, point_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ppm axis and the zero-filled spectra of `signals`, on the scale of the FID's FFT."""
        oversampling = signals.shape[-1] // self.point_count
        halved = signals * np.r_[0.5, np.ones(signals.shape[-1] - 1)]
        ppm = self.top_ppm - np.arange(point_count) / (point_count * self.seconds[1] * self.frequency_mhz)
        return ppm, fft.fft(halved, oversampling * point_count)[..., :point_count] * (
            self._fitted_point_count / signals.shape[-1]
        )
