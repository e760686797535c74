"""Images of a synthetic head, each on a grid like a scanner's and with a scanner's noise."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample
from gbmviewer.core.visit import Roi, Scan, create_roi
from gbmviewer.core.volume import Volume
from gbmviewer.demo.head import WHITE_MATTER_SIGNAL, Head, subsample_grid
from gbmviewer.demo.tumour import Lesion, Tumour

_T1CE_CENTRE_MM = np.array([0.0, -17.0, 21.0])
ADC_CENTRE_MM = np.array([0.0, -17.0, 14.0])
MRSI_BOX_VOXELS = (10, 10, 5)


def create_axial_grid(
    shape: tuple[int, ...], spacing_mm: tuple[float, ...], centre_mm: np.ndarray, tilt_degrees: float
) -> Grid:
    """Return an axial stack in the scanner's LPS order, tilted about the left-right axis."""
    affine = np.eye(4)
    affine[:3, :3] = (
        Rotation.from_euler("x", tilt_degrees, degrees=True).as_matrix() * spacing_mm * (-1, -1, 1)
    )
    affine[:3, 3] = centre_mm - affine[:3, :3] @ ((np.array(shape) - 1) / 2)
    return Grid(shape, affine)


@dataclass(frozen=True, eq=False)
class Metabolites:
    """True heights, with normal NAA at 1, on a grid of 1 ml voxels. `measured` lies in the excited box."""

    grid: Grid
    heights: dict[str, np.ndarray]
    measured: np.ndarray
    normal: np.ndarray
    necrosis: np.ndarray


@dataclass(frozen=True, eq=False)
class Scanner:
    """The acquisition of one visit. `head_grid` is the template's grid in this patient's head position."""

    head: Head
    head_grid: Grid
    tumour: Tumour
    lesion: Lesion
    rng: np.random.Generator
    tumour_adc: np.ndarray | None = None
    """The ADC of enhancing tissue, if not the default."""

    def simulate_t1ce(self) -> Scan:
        lesion, box = self.lesion, self.tumour.box
        signal = self.head.t1ce.copy(order="F")
        signal[box] *= 1 - 0.2 * lesion.oedema
        rim = self.rng.uniform(1.6, 1.9) * (1 + 0.07 * self.tumour.texture)
        self._blend_lesion(
            signal, WHITE_MATTER_SIGNAL * rim, WHITE_MATTER_SIGNAL * (0.55 + 0.04 * self.tumour.texture)
        )
        grid = create_axial_grid((192, 224, 112), (1, 1, 1.5), _T1CE_CENTRE_MM, 0)
        image = self.add_rician_noise(self.resample_image(signal, grid), 11) * np.float32(
            self.rng.uniform(0.7, 1.6)
        )
        return Scan("t1ce", Volume(image.astype(np.int16), grid))

    def compute_true_adc(self) -> Volume:
        tumour, lesion = self.tumour, self.lesion
        adc = self.head.adc.copy(order="F")
        adc[tumour.box] += lesion.oedema * self.rng.uniform(550, 800) * (1 - 0.75 * tumour.infiltration)
        enhancing = 1050 + 90 * tumour.texture if self.tumour_adc is None else self.tumour_adc
        self._blend_lesion(adc, enhancing, 2000 + 150 * tumour.texture)
        grid = create_axial_grid((128, 128, 34), (1.8, 1.8, 4.5), ADC_CENTRE_MM, self.rng.uniform(6, 14))
        return Volume(self.resample_image(ndimage.uniform_filter1d(adc.T, 5, axis=0).T, grid), grid)

    def simulate_adc(self, truth: Volume) -> Scan:
        image = np.where(truth.data > 300, self.add_rician_noise(truth.data, 45), 0)
        return Scan("adc", Volume(image.astype(np.int16), truth.grid))

    def compute_metabolites(self) -> Metabolites:
        tumour, lesion = self.tumour, self.lesion
        centre = self.head_grid.to_world(
            self.head.grid.to_index(tumour.centre_mm * (0.35, 0.75, 1) + (0, -4, 0))
        )
        grid = create_axial_grid(
            (16, 16, 8), (10, 10, 10), centre + np.array([0, 0, 5.0]), self.rng.uniform(-4, 8)
        )
        tissue = self.smooth_and_resample(self.head.white + self.head.grey, grid)
        cells, necrotic = (
            self.smooth_and_resample(self.pad_to_head_grid(field), grid)
            for field in (
                np.maximum(tumour.infiltration * (1 - lesion.necrosis), 0.8 * lesion.enhancing),
                lesion.necrosis,
            )
        )
        healthy = np.clip(tissue - cells - necrotic, 0, None)
        measured = np.zeros(grid.shape, bool)
        measured[
            tuple(slice((n - m) // 2, (n + m) // 2) for n, m in zip(grid.shape, MRSI_BOX_VOXELS, strict=True))
        ] = True
        measured &= tissue > 0.3
        heights = {
            "cho": 0.55 * healthy + self.rng.uniform(1.1, 1.6) * cells,
            "cr": 0.5 * healthy + 0.35 * cells,
            "naa": healthy + 0.2 * cells,
            "lactate": 0.1 * cells + 0.5 * necrotic,
        }
        return Metabolites(grid, heights, measured, measured & (cells + necrotic < 0.05), necrotic)

    def simulate_metabolite_maps(self, truth: Metabolites) -> list[Scan]:
        """Return noisy metabolite maps and CNI, as another program would export them."""
        grid, measured, normal = truth.grid, truth.measured, truth.normal
        maps = {role: height + self.rng.normal(0, 0.05, grid.shape) for role, height in truth.heights.items()}
        # The index is the distance from normal voxels' line of choline against NAA, in their deviations.
        residual = maps["cho"] - maps["naa"] * maps["cho"][normal].sum() / maps["naa"][normal].sum()
        gain = self.rng.uniform(600, 1500)
        maps = {role: values * gain for role, values in maps.items()} | {
            "cni": residual / residual[normal].std()
        }
        return [
            Scan(role, Volume(np.where(measured, values, np.nan).astype(np.float32), grid))
            for role, values in maps.items()
        ]

    def create_true_rois(self, grid: Grid) -> list[Roi]:
        source = self.head_grid.crop(self.tumour.box)
        box = grid.get_bounding_box(source.corners_mm)
        rois: list[Roi] = []
        for role, fraction in (("enhancing", self.lesion.enhancing), ("necrosis", self.lesion.necrosis)):
            inside = resample(Volume(fraction.astype(np.float32), source), grid.crop(box)) > 0.5
            rois.append(create_roi(Mask.of(grid, inside, box), rois, role=role, status="imported"))
        return rois

    def _blend_lesion(self, image: np.ndarray, enhancing: np.ndarray, necrosis: np.ndarray) -> None:
        lesion, box = self.lesion, self.tumour.box
        image[box] *= 1 - lesion.enhancing - lesion.necrosis
        image[box] += enhancing * lesion.enhancing + necrosis * lesion.necrosis

    def pad_to_head_grid(self, field: np.ndarray) -> np.ndarray:
        padded = np.zeros(self.head_grid.shape, np.float32, order="F")
        padded[self.tumour.box] = field
        return padded

    def resample_image(self, image: np.ndarray, grid: Grid) -> np.ndarray:
        return np.fmax(resample(Volume(image, self.head_grid), grid), 0)

    def smooth_and_resample(
        self, image: np.ndarray, grid: Grid, step: int = 3, sigma_steps: float = 1.4
    ) -> np.ndarray:
        blurred = ndimage.gaussian_filter(image[::step, ::step, ::step], sigma_steps)
        return np.fmax(resample(Volume(blurred, subsample_grid(self.head_grid, step)), grid), 0)

    def add_rician_noise(self, image: np.ndarray, sd: float) -> np.ndarray:
        """Return `image` with Rician noise of the SD `sd`, as in a magnitude image."""
        real, imaginary = (self.rng.standard_normal(image.shape[::-1], np.float32).T * sd for _ in range(2))
        return np.sqrt((image + real) ** 2 + imaginary**2)
