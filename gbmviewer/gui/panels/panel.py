"""Base classes of the side panels."""

from collections.abc import Callable, Mapping
from typing import Any

from PySide6.QtCore import QEvent, QTimer
from PySide6.QtWidgets import QPushButton, QTabWidget, QWidget

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.widgets import make_button, make_scroll_area, make_tabs
from gbmviewer.workspace.state import Workspace

_REFRESH_DELAY_MS = 30


class Panel(QWidget):
    """It refreshes shortly after a change, and only while it is visible."""

    def __init__(self, workspace: Workspace, banner: Banner) -> None:
        super().__init__()
        self.workspace, self.banner = workspace, banner
        self._refresh_timer = QTimer(self, singleShot=True, interval=_REFRESH_DELAY_MS)
        self._refresh_timer.timeout.connect(self._run_refresh)
        self.refresh_on(workspace.loaded)

    def refresh(self) -> None:
        raise NotImplementedError

    def refresh_on(self, *signals: Any) -> None:
        """Schedule a refresh whenever one of the Qt or psygnal `signals` is emitted."""
        for signal in signals:
            signal.connect(self.schedule_refresh)

    def schedule_refresh(self) -> None:
        if self.isVisible() and not self._refresh_timer.isActive():
            self._refresh_timer.start()

    def make_button(
        self, text: str, icon_name: str, tooltip: str, handler: Callable[[], object], *, primary: bool = False
    ) -> QPushButton:
        """Return a button whose `handler` reports its errors in the banner."""
        return make_button(text, icon_name, tooltip, self.banner.make_slot(handler), primary=primary)

    def showEvent(self, event: QEvent) -> None:
        self._run_refresh()

    def _run_refresh(self) -> None:
        if self.workspace.layers:
            with self.banner.catch_errors():
                self.refresh()


class AnalysisPanel(Panel):
    """A panel that starts jobs on the open visit or project."""

    def __init__(self, analyses: AnalysisRunner, banner: Banner) -> None:
        super().__init__(analyses.workspace, banner)
        self.analyses, self.state, self.jobs = analyses, analyses.state, analyses.jobs


def make_scrolling_tabs(pages: Mapping[str, QWidget]) -> QTabWidget:
    """Return tabs whose pages scroll independently below a fixed tab bar."""
    for page in pages.values():
        page.setContentsMargins(10, 10, 10, 10)
    return make_tabs({title: make_scroll_area(page) for title, page in pages.items()})
