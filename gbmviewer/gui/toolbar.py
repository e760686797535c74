"""The toolbar: the visit selector and the most frequent actions."""

from collections.abc import Mapping

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QToolBar, QToolButton, QWidget

from gbmviewer.gui.views.layout import LAYOUTS
from gbmviewer.workspace.tools.toolbox import Toolbox


class Toolbar(QToolBar):
    """Actions are in order of priority, since a narrow window hides the last ones."""

    def __init__(self, visit_selector: QWidget, tools: Toolbox, actions: Mapping[str, QAction]) -> None:
        super().__init__(movable=False, iconSize=QSize(20, 20))
        self.toggleViewAction().setVisible(False)
        self.addAction(actions["Worklist"])
        self.addWidget(visit_selector)
        self.addActions([actions["Previous patient"], actions["Next patient"]])
        for titles in (
            ("Auto-contour",),
            [tool.title for tool in tools.all],
            ("Undo", "Redo"),
            [*(title for title, *_ in LAYOUTS.values()), "Compare visits"],
            ("Open images…", "Open folder…", "Export view…"),
        ):
            self.addSeparator()
            self.addActions([actions[title] for title in titles])
        for title in ("Auto-contour", "Line", "Brush", "Worklist"):
            if isinstance(widget := self.widgetForAction(actions[title]), QToolButton):
                widget.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
