import nibabel as nib
import numpy as np
import pytest
from PySide6.QtCore import QPointF
from scipy import ndimage

from gbmviewer.gui.panels import contour
from tests.support import phantoms
from tests.support.phantoms import RADIUS_MM, TUMOUR_MM
from tests.support.real_data import DATA, needs_data
from tests.support.window_driver import CONTROL, RIGHT, SHIFT

TUMOUR = phantoms.make_head()[1].get_fdata() > 0
OUTSIDE_MM = TUMOUR_MM - (20, 0, 0)


def offset_from_tumour(*offset_mm):
    return TUMOUR_MM + np.array(offset_mm)


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def get_active_voxels(driver):
    return driver.editor.active.mask.full()


@pytest.fixture
def roi_driver(phantom_driver, tmp_path):
    phantom_driver.window.opener.add(
        [phantoms.save_image(phantoms.make_head()[1], tmp_path / "tumour_mask.nii")]
    )
    phantom_driver.wait_until_idle()
    phantom_driver.window.banner.hide()
    return phantom_driver


@pytest.mark.parametrize("method", ["Auto", "Otsu"])
def test_line_creates_a_preview_that_enter_accepts(phantom_driver, method):
    phantom_driver.press_keys("2")
    if method == "Otsu":
        phantom_driver.window.options.method.setFocus()
        phantom_driver.press_keys("Down")
    phantom_driver.drag("axial", TUMOUR_MM, OUTSIDE_MM)
    assert phantom_driver.tools.line.method == method.lower()
    assert phantom_driver.window.contour.preview.isVisible() and not phantom_driver.editor.rois
    phantom_driver.press_keys("Return")
    assert compute_dice(get_active_voxels(phantom_driver), TUMOUR) > 0.97
    assert (
        f"{get_active_voxels(phantom_driver).sum() / 1000:.2f} ml"
        in phantom_driver.window.status.volume.text()
    )


def test_the_threshold_can_be_dragged_and_escape_cancels(phantom_driver):
    phantom_driver.press_keys("2")
    phantom_driver.drag("axial", TUMOUR_MM, OUTSIDE_MM)
    plot, before = phantom_driver.window.contour.preview.plot, phantom_driver.tools.line.result
    positions = [
        plot.mapTo(
            phantom_driver.window, plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(5, value)))
        )
        for value in np.linspace(before.threshold, 900, 6)
    ]
    phantom_driver.drag_pixels(positions)
    after = phantom_driver.tools.line.result
    assert after.threshold == pytest.approx(900, abs=15)
    assert after.mask.count < 0.85 * before.mask.count
    phantom_driver.press_keys("Esc")
    assert not phantom_driver.tools.line.has_preview and not phantom_driver.editor.rois


def test_open_preview_blocks_editing_tools(phantom_driver):
    phantom_driver.press_keys("2")
    phantom_driver.drag("axial", TUMOUR_MM, OUTSIDE_MM)
    phantom_driver.press_keys("3")
    assert "preview" in phantom_driver.message
    assert phantom_driver.tools.current is phantom_driver.tools.line and phantom_driver.tools.line.result.mask


def test_line_outside_the_image_is_rejected(phantom_driver):
    phantom_driver.press_keys("2")
    phantom_driver.scroll_wheel(phantom_driver.get_pixel("sagittal", (14, 0, 0)), -5, CONTROL)
    phantom_driver.drag("sagittal", (14, 60, 0), (14, 62, 20))
    assert "outside" in phantom_driver.message and not phantom_driver.tools.line.has_preview


def test_accepting_a_second_lesion_keeps_the_first(phantom_driver):
    phantom_driver.press_keys("3")
    phantom_driver.drag("axial", (-20, 20, 6))
    phantom_driver.press_keys("2")
    phantom_driver.drag("axial", TUMOUR_MM, OUTSIDE_MM)
    phantom_driver.press_keys("Return")
    assert phantom_driver.editor.active.mask.contains(
        (-20, 20, 6)
    ) and phantom_driver.editor.active.mask.contains(TUMOUR_MM)


@pytest.mark.parametrize(("orientation", "axis"), [("axial", 2), ("coronal", 1), ("sagittal", 0)])
def test_brush_size_is_in_millimetres_and_limited_to_one_slice(phantom_driver, orientation, axis):
    stroke_mm = np.roll([0, 10, 0], axis)
    phantom_driver.press_keys("3")
    phantom_driver.drag(orientation, TUMOUR_MM, TUMOUR_MM + stroke_mm)
    points = phantom_driver.editor.active.mask.get_points_mm()
    assert set(points[:, axis]) == {TUMOUR_MM[axis]}
    assert points.mean(axis=0) == pytest.approx(TUMOUR_MM + stroke_mm / 2, abs=0.6)
    assert len(points) == pytest.approx(np.pi * 9 + 60, rel=0.15)
    phantom_driver.drag(orientation, TUMOUR_MM, button=RIGHT)
    assert not phantom_driver.editor.active.mask.contains(TUMOUR_MM)
    phantom_driver.press_keys("Ctrl+Z")
    assert np.array_equal(phantom_driver.editor.active.mask.get_points_mm(), points)
    phantom_driver.press_keys("Ctrl+Z")
    assert not phantom_driver.editor.rois
    phantom_driver.press_keys("Ctrl+Y")
    assert np.array_equal(phantom_driver.editor.active.mask.get_points_mm(), points)


def test_escape_rolls_back_a_stroke_in_progress(roi_driver):
    roi_driver.press_keys("4")
    roi_driver.press(roi_driver.get_pixel("axial", TUMOUR_MM))
    assert not roi_driver.editor.active.mask.contains(TUMOUR_MM)
    roi_driver.press_keys("Esc")
    roi_driver.release(roi_driver.get_pixel("axial", TUMOUR_MM))
    assert np.array_equal(get_active_voxels(roi_driver), TUMOUR)


def test_spherical_brush_with_intensity_range_paints_only_the_tumour(phantom_driver):
    phantom_driver.press_keys("3")
    phantom_driver.scroll_wheel(phantom_driver.get_pixel("axial", TUMOUR_MM), 30, SHIFT)
    for checkbox in (
        phantom_driver.window.options.spherical,
        phantom_driver.window.options.intensity_limited,
    ):
        phantom_driver.click(checkbox)
    phantom_driver.drag("axial", TUMOUR_MM)
    assert np.array_equal(get_active_voxels(phantom_driver), TUMOUR)


SQUARE = [
    offset_from_tumour(-5.5, -5.5, 0),
    offset_from_tumour(4.5, -5.5, 0),
    offset_from_tumour(4.5, 4.5, 0),
    offset_from_tumour(-5.5, 4.5, 0),
]


def test_a_polygon_adds_and_a_freehand_outline_subtracts(phantom_driver):
    phantom_driver.press_keys("5")
    for corner in SQUARE:
        phantom_driver.drag("axial", corner)
    phantom_driver.press_keys("Return")
    assert phantom_driver.editor.active.mask.count == 100
    phantom_driver.drag("axial", *(corner + np.array([5, 0, 0]) for corner in SQUARE), button=RIGHT)
    assert phantom_driver.editor.active.mask.count == 50


def test_scissors_cut_through_all_slices_and_an_island_can_be_removed(roi_driver):
    roi_driver.press_keys("6")
    roi_driver.drag(
        "axial",
        offset_from_tumour(-1.5, -15, 0),
        offset_from_tumour(1.5, -15, 0),
        offset_from_tumour(1.5, 15, 0),
        offset_from_tumour(-1.5, 15, 0),
    )
    x_mm = phantoms.get_world_points(TUMOUR.shape, phantoms.make_head()[1].affine)[..., 0] - TUMOUR_MM[0]
    assert np.array_equal(get_active_voxels(roi_driver), TUMOUR & (np.abs(x_mm) > 1.5))
    roi_driver.press_keys("7")
    roi_driver.drag("axial", offset_from_tumour(6, 0, 0))
    assert np.array_equal(get_active_voxels(roi_driver), TUMOUR & (x_mm < -1.5))


def test_whole_label_corrections_and_necrosis_from_the_rim(roi_driver):
    panel = roi_driver.window.contour
    roi_driver.tools.brush_settings.is_spherical, roi_driver.tools.brush_settings.diameter_mm = True, 12
    roi_driver.press_keys("4")
    roi_driver.drag("axial", TUMOUR_MM)
    rim = get_active_voxels(roi_driver)
    roi_driver.click(panel.necrosis)
    assert np.array_equal(roi_driver.workspace.get_snapshot().mask("necrosis").full(), TUMOUR & ~rim)
    roi_driver.press_keys("Ctrl+Z")
    roi_driver.click(panel.corrections["Fill holes"])
    assert np.array_equal(get_active_voxels(roi_driver), TUMOUR)
    roi_driver.click(panel.corrections["Grow"])
    assert compute_dice(get_active_voxels(roi_driver), ndimage.binary_dilation(TUMOUR)) > 0.95


def test_a_locked_label_cannot_be_changed(roi_driver):
    roi_driver.show_panel("Contour")
    roi_driver.click_cell(roi_driver.window.contour.list, 0, contour.LOCK_COLUMN)
    roi_driver.press_keys("4")
    roi_driver.drag("axial", TUMOUR_MM)
    assert "locked" in roi_driver.message and np.array_equal(get_active_voxels(roi_driver), TUMOUR)


def test_diameters_are_computed_and_adjustable_and_ruler_length_is_correct(roi_driver):
    roi_driver.press_keys("8")
    (lesion,) = roi_driver.tools.ruler.lesions
    assert lesion.diameters.longest_mm == pytest.approx(2 * RADIUS_MM, abs=1.2)
    roi_driver.click_cell(roi_driver.window.measure.lesions, 0, 0)
    start, end = np.array(lesion.diameters.longest)
    roi_driver.drag("axial", end, start + 1.5 * (end - start))
    (adjusted,) = roi_driver.tools.ruler.lesions
    assert adjusted.diameters.longest_mm == pytest.approx(1.5 * lesion.diameters.longest_mm, abs=0.3)
    roi_driver.drag("axial", (-30, 0, 6), (0, 40, 6))
    endpoints = np.array(roi_driver.workspace.drawings.rulers[0])
    assert np.linalg.norm(endpoints[1] - endpoints[0]) == pytest.approx(50, abs=0.3)
    assert float(roi_driver.window.measure.values.topLevelItem(0).text(1)) == pytest.approx(900, abs=2)


def test_export_uses_the_oblique_mirrored_source_grid(driver, tmp_path, choose_path):
    order = np.array([[2, -1], [0, 1], [1, -1]])
    image, tumour = (
        volume.as_reoriented(order) for volume in phantoms.make_head((81, 91, 31), (1, 1, 2), (9, -6, 14))
    )
    driver.open(phantoms.save_image(image, tmp_path / "t1ce.nii.gz"))
    driver.workspace.move_cursor(TUMOUR_MM)
    driver.press_keys("2")
    driver.drag("axial", TUMOUR_MM, OUTSIDE_MM)
    path = choose_path(tmp_path / "roi.nii.gz")
    driver.press_keys("Return", "Ctrl+E")
    assert np.allclose(nib.load(path).affine, image.affine, atol=1e-4)
    assert compute_dice(nib.load(path).get_fdata() > 0, tumour.get_fdata() > 0) > 0.95


@needs_data
def test_real_tumour_is_contoured_with_an_adc_overlay_and_exported(driver, tmp_path, choose_path):
    case_directory = DATA / "tumours" / "UCSF-PDGM-0004"
    driver.open(case_directory / "adc.nii.gz", case_directory / "t1ce.nii.gz")
    assert [layer.scan.role for layer in driver.workspace.layers] == ["t1ce", "adc"]
    driver.drag("coronal", (-159, 86, 98))
    driver.press_keys("2")
    driver.drag("axial", (-159, 86, 98), (-158, 110, 98))
    path = choose_path(tmp_path / "roi.nii.gz")
    driver.press_keys("Return", "Ctrl+E")
    assert (
        compute_dice(
            nib.load(path).get_fdata() > 0, nib.load(case_directory / "lesion.nii.gz").get_fdata() > 0
        )
        > 0.75
    )
