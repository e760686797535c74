"""The central stack of the welcome page, the viewer and the worklist."""

from PySide6.QtWidgets import QStackedWidget, QWidget

from gbmviewer.gui.state import ProjectState

_WELCOME_INDEX, _VIEWER_INDEX, _WORKLIST_INDEX = range(3)


class PageStack(QStackedWidget):
    def add_pages(self, welcome: QWidget, viewer: QWidget, worklist: QWidget) -> None:
        for page in (welcome, viewer, worklist):
            self.addWidget(page)

    @property
    def is_viewer_visible(self) -> bool:
        return self.currentIndex() == _VIEWER_INDEX

    @property
    def is_worklist_visible(self) -> bool:
        return self.currentIndex() == _WORKLIST_INDEX

    def update_page(self, state: ProjectState, prefer_worklist: bool) -> None:
        """Show the page for `state`. `prefer_worklist` decides if a project and a visit are both open."""
        if state.project and (prefer_worklist or state.current is None):
            self.setCurrentIndex(_WORKLIST_INDEX)
        else:
            self.setCurrentIndex(_VIEWER_INDEX if state.current else _WELCOME_INDEX)
