import nibabel as nib
import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from tests.support import phantoms
from tests.support.phantoms import TUMOUR_MM
from tests.support.real_data import DATA, needs_data
from tests.support.window_driver import CONTROL, LEFT, MIDDLE, NO_MODIFIER, RIGHT, wait_until


def drop_files(driver, *paths):
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    copy_action = Qt.DropAction.CopyAction
    QApplication.sendEvent(
        driver.window, QDragEnterEvent(QPointF(9, 9), copy_action, mime_data, LEFT, NO_MODIFIER)
    )
    QApplication.sendEvent(
        driver.window, QDropEvent(QPointF(9, 9), copy_action, mime_data, LEFT, NO_MODIFIER)
    )
    driver.wait_until_idle()


def test_empty_window_shows_the_welcome_page_and_accepts_a_drop(driver, t1ce):
    assert driver.window.welcome.isVisible() and "gbmviewer" in driver.window.windowTitle()
    drop_files(driver, t1ce)
    assert driver.get_pane("axial").isVisible() and driver.workspace.base.scan.role == "t1ce"


@pytest.mark.parametrize("order", phantoms.AXIS_ORDERS[::11])
def test_the_patients_right_is_on_the_left_of_the_screen(driver, tmp_path, order):
    driver.open(phantoms.save_image(phantoms.make_head()[0].as_reoriented(order), tmp_path / "t1ce.nii"))
    for orientation, side, height in (("axial", -1, 1), ("coronal", -1, -1), ("sagittal", 1, -1)):
        driver.workspace.move_cursor(TUMOUR_MM)
        driver.workspace.set_crosshair_hidden(True)
        image = driver.get_pane(orientation).grab().toImage().convertToFormat(QImage.Format.Format_RGB32)
        pixels = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), -1, 4)[..., :3]
        rows, columns = np.nonzero(pixels.min(axis=2) > 230)
        assert np.sign(np.median(columns) - image.width() / 2) == side
        assert np.sign(np.median(rows) - image.height() / 2) == height


def test_clicks_link_the_panes_and_the_wheel_changes_slice(phantom_driver):
    assert phantom_driver.workspace.cursor_mm == pytest.approx(TUMOUR_MM)
    phantom_driver.scroll_wheel(phantom_driver.get_pixel("axial", TUMOUR_MM), 3)
    phantom_driver.scroll_wheel(phantom_driver.get_pixel("sagittal", TUMOUR_MM), -2)
    phantom_driver.get_pane("coronal").setFocus()
    phantom_driver.press_keys("Up")
    assert phantom_driver.workspace.cursor_mm - TUMOUR_MM == pytest.approx([-2, 1, 3])


def test_large_slice_returns_to_full_resolution_after_scrolling(driver, tmp_path):
    noise = np.random.default_rng(0).integers(0, 900, (420, 420, 6)).astype(np.int16)
    driver.open(phantoms.save_image(nib.Nifti1Image(noise, np.eye(4)), tmp_path / "t1ce.nii"))
    expected_image = driver.get_pane("axial").grab().toImage()
    for notches in (1, -1, 1, -1):
        driver.scroll_wheel(driver.get_pixel("axial", (200, 200, 3)), notches)
        driver.get_pane("axial").viewport().repaint()
    wait_until(lambda: driver.get_pane("axial").grab().toImage() == expected_image, timeout_seconds=5)


def test_zoom_is_centred_on_the_pointer_and_r_resets_it(phantom_driver):
    position, edge = (
        phantom_driver.get_pixel("axial", TUMOUR_MM),
        phantom_driver.get_pixel("axial", (0, 0, 0)),
    )
    phantom_driver.drag_pixels([position, position - QPoint(0, 150)], RIGHT)
    assert (phantom_driver.get_pixel("axial", TUMOUR_MM) - position).manhattanLength() <= 2
    assert (phantom_driver.get_pixel("axial", (0, 0, 0)) - position).x() == pytest.approx(
        2 * (edge - position).x(), abs=3
    )
    phantom_driver.drag_pixels([position, position + QPoint(40, 30)], MIDDLE)
    assert (phantom_driver.get_pixel("axial", TUMOUR_MM) - position - QPoint(40, 30)).manhattanLength() <= 2
    phantom_driver.press_keys("R")
    assert phantom_driver.get_pixel("axial", (0, 0, 0)) == edge


def test_double_click_toggles_a_maximised_pane(phantom_driver):
    for others_visible in (False, True):
        QTest.mouseDClick(
            phantom_driver.window.windowHandle(),
            LEFT,
            NO_MODIFIER,
            phantom_driver.get_pixel("coronal", TUMOUR_MM),
        )
        phantom_driver.wait_until_idle()
        assert phantom_driver.get_pane("coronal").isVisible()
        assert phantom_driver.get_pane("axial").isVisible() == others_visible


def test_control_drag_changes_the_window_and_a_resets_it(phantom_driver):
    position, grey = (
        phantom_driver.get_pixel("axial", (0, 10, 6)),
        phantom_driver.get_colour("axial", (-15, 10, 6)),
    )
    phantom_driver.drag_pixels([position, position + QPoint(0, 60)], LEFT, CONTROL)
    assert phantom_driver.get_colour("axial", (-15, 10, 6))[0] > grey[0] + 30
    phantom_driver.press_keys("A")
    assert phantom_driver.get_colour("axial", (-15, 10, 6)) == grey


def test_oblique_adc_is_overlaid_and_its_value_shown_with_its_unit(phantom_driver, tmp_path, answer_dialog):
    inside, outside = TUMOUR_MM + np.array([3, 3, 0]), (-15, 10, 6)
    answer_dialog("Add to this visit")
    drop_files(phantom_driver, phantoms.save_image(phantoms.make_adc_map(), tmp_path / "adc.nii.gz"))
    phantom_driver.move(phantom_driver.get_pixel("axial", inside))
    phantom_driver.wait_until_idle()
    assert "ADC 1400 × 10⁻⁶ mm²/s" in phantom_driver.window.status.readout.text()

    def is_coloured(point_mm):
        return np.ptp(phantom_driver.get_colour("axial", point_mm)) > 10

    assert is_coloured(inside) and is_coloured(outside)
    phantom_driver.window.layers.threshold.entered.emit(1100)
    assert is_coloured(inside) and not is_coloured(outside)
    phantom_driver.click_cell(phantom_driver.window.layers.list, 0, 0)
    assert not is_coloured(inside)
    phantom_driver.click(phantom_driver.window.layers.make_base)
    assert phantom_driver.workspace.base.scan.role == "adc"
    assert "oblique 12°" in phantom_driver.workspace.frame.get_title("axial")


def test_view_is_exported_as_png(phantom_driver, tmp_path, choose_path):
    path = choose_path(tmp_path / "view.png")
    phantom_driver.press_keys("Ctrl+P")
    assert QImage(str(path)).size() == phantom_driver.window.views.size()


@pytest.mark.parametrize("defect", ["truncated", "text", "empty folder"])
def test_invalid_file_is_named_in_the_error_and_rois_are_kept(phantom_driver, t1ce, tmp_path, defect):
    phantom_driver.press_keys("3")
    phantom_driver.drag("axial", TUMOUR_MM)
    bad_path = tmp_path / "bad.nii.gz"
    if defect == "empty folder":
        bad_path.mkdir()
    else:
        bad_path.write_bytes(t1ce.read_bytes()[:5000] if defect == "truncated" else b"not an image")
    phantom_driver.open(bad_path)
    assert "bad.nii.gz" in phantom_driver.message
    assert phantom_driver.editor.active.mask.contains(TUMOUR_MM)


@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf])
def test_constant_image_opens_and_rejects_a_line(driver, tmp_path, value):
    image = nib.Nifti1Image(np.full((30, 30, 9), value, np.float32), np.eye(4))
    driver.open(phantoms.save_image(image, tmp_path / "t1ce.nii"))
    driver.press_keys("2")
    driver.drag("axial", (10, 10, 4), (20, 20, 4))
    assert "line" in driver.message and not driver.tools.line.has_preview


def test_multi_label_mask_prompts_for_roles(driver, t1ce, tmp_path, answer_dialog):
    tumour = phantoms.make_head()[1]
    values = np.asarray(tumour.dataobj) * 4
    values[:5, :5, :5] = 2

    def assign_role(dialog):
        dialog.choices[1].setCurrentText("Enhancing tumour")
        dialog.accept()

    answer_dialog(assign_role)
    driver.open(t1ce, phantoms.save_image(nib.Nifti1Image(values, tumour.affine), tmp_path / "seg.nii.gz"))
    assert [(roi.number, roi.role, roi.mask.count) for roi in driver.editor.rois] == [
        (2, None, 125),
        (4, "enhancing", tumour.get_fdata().sum()),
    ]


@needs_data
def test_real_mask_in_another_axis_order_overlaps_the_enhancement(driver, answer_dialog):
    answer_dialog(lambda dialog: dialog.accept())
    driver.open(DATA / "thick-oblique" / "t1ce.nii.gz", DATA / "thick-oblique" / "seg.nii.gz")
    image, mask = driver.workspace.base.scan.volume, driver.editor.rois[0].mask
    inside = [image.get_value_at(point) for point in mask.get_points_mm()]
    assert np.median(inside) > 1.5 * np.median(image.data[image.data > 0])
    assert driver.get_pane("coronal").height() > driver.get_pane("axial").height()


def test_the_3d_pane_follows_edits_and_a_click_moves_the_crosshair(phantom_driver):
    pane = phantom_driver.window.views.pane3d
    phantom_driver.press_keys("F3")
    wait_until(lambda: pane.response or pane.error_message)
    if pane.error_message:
        pytest.skip("there is no OpenGL")

    def find_roi_pixels():
        return np.argwhere(pane.response.rgb[..., 0] > pane.response.rgb[..., 2].astype(int) + 60)

    assert not len(find_roi_pixels())
    phantom_driver.tools.brush_settings.is_spherical, phantom_driver.tools.brush_settings.diameter_mm = (
        True,
        16,
    )
    phantom_driver.press_keys("3")
    phantom_driver.drag("axial", (-15, 10, 6))
    row, column = find_roi_pixels().mean(axis=0)
    phantom_driver.click(pane, QPoint(round(column), round(row)))
    assert np.linalg.norm(phantom_driver.workspace.cursor_mm - (-15, 10, 6)) == pytest.approx(8, abs=1.5)
    centre = pane.mapTo(phantom_driver.window, pane.rect().center())
    phantom_driver.drag_pixels([centre, centre + QPoint(200, 0)])
    assert abs(find_roi_pixels().mean(axis=0)[1] - column) > 10


def test_missing_opengl_is_reported_and_2d_editing_works(phantom_driver, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "/none.json")
    monkeypatch.setenv("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")
    phantom_driver.press_keys("F3", "3")
    assert "OpenGL" in phantom_driver.window.views.pane3d.error_message
    phantom_driver.drag("axial", TUMOUR_MM)
    assert phantom_driver.editor.active.mask


def test_gallery_panes_share_the_zoom_and_have_separate_windows(driver, t1ce):
    head = nib.load(t1ce)
    inverted = nib.Nifti1Image(head.get_fdata().max() - head.get_fdata(), head.affine)
    driver.open(t1ce, phantoms.save_image(inverted, t1ce.with_name("t2.nii.gz")))
    driver.workspace.move_cursor(TUMOUR_MM)
    driver.press_keys("F5")
    left, right = (pane for pane in driver.window.views.gallery_panes.values() if pane.isVisible())
    bright, dark = (
        pane.grab().toImage().pixelColor(pane.map_to_pane(TUMOUR_MM).toPoint()) for pane in (left, right)
    )
    assert bright.red() > 200 and dark.red() < 60
    position, before = (
        right.mapTo(driver.window, right.rect().center()),
        [layer.display for layer in driver.workspace.layers],
    )
    driver.drag_pixels([position, position + QPoint(60, 0)], modifier=CONTROL)
    assert [
        layer.display == previous for layer, previous in zip(driver.workspace.layers, before, strict=True)
    ] == [True, False]
    scale = left.get_screen_transform().m11()
    driver.scroll_wheel(position, 3, CONTROL)
    assert (
        left.get_screen_transform().m11() == pytest.approx(right.get_screen_transform().m11(), rel=0.01)
        and left.get_screen_transform().m11() > scale
    )


def test_slice_bar_drag_changes_the_slice_without_painting(phantom_driver):
    phantom_driver.press_keys("3")
    pane, frame = phantom_driver.get_pane("axial"), phantom_driver.workspace.frame
    slice_count = frame.grid.shape[2]
    for height, expected in ((0, slice_count), (pane.height() // 2, slice_count / 2), (pane.height() - 1, 1)):
        phantom_driver.drag_pixels(
            [pane.mapTo(phantom_driver.window, QPoint(pane.width() - 4, y)) for y in (90, height)]
        )
        assert frame.get_slice_number("axial", phantom_driver.workspace.cursor_mm)[0] == pytest.approx(
            expected, abs=1
        )
    assert not phantom_driver.editor.rois and phantom_driver.workspace.cursor_mm[:2] == pytest.approx(
        TUMOUR_MM[:2]
    )


def test_width_and_level_fields_set_the_window(phantom_driver):
    panel = phantom_driver.window.layers
    for field, text in ((panel.window_width, "400"), (panel.window_level, "500"), (panel.window_width, "0")):
        field.selectAll()
        QTest.keyClicks(field, text)
        QTest.keyClick(field, Qt.Key.Key_Return)
        phantom_driver.wait_until_idle()
    display = phantom_driver.workspace.base.display
    assert (display.low, display.high) == pytest.approx((300, 700)) and panel.window_width.text() == "400"
