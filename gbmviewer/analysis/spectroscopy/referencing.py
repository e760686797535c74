"""Initial estimates of each voxel's frequency error, phase and linewidth, by template matching."""

from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.spectroscopy.lines import NAMES, LineModel
from gbmviewer.analysis.voxelwise import Voxels

_SHIFTS_PPM = np.arange(-0.35, 0.351, 0.01)
_WIDTHS_PPM = np.array([0.025, 0.06, 0.12])
_DEFAULT_WIDTH_PPM = 0.05
Mixes = tuple[dict[str, float], ...]
# Normal brain, infiltrated brain and tumour. None has creatine alone, so a lone peak is taken for choline.
_SINGLET_MIXES: Mixes = (
    {"naa": 1, "cr": 0.55, "cho": 0.5},
    {"naa": 0.6, "cr": 0.5, "cho": 1},
    {"cho": 1, "cr": 0.15},
)
_NECROTIC_MIXES: Mixes = (
    {"lactate": 1},
    {"lipid": 1, "lipid methyl": 0.35},
    {"lactate": 1, "lipid": 2.5, "lipid methyl": 0.9},
)
# Broad signals have decayed by this time, so they cannot match the singlet templates.
_BROAD_SECONDS = 0.015
_MIN_RELIABLE_SNR, _MIN_DETECTION_SNR = 8, 5
# The fraction of a strong lipid peak that can remain among the singlets.
_RESIDUAL_LIPID_FRACTION = 0.01
_NEIGHBOUR_PPM = 0.06


@dataclass(frozen=True, eq=False)
class InitialEstimate:
    """Initial parameters for every voxel. Only the voxels `rows` are fitted from them."""

    rows: np.ndarray
    shift_ppm: np.ndarray
    phase: np.ndarray
    width_ppm: np.ndarray
    expected_ppm: np.ndarray
    """The neighbours' shift, for a voxel whose own is unreliable; else NaN."""


class Templates:
    def __init__(self, model: LineModel) -> None:
        band = model.band
        mixes = [mix for mix in _SINGLET_MIXES for _ in _WIDTHS_PPM]
        self._singlet_count = len(mixes)
        if band.has_lipid_region:
            mixes += _NECROTIC_MIXES
        widths = np.resize(_WIDTHS_PPM, len(mixes))
        widths[self._singlet_count :] = _DEFAULT_WIDTH_PPM
        values = model.create_initial_parameters(np.zeros(len(mixes)), np.zeros(len(mixes)), widths)
        values[:, : len(NAMES)] = [[mix.get(name, 0) for name in NAMES] for mix in mixes]
        shift_phasors = np.exp(-2j * np.pi * band.frequency_mhz * _SHIFTS_PPM[:, None] * band.seconds)
        singlets, necrotic = np.split(
            model.compute_signals(values)[:, None] * shift_phasors, [self._singlet_count]
        )
        singlets *= -np.expm1(-band.seconds / _BROAD_SECONDS)
        shifted_templates = np.r_[band.remove_lipid(singlets), band.remove_baseline(necrotic)].reshape(
            -1, band.point_count
        )
        self._filters = (
            (shifted_templates / np.linalg.norm(shifted_templates, axis=1, keepdims=True))
            .conj()
            .T.astype(np.complex64)
        )

    def match_signals(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows, kinds, shifts) responses to `signals` in noise SDs, and the singlet widths.

        The first kind is the best mix of singlets; the others are the kinds of necrosis.
        """
        responses = (signals.astype(np.complex64) @ self._filters).reshape(len(signals), -1, len(_SHIFTS_PPM))
        best_indices = np.abs(responses[:, : self._singlet_count]).argmax(axis=1)
        singlets = np.take_along_axis(responses, best_indices[:, None], axis=1)
        kinds = np.concatenate([singlets, responses[:, self._singlet_count :]], axis=1)
        return kinds, _WIDTHS_PPM[best_indices % len(_WIDTHS_PPM)]


def compute_initial_estimates(
    responses: np.ndarray, widths_ppm: np.ndarray, voxels: Voxels
) -> list[InitialEstimate]:
    """Return an estimate per template kind. Neighbours weigh more for a weak or ambiguous voxel.

    Singlets fix the frequency and the phase. Without them, inverted lactate and upright lipid are easily
    confused, so each kind of necrosis has to be fitted.
    """
    magnitudes, rows = np.abs(responses), np.arange(len(responses))
    singlet_snr = magnitudes[:, 0].max(axis=1)
    is_reliable = singlet_snr > np.maximum(
        _MIN_RELIABLE_SNR, _RESIDUAL_LIPID_FRACTION * magnitudes.max(axis=(1, 2))
    )
    own_shift_index = (magnitudes[:, 0] * _compute_shift_weights(np.zeros(1), 0.25, 0.7)).argmax(axis=1)
    neighbour_shift_ppm = _compute_neighbour_median(
        np.where(is_reliable, _SHIFTS_PPM[own_shift_index], np.nan), voxels
    )
    # If no voxel has singlets, each has only its own peaks as a reference.
    ignores_neighbours = is_reliable | ~is_reliable.any()
    min_weight = np.where(ignores_neighbours, 0.8, 0.4)[:, None]
    expected = np.where(ignores_neighbours, np.nan, neighbour_shift_ppm)
    best_indices = (
        magnitudes * _compute_shift_weights(neighbour_shift_ppm, _NEIGHBOUR_PPM, min_weight)[:, None]
    ).argmax(axis=2)
    default_width_ppm = (
        np.median(widths_ppm[rows, own_shift_index][is_reliable]) if is_reliable.any() else _DEFAULT_WIDTH_PPM
    )
    estimates = []
    for kind, column in enumerate(best_indices.T):
        response = responses[rows, kind, column]
        is_candidate = (np.abs(response) > _MIN_DETECTION_SNR) & (~is_reliable if kind else True)
        width = np.where(is_reliable, widths_ppm[rows, column], default_width_ppm)
        estimates.append(
            InitialEstimate(
                np.flatnonzero(is_candidate), _SHIFTS_PPM[column], np.angle(response), width, expected
            )
        )
    return estimates


def _compute_neighbour_median(shifts_ppm: np.ndarray, voxels: Voxels) -> np.ndarray:
    """Return the median finite shift of each 3×3×3 neighbourhood, else of all voxels, else 0."""
    if np.isnan(shifts_ppm).all():
        return np.zeros(len(voxels))
    image = np.pad(voxels.to_image(shifts_ppm), 1, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3, 3))
    neighbour_shifts = windows[np.unravel_index(voxels.flat, voxels.shape, order="F")].reshape(
        len(voxels), -1
    )
    neighbour_shifts[np.isnan(neighbour_shifts).all(axis=1)] = np.nanmedian(shifts_ppm)
    return np.nanmedian(neighbour_shifts, axis=1)


def _compute_shift_weights(
    centres_ppm: np.ndarray, sigma_ppm: float, min_weight: np.ndarray | float
) -> np.ndarray:
    return min_weight + (1 - min_weight) * np.exp(
        -0.5 * ((_SHIFTS_PPM - centres_ppm[:, None]) / sigma_ppm) ** 2
    )
