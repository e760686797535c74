"""Grids and masks for property tests: oblique and anisotropic, in any of the 48 axis orders."""

import nibabel as nib
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from tests.support.roi_cases import AXIS_ORDERS, get_image_grid, reorient_voxels


def for_seeds(examples=25):
    """Run a test with a fixed series of random generators as `rng`."""
    generators = st.sampled_from(range(examples)).map(np.random.default_rng)
    test_settings = settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    return lambda test: test_settings(given(rng=generators)(test))


def create_grid(shape, spacing_mm=(1, 1, 1), origin_mm=(0, 0, 0)):
    return Grid(shape, nib.affines.from_matvec(np.diag(spacing_mm).astype(float), origin_mm))


def create_random_grid(rng, sizes=(5, 12), spacing_mm=(0.6, 3)):
    """Return a grid centred within a few millimetres of the origin, so that any two overlap."""
    shape = rng.integers(*sizes, 3)
    rotation = Rotation.from_euler("xyz", rng.uniform(-25, 25, 3), degrees=True).as_matrix()
    axes, signs = AXIS_ORDERS[rng.integers(48)].T
    steps = rotation[:, axes] * signs * rng.uniform(*spacing_mm, 3)
    return Grid(tuple(shape), nib.affines.from_matvec(steps, rng.uniform(-1, 1, 3) - steps @ (shape - 1) / 2))


def create_random_mask(rng, grid, fraction=0.3):
    """Return smooth blobs, with holes and islands, that fill `fraction` of `grid`."""
    field = ndimage.gaussian_filter(rng.normal(size=grid.shape), 1.2)
    return Mask.of(grid, field > np.quantile(field, 1 - fraction))


def get_centres_mm(grid):
    """Return every voxel's centre by nibabel's arithmetic, as (i, j, k, 3)."""
    return nib.affines.apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))


def create_ball(grid, centre_mm, radius_mm):
    return Mask.of(grid, np.linalg.norm(get_centres_mm(grid) - centre_mm, axis=-1) <= radius_mm)


def reorient_mask(mask, order):
    """Return the same mask, stored in another axis order."""
    image = reorient_voxels(mask.full(), mask.grid, order)
    return Mask.of(get_image_grid(image), np.asarray(image.dataobj))


def get_point_set(mask):
    return set(map(tuple, mask.get_points_mm().round(3).tolist()))
