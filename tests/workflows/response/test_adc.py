from dataclasses import replace

import numpy as np
import pytest

from gbmviewer.core.alignment import Alignment, create_rigid_transform, to_matrix, transform_grid
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.workflows.registration.roi_mapping import map_roi
from gbmviewer.workflows.response.adc import compute_functional_diffusion_map, measure_adc_in_mask, tumour_adc
from tests.support.enhancement_projects import GRID, create_roi
from tests.support.geometry_strategies import create_grid
from tests.support.response_projects import (
    IDENTITY_TRANSFORM,
    create_adc_values,
    create_box_mask,
    create_tumour_mask,
)

VALUES = create_adc_values(np.random.default_rng(0)).round()


def create_adc_scan(values=VALUES, grid=GRID):
    return Scan("adc", Volume(values, grid))


def test_a_fine_contour_selects_native_voxels_and_a_range_filters_them():
    fine = create_grid((32, 36, 36), (1, 1, 1), (-15.5, -17.5, -17))
    result = tumour_adc(
        Visit("a", (create_adc_scan(),), (create_roi(create_box_mask(fine, (6, 6, 6), (16, 16, 12))),))
    )
    assert np.array_equal(result.histogram.values, np.sort(VALUES[create_tumour_mask().full()]))
    selected = result.select_voxels_in_range(850, 900).full()
    assert np.array_equal(selected, create_tumour_mask().full() & (VALUES >= 850) & (VALUES <= 900))


def test_a_roi_corrected_on_the_adc_is_the_one_measured_until_it_is_stale():
    visit = Visit("a", (create_adc_scan(),), (create_roi(create_tumour_mask()),))
    corrected = replace(map_roi(visit)[0], mask=create_tumour_mask(2))
    assert tumour_adc(replace(visit, rois=(*visit.rois, corrected))).histogram.voxel_count == 128
    with pytest.raises(InputError, match="stale"):
        tumour_adc(replace(visit, rois=(create_roi(create_tumour_mask(5)), corrected)))


def test_background_and_missing_slices_are_excluded_with_a_warning():
    values = VALUES.copy()
    values[:, :, 2], values[:, :, 3] = 0, np.nan
    result = measure_adc_in_mask(
        create_adc_scan(values[:, :, :5], GRID.crop((*GRID.box[:2], slice(0, 5)))), create_tumour_mask()
    )
    assert (result.histogram.voxel_count, result.coverage) == (64, 0.25) and "Only 25%" in result.flags[-1]


@pytest.mark.parametrize(
    ("mask", "values", "message"),
    [
        (Mask.empty(GRID), VALUES, "early is empty"),
        (
            create_box_mask(create_grid((9, 9, 9), origin_mm=(0, 0, 90)), (0, 0, 0), (5, 5, 5)),
            VALUES,
            "outside the ADC",
        ),
        (create_tumour_mask(), 0 * VALUES, "only background"),
    ],
)
def test_a_contour_without_adc_gives_its_cause(mask, values, message):
    with pytest.raises(InputError, match=message):
        tumour_adc(Visit("early", (create_adc_scan(values),), (create_roi(mask),)))


def test_the_diffusion_map_finds_known_changes_despite_head_motion():
    later = VALUES.copy()
    later[:, :, 2] += 450
    later[:7, :, 3] -= 450
    moved = create_rigid_transform((7, -4, 9), (5, 0, 20), (0, 0, 0))
    grid = transform_grid(GRID, moved)
    before, after = (
        measure_adc_in_mask(create_adc_scan(), create_tumour_mask(6)),
        measure_adc_in_mask(create_adc_scan(later, grid), replace(create_tumour_mask(), grid=grid)),
    )
    result = compute_functional_diffusion_map(
        before, after, Alignment(to_matrix(np.linalg.inv(moved))), other_is_earlier=False
    )
    assert (result.rose, result.fell, result.volume_ml) == pytest.approx(
        (0.25, 0.125, create_tumour_mask().volume_ml)
    )
    assert [result.scan.volume.get_value_at(GRID.to_world((4, 4, k))) for k in (2, 3, 4)] == [1, -1, 0]
    reverse = compute_functional_diffusion_map(
        after, before, Alignment(to_matrix(moved)), other_is_earlier=True
    )
    assert (reverse.rose, reverse.fell) == (0.25, 0.125)
    assert (
        compute_functional_diffusion_map(
            before, before, IDENTITY_TRANSFORM, other_is_earlier=True, threshold=550
        ).rose
        == 0
    )
    with pytest.raises(InputError, match="registered"):
        compute_functional_diffusion_map(
            before, after, replace(IDENTITY_TRANSFORM, status="failed"), other_is_earlier=False
        )
