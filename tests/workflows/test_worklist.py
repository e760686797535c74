from dataclasses import replace

import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.visit import Scan
from gbmviewer.io.patient import MANIFEST
from gbmviewer.workflows.worklist import (
    compute_reader_agreement,
    read_patient_rows,
    set_mark,
    set_note,
    worklist,
)
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    TUMOUR,
    add_patient,
    add_visit,
    create_roi,
    read_directory_contents,
)


def test_no_tumour_differs_from_not_contoured_and_a_damaged_patient_hides_no_other(tmp_path):
    add_patient(tmp_path / "P1", later=None)
    add_patient(tmp_path / "P2", later=Mask.empty(GRID))
    add_patient(tmp_path / "P3", later=GROWTH, status="draft")
    (add_patient(tmp_path / "P0").folder / MANIFEST).write_text("{")
    damaged, *rows = worklist(tmp_path)
    assert "damaged" in damaged.problem
    assert (rows[0].visit, rows[0].day, rows[0].marks, rows[0].images) == (
        "baseline",
        0,
        ("baseline",),
        ("T1CE", "ADC"),
    )
    assert [(row.status, row.volume_ml) for row in rows[1::2]] == [
        ("none", None),
        ("reviewed", 0),
        ("draft", pytest.approx(GROWTH.count * 0.012)),
    ]


def add_prediction(patient):
    visit = patient.load("baseline")
    provenance = Provenance({role: visit.get_input_hashes()[role] for role in ("adc", "enhancing")}, {}, {})
    with patient.commit() as transaction:
        transaction.put_scan(
            transaction.visit("baseline"), Scan("prediction", visit.scans[0].stored, provenance=provenance)
        )
    return patient.reopen()


def test_a_result_goes_stale_with_the_first_readers_contour_only(tmp_path):
    patient = add_prediction(add_patient(tmp_path / "P1"))
    add_visit(patient.folder, rois=[create_roi(GROWTH)], reader="second")
    assert read_patient_rows(patient.folder)[0].stale == ()
    roi = patient.load("baseline").rois[0]
    for mask, stale in ((GROWTH, ("Predicted enhancement",)), (TUMOUR, ())):
        with patient.commit() as transaction:
            transaction.put_roi(transaction.visit("baseline"), replace(roi, mask=mask))
        assert read_patient_rows(patient.folder)[0].stale == stale


def test_the_second_reader_is_blinded_to_the_first(tmp_path):
    patient = add_prediction(add_patient(tmp_path / "P1"))
    set_note(patient.folder, "baseline", "small, on the left")
    with patient.commit() as transaction:
        transaction.record.response = 1
    first, second = (read_patient_rows(patient.folder, reader)[0] for reader in ("first", "second"))
    assert (first.note, first.response) == ("small, on the left", 1)
    assert (second.status, second.volume_ml, second.note, second.response) == ("none", None, "", None)
    visit = patient.reopen().load("baseline", reader="second")
    assert not visit.rois and not visit.scan("prediction")


def test_agreement_needs_both_reviews_and_follows_edits(tmp_path):
    directory, roi = add_patient(tmp_path / "P1").folder, create_roi(TUMOUR | GROWTH, "draft")

    def get_agreement(**changes):
        add_visit(directory, rois=[replace(roi, **changes)], reader="second")
        return compute_reader_agreement(read_patient_rows(directory)[0])

    assert get_agreement() is None
    assert get_agreement(status="reviewed").dice == pytest.approx(
        2 * TUMOUR.count / (TUMOUR.count + roi.mask.count)
    )
    assert compute_reader_agreement(read_patient_rows(directory, "second")[0]) is None
    with add_visit(directory).commit() as transaction:
        transaction.put_roi(
            transaction.visit("baseline"), replace(roi, mask=TUMOUR, status="reviewed"), "second"
        )
    assert compute_reader_agreement(read_patient_rows(directory)[0]).dice == pytest.approx(1)


def test_marks_can_be_moved_but_not_out_of_order(tmp_path):
    directory = add_patient(tmp_path / "P1").folder
    add_visit(directory, "late", 120)
    set_mark(directory, "late", "followup", True)
    set_mark(directory, "followup", "baseline", True)
    assert [row.marks for row in read_patient_rows(directory)] == [(), ("baseline",), ("followup",)]
    before = read_directory_contents(directory)
    with pytest.raises(InputError, match="must come before"):
        set_mark(directory, "late", "baseline", True)
    with pytest.raises(InputError, match="no visit named"):
        set_mark(directory, "missing", "outcome", True)
    with pytest.raises(InputError, match="no visit named"):
        set_note(directory, "missing", "text")
    assert read_directory_contents(directory) == before
