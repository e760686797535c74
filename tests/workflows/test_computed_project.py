"""A synthetic project whose results the first release computed. Never regenerate it.

It holds diffusion maps, rigid and B-spline registrations, a transform between visits, a subtraction in each
direction, a mapped ROI and a prediction.
"""

import shutil
from pathlib import Path

import pytest

import gbmviewer as gbm
from gbmviewer.workflows.maps.visit import map_status
from gbmviewer.workflows.registration.images import get_alignment_state
from gbmviewer.workflows.registration.visits import get_visit_transform

PROJECT = Path(__file__).parent / "computed_project"
PATIENT_DIRECTORY = PROJECT / "SYNTHETIC-1"


def test_no_result_is_stale():
    patient = gbm.Patient.open(PATIENT_DIRECTORY)
    baseline = patient.load("baseline")
    assert sum(bool(image.provenance) for visit in patient.record.visits for image in visit.images) == 5
    assert [row.stale for row in gbm.worklist(PROJECT)] == [(), ()]
    assert map_status(baseline, "diffusion").state == "current"
    assert baseline.scan("adc").alignment.warp and not baseline.scan("t2").alignment.warp
    assert {get_alignment_state(baseline, role) for role in ("t2", "dwi", "adc", "fa")} == {"proposed"}
    assert get_visit_transform(patient, baseline, patient.load("followup")).is_usable


def test_the_mapped_roi_gives_the_first_releases_value():
    visit = gbm.Patient.open(PATIENT_DIRECTORY).load("baseline")
    assert visit.get_mapped_roi("enhancing", "adc")
    assert gbm.tumour_adc(visit).histogram.features["mean"] == pytest.approx(1388.828, abs=1e-3)


def test_batch_recomputes_no_result(tmp_path):
    project = shutil.copytree(PROJECT, tmp_path / "project")
    assert gbm.run_batch(project, workers=0).up_to_date == ["SYNTHETIC-1"]
    before, after = (gbm.Patient.open(path / "SYNTHETIC-1").record.visits for path in (PROJECT, project))
    assert [visit.get_input_hashes() for visit in after] == [visit.get_input_hashes() for visit in before]
    assert [row.stale for row in gbm.worklist(project)] == [(), ()]
