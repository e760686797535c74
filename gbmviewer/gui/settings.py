"""Window settings that persist between runs."""

from pathlib import Path

from PySide6.QtCore import QSettings

from gbmviewer.io.files import get_user_directory
from gbmviewer.workflows.opening import get_standalone_directory

_MAX_RECENT_COUNT = 8

VisitLocation = tuple[Path, str | None]
"""A patient directory and a visit name; None selects the first visit."""


def open_window_settings() -> QSettings:
    return QSettings(str(get_user_directory() / "window.ini"), QSettings.Format.IniFormat)


def list_recent_visits() -> list[VisitLocation]:
    """Return the recent visits whose directories still exist, newest first."""
    entries = open_window_settings().value("recent", [], list) or ()
    rows = (str(entry).split("\n") for entry in entries)  # type: ignore[attr-defined]
    return [(Path(row[0]), row[1] or None) for row in rows if len(row) == 2 and Path(row[0]).is_dir()]


def add_recent_visit(location: VisitLocation) -> None:
    """Keep one entry per project, and one per set of standalone files."""

    def get_group(directory: Path) -> Path:
        return directory if directory.parent == get_standalone_directory() else directory.parent

    others = [other for other in list_recent_visits() if get_group(other[0]) != get_group(location[0])]
    entries = [f"{directory}\n{visit_name or ''}" for directory, visit_name in (location, *others)]
    open_window_settings().setValue("recent", entries[:_MAX_RECENT_COUNT])
