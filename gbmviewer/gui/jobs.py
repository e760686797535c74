"""Background jobs on QThreads, with progress and cooperative cancellation."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from PySide6.QtCore import QObject, Qt, QThread, Signal

from gbmviewer.core.errors import Cancelled
from gbmviewer.core.progress import Progress
from gbmviewer.gui.banner import Banner

_PROGRESS_INTERVAL_SECONDS = 0.05


class JobProgress(NamedTuple):
    channel: str
    fraction: float
    message: str


class _Job(QThread):
    progressed = Signal()

    def __init__(
        self,
        task: Callable[[Progress], Any],
        on_result: Callable[[Any], None],
        on_error: Callable[[Exception], None],
        quiet: bool,
    ) -> None:
        super().__init__()
        self.task, self.on_result, self.on_error, self.quiet = task, on_result, on_error, quiet
        self.is_cancelled = False
        self.fraction, self.message = 0.0, "Working"
        self.result: Any = None
        self.error: Exception | None = None
        self._last_report_time = 0.0

    def run(self) -> None:
        try:
            self.result = self.task(self._report_progress)
        except Exception as error:
            self.error = error

    def _report_progress(self, fraction: float, message: str) -> None:
        if self.is_cancelled:
            raise Cancelled("Cancelled.")
        self.fraction, self.message = fraction, message
        if not self.quiet and time.monotonic() - self._last_report_time > _PROGRESS_INTERVAL_SECONDS:
            self._last_report_time = time.monotonic()
            self.progressed.emit()


class JobRunner(QObject):
    """Implements `Runner`. Each thread is referenced until it ends: destroying a running one aborts Qt."""

    changed = Signal()
    _posted = Signal(object)

    def __init__(self, banner: Banner) -> None:
        super().__init__()
        self._banner = banner
        self._jobs_by_channel: dict[str, _Job] = {}
        self._threads: list[_Job] = []
        """Includes cancelled jobs that have not ended yet."""
        self._is_closed = False
        self._posted.connect(self._invoke_callback, Qt.ConnectionType.QueuedConnection)

    def start(
        self,
        channel: str,
        task: Callable[[Progress], Any],
        on_result: Callable[[Any], None],
        *,
        on_error: Callable[[Exception], None] | None = None,
        quiet: bool = False,
    ) -> None:
        if self._is_closed:
            return
        self.cancel(channel)
        job = _Job(task, on_result, on_error or self._banner.report_error, quiet)
        self._jobs_by_channel[channel] = job
        self._threads.append(job)
        job.progressed.connect(self.changed, Qt.ConnectionType.QueuedConnection)
        job.finished.connect(self._finish_job, Qt.ConnectionType.QueuedConnection)
        job.start()
        self.changed.emit()

    def cancel(self, channel: str) -> None:
        if job := self._jobs_by_channel.pop(channel, None):
            job.is_cancelled = True
            self.changed.emit()

    def cancel_and_notify(self, channel: str) -> None:
        """Cancel on the user's request. Unlike `cancel`, this passes `Cancelled` to the error callback."""
        if job := self._jobs_by_channel.get(channel):
            self.cancel(channel)
            with self._banner.catch_errors():
                job.on_error(Cancelled("Cancelled."))

    def post(self, callback: Callable[[], object]) -> None:
        """Queue `callback` on the GUI thread. This is thread-safe."""
        self._posted.emit(callback)

    def is_running(self, channel: str) -> bool:
        return channel in self._jobs_by_channel

    @property
    def is_idle(self) -> bool:
        return not self._threads

    def get_visible_progress(self) -> JobProgress | None:
        """Return the progress of the newest job that is not quiet."""
        for channel, job in reversed(self._jobs_by_channel.items()):
            if not job.quiet:
                return JobProgress(channel, job.fraction, job.message)
        return None

    def close(self) -> None:
        self._is_closed = True
        for channel in list(self._jobs_by_channel):
            self.cancel(channel)
        for job in self._threads:
            job.wait()
        self._threads.clear()

    def _invoke_callback(self, callback: Callable[[], object]) -> None:
        if not self._is_closed:
            with self._banner.catch_errors():
                callback()

    def _finish_job(self) -> None:
        job = self.sender()
        if not isinstance(job, _Job) or job not in self._threads:
            return
        job.wait()
        self._threads.remove(job)
        if not job.is_cancelled:
            self._jobs_by_channel = {
                key: other for key, other in self._jobs_by_channel.items() if other is not job
            }
            self.changed.emit()
            self._invoke_callback(lambda: job.on_error(job.error) if job.error else job.on_result(job.result))
