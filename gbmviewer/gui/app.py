"""Application start-up and shutdown."""

import gc
import os
import signal
import sys
from collections.abc import Callable

from PySide6.QtCore import QEvent, QTimer, QtMsgType, qInstallMessageHandler
from PySide6.QtWidgets import QApplication

from gbmviewer.gui.theme import apply_theme
from gbmviewer.gui.window import MainWindow

_GC_INTERVAL_MS = 500
_NO_WINDOW_MESSAGE = (
    "gbmviewer: the window cannot open, because {cause}. "
    "Commands such as `gbmviewer render` and `gbmviewer demo --no-window` need no display."
)


def _exit_on_fatal_message(message_type: QtMsgType, context: object, message: str) -> None:
    """Print a readable error on Qt's fatal message: without a display, Qt aborts instead of raising."""
    if message_type == QtMsgType.QtFatalMsg:
        display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        cause = (
            f"the display {display} cannot be reached, or Qt's libraries are missing (see docs/installing.md)"
        )
        print(
            _NO_WINDOW_MESSAGE.format(cause=cause if display else "there is no display"),
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)


def start_application() -> QApplication:
    qInstallMessageHandler(_exit_on_fatal_message)
    application = QApplication(["gbmviewer"])
    qInstallMessageHandler(None)
    apply_theme(application)
    return application


def confine_gc_to_gui_thread(application: QApplication) -> None:
    """Run the garbage collector from a timer: freeing a pyqtgraph widget on a worker thread deadlocks."""

    def collect_garbage() -> None:
        counts, thresholds = gc.get_count(), gc.get_threshold()
        if generations := [
            generation for generation in range(3) if counts[generation] > thresholds[generation]
        ]:
            gc.collect(generations[-1])

    gc.disable()
    gc.set_threshold(700)  # the CLI raises the threshold, but a low one keeps each pause short
    # Objects from start-up are permanent, and traversing them again would block the GUI.
    gc.freeze()
    timer = QTimer(application, interval=_GC_INTERVAL_MS)
    timer.timeout.connect(collect_garbage)
    timer.start()


def dispose_window(window: MainWindow) -> None:
    """Destroy a closed window immediately."""
    window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def run_window(on_start: Callable[[MainWindow], None]) -> None:
    """Show the window, call `on_start` with it, and return when it has closed."""
    application = start_application()
    window = MainWindow()
    confine_gc_to_gui_thread(application)
    sys.excepthook = lambda error_type, error, traceback: window.banner.report_error(error)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, frame: QTimer.singleShot(0, application.closeAllWindows))
    with window.banner.catch_errors():
        window.show()
        on_start(window)
    application.exec()
    sys.excepthook = sys.__excepthook__
    dispose_window(window)
