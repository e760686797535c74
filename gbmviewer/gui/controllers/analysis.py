"""Background jobs on the open visit, and the pending registrations of their inputs."""

from collections.abc import Callable, Collection
from functools import partial

from PySide6.QtCore import QObject, QTimer

from gbmviewer.core.errors import GbmError
from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.state import ProjectState
from gbmviewer.workflows.registration.images import with_alignments
from gbmviewer.workflows.registration.policy import find_pending_alignments, get_pending_roles
from gbmviewer.workspace.display import prepare_for_display
from gbmviewer.workspace.runner import Result
from gbmviewer.workspace.tools.toolbox import Toolbox
from gbmviewer.workspace.updates import apply_scans, can_apply_scans

_PENDING_CHANNEL = "pending registration"
_RETRY_DELAY_MS = 1000


class AnalysisRunner(QObject):
    """Each job receives a snapshot of the open visit, and is cancelled when that visit is closed."""

    def __init__(self, state: ProjectState, tools: Toolbox, jobs: JobRunner) -> None:
        super().__init__(state)
        self.state, self.workspace, self.jobs, self._tools = state, tools.workspace, jobs, tools
        self._channels: set[str] = set()
        self.workspace.loaded.connect(self._cancel_all)

    def start_query(
        self,
        channel: str,
        task: Callable[[Visit, Progress], Result],
        on_result: Callable[[Result], None],
        on_error_message: Callable[[str], None] | None = None,
    ) -> None:
        """Run `task` for either reader. `on_error_message` receives a `GbmError` instead of the banner."""

        def handle_error(error: Exception) -> None:
            if on_error_message is None or not isinstance(error, GbmError):
                raise error
            on_error_message(str(error))

        self._channels.add(channel)
        self.jobs.start(
            channel, partial(task, self.workspace.get_snapshot()), on_result, on_error=handle_error
        )

    def start_analysis(
        self,
        channel: str,
        task: Callable[[Visit, Progress], Result],
        on_result: Callable[[Result], None],
        input_roles: Collection[str] = (),
    ) -> None:
        """Run a `task` whose result is stored for both readers, which only the first reader may do.

        The images of `input_roles` are registered first, or the result would be stale immediately.
        """
        self.state.require_first_reader()
        start_task = partial(self.start_query, channel, task, on_result)
        if input_roles:
            self._register_images(channel, input_roles, start_task)
        else:
            start_task()

    def request_registration(self, roles: Collection[str]) -> set[str]:
        """Return those of `roles` whose registration is pending, and start to register the first.

        `Workspace.scans_changed` is emitted when that one is registered.
        """
        pending_roles = get_pending_roles(self.workspace.get_snapshot(), roles)
        if pending_roles and not self.jobs.is_running(_PENDING_CHANNEL):
            self._register_images(_PENDING_CHANNEL, [next(role for role in roles if role in pending_roles)])
        return pending_roles

    def _register_images(
        self, channel: str, roles: Collection[str], on_finished: Callable[[], None] | None = None
    ) -> None:
        """Run and apply the pending registrations of `roles`, so that the panes show what is measured."""

        def register(visit: Visit, progress: Progress) -> tuple[Visit, list[Scan]]:
            registered = with_alignments(visit, find_pending_alignments(visit, roles, progress=progress))
            scans = [scan for scan in registered.scans if scan not in visit.scans]
            prepare_for_display(scans)
            return visit, scans

        def retry_registration() -> None:
            if self.workspace.layers:
                self.request_registration(roles)

        def apply_result(result: tuple[Visit, list[Scan]]) -> None:
            visit, scans = result
            is_current = set(visit.scans) == set(self.workspace.get_snapshot().scans)
            if not (is_current and can_apply_scans(self._tools, scans)):
                QTimer.singleShot(_RETRY_DELAY_MS, self, retry_registration)
            elif scans:
                apply_scans(self._tools, scans)
            if on_finished:
                on_finished()

        self.start_query(channel, register, apply_result)

    def _cancel_all(self) -> None:
        while self._channels:
            self.jobs.cancel(self._channels.pop())
