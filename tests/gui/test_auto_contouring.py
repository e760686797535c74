import nibabel as nib
import numpy as np
import pytest

from gbmviewer.analysis.segmentation import network
from gbmviewer.core.visit import Scan
from gbmviewer.core.volume import Volume
from gbmviewer.gui.worklist_model import COLUMNS
from gbmviewer.io.patient import Patient
from tests.support import segmentation_phantoms as phantoms
from tests.support.segmentation_phantoms import EDEMA, GRID, RIM, SECOND, compute_coverage


@pytest.fixture
def ring_driver(driver, tmp_path):
    volumes = {"t1ce": phantoms.make_ring_case().image, "flair": phantoms.make_flair()}
    for name, volume in volumes.items():
        nib.save(nib.Nifti1Image(volume.data, GRID.affine), tmp_path / f"{name}.nii")
    driver.open(*(tmp_path / f"{name}.nii" for name in volumes))
    return driver


def get_mask(ring_driver, role):
    return ring_driver.workspace.get_snapshot().mask(role)


def test_shortcut_drafts_three_compartments_to_review_and_export(ring_driver, choose_path, tmp_path):
    ring_driver.press_keys("T")
    card, review = ring_driver.window.contour.lesions, ring_driver.tools.review
    assert card.isVisible() and card.summary.text() == "Auto-contour: 2 of 2 unreviewed"
    assert compute_coverage(get_mask(ring_driver, "edema"), EDEMA) > 0.2
    ring_driver.click(card.accept)
    assert np.allclose(ring_driver.workspace.cursor_mm, (-34, 0, 0), atol=1.5)
    ring_driver.press_keys("Del")
    assert compute_coverage(get_mask(ring_driver, "enhancing"), SECOND) == 0 and len(review.lesions) == 1
    assert (
        compute_coverage(get_mask(ring_driver, "enhancing"), RIM) > 0.9
        and "All accepted" in card.summary.text()
    )
    ring_driver.press_keys("Ctrl+Z")
    assert card.summary.text() == "Auto-contour: 1 of 2 unreviewed"
    ring_driver.click(ring_driver.window.contour.review)
    assert not card.isVisible() and {roi.status for roi in ring_driver.editor.rois} == {"reviewed"}
    path = choose_path(tmp_path / "labels.nii.gz")
    ring_driver.press_keys("Ctrl+Shift+E")
    labels = np.asarray(nib.load(path).dataobj)
    for value, role in enumerate(("necrosis", "edema", "enhancing"), start=1):
        assert np.array_equal(labels == value, get_mask(ring_driver, role).full())


def test_auto_contour_excludes_existing_rois_and_is_one_undo_step(ring_driver):
    ring_driver.workspace.move_cursor(np.zeros(3))
    ring_driver.press_keys("2")
    ring_driver.drag("axial", (13, 0, 0), (26, 0, 0))
    ring_driver.press_keys("Return")
    (manual_roi,) = ring_driver.editor.rois
    ring_driver.press_keys("T")
    assert ring_driver.editor.rois[0] is manual_roi and not any(
        roi.mask & manual_roi.mask for roi in ring_driver.editor.rois[1:]
    )
    (draft,) = (roi for roi in ring_driver.editor.rois[1:] if roi.role == "enhancing")
    assert compute_coverage(draft.mask, SECOND) > 0.6 and compute_coverage(draft.mask, RIM) == 0
    ring_driver.press_keys("T")
    assert "nothing that is not contoured already" in ring_driver.message
    ring_driver.press_keys("Ctrl+Z")
    assert ring_driver.editor.rois == (manual_roi,)


def test_otsu_is_offered_without_the_weights(driver, t1ce, answer_dialog, monkeypatch, tmp_path):
    monkeypatch.setattr(network, "get_resource_path", lambda name: tmp_path / name)
    network._create_network.cache_clear()
    driver.open(t1ce)
    driver.press_keys("T")
    assert "missing or invalid" in driver.message and not driver.editor.rois
    driver.window.banner.hide()
    driver.workspace.move_cursor(np.array([14.0, -8, 6]))
    driver.press_keys("2")
    answer_dialog("Use Otsu")
    driver.drag("axial", (14, -8, 6), (-6, -8, 6))
    assert driver.tools.line.result.mask and driver.window.options.method.currentData() == "otsu"


def test_project_auto_contouring_sorts_the_worklist_by_uncertainty(driver, tmp_path):
    thin_rim = RIM & (phantoms.RADIUS > 14.5)
    for patient_id, rim, gain in (("clear", RIM, 120), ("faint", thin_rim, 40)):
        with Patient.open_or_create(tmp_path / "study" / patient_id).commit() as draft:
            image = Volume(phantoms.make_image(rim, gain).data, GRID)
            draft.put_scan(draft.visit("baseline"), Scan("t1ce", image))
    driver.open(tmp_path / "study")
    driver.window.menus.by_title["Auto-contour all visits"].trigger()
    driver.wait_until_idle()
    model = driver.window.worklist.model
    rows = [
        [model.index(row, COLUMNS.index(title)).data() for title in ("Patient", "Contour")] for row in (0, 1)
    ]
    assert rows == [["faint", "draft"], ["clear", "draft"]]
    driver.click_cell(driver.window.worklist.table, 1, 0)
    driver.show_panel("Contour")
    assert driver.window.contour.lesions.summary.text() == "Auto-contour: 1 of 1 unreviewed"
