"""The patient store loses no data on a crash, a full disk, a concurrent write or a move."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from gbmviewer.core.errors import InputError, StorageError
from gbmviewer.core.visit import Display, Drawings, Scan, View, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io import patient as store
from gbmviewer.io.manifest import MAX_MANIFEST_BYTES
from gbmviewer.io.patient import MANIFEST, Patient
from gbmviewer.io.project import check_patient_id, list_patient_directories, open_staging_project
from gbmviewer.workflows.worklist import worklist
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    TUMOUR,
    add_visit,
    create_maps,
    create_roi,
    read_directory_contents,
)
from tests.support.geometry_strategies import create_random_grid, create_random_mask, for_seeds

resource = pytest.importorskip("resource", reason="needs POSIX limits, signals and permissions")
ROOT = Path(__file__).parents[2]
NOBODY = 65534


@pytest.fixture
def patient(tmp_path):
    return add_visit(tmp_path / "größe 肿瘤" / "P1", images=create_maps(), rois=[create_roi(TUMOUR)])


def edit_patient(patient):
    """Replace an image and a contour in one commit."""
    before = patient.load("baseline")
    scans = (before.scan("t1ce"), Scan("adc", Volume(create_maps(1)["adc"], GRID)))
    with patient.commit() as transaction:
        transaction.put_changes(
            before, replace(before, scans=scans, rois=(replace(before.rois[0], mask=GROWTH),))
        )


def get_hashes(directory):
    return Patient.open(directory).load("baseline").get_input_hashes()


def assert_no_unused_files(directory):
    assert set(read_directory_contents(directory)) == {MANIFEST, *Patient.open(directory).record.get_files()}


def start_python(code, *arguments):
    command = [sys.executable, "-c", f"import sys; from tests.io.test_patient import *; {code}"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen([*command, *map(str, arguments)], cwd=ROOT, env=environment)


@for_seeds(8)
def test_a_visit_survives_a_round_trip(rng, tmp_path_factory):
    grid = create_random_grid(rng)
    data = (rng.random(grid.shape) * 200).astype(rng.choice(["u1", "i2", "f4"]))
    roi = create_roi(
        create_random_mask(rng, grid, rng.choice([0, 0.3])), name="Läsion <b>", number=300, locked=True
    )
    view = View((1.0, 2.0, 3.0), {"adc": Display("grey", 0, 1)})
    drawings = Drawings((((0.0, 0.0, 0.0), (1.0, 2.0, 3.0)),))
    visit = Visit("v", (Scan("adc", Volume(data, grid), 10),), (roi,), view, drawings)
    directory = tmp_path_factory.mktemp("patient")
    with Patient.open_or_create(directory).commit() as transaction:
        transaction.put_changes(Visit("v"), visit)
    loaded = Patient.open(directory).load("v")
    assert loaded.get_input_hashes() == visit.get_input_hashes() and (loaded.view, loaded.drawings) == (
        view,
        drawings,
    )
    assert replace(loaded.rois[0], mask=roi.mask) == roi and loaded.rois[0].mask.grid.matches(grid)
    assert np.array_equal(loaded.scans[0].volume.data, data * np.float32(10))


def kill_at_each_step(original, copies):
    """Edit a copy in a child that is killed at its nth call into the system, until one gets through."""
    edit_patient(
        Patient.open(shutil.copytree(original, f"{copies}-rehearsal"))
    )  # so that children import nothing
    for step in range(1000):
        directory = Path(shutil.copytree(original, Path(copies) / f"{step:03}"))
        if not (child := os.fork()):
            calls = iter(range(1000))

            def kill_at_step(frame, event, function, calls=calls, step=step):
                steps = ("mkdir", "flock", "open", "write", "fsync", "replace", "unlink")
                if event == "c_call" and function.__name__ in steps and next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.setprofile(kill_at_step)
            edit_patient(Patient.open(directory))
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)


def test_a_kill_at_any_step_leaves_the_old_patient_or_the_new(patient, tmp_path):
    code = "kill_at_each_step(*sys.argv[1:])"
    assert start_python(code, patient.folder, tmp_path / "copies").wait() == 0
    edit_patient(Patient.open(shutil.copytree(patient.folder, tmp_path / "whole")))
    old = get_hashes(patient.folder)
    new = get_hashes(tmp_path / "whole")
    copies = sorted((tmp_path / "copies").iterdir())
    states = [get_hashes(directory) for directory in copies]
    assert states.count(old) > 15 and states.count(new) > 3
    assert states == [old] * states.count(old) + [new] * states.count(new)
    for directory in copies[::3]:
        edit_patient(Patient.open(directory))
        assert get_hashes(directory) == new
        assert_no_unused_files(directory)


@pytest.mark.parametrize("max_file_bytes", [0, 1000])
def test_a_write_over_the_file_size_limit_changes_nothing(patient, max_file_bytes):
    before, limits = read_directory_contents(patient.folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    for change in (edit_patient, lambda patient: add_visit(patient.folder, "followup")):
        with pytest.raises(StorageError, match="cannot be written"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
            try:
                change(patient)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert read_directory_contents(patient.folder) == before


@pytest.mark.parametrize("successful_file_count", range(3))
def test_a_disk_that_fills_at_any_file_changes_nothing(patient, monkeypatch, successful_file_count):
    before, synced = read_directory_contents(patient.folder), []

    def fsync(descriptor):
        if len(synced) == 2 * successful_file_count:  # each file, then its directory
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        synced.append(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(StorageError, match="No space left"):
        edit_patient(patient)
    assert read_directory_contents(patient.folder) == before


@pytest.fixture
def unprivileged_project():
    """Yield a project directory, while running as a user to whom permissions apply."""
    with tempfile.TemporaryDirectory() as name:
        for patient_id in ("P1", "P2"):
            get_hashes(
                add_visit(Path(name) / patient_id, images=create_maps(), rois=[create_roi(TUMOUR)]).folder
            )
        user = os.geteuid()
        owner = user or NOBODY
        for path in (Path(name), *Path(name).rglob("*")):
            os.chown(path, owner, -1)
        os.seteuid(owner)
        try:
            yield Path(name)
        finally:
            os.seteuid(user)


def test_a_read_only_patient_can_be_read_and_is_not_changed(unprivileged_project):
    directory = unprivileged_project / "P1"
    before = read_directory_contents(directory)
    directory.chmod(0o555)
    with pytest.raises(StorageError, match=r"P1.*Permission denied"):
        edit_patient(Patient.open(directory))
    assert read_directory_contents(directory) == before and get_hashes(directory)


def test_an_unreadable_patient_is_listed_with_its_error(unprivileged_project):
    (unprivileged_project / "P2").chmod(0)
    first, second = worklist(unprivileged_project)
    assert not first.problem and "Permission denied" in second.problem


def add_contours(directory, name):
    for index in range(8):
        add_visit(Path(directory), rois=[create_roi(GROWTH, name=f"{name}{index}")])
        get_hashes(Path(directory))


def test_concurrent_commits_lose_no_rois(patient):
    other = start_python("add_contours(sys.argv[1], 'b')", patient.folder)
    while patient.reopen().record == patient.record and other.poll() is None:
        time.sleep(0.005)
    add_contours(patient.folder, "a")
    assert other.wait() == 0
    names = {roi.name for roi in patient.reopen().load("baseline").rois}
    assert names == {"Tumour", *(f"{name}{index}" for name in "ab" for index in range(8))}
    assert_no_unused_files(patient.folder)


def test_two_edits_of_one_contour_are_both_kept(patient):
    before = patient.load("baseline")
    edit_patient(patient)
    with patient.commit() as transaction:
        edited = replace(before, rois=(replace(before.rois[0], mask=TUMOUR | GROWTH),))
        assert transaction.put_changes(before, edited) == ["Tumour"]
    rois = patient.reopen().load("baseline").rois
    assert {(roi.role, roi.mask.hash) for roi in rois} == {
        (None, GROWTH.hash),
        ("enhancing", (TUMOUR | GROWTH).hash),
    }


def test_loading_retries_after_a_commit_removed_its_files(patient):
    edit_patient(patient)
    assert patient.load("baseline").mask("enhancing").hash == GROWTH.hash


def test_a_lock_timeout_raises_a_storage_error(patient, monkeypatch):
    monkeypatch.setattr(store, "LOCK_TIMEOUT_SECONDS", 0)
    with FileLock(patient.folder / ".lock"), pytest.raises(StorageError, match="another program"):
        edit_patient(patient)


def test_a_moved_project_works_and_is_not_recreated(patient, tmp_path):
    old = get_hashes(patient.folder)
    moved = patient.folder.parent.rename(tmp_path / "elsewhere")
    with pytest.raises(StorageError, match="moved or removed"), patient.commit():
        pass
    assert not patient.folder.parent.exists() and get_hashes(moved / "P1") == old
    edit_patient(Patient.open(moved / "P1"))
    assert get_hashes(moved / "P1") != old


@pytest.mark.parametrize("fields", [{"note": "x" * MAX_MANIFEST_BYTES}, {"view": View((np.nan, 0, 0), {})}])
def test_a_change_that_could_not_be_read_back_is_not_saved(patient, fields):
    before = read_directory_contents(patient.folder)
    with pytest.raises(StorageError, match="not saved"), patient.commit() as transaction:
        transaction.record.visits[0] = transaction.record.visits[0].model_copy(update=fields)
    assert read_directory_contents(patient.folder) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: json.dumps(json.loads(text) | {"format": 99, "novel": 1}), "newer gbmviewer"),
        (lambda text: text[:200], "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"file": "', '"file": "../'), "damaged at visits.0.images.0.file"),
        (lambda text: text + " " * MAX_MANIFEST_BYTES, "larger than"),
    ],
)
def test_a_newer_or_damaged_patient_is_rejected_and_unchanged(patient, change, message):
    manifest = patient.folder / MANIFEST
    manifest.write_text(change(manifest.read_text()))
    before = read_directory_contents(patient.folder)
    with pytest.raises(InputError, match=rf"patient\.json: .*{message}"):
        Patient.open(patient.folder)
    with pytest.raises(InputError, match=message), patient.commit():
        pass
    assert read_directory_contents(patient.folder) == before


def test_a_missing_image_file_is_named(patient):
    (patient.folder / (file := patient.record.visits[0].images[0].file)).unlink()
    with pytest.raises(InputError, match=f"{file}: there is no such file"):
        patient.load("baseline")


@pytest.mark.parametrize(
    "name", ["", "..", "../x", "a\\b", ".hidden", "a.", "NUL", "con.1", "a\nb", "x" * 65]
)
def test_non_portable_ids_are_rejected(name):
    with pytest.raises(InputError, match="cannot name a patient's directory"):
        check_patient_id(name)


def test_patients_are_listed_in_natural_order_and_an_abandoned_import_is_cleared(tmp_path):
    for name in ("P10", "p9", "007", ".partial-old/P1", ".partial-running/P1"):
        add_visit(tmp_path / name)
    os.utime(tmp_path / ".partial-old", (0, 0))
    with open_staging_project(tmp_path):
        assert [directory.name for directory in list_patient_directories(tmp_path)] == ["007", "p9", "P10"]
    assert [path.name for path in tmp_path.glob(".*")] == [".partial-running"]
