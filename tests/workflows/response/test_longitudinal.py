from dataclasses import replace

import numpy as np
import pytest

from gbmviewer.core.alignment import Alignment, create_rigid_transform, to_matrix, transform_grid
from gbmviewer.core.grid import Grid
from gbmviewer.core.visit import Diameters, Drawings, Visit
from gbmviewer.workflows.response.longitudinal import Course, Timepoint, imaging_response
from tests.support.enhancement_projects import create_roi
from tests.support.geometry_strategies import create_grid
from tests.support.response_projects import IDENTITY_TRANSFORM, create_box_mask

GRID = create_grid((70, 40, 30))
MAIN_LESION = create_box_mask(GRID, (5, 5, 5), (20, 20, 20))


def create_course(*masks, transform=IDENTITY_TRANSFORM, **options):
    entries = (
        Timepoint(Visit(f"v{n}", (), (create_roi(mask),)), 30 * n, transform) for n, mask in enumerate(masks)
    )
    return Course(tuple(entries), **options)


def get_last_assessment(course, rule):
    return imaging_response(course).assessments[rule][-1]


def test_lesions_are_matched_through_head_motion_and_a_new_one_is_named():
    small, far = (
        create_box_mask(GRID, (50, 5, 5), (5, 5, 5)),
        create_box_mask(GRID, (45, 22, 10), (12, 12, 9)),
    )
    moved = create_rigid_transform((40, 9, -20), (0, 0, 15), (0, 0, 0))
    shifted = create_box_mask(GRID, (57, 5, 5), (3, 3, 3))
    later = replace(MAIN_LESION | far | shifted, grid=transform_grid(GRID, moved))
    response = imaging_response(
        create_course(MAIN_LESION | small, later, transform=Alignment(to_matrix(np.linalg.inv(moved))))
    )
    assert [(lesion.number, lesion.parents) for lesion in response.exams[1].lesions] == [
        (1, (0,)),
        (3, ()),
        (2, (1,)),
    ]
    assert response.assessments["rano"][1].reason.startswith("New measurable lesion 3 (")
    assert response.assessments["volume"][1].category == "stable disease"


def test_a_nodule_inside_a_former_ring_is_not_new():
    ring = MAIN_LESION - create_box_mask(GRID, (6, 6, 6), (18, 18, 18))
    assert (
        get_last_assessment(
            create_course(ring, create_box_mask(GRID, (14, 14, 14), (2, 2, 2))), "macdonald"
        ).category
        == "partial response"
    )


@pytest.mark.parametrize(
    ("depth", "rule", "category"),
    [
        (30, "volume", "stable disease"),
        (28, "rano-volume", "progression"),
        (7, "rano-volume", "partial response"),
    ],
)
def test_volume_limits_tolerate_header_rounding(depth, rule, category):
    affine = create_rigid_transform((3, 1, 2), (7, 3, 11), (0, 0, 0)) @ np.diag([0.9, 0.9, 1.1, 1])
    grids = Grid(GRID.shape, affine), Grid(GRID.shape, affine.astype(np.float32))
    masks = [
        create_box_mask(grid, (5, 5, 0), (20, 20, slices))
        for grid, slices in zip(grids, (20, depth), strict=True)
    ]
    assert get_last_assessment(create_course(*masks), rule).category == category


def test_manually_adjusted_diameters_are_used_and_an_edit_remeasures_only_that_visit():
    first = create_course(MAIN_LESION, MAIN_LESION)
    assert get_last_assessment(first, "rano").category == "stable disease"
    small = Diameters(((0, 0, 0), (10, 0, 0)), ((0, 0, 0), (0, 10, 0)))
    edited = first.with_visit(
        replace(first.timepoints[1].visit, drawings=Drawings((), {MAIN_LESION.hash: small}))
    )
    assert get_last_assessment(edited, "rano").size == 100 and edited.timepoints[0] is first.timepoints[0]


def test_rano_starts_after_radiotherapy_unless_a_baseline_is_chosen():
    def get_baselines(**options):
        response = imaging_response(create_course(MAIN_LESION, MAIN_LESION, MAIN_LESION, **options))
        return {key: entries[0].visit for key, entries in response.assessments.items() if "volume" not in key}

    assert get_baselines(radiotherapy_end_day=20) == {"macdonald": "v0", "rano": "v1"}
    assert get_baselines(radiotherapy_end_day=20, baseline="v2") == {"macdonald": "v2", "rano": "v2"}
    assert get_baselines(radiotherapy_end_day=60) == {"macdonald": "v0"}


def test_unregistered_visits_get_only_the_volume_rule():
    response = imaging_response(
        create_course(MAIN_LESION, MAIN_LESION, transform=replace(IDENTITY_TRANSFORM, status="failed"))
    )
    assert list(response.assessments) == ["volume"] and "cannot be matched" in response.problems["rano"]
