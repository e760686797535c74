from dataclasses import replace
from unittest.mock import Mock

import nibabel as nib
import numpy as np
import pytest
from scipy import stats

from gbmviewer.analysis.enhancement import features as sampling
from gbmviewer.analysis.enhancement.feature_definitions import TABLE_1, get_preset_weights, parse_feature
from gbmviewer.analysis.tissue.white_matter import PureValues
from gbmviewer.core.alignment import Alignment, create_rigid_transform, to_matrix, transform_grid
from gbmviewer.core.errors import InputError
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.enhancement.cohort import Selection, load_cohort
from gbmviewer.workflows.enhancement.eligibility import assess_eligibility
from gbmviewer.workflows.enhancement.feature_extraction import extract_visit_features
from gbmviewer.workflows.enhancement.ground_truth import find_ground_truth
from gbmviewer.workflows.maps.timing import override_timing
from gbmviewer.workflows.registration.visits import store_visit_transform
from tests.support import signals
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    HEAD,
    TUMOUR,
    add_patient,
    add_visit,
    create_maps,
    create_roi,
)
from tests.support.geometry_strategies import create_ball, create_grid, get_point_set, reorient_mask
from tests.support.roi_cases import AXIS_ORDERS, get_image_grid

ROLES = ("t1ce", "adc")


WHITE = create_ball(GRID, (4, 8, 5), 6) - TUMOUR


def sample_features(visit, names, pure=None):
    anatomy = sampling.Anatomy(lambda: HEAD, lambda: WHITE, lambda role: pure)
    return sampling.sample_features(visit, list(map(parse_feature, names)), anatomy)


def create_visit(images, *rois, grid=GRID):
    scans = tuple(Scan(role, Volume(data, grid)).with_role(role) for role, data in images.items())
    return Visit("baseline", scans, (create_roi(TUMOUR), *rois))


def test_rows_are_the_non_enhancing_tissue_and_map_back_to_their_voxels():
    features, tissue = sample_features(create_visit(create_maps()), ROLES), (HEAD - TUMOUR).full()
    assert np.array_equal(features.region.full(), tissue)
    np.testing.assert_array_equal(
        features.to_image(features.values[:, 1]), np.where(tissue, create_maps()["adc"], np.nan)
    )
    assert np.array_equal(features.get_rows_in_mask(GROWTH), GROWTH.full()[tissue])


def test_arbitrary_units_become_robust_z_scores_against_normal_brain():
    features = sample_features(create_visit(create_maps(), create_roi(GROWTH, role="region")), ROLES)
    reference, values = (
        create_maps()["t1ce"][(HEAD - TUMOUR - GROWTH).full()],
        create_maps()["t1ce"][features.region.full()],
    )
    expected = (values - np.median(reference)) / stats.iqr(reference, scale="normal")
    np.testing.assert_allclose(features.values[:, 0], expected, atol=1e-3)


@pytest.mark.parametrize("order", AXIS_ORDERS[::7])
def test_axis_order_gain_and_adc_unit_change_no_feature(order):
    expected = sample_features(create_visit(create_maps()), ROLES)
    scaled = {"t1ce": create_maps()["t1ce"] * 7, "adc": create_maps()["adc"] / 1e6}
    images = {role: nib.Nifti1Image(data, GRID.affine).as_reoriented(order) for role, data in scaled.items()}
    stored = {role: np.asarray(image.dataobj) for role, image in images.items()}
    features = sample_features(create_visit(stored, grid=get_image_grid(images["adc"])), ROLES)
    assert get_point_set(features.region) == get_point_set(reorient_mask(expected.region, order))
    np.testing.assert_allclose(np.sort(features.values, axis=0), np.sort(expected.values, axis=0), atol=1e-3)


def test_only_voxels_measured_in_every_map_and_inside_the_region_count():
    cni = Scan("cni", Volume(np.array([[[3]], [[np.nan]]], np.float32), create_grid((2, 1, 1), (12, 12, 12))))
    visit = create_visit(create_maps(), create_roi(GROWTH, role="region"))
    features = sample_features(Visit("baseline", (*visit.scans, cni), visit.rois), ("adc", "cni"))
    assert get_point_set(features.region) == {
        point for point in get_point_set(GROWTH) if np.abs(point).max() < 6
    }
    np.testing.assert_allclose(features.values[:, 1], 3, rtol=1e-5)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ({"adc": create_maps()["adc"]}, "no t1ce map"),
        (
            {"t1ce": np.where(GROWTH.full(), np.nan, 1.0), "adc": np.where(GROWTH.full(), 900, np.nan)},
            "share no voxel",
        ),
        (create_maps() | {"t1ce": np.ones((*GRID.shape, 2), np.float32)}, "2 frames"),
    ],
)
def test_unusable_maps_are_refused(images, message):
    with pytest.raises(InputError, match=message):
        sample_features(create_visit(images), ROLES)


def test_table_1_has_the_papers_counts():
    assert len(TABLE_1) == 38 and [len(get_preset_weights(bits)) for bits in (1, 2, 3, 4)] == [7, 11, 17, 23]
    assert all(parse_feature(name.upper()).name == name for name in TABLE_1)


def test_the_four_normalisations_follow_the_papers_footnotes():
    cho = create_maps()["adc"]
    visit = create_visit({"cho": cho, "noise": np.full(GRID.shape, 50.0)})
    names = ("cho_noise", "cho_ratio", "cho_z", "cho_tissue")
    features = sample_features(visit, names, PureValues(900, 1300, 5, 5, 99))
    values, white = cho[features.region.full()], cho[WHITE.full()]
    expected = (values / 50, values / white.mean(), stats.zmap(values, white, ddof=1), (values - 900) / 400)
    np.testing.assert_allclose(features.values, np.transpose(expected), atol=1e-4)


def test_an_unreliable_normaliser_makes_its_feature_missing():
    images = {"lipid": np.abs(create_maps()["t1ce"] - 500), "noise": np.full(GRID.shape, 50.0)}
    images |= {"t2": np.full(GRID.shape, 5.0), "cbv": create_maps()["adc"], "fa": np.full(GRID.shape, np.nan)}
    coarse = Scan("cr", Volume(np.ones((2, 2, 2)), create_grid((2, 2, 2), (20, 20, 20), (-10, -10, -10))))
    visit = create_visit(images)
    reasons = {
        "lipid_ratio": "not clearly above zero",
        "t2": "too little normal tissue",
        "t2_z": "does not vary",
        "cbv_tissue": "cannot be told apart",
        "cr_ratio": "lie in normal white matter",
        "fa": "measured nowhere",
    }
    pure = PureValues(900, 905, 5, 5, 99)
    features = sample_features(replace(visit, scans=(*visit.scans, coarse)), [*reasons, "cbv"], pure)
    assert features.names == ["cbv"] and all(text in features.missing[name] for name, text in reasons.items())


def test_the_distance_is_to_the_nearest_voxel_of_the_tumour():
    features = sample_features(create_visit(create_maps()), ROLES)
    expected = np.linalg.norm(features.region.get_points_mm()[:, None] - TUMOUR.get_points_mm(), axis=-1).min(
        axis=1
    )
    np.testing.assert_allclose(features.distance_mm, expected, atol=1e-3)


def test_a_failed_registration_of_a_map_is_refused():
    t1ce, adc = create_visit(create_maps()).scans
    failed = Alignment(
        to_matrix(np.eye(4)), reference_hash=t1ce.registered_hash, status="failed", problem="no."
    )
    with pytest.raises(InputError, match="ADC could not be registered"):
        extract_visit_features(
            Visit("baseline", (t1ce, replace(adc, alignment=failed))), [parse_feature("adc")]
        )


def test_maps_are_registered_through_their_raw_series(monkeypatch):
    t1ce, grid = (
        create_visit(create_maps()).scans[0],
        transform_grid(GRID, create_rigid_transform((0, 1, 0), (0, 0, 0), (0, 0, 0))),
    )
    dsc = override_timing(Scan("dsc", Volume(signals.simulate_dsc(GRID.shape)[0], grid)), 30, 1.5)
    monkeypatch.setattr("gbmviewer.workflows.registration.policy.MIN_HEAD_ML", 0)
    search = Mock(return_value=Alignment(to_matrix(np.eye(4))))
    monkeypatch.setattr("gbmviewer.analysis.registration.pipeline.register_images", search)
    visit, *_ = extract_visit_features(Visit("baseline", (t1ce, dsc)), [parse_feature("peak_height")])
    np.testing.assert_array_equal(search.call_args.args[1].data, dsc.stored.data[..., 0])
    assert search.call_count == 1 and visit.scan("peak_height").alignment


def test_labels_use_the_stored_visit_transform_unless_it_failed(tmp_path):
    patient = add_patient(tmp_path / "P1")
    baseline, followup = patient.load("baseline"), patient.load("followup")
    shift = create_rigid_transform((0, 4, 0), (0, 0, 0), (0, 0, 0))
    transform = Alignment(to_matrix(shift), reference_hash=baseline.scan("t1ce").registered_hash)
    store_visit_transform(patient.folder, followup, transform)
    assert find_ground_truth(patient.reopen(), baseline).positive.grid.matches(transform_grid(GRID, shift))
    (voxels,) = load_cohort(tmp_path, ["adc"]).patients
    assert voxels.positive.sum() == np.count_nonzero(np.roll((TUMOUR | GROWTH).full(), 2, 1) & ~TUMOUR.full())
    store_visit_transform(
        patient.folder, followup, replace(transform, status="failed", problem="another head.")
    )
    with pytest.raises(InputError, match="could not be registered: another head"):
        load_cohort(tmp_path, ["adc"])


def test_a_computed_map_is_no_feature_by_default_and_a_subtraction_never(tmp_path):
    with add_patient(tmp_path / "P1").commit() as transaction:
        for role, parameters in (("map:change", {"less": "hash"}), ("map:white", {})):
            scan = Scan(role, Volume(create_maps()["adc"], GRID), provenance=Provenance({}, parameters, {}))
            transaction.put_scan(transaction.visit("baseline"), scan)
    eligibility = assess_eligibility(tmp_path)
    assert eligibility.get_common_maps() == ["t1ce", "adc"]
    assert eligibility.get_missing_roles(["map:white", "map:change", "cho_noise"]) == {
        "P1": ["map:change", "cho", "noise"]
    }
    with pytest.raises(InputError, match="another visit"):
        extract_visit_features(Patient.open(tmp_path / "P1").load("baseline"), [parse_feature("map:change")])


@pytest.mark.parametrize(("has_gap", "expected_call_count"), [(False, 1), (True, 2)])
def test_dropping_a_map_resamples_only_if_it_narrowed_the_region(
    tmp_path, monkeypatch, has_gap, expected_call_count
):
    flat = np.where(GROWTH.full() & has_gap, np.nan, 100).astype(np.float32)
    add_visit(add_patient(tmp_path / "P1").folder, images={"flair": flat})
    extract_mock = Mock(wraps=extract_visit_features)
    monkeypatch.setattr("gbmviewer.workflows.enhancement.sampling.extract_visit_features", extract_mock)
    for _ in range(2):
        cohort = load_cohort(tmp_path, Selection(header_only=True))
        assert "flair" in cohort.left_out and cohort.patients[0].positive.sum() == GROWTH.count
    assert extract_mock.call_count == expected_call_count
