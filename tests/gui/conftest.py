import gc
import os
import sys

import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QFileDialog, QMessageBox

from gbmviewer.gui.app import start_application
from tests.support import phantoms
from tests.support.window_driver import WindowDriver


@pytest.fixture(scope="session")
def application():
    # Parallel tests on one real display would compete for the keyboard focus.
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    return QApplication.instance() or start_application()


@pytest.fixture
def launch_window(application, monkeypatch):
    """A factory of window drivers. The test fails if any window raised an unexpected error."""
    drivers, errors = [], []
    monkeypatch.setattr(sys, "excepthook", lambda error_type, error, traceback: errors.append(error))

    def launch_window():
        drivers.append(WindowDriver())
        return drivers[-1]

    gc.disable()  # as in the application: widgets must not be freed on a worker thread
    gc.freeze()  # so that the collection at teardown traverses only this test's objects
    yield launch_window
    try:
        for driver in drivers:
            driver.close()
        if errors:
            raise errors[0]
    finally:
        drivers.clear()
        gc.collect()
        gc.unfreeze()
        gc.enable()


@pytest.fixture
def driver(launch_window):
    return launch_window()


@pytest.fixture
def t1ce(tmp_path):
    return phantoms.save_image(phantoms.make_head()[0], tmp_path / "Müller 张三" / "t1ce.nii.gz")


@pytest.fixture
def phantom_driver(driver, t1ce):
    """A driver whose window shows the phantom, with the crosshair in its tumour."""
    driver.open(t1ce)
    driver.drag("coronal", phantoms.TUMOUR_MM)
    driver.drag("axial", phantoms.TUMOUR_MM)
    return driver


@pytest.fixture
def choose_path(monkeypatch):
    """A function that sets the path which every file dialog returns."""

    def choose_path(path):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(path)], ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))
        return path

    return choose_path


@pytest.fixture
def answer_dialog(application):
    """A function that queues a reply to a modal dialog: a button's text, or a callback. All must be used."""
    pending_replies = []

    def poll_dialog():
        dialog = QApplication.activeModalWidget()
        if dialog and pending_replies:
            reply = pending_replies.pop(0)
            if isinstance(dialog, QMessageBox):
                next(button for button in dialog.buttons() if reply in button.text()).click()
            else:
                reply(dialog)

    timer = QTimer(interval=5)
    timer.timeout.connect(poll_dialog)
    timer.start()
    yield pending_replies.append
    timer.stop()
    assert not pending_replies
