"""Background saving of the open visit after each committed change."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from gbmviewer.core.errors import GbmError, StorageError
from gbmviewer.core.visit import Visit
from gbmviewer.io.patient import MANIFEST, Patient, is_patient
from gbmviewer.io.transaction import SCAN_FIELDS
from gbmviewer.workflows.opening import OpenVisit, reload_visit
from gbmviewer.workflows.registration.store import put_visit_changes
from gbmviewer.workspace.display import prepare_for_display


class Autosave:
    """Saves run in order and are never cancelled. Only the newest requested state is written."""

    def __init__(self, current: OpenVisit, on_done: Callable[[], None]) -> None:
        """`on_done` is called on the autosave thread after each attempt."""
        self.current = current
        self.error: Exception | None = None
        self._conflicts: list[str] = []
        self._on_done = on_done
        self._saved = self._requested = current.stored
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1, "autosave")
        self._last_future: Future[None] | None = None
        self._manifest_stamp: tuple[int, ...] | None = None
        self._is_applying_change = False

    @property
    def has_unsaved_work(self) -> bool:
        """Whether user data is unsaved. View settings and automatic registrations do not count."""
        with self._lock:
            return _get_user_data(self._saved) != _get_user_data(self._requested)

    def request_save(self, visit: Visit) -> None:
        if self._is_applying_change:
            return
        with self._lock:
            self._requested = visit
        self._last_future = self._executor.submit(self._write_changes)

    def poll(self, on_change: Callable[[Visit, Visit], None]) -> None:
        """If another process changed the visit, call `on_change(saved, stored)` on the autosave thread."""
        if self._last_future is None or self._last_future.done():
            self._last_future = self._executor.submit(self._check_manifest, on_change)

    def apply_external_change(
        self, saved: Visit, get_snapshot: Callable[[], Visit], apply: Callable[[], bool]
    ) -> None:
        """Call `apply` to show a change that `poll` found, without saving it again.

        If the workspace differs from `saved`, or `apply` returns False, a later `poll` reports it again.
        """
        self.wait()
        self._manifest_stamp = None
        if not _get_content(saved) == _get_content(self._saved) == _get_content(get_snapshot()):
            return
        self._is_applying_change = True
        try:
            if apply():
                with self._lock:
                    self._saved = self._requested = replace(get_snapshot(), view=self._saved.view)
        finally:
            self._is_applying_change = False

    def wait(self) -> None:
        if self._last_future:
            self._last_future.result()

    def take_conflicts(self) -> list[str]:
        """Return and clear the names of ROIs that another process also modified."""
        with self._lock:
            conflicts, self._conflicts = self._conflicts, []
        return conflicts

    def close(self) -> None:
        self._executor.shutdown()

    def _check_manifest(self, on_change: Callable[[Visit, Visit], None]) -> None:
        # An unreadable patient is reported by the next save.
        with suppress(GbmError, OSError):
            file_stat, saved = (self.current.directory / MANIFEST).stat(), self._saved
            stamp = file_stat.st_mtime_ns, file_stat.st_size, file_stat.st_ino
            if stamp != self._manifest_stamp:
                if stored := reload_visit(self.current, saved):
                    prepare_for_display(stored.scans)
                    on_change(saved, stored)
                self._manifest_stamp = stamp

    def _write_changes(self) -> None:
        saved, requested = self._saved, self._requested
        if saved == requested:
            return
        try:
            conflicts = save_visit(self.current, saved, requested)
        except GbmError as error:
            # Viewing a read-only project is not an error.
            self.error = error if _get_user_data(saved) != _get_user_data(requested) else None
        except Exception as error:
            self.error = error
        else:
            with self._lock:
                self._saved, self.error = requested, None
                self._conflicts += conflicts
        self._on_done()


def _get_content(visit: Visit) -> tuple[object, ...]:
    return set(visit.scans), visit.rois, visit.drawings


def _get_user_data(visit: Visit) -> tuple[object, ...]:
    scans = {
        scan.role: (
            scan.stored,
            scan.alignment if scan.alignment and scan.alignment.is_manual else None,
            *(getattr(scan, name) for name in SCAN_FIELDS if name != "alignment"),
        )
        for scan in visit.scans
    }
    return scans, visit.rois, visit.drawings


def save_visit(current: OpenVisit, saved: Visit, requested: Visit) -> list[str]:
    """Write the changes from `saved` to `requested`. A deleted copy of standalone files is recreated."""
    before = saved if is_patient(current.directory) else Visit(requested.name)
    if current.project and before.scans != saved.scans:
        raise StorageError(f"{current.directory} was moved or deleted. Restore it, or save a copy elsewhere.")
    with Patient.open_or_create(current.directory).commit() as transaction:
        transaction.record.synthetic = current.synthetic
        return put_visit_changes(transaction, before, requested, current.reader)


def save_copy(current: OpenVisit, visit: Visit, project: Path) -> None:
    """Write the whole visit to a new patient directory in `project`, when its own is not writable."""
    names = (f"{current.directory.name}{f'-{number}' if number else ''}" for number in count())
    directory = next(project / name for name in names if not (project / name).exists())
    save_visit(replace(current, directory=directory), Visit(visit.name), visit)
