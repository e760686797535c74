"""The import dialog's source, grouping and choice of patients, and two T1CEs opened together."""

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QDialog

from gbmviewer.gui.dialogs.import_grouping import PATIENT_COLUMN, VISIT_COLUMN
from gbmviewer.gui.dialogs.importing import ImportDialog
from gbmviewer.gui.dialogs.visit_pair import VisitPairDialog
from gbmviewer.io.images import read_scan
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from tests.support.phantoms import make_head, save_image


def type_source(driver, tree, names):
    for seed, name in enumerate(names.split()):
        save_image(make_head((9, 9, 9), seed=seed)[0], tree / f"{name}.nii")
    driver.window.opener.import_tree()
    dialog = driver.window.findChild(ImportDialog)
    enter_text(driver, dialog.source, str(tree))
    return dialog


def enter_text(driver, field, text):
    field.setFocus()
    field.selectAll()
    QTest.keyClicks(field, text)
    QTest.keyClick(field, Qt.Key.Key_Return)
    driver.wait_until_idle()


def finish_import(driver, dialog):
    """Click Import, and return each patient's number of visits."""
    assert dialog.isVisible() and dialog.ok.isEnabled()
    dialog.ok.click()
    driver.wait_until_idle()
    for report in driver.window.findChildren(QDialog):
        report.close()
    patients = map(Patient.open, list_patient_directories(driver.session.state.project))
    return sorted(len(patient.record.visits) for patient in patients)


def test_a_typed_tree_is_grouped_corrected_and_imported_for_the_ticked_patients(driver, tmp_path):
    dialog = type_source(driver, tmp_path / "tree", "P7/1/t2 P7/2/t2 P70/1/t2 P8/1/t2")
    assert dialog.summary.text().startswith("3 patients, 4 visits")
    dialog.tabs.setCurrentIndex(1)
    patients = {item.text(0): item for item in map(dialog.patients.topLevelItem, range(3))}
    patients["P8"].setCheckState(PATIENT_COLUMN, Qt.CheckState.Unchecked)
    for item, column, text in (
        (patients["P70"], PATIENT_COLUMN, "P7"),
        (patients["P70"].child(0), VISIT_COLUMN, "3"),
    ):
        dialog.patients.itemDoubleClicked.emit(item, column)
        enter_text(driver, dialog.patients.indexWidget(dialog.patients.indexFromItem(item, column)), text)
    assert dialog.summary.text().startswith("1 patient, 3 visits")
    assert finish_import(driver, dialog) == [3]


def test_an_ambiguous_tree_needs_a_layout_and_unordered_visits_an_order(driver, tmp_path):
    dialog = type_source(driver, tmp_path / "tree", "Smith/red/t2 Smith/blue/t2 Jones/green/t2")
    assert not dialog.ok.isEnabled() and "'{patient}/{visit}' for visits" in dialog.grouping_warning.text()
    enter_text(driver, dialog.layout_choice.lineEdit(), "{patient}/{visit}")
    assert not dialog.ok.isEnabled() and "no order: blue, red" in dialog.grouping_warning.text()
    enter_text(driver, dialog.visit_order, "red, blue")
    assert finish_import(driver, dialog) == [1, 2]


def test_two_t1ces_are_offered_as_two_visits_each_with_its_own_mask(driver, tmp_path):
    late, early = (
        save_image(make_head(seed=seed)[0], tmp_path / name / "t1ce.nii") for seed, name in enumerate("ab")
    )
    driver.open(late, early, save_image(make_head()[1], tmp_path / "a" / "tumour_mask.nii"))
    offer = driver.window.findChild(VisitPairDialog)
    assert offer.isVisible() and not offer.ok.isEnabled()
    offer.earlier.setCurrentIndex(2)
    offer.ok.click()
    driver.wait_until_idle()
    patient = Patient.open(driver.session.state.current.directory)
    baseline, followup = (patient.load(name) for name in ("baseline", "followup"))
    assert [scan.stored.hash for scan in (*baseline.scans, *followup.scans)] == [
        read_scan(path).stored.hash for path in (early, late)
    ]
    assert not baseline.rois and [roi.role for roi in followup.rois] == ["enhancing"]
