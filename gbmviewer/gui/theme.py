"""Colours and icons."""

from functools import cache

import qtawesome
from PySide6.QtCore import QDir
from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from gbmviewer.core.resources import get_resource_path

PANEL_COLOUR = "#1b1f25"
BASE_COLOUR = "#13161a"
TEXT_COLOUR = "#d8dee6"
MUTED_COLOUR = "#98a2af"
DISABLED_COLOUR = "#66707d"
BORDER_COLOUR = "#3d4551"
ACCENT_COLOUR = "#4d9be0"
HIGHLIGHT_COLOUR = "#ff4fe0"
SUCCESS_COLOUR = "#6fcf97"
WARNING_COLOUR = "#f0c060"


@cache
def get_icon(name: str, colour: str = TEXT_COLOUR) -> QIcon:
    """Return the Material Design icon `name`."""
    return qtawesome.icon(f"mdi6.{name}", color=colour, color_disabled=DISABLED_COLOUR)


def get_visibility_icon(is_visible: bool) -> QIcon:
    return get_icon("eye-outline") if is_visible else get_icon("eye-off-outline", DISABLED_COLOUR)


def apply_theme(application: QApplication) -> None:
    application.setStyle("Fusion")
    roles, palette = QPalette.ColorRole, QPalette(QColor("#2f3640"), QColor(PANEL_COLOUR))
    for role in (roles.WindowText, roles.Text, roles.ButtonText, roles.HighlightedText, roles.ToolTipText):
        palette.setColor(role, TEXT_COLOUR)
        palette.setColor(QPalette.ColorGroup.Disabled, role, DISABLED_COLOUR)
    role_colours = {
        roles.Base: BASE_COLOUR,
        roles.AlternateBase: "#171b20",
        roles.Highlight: ACCENT_COLOUR,
        roles.PlaceholderText: DISABLED_COLOUR,
    }
    for role, colour in (role_colours | dict.fromkeys((roles.Accent, roles.Link), ACCENT_COLOUR)).items():
        palette.setColor(role, colour)
    application.setPalette(palette)
    QDir.setSearchPaths("theme", [str(get_resource_path("theme"))])
    application.setStyleSheet(get_resource_path("theme/theme.qss").read_text(encoding="utf-8"))
    application.setWindowIcon(QIcon(str(get_resource_path("icon.svg"))))
