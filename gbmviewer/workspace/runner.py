"""The interface through which the workspace runs background jobs, independent of Qt."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from gbmviewer.core.progress import Progress

Result = TypeVar("Result")


class Runner(Protocol):
    def start(
        self,
        channel: str,
        task: Callable[[Progress], Result],
        on_result: Callable[[Result], None],
        *,
        on_error: Callable[[Exception], None] | None = None,
        quiet: bool = False,
    ) -> None:
        """Run `task` on immutable inputs, and then call `on_result` or `on_error` on the caller's thread.

        A newer task on the same `channel` cancels the older, whose callbacks are not called. Without
        `on_error`, errors are shown to the user. A `quiet` task shows no progress bar.
        """

    def is_running(self, channel: str) -> bool: ...

    def cancel(self, channel: str) -> None:
        """Cancel the channel's task. Its callbacks are not called."""
