"""Each feature through the window, on the synthetic demo and on a visit with ten times the voxels.

    xvfb-run -s "-screen 0 1600x1000x24" python -m tests.benchmarks.session_speed

A stall is the longest gap between the ticks of a 2 ms timer on the window's thread.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import psutil
from PySide6.QtCore import QPoint, Qt, QTimer
from PySide6.QtGui import QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog

from gbmviewer.gui.app import confine_gc_to_gui_thread, start_application
from gbmviewer.io.project import list_patient_directories
from tests.benchmarks.timing import MAIN, Timing, print_timings
from tests.support.window_driver import WindowDriver, process_events_for, wait_until

PATIENTS, EXAMS, DEMO = 1000, 170, "demo"


def copy_patients(demo, project):
    """Create hard links, so that a thousand patients use no extra disk space."""
    originals = list_patient_directories(demo)
    for number in range(PATIENTS):
        source = originals[number % len(originals)]
        shutil.copytree(source, project / f"P{number:04}", copy_function=os.link, ignore=lambda *_: [".lock"])


def write_upsampled_visit(patient, directory):
    """Write the baseline's T1CE at ten times the voxel count, and its ADC, as standalone files."""
    from gbmviewer.core.grid import Grid
    from gbmviewer.core.sampling import resample
    from gbmviewer.core.volume import Volume
    from gbmviewer.io.images import write_scan
    from gbmviewer.io.nifti import write_nifti
    from gbmviewer.io.patient import Patient

    visit = Patient.open(patient).load("baseline")
    t1ce, times = visit.scan("t1ce").volume, np.array([2, 2, 2.5])
    grid = Grid(t1ce.grid.shape * times, t1ce.grid.affine @ np.diag([*1 / times, 1]))
    write_nifti(directory / "t1ce.nii.gz", Volume(np.nan_to_num(resample(t1ce, grid)).astype("i2"), grid))
    write_scan(directory / "adc.nii.gz", visit.scan("adc"))


class Stopwatch:
    def __init__(self, driver, size):
        self.driver, self.size = driver, size

    def __call__(self, task, start_task, finished=None):
        """Time `start_task` until `finished()` is true, or else until all jobs are idle."""
        self.driver.wait_until_idle()
        ticks, jobs = [time.perf_counter()], self.driver.session.jobs
        timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
        timer.start()
        banner = self.driver.window.banner
        banner.hide()
        start_task()
        assert finished or not jobs.is_idle, f"{task} started nothing"
        wait_until(finished or (lambda: jobs.is_idle), 600)
        QApplication.processEvents()
        ticks.append(time.perf_counter())
        timer.stop()
        assert not (banner.isVisible() and banner.property("error")), self.driver.message
        stall = f"Stall {1000 * np.diff(ticks).max():.0f} ms"
        return Timing(task, "window", self.size, ticks[-1] - ticks[0], note=stall)

    def key(self, key):
        return lambda: QTest.keySequence(self.driver.window.windowHandle(), QKeySequence(key))


def time_contouring(driver, paths, size, centre_mm, output):
    window, line, pane3d, step = (
        driver.window,
        driver.tools.line,
        driver.window.views.pane3d,
        Stopwatch(driver, size),
    )
    case = driver.session.state.current
    yield step(
        "Open a visit", lambda: window.opener.open(paths), lambda: driver.session.state.current is not case
    )
    driver.workspace.move_cursor(centre_mm)
    driver.press_keys("2")
    start, end = (driver.get_pixel("axial", centre_mm + offset) for offset in ((0, 0, 0), (0, 32, 0)))
    driver.press(start)
    yield step("Line to preview", lambda: driver.release(end), lambda: line.result)
    yield step("Move the threshold", lambda: line.set_threshold(1.1 * line.result.threshold))
    yield step(
        "Accept and save", step.key("Return"), lambda: not driver.session.saver.autosave.has_unsaved_work
    )
    rois = driver.editor.rois
    yield step(
        "Auto-contour, not started ahead",
        step.key("T"),
        lambda: not driver.session.jobs.is_running("auto-contour"),
    )
    if driver.editor.rois != rois:
        active_key = next(roi.key for roi in rois if roi.role == "enhancing")
        driver.press_keys("Ctrl+Z")
        driver.editor.select_roi(active_key)
    window.banner.hide()
    yield step("Smooth a label", window.contour.corrections["Smooth"].click)
    yield step("Diameters", step.key("8"), lambda: driver.tools.ruler.lesions)
    with patch.object(QFileDialog, "getSaveFileName", lambda *_: (str(output), "")):
        output.unlink(missing_ok=True)
        yield step("Export an ROI", step.key("Ctrl+E"), output.exists)
    yield step("3D view", step.key("F3"), lambda: pane3d.response)
    middle = pane3d.mapTo(window, pane3d.rect().center())
    driver.press(middle)
    driver.wait_until_idle()
    previous_reply = pane3d.response
    yield step(
        "Rotate it", lambda: driver.move(middle + QPoint(9, 0)), lambda: pane3d.response is not previous_reply
    )
    driver.release(middle)
    driver.press_keys("F2")
    yield step("Nudge an image", lambda: driver.session.registration.nudge("adc", 1, 0, 0))
    yield step("Register the ADC", lambda: driver.session.registration.register(["adc"], False))
    adc = window.response.adc
    title = "ADC histograms, registering the other visit" if driver.session.state.project else "ADC histogram"
    yield step(title, step.key("Ctrl+7"), lambda: adc.result.tumours and driver.session.jobs.is_idle)
    driver.press_keys("3", "Ctrl+7")
    driver.press(end)
    driver.wait_until_idle()
    previous_result = adc.result
    yield step(
        "Stroke to new histogram", lambda: driver.release(end), lambda: adc.result is not previous_result
    )
    driver.press_keys("Ctrl+Z", "Ctrl+Return" if driver.session.state.project else "1", "Ctrl+1")


def time_analyses(driver, demo):
    window, step = driver.window, Stopwatch(driver, DEMO)
    driver.open(list_patient_directories(demo)[1])  # nothing is computed for this one yet
    yield step("Register and compare two visits", step.key("C"))
    driver.press_keys("C")
    for kind, button in window.maps.compute.items():
        yield step(
            "Indices of imported metabolite maps" if kind == "spectroscopy" else f"{kind.capitalize()} maps",
            button.click,
        )
    yield step("A voxel's spectrum and curve", step.key("Ctrl+4"))
    yield step("Brain mask", window.maps.tissue.buttons["Brain mask"].click)
    driver.press_keys("Ctrl+Z", "Ctrl+6")
    cohort_step = Stopwatch(driver, "demo, 8 patients")
    yield cohort_step("Train for enhancement, from raw series", window.predict.training.train.click)
    driver.activate()
    window.predict.tabs.setCurrentIndex(0)
    yield cohort_step("Train for enhancement again", window.predict.training.train.click)
    driver.activate()
    yield step("Predict enhancement", window.predict.prediction.predict.click)
    driver.press_keys("Ctrl+7")
    window.response.tabs.setCurrentIndex(2)
    yield cohort_step("Train for response", window.response.classifier.train.click)
    driver.activate()
    window.response.tabs.setCurrentIndex(0)
    driver.press_keys("Ctrl+1")


def time_large_project(driver, project):
    driver.open(project)
    step = Stopwatch(driver, f"{PATIENTS:,} patients")
    yield step("Worklist", step.key("Ctrl+L"), lambda: len(driver.window.worklist.model.rows) > PATIENTS)
    driver.press_keys("Ctrl+L")
    exams, memory_mb = [], []
    for _ in range(EXAMS):
        case = driver.session.state.current
        exams.append(
            step("Next patient", step.key("N"), lambda case=case: driver.session.state.current is not case)
        )
        memory_mb.append(psutil.Process().memory_info().rss / 2**20)
    memory = f"{memory_mb[4]:.0f} MB after 5, {memory_mb[-1]:.0f} after {EXAMS}"
    yield replace(exams[0], seconds=median(timing.seconds for timing in exams), note=memory)


def measure_timings(directory):
    from gbmviewer.io.patient import Patient

    os.environ["GBMVIEWER_HOME"] = str(directory / "home")
    demo, output = directory / "demo", directory / "roi.nii.gz"
    subprocess.run([sys.executable, MAIN, "demo", demo, "--no-window"], check=True, capture_output=True)
    first = list_patient_directories(demo)[0]
    centre_mm = Patient.open(first).load("baseline").mask("enhancing").centre_mm()
    write_upsampled_visit(first, directory)
    copy_patients(demo, directory / "many")
    application = start_application()
    driver = WindowDriver((1500, 940))
    confine_gc_to_gui_thread(application)
    process_events_for(5)  # the panels are built during this idle time
    yield from time_contouring(driver, [demo], DEMO, centre_mm, output)
    yield from time_large_project(driver, directory / "many")
    yield from time_analyses(driver, demo)
    yield from time_contouring(
        driver, [directory / "t1ce.nii.gz", directory / "adc.nii.gz"], "10× voxels", centre_mm, output
    )
    driver.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print_timings(measure_timings(Path(name)))
