import numpy as np
import pytest
from scipy import ndimage

from gbmviewer.analysis.registration.fourier import resample_fourier
from gbmviewer.analysis.registration.resampling import resample_image, transform_mask
from gbmviewer.analysis.registration.subtraction import subtract_images
from gbmviewer.core.alignment import Alignment, BSplineTransform, to_matrix
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume
from tests.support import registration_cases as cases
from tests.support.geometry_strategies import (
    create_ball,
    create_grid,
    create_random_grid,
    for_seeds,
    get_centres_mm,
)


@for_seeds(10)
def test_a_ball_has_no_holes_on_a_finer_or_a_coarser_grid(rng):
    grids = create_random_grid(rng, (60, 64), (0.8, 1)), create_random_grid(rng, (22, 26), (2, 4))
    motion = cases.draw_head_motion(rng, shift_mm=3)
    for source, target in (grids, grids[::-1]):
        result = transform_mask(create_ball(source, (0, 0, 0), 12), target, motion)
        # A dimple in the stepped surface can be open only across a corner, and is no hole.
        filled = ndimage.binary_fill_holes(result.mask.voxels, np.ones((3, 3, 3)))
        assert np.array_equal(filled, result.mask.voxels)
        assert not create_ball(target, motion[:3, 3], 8.5) - result.mask
        assert result.mask.volume_ml == pytest.approx(7.24, rel=0.08) and result.coverage == 1


def test_a_transformed_mask_reports_its_motion_and_coverage():
    grid, shift = create_grid((20, 20, 20)), cases.from_matvec(np.eye(3), (3, 0, 4))
    result = transform_mask(Mask.of(grid, np.ones((2, 2, 8)), np.s_[0:2, 0:2, 10:18]), grid, shift)
    assert (result.motion_mm, result.coverage) == (5, 0.75)


def test_a_small_lesion_between_thick_slices_is_preserved():
    lesion = create_ball(create_grid((20, 20, 20)), (8, 8, 8), 1)
    assert transform_mask(lesion, create_grid((5, 5, 4), (4, 4, 6))).mask.contains((8, 8, 8))


@pytest.mark.parametrize("shift_mm", [0, 2.5])
def test_resampling_preserves_frames_and_missing_values(shift_mm):
    source, target = create_grid((20, 20, 20), (2, 2, 2)), create_grid((50, 30, 30), origin_mm=(5, 5, 5))
    anterior_mm = get_centres_mm(source)[..., 1]
    frames = np.stack([anterior_mm, -anterior_mm], axis=-1)
    frames[:, :, 10] = np.nan
    warp = BSplineTransform.from_coefficients((1,), np.full((1, 4, 4, 4), shift_mm)) if shift_mm else None
    rigid = to_matrix(cases.from_matvec(np.eye(3), (0, 1, 0.2)))
    result = resample_image(Volume(frames, source), Alignment(rigid, warp=warp), target).data
    points_mm = get_centres_mm(target)
    is_missing = (points_mm[..., 0] > 39) | (np.abs(points_mm[..., 2] - 20.2) < 1)
    assert np.isnan(result[is_missing]).all()
    assert np.isfinite(result[~is_missing & (points_mm[..., 0] < 39)]).all()
    is_measured = (np.abs(points_mm[..., 2] - 20.2) > 2.5) & (points_mm[..., 0] < 39)
    assert result[is_measured, 0] == pytest.approx(points_mm[is_measured, 1] - 1 + shift_mm, abs=0.01)
    assert np.array_equal(result[..., 1], -result[..., 0], equal_nan=True)


def test_fourier_interpolation_recovers_a_wave_that_linear_interpolation_flattens():
    def compute_wave(grid):
        x, y, z = np.moveaxis(get_centres_mm(grid), -1, 0)
        return np.cos(2 * np.pi * x / 40 + 1) * np.sin(2 * np.pi * y / 30) + np.cos(2 * np.pi * z / 80)

    source = create_grid((12, 12, 8), (10, -10, 10), (-55, 55, -35))
    target = create_random_grid(np.random.default_rng(0), (18, 22), (1.5, 2))
    assert resample_fourier(Volume(compute_wave(source), source), target) == pytest.approx(
        compute_wave(target), abs=0.03
    )


def test_unmeasured_spectra_remain_nan_and_cause_no_ringing():
    data = np.full((8, 8, 1), 5.0)
    data[3, 3] = np.nan
    values = resample_fourier(
        Volume(data, create_grid((8, 8, 1), (10, 10, 10))), create_grid((35, 35, 2), (2, 2, 2))
    )
    assert np.isnan(values).sum() == 5 * 5 * 2 and values[np.isfinite(values)] == pytest.approx(5, abs=1e-4)


def test_subtraction_ignores_gain_and_offset():
    earlier = cases.create_synthetic_head()["t1ce"]
    new_lesion = create_ball(earlier.grid, (-25, 0, 20), 8).full()
    median = np.median(earlier.data[earlier.data > 0])
    later = Volume(earlier.data + 0.5 * median * new_lesion, earlier.grid)
    difference = subtract_images(later, Volume(3 * earlier.data + 40, earlier.grid), normalise=True)
    assert (
        np.median(difference[new_lesion]) == pytest.approx(50, abs=2)
        and np.nanmax(np.abs(difference[~new_lesion])) < 2
    )
    assert np.isnan(difference[0, 0, 0])
