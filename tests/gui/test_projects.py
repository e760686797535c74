import csv
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QDialog, QLabel

from gbmviewer.core.visit import AutoContourRecord
from gbmviewer.demo.dicom_tree import write_dicom_tree
from gbmviewer.gui import worklist
from gbmviewer.gui.dialogs.importing import ImportDialog
from gbmviewer.gui.settings import list_recent_visits
from gbmviewer.gui.worklist_model import COLUMNS
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.workflows.importing.tree import import_source
from tests.support import phantoms
from tests.support.dicom_builders import write_series
from tests.support.phantoms import TUMOUR_MM
from tests.support.window_driver import wait_until

SHAPE, SPACING_MM = (41, 45, 31), (2, 2, 2)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Six patients in which high ADC identifies the target. Only P1 has a contour."""
    directory, rows = tmp_path_factory.mktemp("cohort"), ["patient,visit,role,path"]
    for number in range(1, 7):
        image, tumour = phantoms.make_head(SHAPE, SPACING_MM, seed=number)
        brain = nib.Nifti1Image((image.get_fdata() > 0).astype(np.uint8), image.affine)
        images = {"t1ce": image, "adc": phantoms.make_adc_map(), "region": brain, "target": tumour}
        images |= {
            "brain": brain,
            "nawm": nib.Nifti1Image(np.roll(np.asarray(tumour.dataobj), 12, 1), tumour.affine),
        }
        if number == 1:
            images["enhancing"] = nib.Nifti1Image(np.roll(np.asarray(tumour.dataobj), -14, 0), tumour.affine)
        for role, role_image in images.items():
            path = phantoms.save_image(role_image, directory / f"{number}{role}.nii")
            rows.append(f"P{number},baseline,{role},{path}")
    (directory / "table.csv").write_text("\n".join(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GBMVIEWER_HOME", str(directory / "home"))
        import_source(directory / "table.csv", directory / "project")
    return directory / "project"


@pytest.fixture
def project(template, tmp_path, driver):
    project = shutil.copytree(template, tmp_path / "project")
    driver.open(project)
    return project


def get_column(driver, title):
    model = driver.window.worklist.model
    return [model.index(row, COLUMNS.index(title)).data() for row in range(model.rowCount())]


def test_shortcut_marks_reviewed_and_opens_the_next_patient(driver, project, answer_dialog):
    driver.press_keys("N", "3")
    driver.drag("axial", TUMOUR_MM)
    volume_ml = driver.editor.active.mask.volume_ml
    driver.press_keys("Ctrl+Return")
    answer_dialog("No tumour")
    driver.press_keys("Ctrl+Return")
    assert driver.session.state.current.directory.name == "P4"
    driver.drag("axial", TUMOUR_MM)
    driver.press_keys("Ctrl+L")
    assert get_column(driver, "Contour") == ["imported", "reviewed", "no tumour", "draft", "none", "none"]
    assert get_column(driver, "Volume, ml")[1:3] == [f"{volume_ml:.2f}", "0.00"]


def test_autosave_does_not_recreate_a_moved_project(driver, project):
    new_location = project.rename(project.with_name("moved"))
    driver.press_keys("3")
    driver.drag("axial", TUMOUR_MM)
    assert (
        "moved" in driver.message
        and driver.window.status.save_state.text() == "NOT SAVED"
        and not project.exists()
    )
    new_location.rename(project)
    driver.press_keys("Ctrl+S")
    assert Patient.open(project / "P1").load("baseline").mask("enhancing").contains(TUMOUR_MM)


def test_the_worklist_filters_sorts_keeps_notes_and_opens(driver, project):
    page = driver.window.worklist
    driver.press_keys("Ctrl+L")
    driver.click_cell(page.table, 4, worklist.NOTE_COLUMN)
    QTest.keyClicks(driver.window.focusWidget(), "<b>moved</b>")
    driver.press_keys("Return")
    assert Patient.open(project / "P5").get_visit("baseline").note == "<b>moved</b>"
    header = page.table.horizontalHeader()
    driver.click(header.viewport(), header.rect().topLeft() + header.rect().center() / 20)
    assert get_column(driver, "Patient") == ["P6", "P5", "P4", "P3", "P2", "P1"]
    QTest.keyClicks(page.search, "MOVED")
    assert get_column(driver, "Patient") == ["P5"]
    driver.click_cell(page.table, 0, 0)
    assert driver.session.state.current.directory.name == "P5" and driver.get_pane("axial").isVisible()


def test_second_reader_is_blinded_and_the_worklist_reports_agreement(driver, project):
    first, page = driver.editor.active.mask, driver.window.worklist
    driver.press_keys("Ctrl+L")
    page.reader.setFocus()
    driver.press_keys("Down")
    assert set(get_column(driver, "Contour")) == {"none"} and set(get_column(driver, "Volume, ml")) == {""}
    driver.click_cell(page.table, 0, 0)
    assert not driver.editor.rois
    driver.tools.brush_settings.is_spherical, driver.tools.brush_settings.diameter_mm = True, 18
    driver.press_keys("3")
    driver.drag("axial", first.centre_mm())
    second = driver.editor.active.mask
    driver.press_keys("Ctrl+Return", "Ctrl+L")
    page.reader.setFocus()
    driver.press_keys("Up")
    expected = 2 * (first.full() & second.full()).sum() / (first.count + second.count)
    assert get_column(driver, "Readers' Dice")[0] == f"{expected:.2f}"
    assert get_column(driver, "Volume, ml")[0] == f"{first.volume_ml:.2f}"


def test_model_is_trained_without_the_open_patient_and_its_prediction_is_evaluated(driver, project):
    training, page = driver.window.predict.training, driver.window.predict.prediction
    driver.press_keys("N")
    driver.show_panel("Predict")
    driver.click(training.train)
    assert "P2" not in page.model_selector.model.card.trained_on and training.plots.costs
    driver.activate()
    driver.click(page.predict)
    layer = driver.workspace.get_layer("prediction")
    assert layer.display.visible
    assert layer.scan.volume.get_value_at(TUMOUR_MM) > 0.5 > layer.scan.volume.get_value_at((-20, 10, 0))
    driver.workspace.move_cursor(TUMOUR_MM)
    driver.click(page.compare)
    true_positives, false_positives, false_negatives = (
        roi.mask.count for roi in driver.workspace.comparison.highlights
    )
    assert true_positives > 3 * (false_positives + false_negatives)
    voxel_value, negative, positive = (float(page.features.topLevelItem(0).text(n)) for n in (1, 2, 3))
    assert abs(voxel_value - positive) < abs(voxel_value - negative)
    driver.click(page.convert_to_label)
    assert driver.editor.active.mask.contains(TUMOUR_MM) and driver.editor.active.role is None

    driver.editor.select_roi(next(roi.key for roi in driver.editor.rois if roi.role == "region"))
    driver.press_keys("4")
    driver.drag("axial", TUMOUR_MM)
    assert not driver.workspace.comparison.highlights
    driver.press_keys("Ctrl+L")
    assert [bool(text) for text in get_column(driver, "Stale")] == [False, True, False, False, False, False]


def test_stopped_search_keeps_its_best_weights(driver, project, monkeypatch):
    monkeypatch.setattr("gbmviewer.core.workers.get_default_worker_count", lambda: 0)  # no subprocesses
    training = driver.window.predict.training
    driver.show_panel("Predict")
    training.weights.setCurrentText("Genetic search, 4 bits")
    driver.click(training.paper)
    training.train.click()
    training.stop.clicked.emit()  # immediately, since this small search finishes in milliseconds
    driver.wait_until_idle()
    assert len(training.plots.costs) == 1
    assert any(driver.window.predict.prediction.model_selector.model.weights.values())


def test_job_reports_progress_and_is_cancellable_without_blocking_the_viewer(driver, project):
    def run_until_cancelled(progress):
        while True:
            progress(0.4, "Training")

    results, status = [], driver.window.status
    driver.session.jobs.start("train", run_until_cancelled, results.append)
    wait_until(status.cancel.isVisible)
    height_mm = driver.workspace.cursor_mm[2]
    driver.scroll_wheel(driver.get_pixel("axial", TUMOUR_MM), 1)
    assert driver.workspace.cursor_mm[2] == height_mm + 2
    assert (status.job_message.text(), status.progress_bar.value()) == ("Training", 400)
    driver.click(status.cancel)
    assert driver.message == "Cancelled." and not results


def test_clinical_table_stores_only_checked_columns(driver, project, tmp_path, choose_path, answer_dialog):
    choose_path(tmp_path / "clinical.csv").write_text(
        "patient;site;age;mgmt\nP2;North;61;yes\nP9;South;50;no\n"
    )

    def check_age_column(dialog):
        assert "P9" in dialog.problems.toPlainText()
        dialog.items["age"].setCheckState(0, dialog.items["site"].checkState(0))
        dialog.accept()

    answer_dialog(check_age_column)
    driver.window.menus.by_title["Join a clinical table…"].trigger()
    driver.wait_until_idle()
    record = Patient.open(project / "P2").record
    assert (record.site, record.clinical) == ("North", {"age": "61"})
    table = choose_path(tmp_path / "measurements.csv")
    driver.window.menus.by_title["Export measurements…"].trigger()
    driver.wait_until_idle()
    rows = csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines())
    assert {row["age"] for row in rows if row["patient"] == "P2"} == {"61"}


def test_an_opened_tree_goes_to_the_import_dialog_which_applies_a_role_to_the_whole_protocol(
    driver, tmp_path
):
    write_dicom_tree(tmp_path / "dump", 1, 0)
    driver.open(tmp_path / "dump")
    dialog = driver.window.findChild(ImportDialog)
    assert dialog.ok.isEnabled() and "PDF" in dialog.skipped.toPlainText()
    dialog.project.clear()
    assert not dialog.ok.isEnabled() and "needs a project" in dialog.summary.text()
    assert not dialog.protocols.topLevelItem(0).icon(0).isNull()
    next(
        choice for choice in dialog.protocols.choices.values() if choice.currentData() == "t1"
    ).setCurrentText("FLAIR")
    dialog.project.setText(str(tmp_path / "project"))
    dialog.ok.click()
    driver.wait_until_idle()
    for report in driver.window.findChildren(QDialog):
        report.close()
    (directory,) = list_patient_directories(tmp_path / "project")
    for visit in Patient.open(directory).record.visits:
        assert {image.role for image in visit.images} == {"t1ce", "flair", "adc"}
    assert get_column(driver, "Patient") == [directory.name] * 2


def test_one_id_with_two_birth_dates_is_one_patient_once_it_is_ticked(driver, tmp_path):
    write_series(tmp_path / "dump" / "a")
    write_series(tmp_path / "dump" / "b", StudyDate="20220101", PatientBirthDate="19510607")
    driver.open(tmp_path / "dump")
    dialog = driver.window.findChild(ImportDialog)
    assert dialog.summary.text().startswith("2 patients")
    dialog.shared_ids.topLevelItem(0).setCheckState(0, Qt.CheckState.Checked)
    dialog.ok.click()
    driver.wait_until_idle()
    (directory,) = list_patient_directories(driver.session.state.project)
    assert len(Patient.open(directory).record.visits) == 2 and list_recent_visits() == [(directory, None)]


def test_project_roi_export_reports_the_number_of_omitted_drafts(
    driver, project, tmp_path, choose_path, answer_dialog
):
    draft = replace(
        driver.editor.active, role="edema", status="draft", auto_contour=AutoContourRecord("1", 0.2)
    )
    driver.editor.insert_roi(draft)
    output_directory = choose_path(tmp_path / "rois")
    answer_dialog("3D Slicer")
    driver.window.menus.by_title["Export ROIs…"].trigger()
    driver.wait_until_idle()
    assert len(list(output_directory.iterdir())) == 6
    assert any(label.text().endswith("drafts omitted: 1") for label in driver.window.findChildren(QLabel))
