"""Importing from a table of patient, visit, role and path."""

import os
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.roles import MASK_ROLES, parse_role
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.project import check_patient_id, normalize_name
from gbmviewer.io.tables import read_table
from gbmviewer.workflows.importing.entries import ImportEntry, import_entries
from gbmviewer.workflows.importing.report import ImportReport

MAX_ROWS = 200_000
_COLUMNS = ("patient", "visit", "role", "path")


def import_table(table: Path, project: Path, progress: Progress = ignore_progress) -> ImportReport:
    """Import every row of `table`, or none. Paths are absolute or relative to it; IDs are kept as typed."""
    with report_read_errors(table):
        entries = _read_entries(table)
    return import_entries(entries, project, progress)


def _read_entries(path: Path) -> list[ImportEntry]:
    table = read_table(path, _COLUMNS, MAX_ROWS)
    columns = [table.get_text(name) if name == "path" else table.get_names(name) for name in _COLUMNS]
    rows = zip(
        table.cells.index, *columns, table.parse_integers("day"), table.parse_integers("label"), strict=True
    )
    entries: dict[tuple[object, ...], ImportEntry] = {}
    visit_names: dict[str, str] = {}
    days: dict[tuple[str, str], int] = {}
    for line, patient, visit, role, path_text, day, label in rows:
        try:
            check_patient_id(patient)
            visit = visit_names.setdefault(normalize_name(visit), visit)
            entry = ImportEntry(
                patient, visit, parse_role(role), _resolve_path(path.parent, path_text), day, label
            )
            if day is not None and days.setdefault((patient, visit), day) != day:
                raise InputError(f"{patient}'s visit {visit} has two days, {days[patient, visit]} and {day}.")
            # Only a mask role may come from several files or labels: they are the lesions of one tumour.
            key = (patient, visit, entry.role, *((entry.path, label) if entry.role in MASK_ROLES else ()))
            if entries.setdefault(key, entry).path != entry.path:
                raise InputError(f"{patient}'s visit {visit} has a second {entry.role} image. Keep one row.")
        except InputError as error:
            raise InputError(f"line {line}: {error}") from error
    return list(entries.values())


def _resolve_path(table_directory: Path, text: str) -> Path:
    # Backslashes are accepted, so that a table written on Windows is portable.
    # pathlib would raise on text that cannot be a path.
    path = table_directory / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"there is no file {path}. Give a full path, or one relative to the table.")
    return path
