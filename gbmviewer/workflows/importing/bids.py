"""BIDS: file names, derivatives and the dates of sessions.tsv."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.images import get_image_stem
from gbmviewer.workflows.importing.located_file import LocatedFile
from gbmviewer.workflows.importing.report import SkippedSource
from gbmviewer.workflows.importing.visit_labels import normalise_label

_NATIVE_SPACE = re.compile(
    r"space-(orig|native|individual|anat|scanner|self|acpc|t[12]w?\w*|flair|dwi)", re.IGNORECASE
)
_DATE_COLUMNS = ("acq_time", "acq_date", "date", "session_date", "scan_date")
_DAY_COLUMN = re.compile(r"days?|days?_(from|since|after|post)_\w+")
_MAX_SESSION_ROWS = 200_000
_DAY_ORIGIN = date(2000, 1, 1)  # only differences between dates are stored


def locate_bids_file(path: Path) -> LocatedFile | None:
    """Return the location of `path` if its name starts with a BIDS subject."""
    subject, *entities = get_image_stem(path).split("_")
    if not subject.startswith("sub-"):
        return None
    parts = path.parent.parts
    root_length = parts.index(subject) if subject in parts else len(parts)
    session = next((part for part in (*entities, *parts[root_length:]) if part.startswith("ses-")), "")
    derivative_indices = [index for index in range(root_length) if parts[index] == "derivatives"]
    spaces = [entity for entity in entities if entity.startswith("space-")]
    return LocatedFile(
        path,
        subject,
        str(Path(*parts[: max(derivative_indices, default=root_length)])),
        session,
        "_".join(entity for entity in entities if not entity.startswith(("ses-", "run-"))),
        derived=bool(derivative_indices or spaces) or any(entity.startswith("desc-") for entity in entities),
        in_template_space=not all(map(_NATIVE_SPACE.fullmatch, spaces)),
    )


def add_session_dates(files: Sequence[LocatedFile]) -> tuple[list[LocatedFile], list[SkippedSource]]:
    """Return `files` with the dates that their sessions tables give, and the tables that cannot be read."""
    skipped = []

    @cache
    def read_dates(table: Path) -> dict[tuple[str, str], date]:
        try:
            return _read_sessions(table) if table.is_file() else {}
        except InputError as error:
            skipped.append(SkippedSource(str(table), str(error).removeprefix(f"{table}: ")))
            return {}

    def find_date(file: LocatedFile) -> date | None:
        directory, label = Path(file.scope, file.patient), normalise_label(file.visit)
        for name in (f"{file.patient}_sessions.tsv", "sessions.tsv"):
            dates = read_dates(directory / name)
            if day := dates.get(("", label)) or dates.get((file.patient, label)):
                return day
        return read_dates(Path(file.scope, "sessions.tsv")).get((file.patient, label))

    return [
        replace(file, day=find_date(file)) if file.scope and file.visit else file for file in files
    ], skipped


def _read_sessions(path: Path) -> dict[tuple[str, str], date]:
    """Return the date of each participant and session. The participant is "" without such a column."""
    from gbmviewer.io.tables import read_table  # pandas is slow to import, and few trees need it

    with report_read_errors(path):
        cells = read_table(path, [("session_id", "session")], _MAX_SESSION_ROWS).cells
    columns = [name for name in _DATE_COLUMNS if name in cells] + list(filter(_DAY_COLUMN.fullmatch, cells))
    participants = cells["participant_id"] if "participant_id" in cells else [""] * len(cells)
    # One column for all rows, since a date and a count of days have different origins.
    for column in columns:
        dates = {
            (participant, normalise_label(session)): _parse_cell(column, cell)
            for participant, session, cell in zip(
                participants, cells["session_id"], cells[column], strict=True
            )
            if cell.lower() not in ("", "n/a", "na")
        }
        if dates:
            return dates
    return {}


def _parse_cell(column: str, cell: str) -> date:
    with suppress(ValueError, OverflowError):
        if column in _DATE_COLUMNS:
            return date.fromisoformat(re.split("[T ]", cell)[0])
        return _DAY_ORIGIN + timedelta(int(cell.removesuffix(".0")))
    expected = "a date such as 2021-03-04" if column in _DATE_COLUMNS else "a whole number of days"
    raise InputError(
        f"{column} must be {expected}; got {cell[:40]!r}. The visits get no days from this table"
    )
