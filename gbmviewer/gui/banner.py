"""The message banner, and the boundary at which exceptions become messages."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from psygnal import EmitLoopError
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QDialog, QFrame, QToolButton, QWidget
from shiboken6 import isValid

from gbmviewer.core.errors import Cancelled, GbmError
from gbmviewer.core.versions import VERSION
from gbmviewer.gui.dialogs.prompts import show_details
from gbmviewer.gui.theme import get_icon
from gbmviewer.gui.widgets import make_label, make_row, set_properties
from gbmviewer.io.files import get_user_directory

_MESSAGE_SECONDS, _ERROR_SECONDS = 8, 20
_MAX_WIDTH = 720


class Banner(QFrame):
    """It overlays its parent, so that the images do not shift under the pointer when it appears."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setObjectName("banner")
        self.text = make_label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.unexpected_errors: list[BaseException] = []
        self._log_dialog: QDialog | None = None
        close_button = set_properties(QToolButton(), icon=get_icon("close"), toolTip="Dismiss")
        close_button.clicked.connect(self.hide)
        self.setLayout(make_row(self.text, close_button, margin=8))
        self._hide_timer = QTimer(self, singleShot=True)
        self._hide_timer.timeout.connect(self.hide)
        self.hide()

    def show_message(self, text: str) -> None:
        self._show_text(text, is_error=False)

    def show_summary(self, summary: str, exclusions: Mapping[str, str], notes: Sequence[str] = ()) -> None:
        """Report a project-wide job. Exclusions and notes get a dialog, since a banner is easy to miss."""
        if lines := [*(f"Excluded {name}: {reason}" for name, reason in exclusions.items()), *notes]:
            show_details(self.window(), "Done", summary, lines)
        else:
            self.show_message(summary)

    def report_error(self, error: BaseException) -> None:
        if isinstance(error, EmitLoopError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, Cancelled):
            self.show_message("Cancelled.")
        elif isinstance(error, GbmError):
            self._show_text(str(error), is_error=True)
        elif isinstance(error, MemoryError):
            self._show_text("Out of memory. Close other programs and try again.", is_error=True)
        else:
            self.unexpected_errors = [error]
            self._show_log(_write_log_entry(error))

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report_error(error)

    def make_slot(self, handler: Callable[[], object]) -> Callable[..., None]:
        """Return a slot that ignores the signal's arguments, calls `handler` and reports its errors."""

        def invoke_handler(*ignored: object) -> None:
            with self.catch_errors():
                handler()

        return invoke_handler

    def _show_log(self, entry: str) -> None:
        """Show at most one dialog, since an error in painting recurs with every frame."""
        if self._log_dialog is None or not isValid(self._log_dialog):
            summary = (
                "An unexpected error occurred. Autosave is still active. This log contains no patient "
                "data or file names, and is also in errors.log in your data folder."
            )
            self._log_dialog = show_details(self.window(), "Unexpected error", summary, entry.splitlines())

    def _show_text(self, text: str, *, is_error: bool) -> None:
        self.text.setText(text)
        self.setProperty("error", is_error)
        self.style().polish(self)
        parent = self.parentWidget()
        assert parent
        width = min(_MAX_WIDTH, parent.width() - 24, self.fontMetrics().horizontalAdvance(text) + 70)
        height = min(self.heightForWidth(width), parent.height() // 2)
        self.setGeometry((parent.width() - width) // 2, parent.height() - height - 36, width, height)
        self.show()
        self.raise_()
        self._hide_timer.start(1000 * (_ERROR_SECONDS if is_error else _MESSAGE_SECONDS + len(text) // 40))


def _write_log_entry(error: BaseException) -> str:
    """Append the error's type and stack frames to errors.log, and return the entry.

    The message and full paths are omitted, since they could identify a patient.
    """
    path = get_user_directory() / "errors.log"
    frames = traceback.extract_tb(error.__traceback__)
    stack = "".join(
        f"  {'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno} in {frame.name}\n" for frame in frames
    )
    entry = f"{datetime.now():%Y-%m-%d %H:%M} gbmviewer {VERSION}: {type(error).__name__}\n{stack}"
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as log:
            log.write(entry)
    return entry
