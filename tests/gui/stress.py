"""A seeded monkey test: it clicks, draws, undoes, switches patients, cancels jobs and closes the window.

    QT_QPA_PLATFORM=offscreen python -m tests.gui.stress [ACTIONS] [SEED]

Patients are offset by 1 m from each other, so that a result applied to the wrong one is detected.
"""

import faulthandler
import gc
import multiprocessing
import os
import random
import sys
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
from PySide6.QtCore import QPoint, QTimer
from PySide6.QtGui import QDesktopServices, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QComboBox, QDialog, QTabWidget

from gbmviewer.gui.app import start_application
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.workflows.importing.tree import import_source
from tests.support import phantoms
from tests.support.window_driver import LEFT, MIDDLE, RIGHT, WindowDriver, process_events_for

PATIENT_COUNT, ACTION_TIMEOUT_SECONDS = 4, 60
KEYS = (
    *"123456789233SXRAC[]NPV+-",
    *("Return", "Return", "Esc", "Up", "F2", "F3", "F4", "F5"),
    *("Ctrl+Z", "Ctrl+Z", "Ctrl+Y", "Ctrl+S", "Ctrl+Return", "Ctrl+L"),
)


def build_project(directory):
    rows = ["patient,visit,day,role,path"]
    for number in range(PATIENT_COUNT):
        for visit, day in (("baseline", 0), ("followup", 60)):
            image, tumour = phantoms.make_head((41, 45, 31), (2, 2, 2), seed=number + day)
            grown = np.roll(np.asarray(tumour.dataobj), -2 * bool(day), 0) | np.asarray(tumour.dataobj)
            images = {
                "t1ce": image,
                "adc": phantoms.make_adc_map(),
                "enhancing": nib.Nifti1Image(grown, tumour.affine),
            }
            for role, role_image in images.items():
                affine = role_image.affine.copy()
                affine[0, 3] += 1000 * number
                shifted = nib.Nifti1Image(np.asarray(role_image.dataobj), affine)
                path = phantoms.save_image(shifted, directory / f"{number}{visit}{role}.nii")
                rows.append(f"{number},{visit},{day},{role},{path}")
    (directory / "table.csv").write_text("\n".join(rows))
    import_source(directory / "table.csv", directory / "project")
    return directory / "project"


def assert_visit_belongs_to(visit, directory):
    for grid in [*(scan.grid for scan in visit.scans), *(roi.mask.grid for roi in visit.rois)]:
        assert round(grid.centre_mm[0] / 1000) == int(directory.name)


def get_python_threads():
    """Exclude the dummy thread objects that Python keeps for Qt's threads after they have ended."""
    return {thread for thread in threading.enumerate() if not thread.name.startswith("Dummy")}


class Monkey:
    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.threads = get_python_threads()
        self.launch_window()

    def launch_window(self):
        self.driver = WindowDriver((1000, 760))
        self.driver.window.opener.open([self.random.choice(list_patient_directories(self.project))])

    def perform_action(self):
        weights = {
            self.press_key: 30,
            self.drag_mouse: 25,
            self.click_button: 14,
            self.switch_panel: 8,
            self.change_combo: 5,
            self.scroll_wheel: 5,
        }
        weights |= {self.wait_briefly: 8, self.cancel_job: 3, self.restart_window: 0.7}
        self.random.choices(list(weights), list(weights.values()))[0]()
        QApplication.processEvents()
        if self.driver.window.banner.unexpected_errors:
            raise self.driver.window.banner.unexpected_errors[0]
        if current := self.driver.session.state.current:
            assert_visit_belongs_to(self.driver.workspace.get_snapshot(), current.directory)

    def find_enabled_widgets(self, widget_type):
        page = self.driver.window.pages.currentWidget()
        return [
            widget for widget in page.findChildren(widget_type) if widget.isVisible() and widget.isEnabled()
        ]

    def choose_position(self):
        window = self.driver.window
        area = window.views if window.views.isVisible() else window.pages.currentWidget()
        coordinates = (round(side * self.random.uniform(0.1, 0.9)) for side in (area.width(), area.height()))
        return area.mapTo(window, QPoint(*coordinates))

    def press_key(self):
        self.driver.activate()
        QTest.keySequence(self.driver.window.windowHandle(), QKeySequence(self.random.choice(KEYS)))

    def drag_mouse(self):
        """Drag at random, sometimes with a key press during the drag."""
        position, button = self.choose_position(), self.random.choice([LEFT] * 6 + [RIGHT, MIDDLE])
        self.driver.press(position, button)
        for _ in range(self.random.randrange(6)):
            position += QPoint(self.random.randint(-45, 45), self.random.randint(-45, 45))
            self.driver.move(position)
            if self.random.random() < 0.06:
                self.press_key()
        self.driver.release(position, button)

    def scroll_wheel(self):
        self.driver.scroll_wheel(self.choose_position(), self.random.choice([-3, -1, 1, 3]))

    def click_button(self):
        if buttons := [
            button
            for button in self.find_enabled_widgets(QAbstractButton)
            if button is not self.driver.window.welcome.buttons["Open the demo"]
        ]:
            self.random.choice(buttons).click()

    def switch_panel(self):
        sidebar = self.driver.window.sidebar
        sidebar.show_panel(self.random.choice(list(sidebar.buttons)))
        for tabs in self.find_enabled_widgets(QTabWidget):
            tabs.setCurrentIndex(self.random.randrange(tabs.count()))

    def change_combo(self):
        if combos := [combo for combo in self.find_enabled_widgets(QComboBox) if combo.count()]:
            combo = self.random.choice(combos)
            combo.setCurrentIndex(self.random.randrange(combo.count()))
            combo.activated.emit(combo.currentIndex())

    def wait_briefly(self):
        process_events_for(self.random.uniform(0, 0.15))

    def cancel_job(self):
        self.driver.window.status.cancel.click()

    def close(self):
        """Close, and assert that the committed ROIs are on disk and that no thread or process remains."""
        current, snapshot = self.driver.session.state.current, self.driver.workspace.get_snapshot()
        jobs = self.driver.session.jobs
        self.driver.close()
        gc.collect()
        assert get_python_threads() <= self.threads and jobs.is_idle and not multiprocessing.active_children()
        if current:
            stored = Patient.open(current.directory).load(snapshot.name, reader=current.reader)
            assert {roi.key: roi.mask.hash for roi in stored.rois} == {
                roi.key: roi.mask.hash for roi in snapshot.rois
            }

    def restart_window(self):
        self.close()
        self.launch_window()


def dismiss_dialogs():
    if popup := QApplication.activePopupWidget():
        popup.close()
    for widget in QApplication.topLevelWidgets():
        if isinstance(widget, QDialog) and widget.isVisible():
            widget.reject()


def run_stress_test(directory, action_count, seed):
    project, errors = build_project(directory), []
    timer = QTimer(interval=10)
    timer.timeout.connect(dismiss_dialogs)
    timer.start()
    with (
        patch.object(sys, "excepthook", lambda *error: errors.append(error[1])),
        patch.object(QDesktopServices, "openUrl"),
    ):
        monkey = Monkey(project, seed)
        try:
            for _ in range(action_count):
                faulthandler.dump_traceback_later(ACTION_TIMEOUT_SECONDS, exit=True, file=sys.__stderr__)
                monkey.perform_action()
                if errors:
                    raise errors[0]
            monkey.close()
        finally:
            monkey.driver.close()
            faulthandler.cancel_dump_traceback_later()
            timer.stop()
    for patient in map(Patient.open, list_patient_directories(project)):
        for visit in patient.record.visits:
            assert_visit_belongs_to(patient.load(visit.name), patient.folder)


if __name__ == "__main__":
    action_count, seed = (*map(int, sys.argv[1:]), *(10_000, 0)[len(sys.argv) - 1 :])
    faulthandler.enable()
    application = start_application()
    gc.disable()
    with tempfile.TemporaryDirectory() as name:
        os.environ["GBMVIEWER_HOME"] = f"{name}/home"
        run_stress_test(Path(name), action_count, seed)
    print(f"{action_count:,} actions passed with seed {seed}.")
