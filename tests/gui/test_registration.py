"""Uses the first synthetic patient, whose head motion between sequences and visits is known."""

import shutil

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.alignment import transform_points
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import Diameters, Drawings, Roi
from gbmviewer.demo.patients import build_demo, create_synthetic_patient
from gbmviewer.gui.panels.contour import NAME_COLUMN
from gbmviewer.gui.views import painting
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.lesions import measure_lesions
from tests.support.window_driver import wait_until


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return build_demo(tmp_path_factory.mktemp("demo"), 1, raw_patients=1)[0]


@pytest.fixture
def patient(driver, template, tmp_path):
    directory = shutil.copytree(template, tmp_path / "project" / template.name)
    driver.open(directory)
    driver.show_panel("Registration")
    return directory


def get_scan(driver, role):
    return driver.workspace.get_layer(role).scan


def test_nudge_translates_in_the_arrow_direction_and_reject_reverts_it(driver, patient):
    panel, header_grid = driver.window.registration, get_scan(driver, "adc").grid
    for _ in range(3):
        panel.nudge_buttons["arrow-left"].click()
    driver.wait_until_idle()
    shift_mm = get_scan(driver, "adc").grid.centre_mm - header_grid.centre_mm
    assert shift_mm == pytest.approx([3, 0, 0], abs=0.01)
    assert get_scan(driver, "dwi").grid.matches(get_scan(driver, "adc").grid)
    driver.click(panel.accept)
    assert Patient.open(patient).get_visit("baseline").get_image("adc").alignment.status == "accepted"
    driver.click(panel.reject)
    assert get_scan(driver, "adc").grid.matches(header_grid)


def test_second_reader_roi_on_the_adc_is_transformed_with_it(driver, patient):
    mask = resample_mask(driver.editor.active.mask, get_scan(driver, "adc").grid)
    with Patient.open(patient).commit() as transaction:
        transaction.put_roi(transaction.visit("baseline"), Roi(mask, "Second reader", "enhancing"), "second")
    driver.click(driver.window.registration.nudge_buttons["arrow-left"])
    (second_reader_roi,) = Patient.open(patient).load("baseline", ["enhancing"], "second").rois
    assert second_reader_roi.mask.centre_mm() - mask.centre_mm() == pytest.approx([1, 0, 0], abs=0.01)


def test_adjusted_diameters_follow_a_nudged_contour(driver, patient):
    adc = driver.workspace.get_layer("adc").scan
    (lesion, *_) = measure_lesions(resample_mask(driver.editor.active.mask, adc.grid))
    driver.editor.insert_roi(Roi(lesion.mask, "On the ADC"))
    adjusted = Diameters(((0, 0, 0), (12, 0, 0)), ((0, 0, 0), (0, 5, 0)))
    driver.workspace.set_drawings(Drawings((), {lesion.mask.hash: adjusted}))
    driver.click(driver.window.registration.nudge_buttons["arrow-left"])
    for visit in (driver.workspace.get_snapshot(), Patient.open(patient).load("baseline")):
        (moved,) = measure_lesions(visit.rois[-1].mask, visit.drawings.diameters)
        assert moved.diameters.longest == pytest.approx(np.array([(1, 0, 0), (13, 0, 0)]), abs=0.01)


def test_fusion_modes_change_the_pane_but_not_the_layers(driver, patient):
    def grab_pane():
        return driver.get_pane("axial").grab().toImage()

    before, images = driver.workspace.get_snapshot().view, [grab_pane()]
    for style in ("checkerboard", "edges", "flicker"):
        driver.click(driver.window.registration.fusion_buttons[style])
        assert grab_pane() not in images
        images.append(grab_pane())
    wait_until(lambda: grab_pane() != images[-1])
    driver.press_keys("Esc")
    assert grab_pane() == images[0] and driver.workspace.get_snapshot().view == before


def test_mapped_contour_is_editable_follows_the_adc_and_becomes_stale(driver, patient):
    source = driver.editor.active
    driver.show_panel("Contour")
    driver.click(driver.window.contour.map_to_adc)
    mapped = driver.editor.active.mask
    assert get_scan(driver, "adc").alignment.is_usable and mapped.grid.matches(get_scan(driver, "adc").grid)
    assert mapped.volume_ml == pytest.approx(source.mask.volume_ml, rel=0.15)
    driver.press_keys("3")
    driver.drag("axial", driver.workspace.cursor_mm + np.array([-45, 30, 0]))
    edited = driver.editor.active.mask
    assert edited.count > mapped.count and edited.grid.matches(mapped.grid)
    driver.show_panel("Registration")
    driver.click(driver.window.registration.nudge_buttons["arrow-up"])
    assert driver.editor.active.mask.centre_mm() - edited.centre_mm() == pytest.approx([0, 1, 0], abs=0.01)
    driver.press_keys("Ctrl+Z")
    assert np.array_equal(driver.editor.active.mask.full(), mapped.full())
    driver.show_panel("Contour")
    assert (
        driver.window.contour.list.topLevelItem(len(driver.editor.rois) - 1)
        .text(NAME_COLUMN)
        .startswith("Stale")
    )


def test_mapped_contour_round_trips_through_an_export_on_the_adc_grid(driver, patient, tmp_path, choose_path):
    driver.show_panel("Contour")
    driver.click(driver.window.contour.map_to_adc)
    path = choose_path(tmp_path / "on-adc.nii.gz")
    driver.press_keys("Ctrl+E")
    assert np.allclose(nib.load(path).affine, get_scan(driver, "adc").stored.grid.affine, atol=1e-4)
    mapped = driver.editor.active
    adc, exported = get_scan(driver, "adc"), nib.load(path).get_fdata() > 0
    assert set(adc.stored.data[exported] * np.float32(adc.scale)) == set(adc.volume.data[mapped.mask.full()])
    driver.editor.delete_roi(mapped.key)
    driver.press_keys("Ctrl+Shift+A")
    assert driver.editor.active.mask.centre_mm() == pytest.approx(mapped.mask.centre_mm(), abs=0.1)


def test_tissue_buttons_create_brain_and_white_matter_rois(driver, patient):
    driver.show_panel("Maps")
    buttons = driver.window.maps.tissue.buttons
    for title in ("Brain mask", "White matter"):
        buttons[title].click()
        driver.wait_until_idle()
    visit = driver.workspace.get_snapshot()
    white_matter = visit.mask("nawm")
    assert 1000 < visit.mask("brain").volume_ml < 2100 and not white_matter - visit.mask("brain")


def test_comparison_visit_links_the_cursor_propagates_contours_and_subtracts(driver, patient):
    baseline, _, followup = create_synthetic_patient(0, raw=True, treated=True)
    panel = driver.window.registration
    driver.press_keys("V", "V")
    for roi in driver.editor.rois:
        driver.editor.delete_roi(roi.key)
    panel.visit.setFocus()
    driver.press_keys("Down")
    comparison_pane = driver.window.views.comparison_panes["axial"]
    point_mm = driver.workspace.cursor_mm + np.array([10, 20, 0])
    driver.click(comparison_pane, comparison_pane.map_to_pane(point_mm).toPoint())
    assert driver.workspace.cursor_mm == pytest.approx(point_mm, abs=1)
    driver.click(panel.propagate)
    propagated = driver.editor.active
    expected_mm = transform_points(
        baseline.visit.rois[0].mask.centre_mm(), np.linalg.inv(followup.truth.to_baseline)
    )
    assert (propagated.role, propagated.status) == ("enhancing", "draft")
    assert propagated.mask.centre_mm() == pytest.approx(expected_mm, abs=1)
    driver.click(panel.subtract)
    growth = followup.visit.rois[0].mask - propagated.mask
    assert np.median(driver.workspace.selected_layer.scan.volume.data[growth.full()]) > 30
    driver.session.registration.nudge(None, 1, 0, 0)
    driver.wait_until_idle()
    assert not driver.workspace.get_layer("map:T1CE change")
    driver.press_keys("V")
    assert not comparison_pane.isVisible()


def test_shortcut_toggles_the_comparison_with_the_next_visit(driver, patient):
    driver.press_keys("C")
    assert driver.session.comparison.other.name == driver.window.registration.visit.currentText() == "early"
    driver.press_keys("C")
    assert (
        driver.workspace.comparison.other is None and driver.window.registration.visit.currentText() == "None"
    )


def test_maps_are_computed_and_the_voxels_signal_is_plotted(driver, patient):
    panel = driver.window.maps
    driver.drag("axial", driver.workspace.cursor_mm + np.array([-50, 30, 0]))
    driver.show_panel("Maps")
    driver.wait_until_idle()
    spectrum, curve = (panel.signal.plots[role].signal for role in ("mrsi", "dsc"))
    assert spectrum.x[spectrum.measured.argmax()] == pytest.approx(2.01, abs=0.03)
    assert panel.signal.plots["mrsi"].getViewBox().xInverted()
    driver.click(panel.compute["perfusion"])
    assert (
        panel.states["perfusion"].text() == "up to date" and driver.workspace.get_layer("cbv").display.visible
    )
    height = get_scan(driver, "peak_height").volume.get_value_at(driver.workspace.cursor_mm)
    assert np.nanmax(curve.fit) == pytest.approx(height, rel=0.25)
    assert Patient.open(patient).get_visit("baseline").get_image("cbv")


def test_the_frame_slider_steps_through_a_series(driver, patient):
    driver.workspace.isolate_overlay("dsc")
    driver.show_panel("Layers")
    driver.window.layers.frame.setFocus()
    driver.press_keys("End")
    assert driver.workspace.get_layer("dsc").display.frame == get_scan(driver, "dsc").stored.frame_count - 1
    last_value = get_scan(driver, "dsc").volume.get_frame(-1).get_value_at(driver.workspace.cursor_mm)
    assert f"DSC {last_value:.0f}" in driver.window.status.readout.text()


def test_echo_time_change_marks_maps_stale_in_the_panel_and_the_legend(
    driver, patient, answer_dialog, monkeypatch
):
    def set_echo_time(dialog):
        dialog.fields[get_scan(driver, "dsc")]["echo_ms"][0].setValue(55)
        dialog.accept()

    driver.show_panel("Maps")
    driver.click(driver.window.maps.compute["perfusion"])
    answer_dialog(set_echo_time)
    driver.click(driver.window.maps.timing)
    assert driver.window.maps.states["perfusion"].text() == "stale"
    titles = []
    monkeypatch.setattr(painting, "draw_colour_bars", lambda painter, area, bars: titles.extend(dict(bars)))
    driver.get_pane("axial").redraw()
    driver.get_pane("axial").grab()
    assert [title.endswith(", stale") for title in titles] == [False, True]
