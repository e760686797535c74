"""The Help menu's modeless dialogs."""

import platform
from collections.abc import Iterable
from functools import partial

from PySide6.QtCore import qVersion
from PySide6.QtWidgets import QFormLayout, QMenu, QMenuBar, QWidget

from gbmviewer.core.versions import VERSION
from gbmviewer.gui.actions import format_shortcut
from gbmviewer.gui.dialogs.manual import Manual
from gbmviewer.gui.dialogs.prompts import show_modeless_dialog
from gbmviewer.gui.welcome import make_logo
from gbmviewer.gui.widgets import (
    STRETCH,
    make_button,
    make_column,
    make_container,
    make_label,
    make_row,
    make_scroll_area,
)
from gbmviewer.io.files import get_user_directory

_GESTURES = {
    "Wheel, arrows": "Change slice",
    "PgUp, PgDn": "Five slices",
    "Right-drag": "Zoom",
    "Ctrl+wheel": "Zoom, with any tool",
    "Middle-drag": "Pan",
    "Shift+drag": "Pan, on a touchpad",
    "Shift+move": "Move the crosshair",
    "Ctrl+drag": "Window/level",
    "Shift+wheel": "Brush size",
    "Double-click": "Maximise a pane",
    "Enter, Esc": "Accept, cancel",
}


def show_manual(parent: QWidget, page: str = "tutorial.md") -> None:
    show_modeless_dialog(parent, "Manual", Manual(page), size=(1080, 760))


def show_shortcuts(menu_bar: QMenuBar) -> None:
    """List the shortcuts. They are read from the menus, so the list is always current."""
    shortcuts = {
        menu.title().replace("&", ""): [
            (format_shortcut(action), action.text().rstrip("…"))
            for action in menu.actions()
            if action.shortcuts()
        ]
        for menu in menu_bar.findChildren(QMenu)
    } | {"In a pane": list(_GESTURES.items())}
    columns = (("In a pane", "Project"), ("Edit", "Help"), ("View",), ("File",))
    layout = make_row(
        *(
            make_column(*(_make_shortcut_form(title, shortcuts[title]) for title in titles), STRETCH)
            for titles in columns
        )
    )
    layout.setSpacing(16)
    page = make_container(layout)
    show_modeless_dialog(
        menu_bar.window(),
        "Keys and gestures",
        make_scroll_area(page),
        size=(page.sizeHint().width() + 50, page.sizeHint().height() + 80),
    )


def _make_shortcut_form(title: str, shortcuts: Iterable[tuple[str, str]]) -> QFormLayout:
    form = QFormLayout(verticalSpacing=4, horizontalSpacing=8)
    form.addRow(make_label(title, "heading"))
    for key, description in shortcuts:
        form.addRow(make_label(key, "key"), make_label(description))
    return form


def show_about(parent: QWidget) -> None:
    text = make_column(
        make_label(f"gbmviewer {VERSION}", "title"),
        make_label("Viewing, contouring and analysis of glioblastoma MRI."),
        make_label("For research, not for diagnosis.", "warning"),
        make_label(f"Python {platform.python_version()}, Qt {qVersion()}", "muted"),
        make_label(f"Your data folder: {get_user_directory()}", "muted", wrap=True),
        make_row(
            *(
                make_button(title, icon_name, tooltip, partial(show_manual, parent, f"{title.lower()}.md"))
                for title, icon_name, tooltip in (
                    ("Methods", "function-variant", "The two papers, and where gbmviewer departs from them"),
                    ("Validation", "check-decagram-outline", "What was checked on real data"),
                    ("Licences", "scale-balance", "Of the libraries and data that gbmviewer uses"),
                )
            )
        ),
    )
    content = make_row(make_column(make_logo(), STRETCH), text)
    content.setSpacing(16)
    show_modeless_dialog(parent, "About gbmviewer", make_container(content))
