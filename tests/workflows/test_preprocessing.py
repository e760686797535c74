"""Every analysis gets the same inputs: registered, current, and without unreviewed ROIs."""

import errno
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gbmviewer as gbm
from gbmviewer.core.alignment import IDENTITY_ALIGNMENT, BSplineTransform
from gbmviewer.core.visit import AutoContourRecord, Diameters, Drawings, Scan, Visit, create_segment
from gbmviewer.core.volume import Volume
from gbmviewer.workflows.preprocessing import load_inputs, register_to_reference
from gbmviewer.workflows.registration.images import nudge_scan, with_alignments
from gbmviewer.workflows.registration.store import put_visit_changes
from tests.support import registration_cases as cases
from tests.support.batch_projects import create_dwi_scan, store_scans
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    TUMOUR,
    add_patient,
    add_visit,
    create_maps,
    create_roi,
    read_directory_contents,
)
from tests.support.real_data import DATA, needs_data

AUTOMATIC = AutoContourRecord("1", 0.1)


def get_head_scans(shift_voxels=0):
    head = cases.create_synthetic_head()
    adc = Volume(np.roll(head["adc"].data, shift_voxels, axis=1), cases.T1_GRID)
    return Scan("t1ce", head["t1ce"]), Scan("adc", adc)


def build_patient(directory, *scans):
    return add_visit(
        store_scans(directory, *scans), rois=[create_roi(cases.create_tumour_mask(cases.T1_GRID))]
    )


def export_table(project):
    _, skipped = gbm.export_measurements(project, project.parent / "table.csv")
    return pd.read_csv(project.parent / "table.csv", keep_default_na=False), skipped


def get_values(table, measure):
    return table.value[table.measure == measure].astype(float).tolist()


def test_a_displaced_adc_is_corrected_also_in_a_read_only_project(tmp_path, monkeypatch):
    def refuse_lock(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    project = build_patient(tmp_path / "project" / "P", *get_head_scans(3)).folder.parent
    stored = read_directory_contents(project)
    with monkeypatch.context() as patch:
        patch.setattr("filelock.FileLock.acquire", refuse_lock)
        table, skipped = export_table(project)
    assert read_directory_contents(project) == stored and not skipped
    assert get_values(table, "mean") == get_values(table, "adc_mean") == [cases.TUMOUR_ADC]
    assert gbm.run_batch(project, workers=0).done == ["P"]
    assert export_table(project)[0].equals(table)


def test_an_adc_in_place_is_verified_and_untouched(tmp_path):
    t1ce, adc = get_head_scans()
    patient = build_patient(tmp_path / "P", t1ce, adc)
    assert [record.status for record in gbm.register_stored(tmp_path)] == ["verified"]
    prepared = gbm.prepare_visit(load_inputs(patient.reopen(), "baseline", ["adc"]), ["adc"])
    assert prepared.get_scan("adc").volume.hash == adc.stored.hash and not prepared.diagnostics
    assert (
        patient.reopen().get_visit("baseline").get_input_hashes()
        == patient.get_visit("baseline").get_input_hashes()
    )


@needs_data
@pytest.mark.parametrize("shift_mm", [0, 6])
def test_a_real_adc_gives_its_published_values(shift_mm):
    directory = DATA / "tumours" / "UCSF-PDGM-0004"
    t1ce, adc = (gbm.read_image(directory / f"{role}.nii.gz", role) for role in ("t1ce", "adc"))
    mask = gbm.read_mask(directory / "lesion.nii.gz")
    displaced = replace(adc, stored=replace(adc.stored, data=np.roll(adc.stored.data, shift_mm, axis=1)))
    scan = gbm.prepare_visit(Visit("baseline", (t1ce, displaced))).get_scan("adc")
    assert scan.alignment.status == ("proposed" if shift_mm else "verified")
    assert gbm.statistics_inside(scan.volume, mask) == gbm.statistics_inside(adc.volume, mask)


@needs_data
def test_a_mirrored_image_on_the_reference_grid_is_refused():
    path = DATA / "cohort-2mm" / "BraTS2021_01481" / "t2.nii.gz"
    t1, t2 = gbm.read_image(path.with_name("t1.nii.gz"), "t1"), gbm.read_image(path).stored
    mirrored = Scan("t2", replace(t2, data=t2.data[::-1]))
    with pytest.raises(gbm.InputError, match="left and right swapped"):
        register_to_reference(t1, mirrored, path)


@needs_data
def test_another_patients_image_on_the_reference_grid_is_not_measured():
    first, second = (DATA / "cohort-2mm" / name for name in ("BraTS2021_01479", "BraTS2021_01481"))
    t1, t2 = gbm.read_image(first / "t1.nii.gz", "t1"), gbm.read_image(second / "t2.nii.gz", "t2")
    assert t1.grid.matches(t2.grid)
    with pytest.raises(gbm.InputError, match="could not be registered"):
        gbm.prepare_visit(Visit("baseline", (t1, t2))).get_scan("t2")


def test_a_failed_search_on_the_reference_grid_is_an_error_only_between_two_brains(tmp_path):
    t1ce, adc = get_head_scans()
    flipped = replace(adc, stored=Volume(adc.stored.data[:, ::-1], cases.T1_GRID))
    table, skipped = export_table(build_patient(tmp_path / "project" / "P", t1ce, flipped).folder.parent)
    assert "adc" not in set(table.image) and "could not be registered" in skipped["P, baseline, ADC"]
    noise = replace(adc, stored=cases.create_noise_like(adc.stored))
    assert gbm.find_alignments(Visit("baseline", (t1ce, noise)))["adc"].status == "unverified"


def test_an_unverifiable_position_is_kept_and_exported_with_its_diagnostic(tmp_path):
    project = add_patient(tmp_path / "project" / "P").folder.parent
    table, _ = export_table(project)
    assert get_values(table, "mean") == [pytest.approx(create_maps()["adc"][TUMOUR.full()].mean())]
    assert table.diagnostics[table.image == "adc"].str.contains("registration_unverified").all()


def test_a_stale_map_is_measured_as_batch_computes_it(tmp_path):
    directory = store_scans(
        tmp_path / "project" / "P",
        *gbm.compute_maps(Visit("", (create_dwi_scan(),)), "diffusion"),
        create_dwi_scan(seed=1),
    )
    add_visit(directory, rois=[create_roi(TUMOUR)])
    table, skipped = export_table(directory.parent)
    assert gbm.run_batch(directory.parent, workers=0).done == ["P"] and not skipped
    assert len(get_values(table, "mean")) == 2 and export_table(directory.parent)[0].equals(table)


def test_a_contour_moves_with_the_image_that_it_was_drawn_on(tmp_path):
    t2 = Scan("t2", cases.create_moved_adc())
    directory = store_scans(tmp_path / "P", *get_head_scans(), t2)
    patient = add_visit(directory, rois=[create_roi(cases.create_tumour_mask(cases.EPI_GRID, cases.MOTION))])
    visit = load_inputs(patient, "baseline", ["adc", "enhancing"])
    mask = gbm.prepare_visit(visit, ["adc"]).get_mask("enhancing")
    assert mask.centre_mm() == pytest.approx(cases.TUMOUR_MM, abs=1)


def test_an_unreviewed_automatic_contour_is_an_input_of_nothing(tmp_path):
    project = add_patient(tmp_path / "project" / "P", later=None).folder.parent
    hashes = gbm.Patient.open(project / "P").get_visit("followup").get_input_hashes()
    draft = create_roi(TUMOUR | GROWTH, "draft", auto_contour=AUTOMATIC)
    patient = add_visit(project / "P", "followup", rois=[draft])
    assert (
        patient.get_visit("followup").get_input_hashes()
        == patient.load("followup").get_input_hashes()
        == hashes
    )
    table, skipped = export_table(project)
    assert set(table.visit) == {"baseline"} and "automatic draft" in skipped["P, followup, Tumour"]
    export = gbm.export_project_rois(project, tmp_path / "reviewed")
    assert len(export.files) == 1 and "automatic draft" in export.skipped["P, followup"]
    assert len(gbm.export_project_rois(project, tmp_path / "all", include_drafts=True).files) == 2
    response = gbm.imaging_response(gbm.load_course(patient.folder))
    assert len(response.exams) == 1 and "automatic draft" in response.notes[-1]
    with pytest.raises(gbm.InputError, match="automatic draft"):
        gbm.tumour_adc(replace(patient.load("baseline"), rois=(draft,)))
    add_visit(patient.folder, "followup", rois=[replace(draft, status="reviewed")])
    assert get_values(export_table(project)[0], "volume")[1] == pytest.approx(draft.mask.volume_ml)


def commit_changes(patient, before, after):
    with patient.commit() as transaction:
        assert not put_visit_changes(transaction, before, after)
    return patient.reopen().load("baseline")


@pytest.mark.parametrize("label_first", [False, True])
def test_a_label_keeps_its_values_when_another_process_registers_its_image(tmp_path, label_first):
    patient = build_patient(tmp_path / "P", get_head_scans()[0], Scan("adc", cases.create_moved_adc()))
    opened = patient.load("baseline")
    label = create_roi(cases.create_tumour_mask(cases.EPI_GRID, cases.MOTION), role=None)
    # One voxel along the second axis, which a label must follow as well as the rigid motion.
    alignment = replace(
        nudge_scan(opened, "adc", (5, 0, 0)).scan("adc").alignment,
        warp=BSplineTransform.from_coefficients((1,), np.full((1, 4, 4, 4), 2.8)),
    )
    changes = [with_alignments(opened, {"adc": alignment}), replace(opened, rois=(*opened.rois, label))]
    for after in reversed(changes) if label_first else changes:
        stored = commit_changes(patient, opened, after)
    assert stored.scan("adc").alignment == alignment
    expected = gbm.statistics_inside(cases.create_moved_adc(), label.mask)
    assert gbm.statistics_inside(stored.scan("adc").volume, stored.rois[1].mask) == expected


def add_adjusted_contour(patient, reader):
    """Contour on the ADC's own voxels, with diameters of 12 and 5 mm through the tumour's centre."""
    roi = create_roi(cases.create_tumour_mask(cases.EPI_GRID, cases.MOTION))
    centre_mm = roi.mask.centre_mm()
    segments = (create_segment(centre_mm - half, centre_mm + half) for half in np.diag([6, 2.5, 0])[:2])
    before = patient.reopen().load("baseline", reader=reader)
    after = replace(before, rois=(roi,), drawings=Drawings((), {roi.mask.hash: Diameters(*segments)}))
    with patient.commit() as transaction:
        put_visit_changes(transaction, before, after, reader)


def assert_diameters_are_adjusted(visit):
    (lesion,) = gbm.measure_lesions(visit.mask("enhancing"), visit.drawings.diameters)
    assert (lesion.diameters.longest_mm, lesion.diameters.perpendicular_mm) == pytest.approx((12, 5))
    assert len(visit.drawings.diameters) == 1
    return lesion.diameters


def test_adjusted_diameters_follow_a_contour_that_registration_moves(tmp_path):
    scans = get_head_scans()[0], Scan("adc", cases.create_moved_adc())
    patient = gbm.Patient.open(store_scans(tmp_path / "project" / "P", *scans))
    for reader in ("first", "second"):
        add_adjusted_contour(patient, reader)
    assert get_values(export_table(tmp_path / "project")[0], "longest") == pytest.approx([12, 12])
    assert gbm.run_batch(tmp_path / "project", workers=0).done == ["P"]
    for reader in ("first", "second"):
        visit = patient.reopen().load("baseline", reader=reader)
        centre_mm = np.mean(assert_diameters_are_adjusted(visit).longest, axis=0)
        assert centre_mm == pytest.approx(cases.TUMOUR_MM, abs=1)
    warp = BSplineTransform.from_coefficients((1,), np.full((1, 4, 4, 4), 2.8))
    warped = with_alignments(visit, {"adc": replace(visit.scan("adc").alignment, warp=warp)})
    assert_diameters_are_adjusted(warped)


def test_an_automatic_registration_never_replaces_a_concurrent_nudge(tmp_path):
    patient = add_patient(tmp_path / "P")
    opened = patient.load("baseline")
    commit_changes(patient, opened, nudge_scan(opened, "adc", (5, 0, 0)))
    stored = commit_changes(patient, opened, with_alignments(opened, {"adc": IDENTITY_ALIGNMENT}))
    assert stored.scan("adc").grid.centre_mm - GRID.centre_mm == pytest.approx((5, 0, 0))


def test_concurrent_rulers_are_merged(tmp_path):
    patient = add_patient(tmp_path / "P")
    first, second, third = (((0, 0, 0), (length_mm, 0, 0)) for length_mm in (1, 2, 3))
    empty = patient.load("baseline")
    opened = commit_changes(patient, empty, replace(empty, drawings=Drawings((first,))))
    commit_changes(patient, opened, replace(opened, drawings=Drawings((second,))))
    stored = commit_changes(patient, opened, replace(opened, drawings=Drawings((first, third))))
    assert stored.drawings.rulers == (second, third)


def test_both_cohorts_read_sites_and_booleans_alike(tmp_path):
    rows = "A,yes,North,1\nB,no,north,2\n"
    (tmp_path / "voxels.csv").write_text(f"patient,label,site,adc\n{rows}")
    (tmp_path / "features.csv").write_text(f"patient,response,site,mean\n{rows}")
    voxels, features = (
        gbm.load_cohort(tmp_path / "voxels.csv"),
        gbm.load_response_cohort(tmp_path / "features.csv"),
    )
    expected = [("North", True), ("North", False)]
    assert [(patient.site, patient.positive[0]) for patient in voxels.patients] == expected
    assert [(case.site, case.response) for case in features.samples] == expected


def test_a_patient_under_two_ids_is_reported(tmp_path):
    for patient_id, seed in (("A", 0), ("B", 1), ("C", 0)):
        add_patient(tmp_path / patient_id, seed)
    notes = gbm.load_cohort(tmp_path, ["adc"]).format_notes()
    assert [note[:39] for note in notes if "same images" in note] == [
        "C: The patient has the same images as A"
    ]
