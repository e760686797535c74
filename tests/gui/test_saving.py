import errno
import gzip
import os
import shutil

import nibabel as nib
import numpy as np
import pytest
from PySide6.QtWidgets import QDialog, QPlainTextEdit

from gbmviewer.io.patient import Patient
from tests.support import phantoms
from tests.support.phantoms import TUMOUR_MM


def paint_at(driver, point_mm=TUMOUR_MM):
    driver.press_keys("3")
    driver.drag("axial", point_mm)
    return driver.editor.active.mask


@pytest.fixture
def disk(monkeypatch):
    """Setting `full` makes every fsync fail with ENOSPC."""
    state, sync = {"full": False}, os.fsync

    def fsync(descriptor):
        if state["full"]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    return state


def test_standalone_work_is_restored_after_a_restart_without_the_source_files(
    phantom_driver, launch_window, t1ce
):
    painted = paint_at(phantom_driver)
    phantom_driver.close()
    shutil.rmtree(t1ce.parent)
    restarted = launch_window()
    restarted.window.resume()
    restarted.wait_until_idle()
    assert restarted.editor.active.mask.hash == painted.hash
    assert restarted.workspace.cursor_mm == pytest.approx(TUMOUR_MM)


def test_reopening_a_scan_restores_its_rois_and_another_scan_has_none(phantom_driver, t1ce, tmp_path):
    painted = paint_at(phantom_driver)
    phantom_driver.open(
        phantoms.save_image(phantoms.make_head(seed=1)[0], tmp_path / "other" / "t1ce.nii.gz")
    )
    assert not phantom_driver.editor.rois and not phantom_driver.editor.can_undo
    phantom_driver.open(t1ce)
    assert phantom_driver.editor.active.mask.hash == painted.hash


def test_no_patient_identifier_is_stored(driver, tmp_path, private_home):
    image = phantoms.make_head()[0]
    image.header["descrip"], image.header["aux_file"], image.header["db_name"] = [b"Quixote"] * 3
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Quixote"))
    driver.open(phantoms.save_image(image, tmp_path / "Quixote" / "Quixote 1961.nii"))
    paint_at(driver)
    driver.close()
    files = [path for path in private_home.rglob("*") if path.is_file()]
    assert sum(path.name.endswith(".nii.gz") for path in files) == 2
    for path in files:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert b"quixote" not in content.lower() + path.name.lower().encode()


def test_full_disk_is_reported_and_a_later_save_succeeds(phantom_driver, disk, answer_dialog):
    first = paint_at(phantom_driver)
    disk["full"] = True
    second = paint_at(phantom_driver, (-10, 0, 6))
    assert (
        "No space" in phantom_driver.message and phantom_driver.window.status.save_state.text() == "NOT SAVED"
    )

    def get_stored_hash():
        return (
            Patient.open(phantom_driver.session.state.current.directory)
            .load("baseline")
            .mask("enhancing")
            .hash
        )

    assert get_stored_hash() == first.hash
    answer_dialog("Cancel")
    assert not phantom_driver.window.close()
    disk["full"] = False
    phantom_driver.press_keys("Ctrl+S")
    assert get_stored_hash() == second.hash and phantom_driver.window.status.save_state.text() == "Saved"


def test_unexpected_error_shows_an_anonymous_log_and_autosave_continues(phantom_driver, private_home):
    with phantom_driver.window.banner.catch_errors():
        raise KeyError("/scans/Quixote/t1ce.nii")
    phantom_driver.window.banner.unexpected_errors.clear()
    log = phantom_driver.window.findChild(QDialog).findChild(QPlainTextEdit).toPlainText()
    assert "KeyError" in log and "test_saving.py" in log and "Quixote" not in log
    assert (private_home / "errors.log").read_text().strip() == log
    painted = paint_at(phantom_driver)
    assert (
        Patient.open(phantom_driver.session.state.current.directory).load("baseline").rois[0].mask.hash
        == painted.hash
    )


def test_two_windows_on_one_scan_keep_both_contours(phantom_driver, launch_window, t1ce, monkeypatch):
    # A poll between the two strokes would merge them, and there would be no conflict to test.
    monkeypatch.setattr("gbmviewer.workspace.autosave.Autosave.poll", lambda *arguments: None)
    paint_at(phantom_driver)
    other = launch_window()
    other.open(t1ce)
    other_mask, own_mask = paint_at(other, (-10, 0, 0)), paint_at(phantom_driver, (0, 20, 6))
    stored = Patient.open(phantom_driver.session.state.current.directory).load("baseline")
    assert {roi.mask.hash for roi in stored.rois} == {other_mask.hash, own_mask.hash}
    assert "Another window" in phantom_driver.message


def test_standalone_files_can_be_saved_into_a_project(phantom_driver, tmp_path, choose_path, answer_dialog):
    painted = paint_at(phantom_driver)
    project = choose_path(tmp_path / "study")

    def set_patient_id(dialog):
        dialog.patient.setText("007")
        dialog.accept()

    answer_dialog(set_patient_id)
    phantom_driver.window.menus.by_title["Save into a project…"].trigger()
    phantom_driver.wait_until_idle()
    assert phantom_driver.session.state.project == project
    assert np.array_equal(Patient.open(project / "007").load("baseline").rois[0].mask.full(), painted.full())
