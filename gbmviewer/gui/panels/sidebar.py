"""The stack of side panels, and the button bar that selects one."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtWidgets import QSizePolicy, QStackedWidget, QToolButton, QWidget

from gbmviewer.gui.theme import get_icon
from gbmviewer.gui.widgets import (
    STRETCH,
    format_tooltip,
    make_column,
    make_container,
    make_scroll_area,
    set_properties,
)

PANEL_WIDTH = 330
_BUILD_INTERVAL_MS = 700


@dataclass(frozen=True)
class PanelSpec:
    create_panel: Callable[[], QWidget]
    icon_name: str
    description: str


class Sidebar(QStackedWidget):
    """`button_bar` is a separate widget, so that it stays visible when the sidebar is collapsed."""

    def __init__(self, panel_specs: dict[str, PanelSpec]) -> None:
        super().__init__()
        self.setMinimumWidth(PANEL_WIDTH)
        self.panel_specs, self._scroll_areas = (
            panel_specs,
            {title: make_scroll_area() for title in panel_specs},
        )
        self.buttons: dict[str, QToolButton] = {}
        for title, spec in panel_specs.items():
            self.addWidget(self._scroll_areas[title])
            button = self.buttons[title] = set_properties(
                QToolButton(),
                text=title,
                icon=get_icon(spec.icon_name),
                iconSize=QSize(20, 20),
                checkable=True,
                toolTip=format_tooltip(
                    f"{spec.description} ({self.get_shortcut(title)}). Click again to collapse the panel."
                ),
                focusPolicy=Qt.FocusPolicy.TabFocus,
            )
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
            button.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
            button.clicked.connect(
                lambda *, title=title: self.show_panel(title if self.buttons[title].isChecked() else "")
            )
        self.button_bar = set_properties(
            make_container(make_column(*self.buttons.values(), STRETCH, margin=3)), objectName="rail"
        )
        self._build_timer = QTimer(self, interval=_BUILD_INTERVAL_MS)
        self._build_timer.timeout.connect(self._build_next_panel)
        self._build_timer.start()

    @property
    def current_title(self) -> str:
        """The visible panel's title, or "" while the sidebar is collapsed."""
        return next((title for title, button in self.buttons.items() if button.isChecked()), "")

    def get_shortcut(self, title: str) -> str:
        return f"Ctrl+{list(self.panel_specs).index(title) + 1}"

    def show_panel(self, title: str) -> None:
        """Show the panel `title`. An unknown title collapses the sidebar."""
        if title in self.panel_specs:
            self._build_panel(title)
            self.setCurrentWidget(self._scroll_areas[title])
        self.setVisible(title in self.panel_specs)
        for name, button in self.buttons.items():
            button.setChecked(name == title)

    def _build_next_panel(self) -> None:
        """Build one panel per timer tick, so that neither start-up nor the first click waits for it."""
        if pending_titles := [
            title for title, scroll_area in self._scroll_areas.items() if scroll_area.widget() is None
        ]:
            self._build_panel(pending_titles[0])
        else:
            self._build_timer.stop()

    def _build_panel(self, title: str) -> None:
        if self._scroll_areas[title].widget() is None:
            self._scroll_areas[title].setWidget(self.panel_specs[title].create_panel())
