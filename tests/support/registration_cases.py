"""Known motions and distortions, made with SciPy and nibabel alone, and a head to apply them to."""

from functools import cache

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume
from gbmviewer.io.images import read_scan
from gbmviewer.io.template import read_template
from tests.support.geometry_strategies import get_centres_mm
from tests.support.phantoms import make_centred_affine
from tests.support.real_data import DATA

TUMOUR_MM = np.array([30.0, 10.0, 20.0])
RADIUS_MM = 12.0
WHITE_ADC, GREY_ADC, TUMOUR_ADC = 720, 900, 1500
T1_GRID = Grid((84, 104, 84), make_centred_affine((84, 104, 84), (2, 2, 2)))
EPI_GRID = Grid((64, 76, 34), make_centred_affine((64, 76, 34), (-2.8, 2.8, 4.5), (8, 0, 3)))

DISTORTIONS = {
    "frontal and parietal": lambda points: (
        _compute_gaussian(points, (0, 45, -10), 30) - 0.7 * _compute_gaussian(points, (30, -35, 0), 30)
    ),
    "waves": lambda points: (
        np.sin(points[..., 0] / 25 + 0.5) * np.cos(points[..., 1] / 35) * np.cos(points[..., 2] / 50)
    ),
    "one bump": lambda points: _compute_gaussian(points, (0, 30, 0), 25),
}


def _compute_gaussian(points_mm, centre_mm, width_mm):
    return np.exp(-((points_mm - centre_mm) ** 2).sum(axis=-1) / (2 * width_mm**2))


def read_real_volume(path):
    return read_scan(DATA / path).stored.get_frame(0)


def draw_head_motion(rng, centre_mm=(0, 0, 0), degrees=10, shift_mm=10):
    rotation = Rotation.from_euler("zyx", rng.uniform(-degrees, degrees, 3), degrees=True).as_matrix()
    return from_matvec(rotation, centre_mm - rotation @ centre_mm + rng.uniform(-shift_mm, shift_mm, 3))


def simulate_scan(volume, grid, motion=None):
    """Return the volume as a scanner would record it on `grid`, after the head moved."""
    to_index = np.linalg.inv((np.eye(4) if motion is None else motion) @ volume.grid.affine) @ grid.affine
    extra_variance = np.maximum(np.linalg.norm(to_index[:3, :3], axis=1) ** 2 - 1.3, 0)
    smooth = ndimage.gaussian_filter(volume.data.astype(np.float32), np.sqrt(extra_variance / 12))
    return Volume(ndimage.affine_transform(smooth, to_index, output_shape=grid.shape, order=1), grid)


def distort_volume(volume, kind, max_shift_mm=5.0):
    """Return `volume` warped along its second axis, and the true position of each voxel's tissue."""
    points_mm = get_centres_mm(volume.grid)
    shift = DISTORTIONS[kind](points_mm - points_mm[get_tissue_mask(volume)].mean(axis=0))
    index = np.indices(volume.grid.shape, np.float32)
    index[1] += shift * max_shift_mm / np.abs(shift).max() / volume.grid.spacing_mm[1]
    warped = ndimage.map_coordinates(volume.data.astype(np.float32), index, order=1)
    return Volume(warped, volume.grid), apply_affine(volume.grid.affine, np.moveaxis(index, 0, -1))


def get_tissue_mask(volume):
    return volume.data > 0.1 * np.percentile(volume.data, 99)


def sample_tissue_points(volume):
    points_mm = apply_affine(volume.grid.affine, np.argwhere(get_tissue_mask(volume)))
    return points_mm[:: len(points_mm) // 3000 | 1]


def map_to_moving_image(points_mm, alignment, grid):
    """Return where `alignment` maps the fixed image's `points_mm` in the moving image on `grid`."""
    index = apply_affine(np.linalg.inv(alignment.rigid @ grid.affine), points_mm)
    shifted = index.copy()
    if warp := alignment.warp:
        for axis, shift_mm in zip(warp.axes, warp.compute_shifts_mm(grid), strict=True):
            along_mm = ndimage.map_coordinates(shift_mm, index.T, order=1, mode="nearest")
            shifted[:, axis] += along_mm / grid.spacing_mm[axis]
    return apply_affine(grid.affine, shifted)


def compute_error_mm(alignment, motion, points_mm):
    """Return the mean distance by which a rigid alignment misses a known motion."""
    return np.linalg.norm(apply_affine(alignment.rigid @ motion, points_mm) - points_mm, axis=1).mean()


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def create_tumour_mask(grid, motion=None):
    centre_mm = TUMOUR_MM if motion is None else apply_affine(motion, TUMOUR_MM)
    return Mask.of(grid, np.linalg.norm(get_centres_mm(grid) - centre_mm, axis=-1) <= RADIUS_MM)


@cache
def create_synthetic_head():
    """Return T1CE, ADC and true tissue fractions by name, on `T1_GRID`: a scaled template with a tumour."""
    pose = from_matvec(np.diag([0.92, 0.92, 0.9]), (0, 16, -8))
    t1, white, grey = (simulate_scan(read_template(name), T1_GRID, pose).data for name in ("t1", "wm", "gm"))
    white, grey, tumour = white / 255, grey / 255, create_tumour_mask(T1_GRID).full()
    brain = ndimage.binary_fill_holes(t1 > 0.2 * t1.max())
    adc = (WHITE_ADC * white + GREY_ADC * grey + 2900 * (1 - white - grey)) * brain
    noise = np.random.default_rng(0).normal(0, 0.01 * t1.max(), t1.shape)
    images = {
        "t1ce": np.where(tumour, 1.5 * t1.max(), t1 + noise) * brain,
        "adc": np.where(tumour, TUMOUR_ADC, adc),
        "white": white * ~tumour,
        "brain": brain,
    }
    return {name: Volume(data.astype(np.float32), T1_GRID) for name, data in images.items()}


MOTION = draw_head_motion(np.random.default_rng(3))


@cache
def create_moved_adc():
    return simulate_scan(create_synthetic_head()["adc"], EPI_GRID, MOTION)


def create_noise_like(volume):
    return Volume(np.random.default_rng(0).uniform(400, 1200, volume.grid.shape).astype("f4"), volume.grid)


def translate_volume(volume, shift_mm=(0, 0, 500)):
    return Volume(volume.data, Grid(volume.grid.shape, from_matvec(np.eye(3), shift_mm) @ volume.grid.affine))


def create_thick_grid(adc):
    return Grid((120, 120, 31), adc.grid.affine @ np.diag([2, 2, 5, 1]))


def upsample_volume(volume):
    """Return the same head in 512 × 512 × 300 voxels of 0.5 mm, as 16-bit integers."""
    shape = (512, 512, 300)
    grid = Grid(shape, from_matvec(np.eye(3) / 2, volume.grid.centre_mm - (np.array(shape) - 1) / 4))
    return Volume(np.nan_to_num(resample(volume, grid), copy=False).astype(np.int16), grid)


def format_shape(volume):
    return "{} × {} × {}".format(*volume.grid.shape)


def save_volume(name, volume):
    image = nib.Nifti1Image(volume.data, volume.grid.affine)
    image.header.set_xyzt_units("mm")
    nib.save(image, name)
