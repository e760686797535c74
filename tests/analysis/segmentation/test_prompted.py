from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from gbmviewer.analysis.segmentation import prompted
from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.methods import LineSegmenter
from gbmviewer.analysis.segmentation.network import Network
from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.volume import Volume
from tests.support import segmentation_cases as cases
from tests.support import segmentation_phantoms as phantoms
from tests.support.segmentation_cases import compute_dice, segment_case
from tests.support.segmentation_phantoms import (
    ACROSS_RIM,
    GRID,
    RIM,
    SECOND,
    VESSEL,
    X,
    Y,
    Z,
    compute_coverage,
    make_line,
    make_ring_case,
)

ACROSS_SECOND = make_line((-34, 0, 0), (-34, 15, 0))


@pytest.fixture(scope="module")
def ring_mask():
    return segment_case(make_ring_case(), [ACROSS_RIM]).mask


@pytest.mark.parametrize("line", [ACROSS_RIM, phantoms.FROM_NECROSIS])
def test_a_line_selects_the_rim_without_necrosis_vessel_or_other_lesions(line):
    result = segment_case(make_ring_case(), [line])
    assert compute_dice(result.mask, make_ring_case().lesion) > 0.95
    assert compute_coverage(result.mask, VESSEL & (Y > 21)) == compute_coverage(result.mask, SECOND) == 0
    assert not result.warnings


@pytest.mark.parametrize(
    "convert",
    [
        partial(phantoms.map_intensities, function=lambda data: data * 1e-6),
        partial(phantoms.map_intensities, function=lambda data: (data * 40 - 9000).astype(np.int16)),
        cases.convert_to_z_scores,
        partial(cases.convert_to_z_scores, background=None),
        partial(cases.convert_to_z_scores, background=np.nan),
        partial(cases.convert_to_z_scores, background=50),
        cases.convert_to_uint8,
        cases.permute_axes,
    ],
)
def test_intensity_scale_and_axis_order_do_not_change_the_mask(ring_mask, convert):
    mask = resample_mask(segment_case(convert(make_ring_case()), [ACROSS_RIM]).mask, GRID)
    assert compute_dice(mask, ring_mask) > 0.97


@pytest.mark.parametrize("voxel_mm", [(0.6, 0.6, 1), (1, 1, 5), (3, 1, 1)])
def test_any_voxel_size(voxel_mm):
    case = cases.change_voxel_size(make_ring_case(), voxel_mm)
    assert compute_dice(segment_case(case, [ACROSS_RIM]).mask, case.lesion) > 0.88


def test_a_single_slice():
    box = np.s_[0:110, 0:110, 45:46]
    case = replace(make_ring_case(), image=Volume(make_ring_case().image.data[box], GRID.crop(box)))
    assert compute_dice(segment_case(case, [ACROSS_RIM]).mask, Mask.of(case.image.grid, RIM[box])) > 0.9


def test_a_lesion_larger_than_the_first_window_is_not_cut_off():
    grid = Grid((90, 70, 60), [[2, 0, 0, -90], [0, 2, 0, -70], [0, 0, 2, -60], [0, 0, 0, 1]])
    x, y, z = np.ogrid[-90:90:2, -70:70:2, -60:60:2]
    core = (x / 62) ** 2 + (y / 22) ** 2 + (z / 22) ** 2 < 1
    rim = core & ((x / 54) ** 2 + (y / 14) ** 2 + (z / 14) ** 2 > 1)
    brain = (x / 86) ** 2 + (y / 66) ** 2 + (z / 56) ** 2 < 1
    data = (100 - 40 * core + 130 * rim + np.random.default_rng(0).normal(0, 4, grid.shape)) * brain
    case = replace(make_ring_case(), image=Volume(data.astype(np.float32), grid))
    mask = segment_case(case, [make_line((58, 0, 0), (74, 0, 0))]).mask
    assert compute_coverage(mask, rim & (x < -40)) > 0.85 and compute_dice(mask, Mask.of(grid, rim)) > 0.9


def test_the_demo_with_its_skull():
    for case in cases.build_demo_cases(0):
        for line in cases.draw_random_lines(case, 2):
            assert compute_dice(segment_case(case, [line]).mask, case.lesion) > 0.85


def test_a_further_line_only_adds_and_an_exclusion_only_removes(ring_mask):
    lines = [ACROSS_RIM, ACROSS_SECOND]
    both = segment_case(make_ring_case(), lines)
    assert compute_dice(both.mask, Mask.of(GRID, RIM | SECOND)) > 0.95 and not both.warnings
    assert not ring_mask - both.mask
    reduced = segment_case(make_ring_case(), lines, [make_line((-13, -3, 0), (-13, 3, 0))]).mask
    assert not reduced - both.mask and not any(reduced.contains((-13, y, 0)) for y in range(-3, 4))
    assert compute_coverage(reduced, RIM & (X > 0)) > 0.9


def test_an_exclusion_wins_at_any_threshold():
    point = make_line((13, 0, 0), (13, 0, 0))
    proposal = LineSegmenter(NetworkInputs(make_ring_case().image)).propose([ACROSS_RIM], [point])
    assert not any(
        proposal.apply_threshold(t).mask.contains((13, 0, 0)) for t in (-np.inf, proposal.threshold)
    )


@pytest.mark.parametrize("has_first_line", [False, True])
def test_a_line_wins_over_a_network_that_sees_nothing(monkeypatch, has_first_line):
    monkeypatch.setattr(
        Network, "compute_logits", lambda _, window, *args: np.full((5, *window.shape), -128, np.int8)
    )
    result = segment_case(make_ring_case(), [ACROSS_RIM] * has_first_line + [ACROSS_SECOND])
    assert compute_coverage(result.mask, SECOND) > 0.95 and prompted.NOT_RECOGNISED in result.warnings
    assert compute_coverage(result.mask, ~(SECOND | RIM | VESSEL)) < 1e-4


def test_a_correction_runs_only_its_own_inference(monkeypatch):
    calls, compute_logits = [], Network.compute_logits
    monkeypatch.setattr(Network, "compute_logits", lambda *args: calls.append(1) or compute_logits(*args))
    segmenter = LineSegmenter(NetworkInputs(make_ring_case().image))
    for lines in ([ACROSS_RIM], [ACROSS_RIM, ACROSS_SECOND], [ACROSS_RIM]):
        segmenter.propose(lines)
    assert len(calls) == 2


@pytest.mark.parametrize("method", ["auto", "otsu"])
def test_the_threshold_is_an_intensity(method):
    image = make_ring_case().image
    proposal = LineSegmenter(NetworkInputs(image)).propose([ACROSS_RIM], method=method)
    thresholds = sorted((-np.inf, 80, proposal.threshold, 175, 185))
    masks = [proposal.apply_threshold(threshold).mask for threshold in thresholds]
    assert all(
        image.data[mask.full()].min() > threshold for mask, threshold in zip(masks, thresholds, strict=True)
    )
    assert not any(tighter - looser for looser, tighter in pairwise(masks))
    assert masks[0].count > proposal.apply_threshold(proposal.threshold).mask.count > masks[-1].count
    assert not proposal.apply_threshold(np.inf).mask


def test_a_line_through_normal_brain_gets_a_warning_and_no_distant_lesion():
    result = segment_case(make_ring_case(), [make_line((28, 20, 0), (35, 30, 0))])
    assert result.warnings and compute_coverage(result.mask, RIM | SECOND) == 0


def test_blood_that_is_bright_before_contrast_is_excluded():
    blood = (X - 20) ** 2 + (Y + 6) ** 2 + Z**2 < 49
    blood &= ~RIM
    case, line = replace(make_ring_case(), image=phantoms.make_image(RIM | blood)), phantoms.FROM_NECROSIS
    precontrast = Volume(phantoms.make_image(blood).data * 7, GRID)
    assert compute_coverage(segment_case(case, [line]).mask, blood) > 0.8
    mask = segment_case(case, [line], precontrast=precontrast).mask
    assert compute_coverage(mask, blood) < 0.05 and compute_coverage(mask, RIM) > 0.93


def test_an_unusable_precontrast_image_changes_nothing(ring_mask):
    image = make_ring_case().image
    distant = Grid(GRID.shape, GRID.affine + np.outer([900, 0, 0, 0], [0, 0, 0, 1]))
    for precontrast in (image, Volume(image.data, distant), Volume(0 * image.data, GRID)):
        assert (
            segment_case(make_ring_case(), [ACROSS_RIM], precontrast=precontrast).mask.hash == ring_mask.hash
        )


def test_inference_can_be_cancelled(monkeypatch):
    monkeypatch.setattr("gbmviewer.analysis.segmentation.network._POLL_SECONDS", 0.001)

    def cancel():
        raise Cancelled

    inputs = NetworkInputs(make_ring_case().image)
    with pytest.raises(Cancelled):
        inputs.compute_logits(inputs.fit_window(np.zeros(3), np.full(3, 96)), (), (), cancel)


def test_no_line_and_an_unknown_method_are_refused():
    segmenter = LineSegmenter(NetworkInputs(make_ring_case().image))
    with pytest.raises(InputError, match="no line"):
        segmenter.propose([])
    with pytest.raises(InputError, match="auto or otsu"):
        segmenter.propose([ACROSS_RIM], method="magic")
