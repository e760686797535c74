import multiprocessing
import shutil

import pytest

from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.io import patient as store
from gbmviewer.workflows.batch import patient as batch_patient
from gbmviewer.workflows.batch.project import WORKER_DIED, format_time_remaining, run_batch
from tests.support.batch_projects import build_raw_project, lock_patients
from tests.support.enhancement_projects import TUMOUR, add_visit, create_roi, read_directory_contents


@pytest.fixture
def project(tmp_path):
    return build_raw_project(tmp_path / "project")


def test_a_killed_worker_fails_only_its_own_patient_and_a_rerun_resumes(project, tmp_path):
    reference, existing_children = (
        shutil.copytree(project, tmp_path / "reference"),
        multiprocessing.active_children(),
    )
    messages = []
    with lock_patients(project / "P1", project / "P2") as locks:

        def kill_one_worker(fraction, message):
            workers = [child for child in multiprocessing.active_children() if child not in existing_children]
            if len(workers) == 2 and not messages:
                workers[0].kill()
                locks.close()
            if messages or len(workers) == 2:
                messages.append(message)

        result = run_batch(project, 2, progress=kill_one_worker)
    ((patient, cause),) = result.failed.items()
    assert patient in ("P1", "P2") and cause == WORKER_DIED and len(result.done) == 3
    assert any(message.endswith("s left") for message in messages)
    rerun = run_batch(project, 0)
    assert (rerun.done, rerun.up_to_date) == ([patient], result.done)
    run_batch(reference, 0)
    assert read_directory_contents(project) == read_directory_contents(reference)


def test_cancelling_terminates_the_workers(project):
    existing_children, before = multiprocessing.active_children(), read_directory_contents(project)

    def cancel(fraction, message):
        if multiprocessing.active_children() != existing_children:
            raise Cancelled

    with pytest.raises(Cancelled):
        run_batch(project, 2, progress=cancel)
    assert (
        multiprocessing.active_children() == existing_children and read_directory_contents(project) == before
    )


def test_a_rerun_reads_no_image_even_after_contouring(project, monkeypatch):
    run_batch(project, 0)
    add_visit(project / "P1", rois=[create_roi(TUMOUR)])
    monkeypatch.setattr(store, "read_nifti", lambda path: pytest.fail("an image was read"))
    assert len(run_batch(project, 0).up_to_date) == 4


def test_damaged_patients_are_listed_with_their_causes(project):
    run_batch(project, 0)
    (project / "P1" / store.MANIFEST).write_text("{")
    next((project / "P2").glob("image-*")).unlink()
    result = run_batch(project, 0)
    assert "damaged" in result.failed["P1"] and "no such file" in result.failed["P2"]
    assert result.up_to_date == ["P3", "P4"]


def test_an_unexpected_error_stops_no_other_patient(project, monkeypatch):
    update = batch_patient.update_patient
    monkeypatch.setattr(
        batch_patient, "update_patient", lambda f, m: 1 / 0 if f.name == "P1" else update(f, m)
    )
    result = run_batch(project, 0)
    assert "ZeroDivisionError" in result.failed["P1"] and result.done == ["P2", "P3", "P4"]


def test_bad_requests_are_refused(project):
    for arguments, message in (
        ((project / "P1",), "not a project"),
        ((project, -1), "workers must be"),
        ((project, None, " "), "address is empty"),
    ):
        with pytest.raises(InputError, match=message):
            run_batch(*arguments)


def test_remaining_time_is_formatted():
    assert [format_time_remaining(seconds) for seconds in (-3, 42, 58, 3590, 8000)] == [
        f", about {text} left" for text in ("5 s", "40 s", "1 min", "1 h 0 min", "2 h 13 min")
    ]
