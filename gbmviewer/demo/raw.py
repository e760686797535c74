"""Raw DWI, DSC and MRSI of a synthetic head, with the true value of each map that they should give."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import gamma, gammainc

from gbmviewer.core.fids import WATER_PPM, Fids
from gbmviewer.core.grid import Grid
from gbmviewer.core.visit import Diffusion, Scan
from gbmviewer.core.volume import Volume
from gbmviewer.demo.scanner import ADC_CENTRE_MM, MRSI_BOX_VOXELS, Metabolites, Scanner, create_axial_grid

PHASE_ENCODE_AXIS = 1
EPI_TAGS = {"MagneticFieldStrength": "3", "InPlanePhaseEncodingDirection": "COL"}

_DIRECTION_COUNT, _B_VALUE = 12, 1000.0
_DSC_FRAMES, _DSC_FRAME_SECONDS, _DSC_ECHO_MS, _ARRIVAL_SECONDS = 48, 1.5, 30, 18
_FREQUENCY_MHZ, _DWELL_SECONDS, _POINT_COUNT, _MRSI_ECHO_MS = 127.7, 1 / 1250, 512, 144
_NORMAL_NAA, _SPECTRAL_NOISE = 4000, 130
# Field inhomogeneities: the centre as fractions of the slab, and the peak shift in mm.
_FIELD_PEAKS = (((0.5, 0.25, 0.35), 5.0), ((0.5, 0.8, 0.4), -2.5))
_FIELD_PEAK_SIGMA_MM = 38

Maps = dict[str, np.ndarray]


def draw_head_motion(rng: np.random.Generator, degrees: float, shift_mm: float) -> np.ndarray:
    """Return a rotation by `degrees` about the head's centre and a shift by `shift_mm`, randomly directed."""
    axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix()
    motion[:3, 3] = ADC_CENTRE_MM - motion[:3, :3] @ ADC_CENTRE_MM + shift_mm * direction
    return motion


@dataclass(frozen=True, eq=False)
class Distortion:
    """The tissue of a voxel is recorded displaced by `shifts_mm` along `PHASE_ENCODE_AXIS`."""

    grid: Grid

    @property
    def shifts_mm(self) -> np.ndarray:
        return self._compute_shifts_mm(list(np.indices(self.grid.shape, np.float32, sparse=True)))

    def _compute_shifts_mm(self, index: list[np.ndarray]) -> np.ndarray:
        shifts = np.zeros(self.grid.shape, np.float32)
        for fractions, shift_mm in _FIELD_PEAKS:
            axes = zip(index, np.multiply(fractions, self.grid.shape), self.grid.spacing_mm, strict=True)
            squared = sum(
                ((axis_index - float(centre)) * float(step)) ** 2 for axis_index, centre, step in axes
            )
            shifts += shift_mm * np.exp(-0.5 * squared / _FIELD_PEAK_SIGMA_MM**2)
        return shifts

    def distort(self, *images: np.ndarray) -> list[np.ndarray]:
        index = list(np.indices(self.grid.shape, np.float32, sparse=True))
        rows, spacing_mm = index[PHASE_ENCODE_AXIS], float(self.grid.spacing_mm[PHASE_ENCODE_AXIS])
        for _ in range(3):
            index[PHASE_ENCODE_AXIS] = rows - self._compute_shifts_mm(index) / spacing_mm
        coordinates = np.array(np.broadcast_arrays(*index))
        return [ndimage.map_coordinates(image, coordinates, order=1) for image in images]


def simulate_dwi(scanner: Scanner, adc: Volume) -> tuple[Scan, Maps]:
    """Return DWI for the distorted true `adc`, and its true maps. Fibres radiate from the head's centre."""
    grid, lesion = adc.grid, scanner.lesion
    fibres = scanner.head.white.copy(order="F")
    fibres[scanner.tumour.box] *= np.clip(1 - lesion.enhancing - lesion.necrosis - 0.6 * lesion.oedema, 0, 1)
    inside = adc.data > 300
    fa = 0.08 + 0.45 * Distortion(grid).distort(scanner.resample_image(fibres, grid))[0][inside]
    fibre_directions = np.argwhere(inside) - np.array(grid.shape) / 2 + 0.25
    fibre_directions /= np.linalg.norm(fibre_directions, axis=1, keepdims=True)
    height = (np.arange(_DIRECTION_COUNT) + 0.5) / _DIRECTION_COUNT
    azimuth = np.arange(_DIRECTION_COUNT) * 2.39996
    radius = np.sqrt(1 - height**2)
    bvecs = np.r_[np.zeros((1, 3)), np.c_[radius * np.cos(azimuth), radius * np.sin(azimuth), height]].round(
        5
    )
    bvals = np.r_[0, np.full(_DIRECTION_COUNT, _B_VALUE)]
    # A tensor with eigenvalues ADC × (1 + 2e, 1 − e, 1 − e) has this FA.
    excess, mean = (fa / np.sqrt(3 - 2 * fa**2))[:, None], adc.data[inside][:, None]
    exponent = bvals * 1e-6 * mean * (1 - excess + 3 * excess * (fibre_directions @ bvecs.T) ** 2)
    series = _create_series(scanner, inside, (450 + 0.4 * mean) * np.exp(-exponent), 10)
    table = Diffusion(tuple(bvals.tolist()), tuple(map(tuple, bvecs.tolist())))
    truth = _fill_maps(inside, {"adc": mean, "fa": fa})
    return Scan("dwi", Volume(series, grid), diffusion=table, tags=dict(EPI_TAGS)), truth


def simulate_dsc(scanner: Scanner) -> tuple[Scan, Maps]:
    """Return DSC and its true maps. Grey matter and tumour have a higher CBV, and the rim leaks."""
    head, lesion, box = scanner.head, scanner.lesion, scanner.tumour.box
    grid = create_axial_grid((80, 80, 22), (2.8, 2.8, 5), ADC_CENTRE_MM + np.array([0, 0, 8]), 8)
    blood = 1 * head.white + 2.2 * head.grey
    blood[box] *= np.clip(1 - lesion.enhancing - lesion.necrosis - 0.3 * lesion.oedema, 0, 1)
    blood[box] += 3.5 * lesion.enhancing + 1.8 * scanner.tumour.infiltration * (1 - lesion.necrosis)
    fields = (head.adc, blood, head.white, scanner.pad_to_head_grid(lesion.enhancing))
    distorted = Distortion(grid).distort(
        *(scanner.smooth_and_resample(field, grid, 2, 0.8) for field in fields)
    )
    inside = distorted[0] > 300
    adc, volume, white, leaky = (field[inside][:, None] for field in distorted)
    power, scale, height = 3.0, 1.6 + 0.3 * white, 4 * volume
    scaled_time = (
        np.maximum(np.arange(_DSC_FRAMES) * _DSC_FRAME_SECONDS - _ARRIVAL_SECONDS - white, 0) / scale
    )
    plateau = 0.12 - 0.45 * leaky
    shape = (scaled_time / power) ** power * np.exp(power - scaled_time) + plateau * gammainc(
        power + 1, scaled_time
    )
    baseline_signal = 600 + 0.22 * adc
    series = _create_series(
        scanner, inside, baseline_signal * np.exp(-height * shape * _DSC_ECHO_MS / 1000), 6
    )
    truth = {
        "cbv": height * scale * gamma(power + 1) * (np.exp(1) / power) ** power,
        "peak_height": height,
        "peak_time": white + power * scale,
        "recirculation": plateau,
    }
    tags = EPI_TAGS | {"EchoTime": f"{_DSC_ECHO_MS}", "RepetitionTime": f"{1000 * _DSC_FRAME_SECONDS:g}"}
    return Scan("dsc", Volume(series, grid, frame_seconds=_DSC_FRAME_SECONDS), tags=tags), _fill_maps(
        inside, truth
    )


def simulate_mrsi(metabolites: Metabolites, rng: np.random.Generator) -> tuple[Scan, Maps]:
    """Return FIDs and their true maps, with a phase, frequency error, linewidth and water peak per voxel."""
    grid, inside = metabolites.grid, metabolites.measured
    seconds, voxel_count = np.arange(_POINT_COUNT) * _DWELL_SECONDS, int(inside.sum())
    heights = {role: _NORMAL_NAA * image[inside][:, None] for role, image in metabolites.heights.items()}
    heights["lipid"] = _NORMAL_NAA * (0.09 + 0.7 * metabolites.necrosis[inside][:, None])
    width_hz = rng.uniform(4.5, 7, (voxel_count, 1))

    def simulate_line(ppm: float, height: np.ndarray, width: np.ndarray) -> np.ndarray:
        rate = np.pi * (2j * (WATER_PPM - ppm) * _FREQUENCY_MHZ - width)
        return height * np.pi * width * _DWELL_SECONDS * np.exp(rate * seconds)

    water = (
        rng.uniform(3, 15, (voxel_count, 1)) * _NORMAL_NAA * np.exp(2j * np.pi * rng.random((voxel_count, 1)))
    )
    signal = simulate_line(WATER_PPM, water, 1.5 * width_hz)
    for role, ppm in (("naa", 2.01), ("cr", 3.03), ("cho", 3.21)):
        signal += simulate_line(ppm, heights[role], width_hz)
    # Each line of the lactate doublet overlaps the other's tail.
    doublet = 2 * heights["lactate"] / (1 + 1 / (1 + (2 * 6.9 / width_hz) ** 2))
    signal += simulate_line(1.31, doublet, width_hz) * np.cos(np.pi * 6.9 * (seconds + _MRSI_ECHO_MS / 1000))
    signal += simulate_line(1.3, heights["lipid"], width_hz + 18) + simulate_line(
        0.9, 0.35 * heights["lipid"], width_hz + 18
    )
    error_hz = (np.argwhere(inside) - np.array(grid.shape) / 2) @ rng.normal(0, 0.9, (3, 1))
    signal *= np.exp(
        2j
        * np.pi
        * (rng.random((voxel_count, 1)) + (error_hz + rng.normal(0, 1, (voxel_count, 1))) * seconds)
    )
    signal += rng.normal(
        0, _SPECTRAL_NOISE / np.sqrt(_POINT_COUNT), (voxel_count, _POINT_COUNT, 2)
    ) @ np.array([1, 1j])
    pad_to_head_grid = np.zeros((*grid.shape, _POINT_COUNT), np.complex64, order="F")
    pad_to_head_grid[inside] = signal.round()  # as a converter would, which also keeps the file small
    box = np.diag([*MRSI_BOX_VOXELS, 1.0])
    box[:3, 3] = np.subtract(grid.shape, MRSI_BOX_VOXELS) // 2 + (np.array(MRSI_BOX_VOXELS) - 1) / 2
    fids = Fids(pad_to_head_grid, _DWELL_SECONDS, _FREQUENCY_MHZ, _MRSI_ECHO_MS, box=box)
    widths = {f"{role}_width": width_hz for role in ("naa", "cr", "cho")}
    truth = _fill_maps(inside, heights | widths | {"noise": np.full(voxel_count, _SPECTRAL_NOISE)})
    return Scan("mrsi", Volume.from_fids(fids, grid)), truth


def _create_series(scanner: Scanner, inside: np.ndarray, signal: np.ndarray, noise: float) -> np.ndarray:
    series = np.zeros((*inside.shape, signal.shape[1]), np.int16, order="F")
    series[inside] = scanner.add_rician_noise(signal, noise).round()
    return series


def _fill_maps(inside: np.ndarray, columns: Maps) -> Maps:
    maps = {role: np.full(inside.shape, np.nan, np.float32) for role in columns}
    for role, column in columns.items():
        maps[role][inside] = column.ravel()
    return maps
