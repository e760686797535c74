"""Drives the window with input events that pass through the window system's event queue."""

import time

import numpy as np
from PySide6.QtCore import QEvent, QPoint, QPointF, Qt, QTimer
from PySide6.QtGui import QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QScrollArea

from gbmviewer.gui.app import dispose_window
from gbmviewer.gui.window import MainWindow

LEFT, RIGHT, MIDDLE = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton, Qt.MouseButton.MiddleButton
NO_MODIFIER, SHIFT, CONTROL = (
    Qt.KeyboardModifier.NoModifier,
    Qt.KeyboardModifier.ShiftModifier,
    Qt.KeyboardModifier.ControlModifier,
)


MAX_REFRESH_DELAY_MS = 40


def wait_until(condition, timeout_seconds=120):
    """Process events until `condition` is truthy. It sleeps in Python, since Qt's wait holds the GIL."""
    deadline = time.monotonic() + timeout_seconds
    QApplication.processEvents()
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within {timeout_seconds} s"
        time.sleep(0.002)
        QApplication.processEvents()


def process_events_for(seconds):
    deadline = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > deadline)


class WindowDriver:
    def __init__(self, size=(1300, 800)):
        self.window = MainWindow()
        self.window.setWindowState(Qt.WindowState.WindowNoState)
        self.window.resize(*size)
        self.window.show()
        self.session = self.window.session
        self.workspace, self.tools = self.session.workspace, self.session.tools
        self.editor = self.workspace.editor
        self.activate()

    def activate(self):
        # Without a running event loop, a closed dialog is not deleted and may keep the focus.
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        wait_until(
            lambda: self.window.activateWindow() or QApplication.focusWindow() is self.window.windowHandle()
        )
        if not self.window.isActiveWindow():
            # The offscreen platform has no window manager to reactivate the window.
            QApplication.setActiveWindow(self.window)

    def close(self):
        if self.window:
            window, self.window = self.window, None
            assert window.close()
            errors = window.banner.unexpected_errors
            dispose_window(window)
            if errors:
                raise errors[0]

    def wait_until_idle(self):
        """Wait until the jobs, the autosave and the panels' refresh timers have finished."""

        def is_idle():
            if autosave := self.session.saver.autosave:
                autosave.wait()
            QApplication.processEvents()
            timers = (timer for timer in self.window.findChildren(QTimer) if timer.isActive())
            return self.session.jobs.is_idle and all(
                timer.interval() > MAX_REFRESH_DELAY_MS for timer in timers
            )

        # Twice, since the events that the first check delivers can request another save.
        for _ in range(2):
            wait_until(is_idle)
        if self.window.banner.unexpected_errors:
            raise self.window.banner.unexpected_errors[0]

    def open(self, *paths):
        with self.window.banner.catch_errors():
            self.window.opener.open(paths)
        self.wait_until_idle()

    @property
    def message(self):
        return self.window.banner.text.text() if self.window.banner.isVisible() else ""

    def get_pane(self, orientation):
        return self.window.views.panes[orientation]

    def get_pixel(self, orientation, point_mm):
        """Return the window coordinates at which `point_mm` is displayed."""
        pane = self.get_pane(orientation)
        return pane.mapTo(self.window, pane.map_to_pane(np.asarray(point_mm, float)).toPoint())

    def get_colour(self, orientation, point_mm):
        image, position = self.window.grab().toImage(), self.get_pixel(orientation, point_mm)
        return image.pixelColor(position * image.devicePixelRatio()).getRgb()[:3]

    def move(self, position):
        QTest.mouseMove(self.window.windowHandle(), position)

    def press(self, position, button=LEFT, modifier=NO_MODIFIER):
        self.move(position)
        QTest.mousePress(self.window.windowHandle(), button, modifier, position)

    def release(self, position, button=LEFT, modifier=NO_MODIFIER):
        QTest.mouseRelease(self.window.windowHandle(), button, modifier, position)

    def drag_pixels(self, positions, button=LEFT, modifier=NO_MODIFIER):
        self.press(positions[0], button, modifier)
        for position in positions[1:]:
            process_events_for(0.012)  # pyqtgraph rate-limits mouse moves
            self.move(position)
        self.release(positions[-1], button, modifier)
        self.wait_until_idle()

    def drag(self, orientation, *points_mm, button=LEFT, modifier=NO_MODIFIER):
        """Drag through `points_mm`. A single point is a click."""
        self.drag_pixels([self.get_pixel(orientation, point) for point in points_mm], button, modifier)

    def click(self, widget, position=None):
        assert widget.isVisible() and widget.isEnabled()
        for scroll_area in self.window.sidebar.findChildren(QScrollArea):
            if scroll_area.isAncestorOf(widget):
                scroll_area.ensureWidgetVisible(widget)
        self.drag_pixels([widget.mapTo(self.window, position or widget.rect().center())])

    def click_cell(self, view, row, column):
        self.click(view.viewport(), view.visualRect(view.model().index(row, column)).center())

    def scroll_wheel(self, position, notches, modifier=NO_MODIFIER):
        QTest.wheelEvent(
            self.window.windowHandle(), QPointF(position), QPoint(0, 120 * notches), QPoint(), modifier
        )

    def press_keys(self, *sequences):
        self.activate()
        for sequence in sequences:
            QTest.keySequence(self.window.windowHandle(), QKeySequence(sequence))
            self.wait_until_idle()

    def show_panel(self, title):
        button = self.window.sidebar.buttons[title]
        if not button.isChecked():
            self.click(button)
