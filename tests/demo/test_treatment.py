from gbmviewer.demo.patients import build_demo
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.response.change import measure_patient_change
from gbmviewer.workflows.response.cohort import load_response_cohort
from gbmviewer.workflows.response.longitudinal import imaging_response, load_course


def test_a_responder_has_both_effects_and_still_some_new_enhancement(tmp_path):
    patient = Patient.open(build_demo(tmp_path, 2)[1])
    marks = [patient.get_marked_visit(mark).name for mark in ("baseline", "early", "outcome", "followup")]
    assert marks == ["baseline", "early", "followup", "followup"]
    for labels in ("clinical", "volume"):
        assert load_response_cohort(tmp_path, labels=labels).response.tolist() == [False, True]
    features = measure_patient_change(patient).features
    assert features["p25"] > 0 > features["iqr"]
    before, after = (patient.load(name, ("enhancing",)).mask("enhancing") for name in marks[::2])
    assert (after - before).volume_ml > 1
    assert not imaging_response(load_course(patient.folder)).problems
