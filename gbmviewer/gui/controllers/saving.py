"""Synchronisation of the open visit with its patient directory, in both directions."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from gbmviewer.core.visit import Visit
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.dialogs.prompts import ask_unsaved_action
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.workflows.opening import OpenVisit
from gbmviewer.workspace.autosave import Autosave, save_copy
from gbmviewer.workspace.tools.toolbox import Toolbox
from gbmviewer.workspace.updates import apply_stored_visit

_VIEW_SAVE_DELAY_MS = 1500
_RETRY_DELAY_MS = 5000
_POLL_INTERVAL_MS = 1000


class SaveController(QObject):
    state_changed = Signal()
    work_saved = Signal()
    """A change to images or ROIs has been written to disk."""

    def __init__(self, tools: Toolbox, jobs: JobRunner, banner: Banner) -> None:
        super().__init__(banner)
        workspace = tools.workspace
        self._tools, self._workspace, self._jobs, self._banner = tools, workspace, jobs, banner
        self.autosave: Autosave | None = None
        self._is_failing = self._is_writing = False
        self._save_timer = QTimer(self, singleShot=True)
        self._save_timer.timeout.connect(self.request_save)
        poll_timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        poll_timer.start()
        # A project-wide job may just have committed to the open visit.
        for qt_signal in (poll_timer.timeout, jobs.changed):
            qt_signal.connect(self._poll_external_changes)
        for signal in (workspace.editor.committed, workspace.scans_changed, workspace.drawings_changed):
            signal.connect(self.request_save)
        for signal in (workspace.cursor_moved, workspace.display_changed):
            signal.connect(self._schedule_view_save)

    def start_autosave(self, current: OpenVisit) -> None:
        self.autosave = Autosave(current, lambda: self._jobs.post(self._handle_save_result))
        if current.visit is not current.stored:
            self.request_save()
        self.state_changed.emit()

    def stop_autosave(self) -> None:
        self._save_timer.stop()
        if self.autosave:
            self.autosave.close()
        self.autosave, self._is_failing = None, False
        self.state_changed.emit()

    def request_save(self) -> None:
        self._save_timer.stop()
        if self.autosave:
            self.autosave.request_save(self._workspace.get_snapshot())
            self._is_writing |= self.autosave.has_unsaved_work
            self.state_changed.emit()

    def try_flush(self) -> bool:
        """Save synchronously. Return False if work remains unsaved."""
        if self.autosave is None:
            return True
        self.request_save()
        self.autosave.wait()
        return not self.autosave.has_unsaved_work

    def flush(self) -> None:
        """Save synchronously or raise, before a job reads the open visit from disk."""
        if not self.try_flush() and self.autosave and self.autosave.error:
            raise self.autosave.error

    def confirm_close(self) -> bool:
        """Save, and prompt if that fails. Return False if the user keeps the visit open."""
        self._tools.current.cancel()
        while self.autosave and not self.try_flush():
            action = ask_unsaved_action(self._banner.window(), str(self.autosave.error))
            if action in ("stay", "discard"):
                return action == "discard"
            if isinstance(action, Path):
                with self._banner.catch_errors():
                    save_copy(self.autosave.current, self._workspace.get_snapshot(), action)
                    break
        return True

    def _schedule_view_save(self) -> None:
        self._save_timer.start(_VIEW_SAVE_DELAY_MS)

    def _handle_save_result(self) -> None:
        if self.autosave is None:
            return
        if error := self.autosave.error:
            self._save_timer.start(_RETRY_DELAY_MS)
            if not self._is_failing:
                self._banner.report_error(error)
        self._is_failing = error is not None
        if self._is_writing and not self.autosave.has_unsaved_work:
            self._is_writing = False
            self.work_saved.emit()
        if conflicts := self.autosave.take_conflicts():
            self._banner.show_message(
                f"Another window also changed {', '.join(conflicts)}. Its version is kept as a custom label."
            )
        self.state_changed.emit()

    def _poll_external_changes(self) -> None:
        if autosave := self.autosave:
            autosave.poll(lambda *visits: self._jobs.post(partial(self._apply_change, autosave, *visits)))

    def _apply_change(self, autosave: Autosave, saved: Visit, stored: Visit) -> None:
        if autosave is self.autosave:
            apply_change = partial(apply_stored_visit, self._tools, saved, stored)
            autosave.apply_external_change(saved, self._workspace.get_snapshot, apply_change)
