from dataclasses import replace

import numpy as np
import pytest

from gbmviewer.core.alignment import Alignment, to_matrix
from gbmviewer.core.errors import InputError
from gbmviewer.core.provenance import Mapped
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.model_file import get_next_model_directory
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.batch import patient as batch_patient
from gbmviewer.workflows.batch.project import run_batch
from gbmviewer.workflows.enhancement.prediction import predict_enhancement
from gbmviewer.workflows.enhancement.training import TrainingParameters, train_enhancement
from gbmviewer.workflows.maps.visit import compute_maps, compute_pending_maps
from gbmviewer.workflows.registration import images, visits
from tests.support import registration_cases as cases
from tests.support import signals
from tests.support.batch_projects import create_dwi_scan, store_scans
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    HEAD,
    TUMOUR,
    add_visit,
    create_maps,
    create_roi,
    read_directory_contents,
)

STALE_ALIGNMENT = Alignment(to_matrix(np.eye(4)), "t1ce", "an earlier image")


def run_and_get_computed(project):
    result = run_batch(project, workers=0)
    assert result.failed == {}
    return {
        patient_result.patient: patient_result.computed
        for patient_result in result.patient_results
        if patient_result.computed
    }


def load_baseline(directory, **options):
    return Patient.open(directory).load("baseline", **options)


def create_t1ce():
    return Scan("t1ce", cases.create_synthetic_head()["t1ce"])


def test_maps_are_recomputed_with_their_series_and_imported_maps_are_kept(tmp_path):
    imported = Scan("adc", Volume(create_maps()["adc"], GRID))
    directory = store_scans(tmp_path / "P", create_dwi_scan(), imported)
    for series in (create_dwi_scan(), create_dwi_scan(seed=1)):
        store_scans(directory, series)
        assert run_and_get_computed(tmp_path) == {"P": ("baseline: diffusion maps",)}
        visit = load_baseline(directory)
        (expected,) = compute_maps(Visit("baseline", (series, imported)), "diffusion")
        assert visit.scan("fa").stored.hash == expected.stored.hash
        assert visit.scan("adc").stored.hash == imported.stored.hash
        assert run_and_get_computed(tmp_path) == {}


def test_a_recomputed_two_point_adc_keeps_its_method(tmp_path):
    directory = store_scans(
        tmp_path / "P",
        *compute_maps(Visit("", (create_dwi_scan(),)), "diffusion", paper=True),
        create_dwi_scan(seed=1),
    )
    assert run_and_get_computed(tmp_path)
    assert load_baseline(directory).scan("adc").provenance.parameters["method"] == "two-point"


def test_a_series_that_cannot_be_fitted_is_listed_and_the_other_maps_are_stored(tmp_path):
    directory = store_scans(
        tmp_path / "P", create_dwi_scan(), Scan("dsc", Volume(signals.simulate_dsc(GRID.shape, 30)[0], GRID))
    )
    add_visit(directory, images={"t1ce": create_maps()["t1ce"]})
    for _ in range(2):
        assert "echo time" in run_batch(tmp_path, workers=0).failed["P"]
    assert load_baseline(directory).scan("adc")


def test_a_map_imported_while_the_batch_computes_is_kept(tmp_path, monkeypatch):
    directory, imported = (
        store_scans(tmp_path / "P", create_dwi_scan()),
        Scan("adc", Volume(create_maps()["adc"], GRID)),
    )

    def compute_with_concurrent_import(*arguments, **options):
        store_scans(directory, imported)
        return compute_pending_maps(*arguments, **options)

    monkeypatch.setattr(batch_patient, "compute_pending_maps", compute_with_concurrent_import)
    assert run_and_get_computed(tmp_path) == {"P": ("baseline: diffusion maps",)}
    assert load_baseline(directory).scan("adc").stored.hash == imported.stored.hash and load_baseline(
        directory
    ).scan("fa")


def test_images_and_visits_are_registered_and_contours_keep_their_voxels(tmp_path):
    motion = cases.draw_head_motion(np.random.default_rng(1), degrees=4, shift_mm=4)
    directory = store_scans(tmp_path / "P", create_t1ce(), Scan("adc", cases.create_moved_adc()))
    store_scans(
        directory,
        Scan("t1ce", cases.simulate_scan(create_t1ce().stored, cases.T1_GRID, motion)),
        visit="followup",
    )
    tumour, adc_mask = (
        cases.create_tumour_mask(cases.T1_GRID),
        cases.create_tumour_mask(cases.create_moved_adc().grid),
    )
    add_visit(directory, rois=[create_roi(tumour)])
    add_visit(directory, rois=[create_roi(adc_mask)], reader="second")
    assert run_and_get_computed(tmp_path) == {"P": ("baseline: alignment", "followup: alignment to baseline")}
    patient, visit = Patient.open(directory), load_baseline(directory)
    assert visit.scan("adc").volume.get_value_at(cases.TUMOUR_MM) == pytest.approx(cases.TUMOUR_ADC)
    transform = visits.get_visit_transform(patient, visit, patient.load("followup"))
    assert cases.compute_error_mm(transform, motion, cases.sample_tissue_points(create_t1ce().stored)) < 0.5
    second = load_baseline(directory, reader="second").mask("enhancing")
    assert visit.mask("enhancing").hash == tumour.hash
    assert second.grid.matches(visit.scan("adc").grid) and np.array_equal(second.full(), adc_mask.full())


def test_a_failed_registration_is_listed_until_rejected(tmp_path):
    directory = store_scans(
        tmp_path / "P", create_t1ce(), Scan("adc", cases.translate_volume(cases.create_moved_adc()))
    )
    for _ in range(2):
        assert "ADC could not be registered" in run_batch(tmp_path, workers=0).failed["P"]
    store_scans(
        directory, images.set_alignment_status(load_baseline(directory), "adc", "rejected").scan("adc")
    )
    assert run_and_get_computed(tmp_path) == {}
    assert load_baseline(directory).scan("adc").alignment.status == "rejected"


def test_a_failed_visit_registration_is_listed_until_rejected(tmp_path, monkeypatch):
    failed = replace(STALE_ALIGNMENT, status="failed", reference_hash=create_t1ce().registered_hash)
    monkeypatch.setattr(batch_patient, "register_visits", lambda *_: failed)
    directory = store_scans(tmp_path / "P", create_t1ce())
    store_scans(directory, Scan("t1ce", cases.create_noise_like(create_t1ce().stored)), visit="followup")
    for _ in range(2):
        assert "followup could not be registered to baseline" in run_batch(tmp_path, workers=0).failed["P"]
    patient = Patient.open(directory)
    transform = visits.get_visit_transform(patient, load_baseline(directory), patient.load("followup"))
    visits.store_visit_transform(directory, patient.load("followup"), replace(transform, status="rejected"))
    assert run_and_get_computed(tmp_path) == {}


@pytest.mark.parametrize("review", [{"status": "accepted"}, {"status": "rejected"}, {"by_hand": True}, None])
def test_a_review_or_a_mapped_roi_blocks_automatic_registration(tmp_path, review):
    adc = Scan("adc", cases.create_moved_adc(), alignment=review and replace(STALE_ALIGNMENT, **review))
    directory = store_scans(tmp_path / "P", create_t1ce(), adc)
    add_visit(directory, rois=[create_roi(cases.create_tumour_mask(cases.T1_GRID))])
    mapped = create_roi(
        cases.create_tumour_mask(cases.EPI_GRID), role=None, mapped=Mapped("enhancing", "adc", {})
    )
    add_visit(directory, rois=[] if review else [mapped])
    before = read_directory_contents(tmp_path)
    assert "ADC was not registered" in run_batch(tmp_path, workers=0).failed["P"]
    assert read_directory_contents(tmp_path) == before


def test_images_that_are_registered_already_stay_on_their_grid(tmp_path):
    head = cases.create_synthetic_head()
    store_scans(tmp_path / "P", create_t1ce(), Scan("adc", head["adc"]), Scan("t2", head["adc"]))
    assert run_and_get_computed(tmp_path) == {}


def test_predictions_follow_the_contour_and_the_newest_model(tmp_path, monkeypatch):
    monkeypatch.setattr("gbmviewer.workflows.enhancement.training._write_report", lambda *_: None)

    def train(kind):
        parameters = TrainingParameters(generations=0, holdout=0, model=kind, features=["adc"], workers=0)
        return train_enhancement(tmp_path, get_next_model_directory(tmp_path, "enhancement"), parameters)

    tumour, names = create_roi(TUMOUR), ["P1", "P2", "P3"]
    for seed, name in enumerate(names):
        rois = [tumour, create_roi(GROWTH, role="target"), create_roi(HEAD, role="brain")]
        add_visit(tmp_path / name, images=create_maps(seed), rois=rois)
    assert run_and_get_computed(tmp_path) == {}
    for kind in ("knn", "distance"):
        training = train(kind)
        assert run_and_get_computed(tmp_path) == dict.fromkeys(names, ("baseline: prediction",))
    add_visit(tmp_path / "P2", rois=[replace(tumour, mask=TUMOUR | GROWTH)])
    add_visit(tmp_path / "P3", rois=[replace(tumour, colour="#123456"), create_roi(GROWTH, role=None)])
    assert run_and_get_computed(tmp_path) == {"P2": ("baseline: prediction",)}
    expected = predict_enhancement(training.model, Patient.open(tmp_path / "P2"))
    assert load_baseline(tmp_path / "P2").scan("prediction").stored.hash == expected.stored.hash
    add_visit(tmp_path / "P4", images={"t1ce": create_maps()["t1ce"]})
    assert "no adc map" in run_batch(tmp_path, workers=0).failed["P4"]
    training.path.write_bytes(b"")
    with pytest.raises(InputError, match="gbmmodel"):
        run_batch(tmp_path)
