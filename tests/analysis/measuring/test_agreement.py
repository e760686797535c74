import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from gbmviewer.analysis.measuring.agreement import compare_masks
from gbmviewer.analysis.measuring.statistics import statistics_inside
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume
from tests.support.geometry_strategies import (
    create_ball,
    create_grid,
    create_random_grid,
    create_random_mask,
    for_seeds,
    reorient_mask,
)
from tests.support.roi_cases import AXIS_ORDERS


def to_itk_image(array, dtype=np.uint8):
    return sitk.GetImageFromArray(array.astype(dtype))


@for_seeds()
def test_agreement_matches_simpleitk_and_scipy(rng):
    grid = create_random_grid(rng)
    first, second = create_random_mask(rng, grid), create_random_mask(rng, grid, 0.2)
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(to_itk_image(first.full()), to_itk_image(second.full()))
    a, b = (mask.full() & ~ndimage.binary_erosion(mask.full()) for mask in (first, second))
    directed = [
        ndimage.distance_transform_edt(~target, grid.spacing_mm)[start] for start, target in ((a, b), (b, a))
    ]
    result = compare_masks(first, reorient_mask(second, AXIS_ORDERS[rng.integers(48)]))
    assert result.dice == pytest.approx(overlap.GetDiceCoefficient())
    assert result.hausdorff95_mm == pytest.approx(max(np.percentile(distances, 95) for distances in directed))
    assert result.volume_difference_ml == pytest.approx((second.count - first.count) * grid.voxel_ml)


def test_one_shape_on_two_grids_agrees_with_itself():
    fine, coarse = create_grid((40, 40, 40)), create_grid((20, 20, 10), (2, 2, 4), (0.3, 0.3, 0.3))
    result = compare_masks(create_ball(coarse, 20, 14), create_ball(fine, 20, 14))
    assert result.dice > 0.9 and result.hausdorff95_mm < 4


def test_two_empty_masks_agree_and_one_does_not():
    grid = create_grid((5, 5, 5))
    both_empty, one_empty = (
        compare_masks(Mask.empty(grid), other) for other in (Mask.empty(grid), create_ball(grid, 2, 1))
    )
    assert (both_empty.dice, both_empty.hausdorff95_mm, one_empty.dice) == (1, 0, 0) and np.isnan(
        one_empty.hausdorff95_mm
    )


@for_seeds()
def test_statistics_match_simpleitk_and_ignore_nan(rng):
    grid = create_random_grid(rng)
    mask, data = create_random_mask(rng, grid), rng.normal(900, 200, grid.shape).astype(np.float32)
    is_missing = rng.random(grid.shape) < 0.1
    itk = sitk.LabelStatisticsImageFilter()
    itk.Execute(to_itk_image(data, float), to_itk_image(mask.full() & ~is_missing))
    data[is_missing] = np.nan
    result = statistics_inside(Volume(data, grid), reorient_mask(mask, AXIS_ORDERS[rng.integers(48)]))
    expected = (itk.GetCount(1), itk.GetMean(1), itk.GetSigma(1), itk.GetMinimum(1), itk.GetMaximum(1))
    assert (result.voxels, result.mean, result.sd, result.minimum, result.maximum) == pytest.approx(expected)
    assert result.median == pytest.approx(np.nanmedian(data[mask.full()]))
    empty_result = statistics_inside(Volume(data, grid), Mask.empty(grid))
    assert empty_result.voxels == 0 and np.isnan(empty_result.mean)
