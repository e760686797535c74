from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import find_contours

from gbmviewer.analysis.editing.operations import keep_largest_island
from gbmviewer.analysis.measuring.diameters import measure_axial_diameters
from gbmviewer.core.mask import Mask
from gbmviewer.workflows.lesions import measure_lesions
from tests.support.geometry_strategies import (
    create_ball,
    create_grid,
    create_random_grid,
    create_random_mask,
    for_seeds,
    get_centres_mm,
    reorient_mask,
)
from tests.support.roi_cases import AXIS_ORDERS

GRID = create_grid((101, 81, 5), (0.5, 0.6, 5), (-25, -24, -10))


def is_inside(mask, start_mm, end_mm, level):
    index = mask.grid.to_index(np.linspace(start_mm, end_mm, 80))
    values = ndimage.map_coordinates(mask.full().astype(float), index.T, order=1, mode="grid-constant")
    return values.min() >= level


def find_longest_chord_mm(mask, level):
    """Return the longest interior chord between vertices of scikit-image's contours, by brute force."""
    axis, chords = mask.grid.anatomical_axes[2], []
    for slice_index, section in enumerate(np.moveaxis(mask.full(), axis, 0)):
        if outlines := find_contours(np.pad(section, 1), 0.5):
            chords += combinations(
                mask.grid.to_world(np.insert(np.vstack(outlines) - 1, axis, slice_index, 1)), 2
            )
    lengths = np.linalg.norm(np.diff(chords, axis=1)[:, 0], axis=1)
    return next(lengths[n] for n in np.argsort(-lengths) if is_inside(mask, *chords[n], level))


@for_seeds(15)
def test_diameters_match_brute_force_and_stay_inside(rng):
    mask = keep_largest_island(create_random_mask(rng, create_random_grid(rng, (6, 10))))
    diameters = measure_axial_diameters(mask)
    # Chords are checked three times a voxel, so one may graze a corner.
    assert find_longest_chord_mm(mask, 0.4999) - 1e-3 <= diameters.longest_mm
    assert diameters.longest_mm <= find_longest_chord_mm(mask, 0.45) + 1e-3
    assert is_inside(mask, *diameters.longest, 0.45) and is_inside(mask, *diameters.perpendicular, 0.49)
    assert np.diff(diameters.longest, axis=0)[0] @ np.diff(diameters.perpendicular, axis=0)[
        0
    ] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("degrees", [0, 25, 45, 90])
def test_an_ellipse_gives_its_axes(degrees):
    x, y, z = np.moveaxis(get_centres_mm(GRID), -1, 0)
    rotated = (x + 1j * y) * np.exp(1j * np.radians(degrees))
    diameters = measure_axial_diameters(
        Mask.of(GRID, np.hypot(rotated.real / 20, rotated.imag / 9) <= 1 - abs(z) / 20)
    )
    assert (diameters.longest_mm, diameters.perpendicular_mm) == pytest.approx((40, 18), abs=0.7)
    assert diameters.longest[0][2] == 0


def test_a_diameter_does_not_cross_a_cavity():
    ring = create_ball(GRID, 0, 20) - create_ball(GRID, 0, 16)
    middle = Mask.of(GRID, ring.full() & (get_centres_mm(GRID)[..., 2] == 0))
    assert measure_axial_diameters(middle).longest_mm == pytest.approx(2 * np.sqrt(20**2 - 16**2), abs=1)


def test_a_cross_of_whole_voxels_is_measured_exactly():
    voxels = np.zeros((21, 10, 1), bool)
    voxels[:, 5] = voxels[10] = True
    diameters = measure_axial_diameters(Mask.of(create_grid(voxels.shape), voxels))
    assert (diameters.longest_mm, diameters.perpendicular_mm) == pytest.approx((21, 10), abs=1e-4)


@for_seeds(3)
def test_diameters_are_independent_of_axis_order(rng):
    mask = keep_largest_island(create_random_mask(rng, create_random_grid(rng, (10, 14))))
    results = [measure_axial_diameters(reorient_mask(mask, order)) for order in AXIS_ORDERS]
    assert np.ptp([(result.longest_mm, result.perpendicular_mm) for result in results], axis=0).max() < 1e-4


def test_lesions_are_measured_separately_and_an_edit_resets_an_adjustment():
    large, small = create_ball(GRID, (-10, 0, 0), 10), create_ball(GRID, (15, 0, 0), 4)
    adjusted = {small.hash: measure_axial_diameters(large)}
    lesions = measure_lesions(large | small, adjusted)
    assert [(lesion.mask.hash, lesion.adjusted) for lesion in lesions] == [
        (large.hash, False),
        (small.hash, True),
    ]
    assert lesions[1].diameters.longest_mm == pytest.approx(20, abs=0.7)
    assert not measure_lesions(create_ball(GRID, (15, 0, 0), 5), adjusted)[0].adjusted
