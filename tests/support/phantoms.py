"""Small phantoms with known ground truth, which depend on nibabel only."""

from itertools import permutations, product

import nibabel as nib
import numpy as np
from scipy.spatial.transform import Rotation

TUMOUR_MM = np.array([14.0, -8.0, 6.0])
"""Right, posterior and superior of the centre."""
RADIUS_MM = 11.0
AXIS_ORDERS = [
    np.column_stack([axes, signs]) for axes in permutations(range(3)) for signs in product((1, -1), repeat=3)
]


def make_centred_affine(shape, spacing_mm, degrees=(0, 0, 0)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing_mm
    affine[:3, 3] = -affine[:3, :3] @ ((np.array(shape) - 1) // 2)
    return affine


def get_world_points(shape, affine):
    return nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def make_head(shape=(81, 91, 61), spacing_mm=(1, 1, 1), degrees=(0, 0, 0), seed=0):
    """Return a T1CE with a bright spherical tumour in a noisy brain, and the tumour's mask."""
    affine = make_centred_affine(shape, spacing_mm, degrees)
    points = get_world_points(shape, affine)
    tumour = np.linalg.norm(points - TUMOUR_MM, axis=-1) <= RADIUS_MM
    brain = np.linalg.norm(points / (39, 44, 30), axis=-1) <= 1
    values = np.where(tumour, 900, 400) + np.random.default_rng(seed).normal(0, 15, shape)
    return (
        nib.Nifti1Image((values * (brain | tumour)).astype(np.int16), affine),
        nib.Nifti1Image(tumour.astype(np.uint8), affine),
    )


def make_adc_map(seed=0):
    """Return a coarse, oblique ADC map in mm²/s: 0.0014 in the tumour and 0.0008 around it."""
    image, tumour = make_head((41, 47, 21), (2, 2, 3), (12, 0, 7), seed)
    values = np.where(tumour.get_fdata() > 0, 14e-4, 8e-4) * (image.get_fdata() > 0)
    return nib.Nifti1Image(values.astype(np.float32), image.affine)


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path
