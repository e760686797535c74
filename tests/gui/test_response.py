"""Uses a phantom whose tumour diameter grows by 50% while its ADC increases from 900 to 1400."""

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.alignment import Alignment, to_matrix
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.importing.tree import import_source
from gbmviewer.workflows.registration.images import get_reference_scan
from gbmviewer.workflows.registration.visits import store_visit_transform
from gbmviewer.workflows.response.experiments import ResponseParameters
from gbmviewer.workflows.response.longitudinal import load_course
from gbmviewer.workflows.response.training import train_response
from tests.support import phantoms
from tests.support.phantoms import TUMOUR_MM


@pytest.fixture
def patient(driver, tmp_path):
    rows = ["patient,visit,day,role,path"]
    for seed, (visit, day, radius_mm, adc) in enumerate([("baseline", 0, 8, 900), ("early", 42, 12, 1400)]):
        image = phantoms.make_head(seed=seed)[0]
        tumour = (
            np.linalg.norm(phantoms.get_world_points(image.shape, image.affine) - TUMOUR_MM, axis=-1)
            <= radius_mm
        )
        values = np.where(tumour, adc, 800) + np.random.default_rng(seed).normal(0, 30, tumour.shape)
        arrays = {"t1ce": image.get_fdata(), "adc": values * (image.get_fdata() > 0), "enhancing": tumour}
        for role, voxels in arrays.items():
            path = phantoms.save_image(
                nib.Nifti1Image(voxels.astype("i2"), image.affine), tmp_path / f"{visit}{role}.nii"
            )
            rows.append(f"P1,{visit},{day},{role},{path}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    import_source(tmp_path / "table.csv", tmp_path / "project")
    stored = Patient.open(tmp_path / "project" / "P1")
    reference_hash = get_reference_scan(stored.load("baseline")).registered_hash
    store_visit_transform(
        stored.folder, stored.load("early"), Alignment(to_matrix(np.eye(4)), "t1ce", reference_hash)
    )
    driver.open(stored.folder)
    driver.show_panel("Response")
    driver.wait_until_idle()
    return stored.folder


def read_table(page):
    items = [page.table.topLevelItem(index) for index in range(page.table.topLevelItemCount())]
    return {item.text(0): [item.text(column) for column in (1, 2, 3)] for item in items}


def test_histograms_of_both_visits_update_with_the_contour(driver, patient):
    page = driver.window.response.adc
    before, after, change = read_table(page)["Mean"]
    assert (float(before), float(after)) == pytest.approx((900, 1400), abs=3)
    assert float(change.rstrip("%")) == pytest.approx(100 * 500 / 900, abs=0.5)
    driver.press_keys("4")
    driver.show_panel("Response")
    driver.drag("axial", TUMOUR_MM)
    assert read_table(page)["Voxels"][0] == str(driver.editor.active.mask.count) != "2109"


def test_range_and_fdm_highlights_are_cleared_when_the_page_is_hidden(driver, patient):
    page, comparison = driver.window.response.adc, driver.workspace.comparison
    page.plot.band.setRegion((900, 2000))
    driver.click(page.highlight)
    adc, tumour = driver.workspace.get_layer("adc").scan.volume.data, driver.editor.active.mask.full()
    assert np.array_equal(comparison.highlights[0].mask.full(), tumour & (adc >= 900))
    driver.click(page.overlay)
    increased, unchanged, decreased = (roi.mask.count / tumour.sum() for roi in comparison.highlights[:3])
    assert (increased, unchanged, decreased) == pytest.approx((0.99, 0.01, 0), abs=0.01)
    driver.show_panel("Layers")
    assert not comparison.highlights


def test_criteria_report_reasons_and_store_the_end_of_radiotherapy(driver, patient, tmp_path, choose_path):
    panel = driver.window.response
    panel.tabs.setCurrentIndex(1)
    driver.wait_until_idle()
    assert "early: Progression" in panel.criteria.reasons.text()
    panel.criteria.radiotherapy.setText("-10")
    panel.criteria.radiotherapy.editingFinished.emit()
    driver.wait_until_idle()
    assert "early: Progression, preliminary" in panel.criteria.reasons.text()
    assert load_course(patient).radiotherapy_end_day == -10
    path = choose_path(tmp_path / "page.html")
    driver.click(panel.report)
    assert "Progression" in path.read_text(encoding="utf-8")


def test_loaded_model_predicts_the_open_patient(driver, patient, tmp_path, choose_path):

    adc_changes = np.linspace(-0.5, 0.7, 30)
    (tmp_path / "features.csv").write_text(
        "patient,response,mean\n"
        + "".join(
            f"Q{index},{int(adc_change > 0.1)},{adc_change}\n" for index, adc_change in enumerate(adc_changes)
        )
    )
    parameters = ResponseParameters(folds=2, repeats=1, permutations=0)
    choose_path(train_response(tmp_path / "features.csv", tmp_path / "model", parameters).path)
    panel = driver.window.response
    panel.tabs.setCurrentIndex(2)
    driver.click(panel.classifier.model_selector.load)
    assert float(panel.classifier.probability.text().split()[-1]) > 0.8
    driver.click(panel.classifier.train)
    assert "P1" in driver.message and panel.classifier.train.isEnabled()
