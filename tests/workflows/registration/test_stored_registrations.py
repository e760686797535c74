import errno
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from gbmviewer.analysis.registration.preprocessing import downsample_volume
from gbmviewer.core.alignment import IDENTITY_ALIGNMENT
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.provenance import Provenance, is_stale
from gbmviewer.core.visit import Scan, Visit, create_roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.preprocessing import prepare_visit
from gbmviewer.workflows.registration import images, roi_mapping, visits
from gbmviewer.workflows.registration.policy import find_alignments
from gbmviewer.workflows.registration.store import register_stored
from gbmviewer.workflows.response.adc import tumour_adc
from tests.support import registration_cases as cases


def create_baseline(adc=None):
    adc = adc or cases.create_moved_adc()
    scans = (
        Scan("t1ce", cases.create_synthetic_head()["t1ce"]),
        Scan("adc", adc, tags={"InPlanePhaseEncodingDirection": "COL"}),
        Scan("fa", Volume(adc.data / 4000, adc.grid)),
        Scan("map:mine", adc),
    )
    return Visit(
        "baseline", scans, (create_roi(cases.create_tumour_mask(cases.T1_GRID), (), role="enhancing"),)
    )


@cache
def create_registered_baseline():
    visit = create_baseline()
    return images.with_alignments(visit, find_alignments(visit))


def with_mapped_roi(visit):
    return replace(visit, rois=(*visit.rois, roi_mapping.map_roi(visit)[0]))


def store_visits(directory, *stored_visits):
    with Patient.open_or_create(directory).commit() as transaction:
        for visit in stored_visits:
            transaction.put_changes(Visit(visit.name), visit)
    return Patient.open(directory)


def test_an_acquisition_shares_one_registration_and_keeps_its_voxels():
    visit = create_registered_baseline()
    adc = visit.scan("adc")
    assert [images.get_alignment_state(visit, s.role) for s in visit.scans] == [
        "reference",
        "proposed",
        "proposed",
        "proposed",
    ]
    assert adc.alignment is visit.scan("fa").alignment and adc.alignment.warp is None
    assert adc.stored is cases.create_moved_adc() and np.isin(adc.volume.data, adc.stored.data).all()
    assert adc.volume.get_value_at(cases.TUMOUR_MM) == pytest.approx(cases.TUMOUR_ADC)
    assert find_alignments(visit) == {}


def test_results_go_stale_when_an_image_moves_but_not_when_it_is_accepted():
    visit = create_registered_baseline()
    result = Provenance({"adc": visit.get_input_hashes()["adc"]}, {}, {})
    assert not is_stale(result, images.set_alignment_status(visit, "adc", "accepted").get_input_hashes())
    assert is_stale(result, images.nudge_scan(visit, "fa", (0.1, 0, 0)).get_input_hashes())
    rejected = images.set_alignment_status(visit, "adc", "rejected")
    assert is_stale(result, rejected.get_input_hashes()) and rejected.scan("fa").volume.grid is cases.EPI_GRID
    assert find_alignments(rejected) == {}


def test_a_changed_reference_makes_registrations_stale():
    visit = create_registered_baseline()
    other = Scan("t1ce", cases.translate_volume(visit.scans[0].stored, (1, 0, 0)))
    assert images.get_alignment_state(replace(visit, scans=(other, *visit.scans[1:])), "adc") == "stale"


def test_a_nudge_rotates_about_the_centre_and_moves_the_images_rois():
    visit = create_baseline()
    adc_roi = create_roi(cases.create_tumour_mask(cases.EPI_GRID), visit.rois)
    moved = images.nudge_scan(replace(visit, rois=(*visit.rois, adc_roi)), "adc", (2, 0, 0), (0, 0, 5))
    adc = moved.scan("adc")
    assert adc.grid.centre_mm == pytest.approx(np.add(cases.EPI_GRID.centre_mm, (2, 0, 0)))
    assert images.decompose_alignment(adc.alignment, adc.stored).degrees == pytest.approx((0, 0, 5))
    assert moved.rois[0] is visit.rois[0] and moved.rois[1].mask.grid.matches(adc.grid)
    with pytest.raises(InputError, match="cannot be moved"):
        images.nudge_scan(visit, "t1ce", (1, 0, 0))


def test_a_failed_registration_is_flagged_and_never_measured():
    visit = prepare_visit(create_baseline(cases.translate_volume(cases.create_moved_adc()))).visit
    assert images.get_alignment_state(visit, "adc") == "failed"
    with pytest.raises(InputError, match="do not overlap"):
        tumour_adc(visit)
    with pytest.raises(InputError, match="not in use"):
        images.set_alignment_status(visit, "adc", "accepted")


def test_a_mapped_roi_is_edited_stored_and_counted_once(tmp_path):
    visit = with_mapped_roi(create_registered_baseline())
    source, mapped = visit.rois
    expected = cases.create_tumour_mask(cases.EPI_GRID, cases.MOTION).full()
    assert cases.compute_dice(mapped.mask.full(), expected) > 0.9
    assert (
        cases.compute_dice(roi_mapping.map_mask_to_image(visit, header_only=True).mask.full(), expected) < 0.7
    )
    edited = Mask.of(
        mapped.mask.grid,
        mapped.mask.voxels[:-2],
        (slice(mapped.mask.box[0].start, mapped.mask.box[0].stop - 2), *mapped.mask.box[1:]),
    )
    visit = replace(visit, rois=(source, replace(mapped, mask=edited)))
    patient = store_visits(tmp_path / "P", visit)
    reopened = patient.load("baseline")
    assert reopened.scan("adc").alignment == visit.scan("adc").alignment
    assert (
        reopened.get_input_hashes()
        == visit.get_input_hashes()
        == patient.get_visit("baseline").get_input_hashes()
    )
    assert roi_mapping.get_measurement_mask(reopened).count == edited.count < mapped.mask.count
    assert roi_mapping.get_measurement_mask(reopened).grid.matches(reopened.scan("adc").volume.grid)
    assert reopened.mask("enhancing").count == source.mask.count
    assert len(patient.get_visit("baseline").get_rois("enhancing")) == 1


def test_a_mapped_roi_goes_stale_and_is_kept():
    visit = with_mapped_roi(create_registered_baseline())
    source, mapped = visit.rois
    redrawn = replace(
        visit, rois=(replace(source, mask=cases.create_tumour_mask(cases.T1_GRID, cases.MOTION)), mapped)
    )
    assert not roi_mapping.is_stale_roi(visit, mapped)
    for changed in (redrawn, images.nudge_scan(visit, "adc", (3, 0, 0))):
        stale_roi = changed.get_mapped_roi("enhancing", "adc")
        assert roi_mapping.is_stale_roi(changed, stale_roi) and np.array_equal(
            stale_roi.mask.full(), mapped.mask.full()
        )
        with pytest.raises(InputError, match="stale"):
            roi_mapping.get_measurement_mask(changed)
        remapped = with_mapped_roi(changed)
        assert len(remapped.rois) == 3 and roi_mapping.get_measurement_mask(remapped) is remapped.rois[2].mask


def test_a_damaged_registration_is_refused(tmp_path):
    manifest = store_visits(tmp_path / "P", create_registered_baseline()).folder / "patient.json"
    fields = json.loads(manifest.read_text())
    fields["visits"][0]["images"][1]["alignment"]["warp"] = {"axes": [1], "knots": [4] * 3, "packed": "AAAA"}
    manifest.write_text(json.dumps(fields))
    with pytest.raises(InputError, match="damaged"):
        Patient.open(manifest.parent)


def test_two_visits_are_registered_whatever_their_header_positions(tmp_path):
    earlier = replace(create_baseline(), scans=create_baseline().scans[:1])
    t1ce = cases.translate_volume(cases.simulate_scan(earlier.scans[0].stored, cases.T1_GRID, cases.MOTION))
    later = Visit("followup", (Scan("t1ce", Volume(2 * t1ce.data, t1ce.grid)),))
    motion = cases.from_matvec(np.eye(3), (0, 0, 500)) @ cases.MOTION
    directory = store_visits(tmp_path / "P", earlier, later).folder
    assert [(record.image, record.status) for record in register_stored(tmp_path)] == [
        ("onto baseline", "proposed")
    ]
    transform = visits.get_visit_transform(Patient.open(directory), later, earlier)
    expected_mm = cases.apply_affine(motion, cases.TUMOUR_MM)
    assert cases.apply_affine(transform.rigid, cases.TUMOUR_MM) == pytest.approx(expected_mm, abs=0.3)
    draft = visits.transform_roi(replace(earlier.rois[0], status="reviewed"), later, transform)
    assert (draft.role, draft.status) == ("enhancing", "draft")
    assert cases.compute_dice(draft.mask.full(), cases.create_tumour_mask(t1ce.grid, motion).full()) > 0.9
    assert np.nanmedian(np.abs(visits.compute_subtraction_map(later, earlier, transform).volume.data)) < 3

    visits.store_visit_transform(directory, earlier, replace(transform, status="rejected"))
    with pytest.raises(InputError, match="not registered"):
        visits.transform_roi(
            earlier.rois[0], earlier, visits.ensure_visit_transform(directory, earlier, later)
        )
    assert (
        visits.get_visit_transform(
            Patient.open(directory), replace(later, scans=(Scan("t1ce", t1ce),)), earlier
        )
        is None
    )


def test_head_motion_within_a_visit_is_not_subtracted_as_change():
    for later, earlier in (
        (create_registered_baseline(), create_baseline()),
        (create_baseline(), create_registered_baseline()),
    ):
        change = visits.compute_subtraction_map(later, earlier, IDENTITY_ALIGNMENT, "adc")
        assert np.nanmax(np.abs(change.volume.data)) < 1


def create_small_visits():
    t1ce = downsample_volume(cases.create_synthetic_head()["t1ce"], 4)
    brighter = Volume(2 * t1ce.data, t1ce.grid)
    return Visit("baseline", (Scan("t1ce", t1ce),)), Visit("followup", (Scan("t1ce", brighter),))


@pytest.mark.parametrize("stored_backwards", [False, True])
def test_a_subtraction_goes_stale_with_the_other_visit(tmp_path, stored_backwards):
    earlier, later = create_small_visits()
    directory = store_visits(tmp_path / "P", earlier, later).folder
    fixed, moving = (earlier, later) if stored_backwards else (later, earlier)
    transform = images.nudge_alignment(IDENTITY_ALIGNMENT, (1, 0, 0), (0, 3, 0), (0, 0, 0))
    transform = replace(transform, reference_hash=fixed.scans[0].registered_hash)
    visits.store_visit_transform(directory, moving, transform)
    change = visits.compute_subtraction_map(
        later, earlier, visits.ensure_visit_transform(directory, later, earlier)
    )

    def is_stale_after(*changed):
        visit = store_visits(directory, *changed).load("followup")
        return is_stale(visit.scan(change.role).provenance, visit.get_input_hashes())

    assert not is_stale_after(replace(later, scans=(change,)))
    assert is_stale_after(replace(earlier, scans=(Scan("t1ce", cases.create_noise_like(change.stored)),)))
    assert not is_stale_after(earlier)
    visits.store_visit_transform(
        directory, moving, images.nudge_alignment(transform, (0, 1, 0), (0, 0, 0), (0, 0, 0))
    )
    assert is_stale_after()


def test_visits_of_a_read_only_project_are_registered(tmp_path, monkeypatch):
    earlier, later = create_small_visits()
    patient = store_visits(tmp_path / "P", earlier, later)

    def refuse_lock(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("filelock.FileLock.acquire", refuse_lock)
    assert visits.ensure_visit_transform(patient.folder, later, earlier).is_usable
    assert visits.get_visit_transform(patient.reopen(), later, earlier) is None
