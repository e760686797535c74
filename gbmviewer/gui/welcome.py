"""The start page."""

from collections.abc import Mapping
from functools import partial

from PySide6.QtCore import QEvent
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QApplication, QLabel, QWidget

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.navigation import NavigationController
from gbmviewer.gui.settings import VisitLocation, list_recent_visits
from gbmviewer.gui.widgets import (
    STRETCH,
    make_action_button,
    make_button,
    make_column,
    make_container,
    make_label,
    make_row,
    set_properties,
)
from gbmviewer.workflows.opening import get_standalone_directory

_BUTTON_TEXTS = {
    "Open images…": "Open images…",
    "Open folder…": "Open a DICOM folder or a project…",
    "Import…": "Import many patients…",
    "Open the demo": "Try the synthetic demo",
    "Manual": "Read the ten-minute tutorial",
}
"""By action title."""


def format_location(location: VisitLocation) -> str:
    """Return the text of a button or menu item, with ampersands escaped."""
    directory = location[0]
    group = "Standalone files" if directory.parent == get_standalone_directory() else directory.parent.name
    return f"{group}: {directory.name}".replace("&", "&&")


def make_logo() -> QLabel:
    return set_properties(QLabel(), pixmap=QApplication.windowIcon().pixmap(64, 64))


class WelcomePage(QWidget):
    def __init__(
        self, navigation: NavigationController, banner: Banner, actions: Mapping[str, QAction]
    ) -> None:
        super().__init__()
        self.setObjectName("welcome")
        self._navigation, self._banner = navigation, banner
        self.buttons = {
            title: make_action_button(actions[title], text) for title, text in _BUTTON_TEXTS.items()
        }
        self.buttons["Open images…"].setProperty("primary", True)
        self._recent_layout, self._recent_heading = make_column(), make_label("Recent", "heading")
        titles = make_column(
            make_label("gbmviewer", "title"),
            make_label("Glioblastoma imaging. For research, not for diagnosis.", "muted"),
        )
        titles.setSpacing(0)
        hint = make_label("Or drop files or a folder here. Changes are saved automatically.", "muted")
        layout = make_column(
            make_row(make_logo(), titles, STRETCH), make_label(), *self.buttons.values(), hint
        )
        content = make_container(make_column(layout, self._recent_heading, self._recent_layout))
        content.setFixedWidth(content.sizeHint().width())
        self.setLayout(make_column(STRETCH, make_row(STRETCH, content, STRETCH), STRETCH))

    def showEvent(self, event: QEvent) -> None:
        while (item := self._recent_layout.takeAt(0)) and (widget := item.widget()):
            widget.deleteLater()
        locations = list_recent_visits()[:5]
        self._recent_heading.setVisible(bool(locations))
        for location in locations:
            open_visit = self._banner.make_slot(partial(self._navigation.open_visit, *location))
            button = make_button(format_location(location), "history", str(location[0]), open_visit)
            self._recent_layout.addWidget(button)
