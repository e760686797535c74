"""Tooltips, disabled-control messages, help dialogs and persistent settings."""

from PySide6.QtCore import QUrl
from PySide6.QtWidgets import QAbstractButton, QCheckBox, QComboBox, QDialog, QLabel, QPushButton

from gbmviewer.gui.dialogs.manual import Manual
from gbmviewer.gui.preconditions import get_disabled_reason
from gbmviewer.gui.settings import open_window_settings


def get_dialog_text(driver):
    return " ".join(label.text() for label in driver.window.findChild(QDialog).findChildren(QLabel))


def test_every_control_has_a_tooltip_and_disabled_ones_name_their_precondition(phantom_driver):
    window = phantom_driver.window
    for title in window.sidebar.panel_specs:
        phantom_driver.show_panel(title)
    widget_types = (QPushButton, QCheckBox, QComboBox)
    controls = [
        *window.menus.by_title.values(),
        *(control for widget_type in widget_types for control in window.findChildren(widget_type)),
    ]
    assert sum(not control.isEnabled() for control in controls) > 20
    for control in controls:
        name = control.currentText() if isinstance(control, QComboBox) else control.text()
        assert control.toolTip(), name
        assert isinstance(control, QCheckBox | QComboBox) or not control.icon().isNull(), name
        assert control.isEnabled() or (
            get_disabled_reason(control) in control.toolTip() and get_disabled_reason(control)
        ), name


def test_disabled_button_or_shortcut_reports_its_precondition(phantom_driver):
    window = phantom_driver.window
    phantom_driver.show_panel("Contour")
    undo = window.toolbar.widgetForAction(window.menus.by_title["Undo"])
    for widget, expected_reason in ((window.contour.map_to_adc, "an ADC image"), (undo, "a change to undo")):
        phantom_driver.drag_pixels([widget.mapTo(window, widget.rect().center())])
        assert expected_reason in phantom_driver.message
    phantom_driver.press_keys("N")
    assert "needs a project" in phantom_driver.message


def test_panels_and_buttons_fit_the_sidebar(phantom_driver):
    sidebar = phantom_driver.window.sidebar
    for title in sidebar.panel_specs:
        phantom_driver.show_panel(title)
        assert not sidebar.currentWidget().horizontalScrollBar().isVisible(), title
        for button in sidebar.findChildren(QAbstractButton):
            assert not (button.isVisible() and button.text()) or button.width() >= button.sizeHint().width()


def test_wheel_does_not_change_a_combo_box(phantom_driver):
    role = phantom_driver.window.layers.role
    phantom_driver.scroll_wheel(role.mapTo(phantom_driver.window, role.rect().center()), -1)
    assert phantom_driver.workspace.base.scan.role == "t1ce"


def test_the_window_fits_a_full_hd_screen_at_twice_the_scale(phantom_driver):
    phantom_driver.press_keys("3")
    assert (
        phantom_driver.window.minimumSizeHint().width() <= 960
        and phantom_driver.window.minimumSizeHint().height() <= 520
    )


def test_shortcut_dialog_lists_every_shortcut_and_none_is_duplicated(driver):
    driver.press_keys("F1")
    actions = [action for action in driver.window.menus.by_title.values() if action.shortcuts()]
    assert all(action.text().rstrip("…") in get_dialog_text(driver) for action in actions)
    keys = [key.toString() for action in actions for key in action.shortcuts()]
    assert len(keys) == len(set(keys))


def test_about_says_that_it_is_not_for_diagnosis(driver):
    driver.window.menus.by_title["About"].trigger()
    assert "For research, not for diagnosis." in get_dialog_text(driver)


def test_the_manual_opens_at_the_tutorial_and_follows_a_link_to_its_heading(driver):
    driver.press_keys("Shift+F1")
    manual = driver.window.findChild(Manual)
    assert manual.text.toPlainText().startswith("Ten minutes")
    manual.open_link(QUrl("viewing.md#errors"))
    assert manual.text.toPlainText().startswith("Viewing") and manual.text.verticalScrollBar().value() > 300


def test_layout_and_panel_persist_across_restarts(launch_window, t1ce):
    first = launch_window()
    first.open(t1ce)
    first.press_keys("F5", "Ctrl+5")
    first.close()
    second = launch_window()
    second.open(t1ce)
    assert second.window.views.current_layout == "gallery" and second.window.measure.isVisible()


def test_panel_setting_of_version_0_1_opens_the_renamed_panel(launch_window, t1ce):
    open_window_settings().setValue("panel", "Align")
    driver = launch_window()
    driver.open(t1ce)
    assert driver.window.sidebar.current_title == "Registration" and driver.window.registration.isVisible()
