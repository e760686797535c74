"""Joining a clinical table to a project, by pseudonym or, through the private key, by hospital ID."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import normalize_name, require_patient_directories
from gbmviewer.io.pseudonym_store import get_pseudonyms_by_hospital_id
from gbmviewer.io.tables import Table, normalise_heading, read_table

MAX_ROWS = 200_000

# A shorter ID may equal an age or a score by chance.
_MIN_IDENTIFYING_ID_LENGTH = 4

_ID_HEADINGS = (
    "patient",
    "pseudonym",
    "patient_id",
    "patientid",
    "hospital_id",
    "mrn",
    "subject",
    "subject_id",
    "participant_id",
    "id",
)
_IDENTIFYING_HEADING = re.compile(
    r"birth|geburt|(^|[^a-z])dob($|[^a-z])|^((patient|first|last|full|given|family|sur|fore|vor|nach)_?)*name$|accession|address|phone"
    r"|^name_of_(the_)?patient|initials|e-?mail|post_?code|zip_?code"
)
_DATE_HEADING = re.compile(r"(^|[^a-z])date($|[^a-z])|datum")
# A date from 1982 to 2036 that lost its format in a spreadsheet.
_SERIAL_DATE = re.compile(r"[34]\d{4}")
_MONTH = (
    r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
    r"(r?uary?|ch|z|il|[eiy]|ust|t|t?ember|ober)?\.?"
)
_DATE = re.compile(
    r"(?<![\d.])(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ]?(\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})(?!\d)",
    re.IGNORECASE,
)
RESPONSES: dict[str, Literal[0, 1] | None] = {
    **dict.fromkeys(("1", "1.0", "1,0", "yes", "y", "true", "responder"), 1),
    **dict.fromkeys(
        ("0", "0.0", "0,0", "no", "n", "false", "nonresponder", "non-responder", "non responder"), 0
    ),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "-"), None),
}


@dataclass(frozen=True)
class ClinicalTable:
    """A table matched to a project. Nothing is stored yet."""

    project: Path
    rows: dict[str, dict[str, str]]
    """By patient, the cells under their headings as typed."""
    standard_columns: list[str]
    """Those of "site" and "response" that the table has."""
    optional_columns: list[str]
    identifying_columns: dict[str, str]
    """The columns that must not be stored, each with the reason."""
    unmatched: list[str]
    without_row: list[str]
    ambiguous_columns: dict[str, str]
    """By normalised heading, the error for each column of numbers whose separators are ambiguous."""


def read_clinical(path: str | Path, project: str | Path) -> ClinicalTable:
    """Read a clinical table and match its rows to the patients of a project. Nothing is stored.

    Parameters
    ----------
    path : str or Path
        A CSV or xlsx file with a column of pseudonyms or hospital IDs.
    project : str or Path
        The project directory.

    Returns
    -------
    ClinicalTable
        The matched rows, the columns that may be stored, and the unmatched rows and patients.
    """
    path, project = Path(path), Path(project)
    patients = [directory.name for directory in require_patient_directories(project)]
    patients_by_id = _index_patients_by_id(patients)
    with report_read_errors(path):
        table = read_table(path, [_ID_HEADINGS], MAX_ROWS)
        id_column, matches = _select_id_column(table, patients_by_id)
        identifying_columns = {
            table.headings[key]: reason
            for key in table.cells
            if (reason := _get_identifying_reason(table, key, patients_by_id, matches))
        }
        storable_keys = [key for key in table.cells if table.headings[key] not in identifying_columns]
        rows: dict[str, dict[str, str]] = {}
        unmatched = []
        values, ambiguous_columns = table.cells.copy(), {}
        for key in set(storable_keys) - {"site", "response"}:
            try:
                values[key] = table.normalise_decimal_separator(key)
            except InputError as error:
                ambiguous_columns[key] = str(error)
        for (line, cells), patient_ids in zip(values.to_dict("index").items(), matches, strict=True):
            if len(patient_ids) != 1:
                unmatched.append(
                    f"line {line}: {cells[id_column] or 'no ID'}"
                    + (" fits several patients" if patient_ids else "")
                )
                continue
            if cells.get("response", "").lower() not in RESPONSES:
                raise InputError(f"line {line}: the response '{cells['response']}' is unclear. Write 1 or 0.")
            row = {
                key if key in ("site", "response") else table.headings[key]: cells[key]
                for key in storable_keys
            }
            if rows.setdefault(patient_ids[0], row) != row:
                raise InputError(f"line {line}: {cells[id_column]} has a second row that differs. Keep one.")
        if not rows:
            raise InputError(
                "none of the table's IDs is a patient of this project. "
                "Use pseudonyms, or the hospital IDs that you imported."
            )
    standard_columns = [key for key in storable_keys if key in ("site", "response")]
    optional_columns = [table.headings[key] for key in storable_keys if key not in standard_columns]
    return ClinicalTable(
        project,
        rows,
        standard_columns,
        optional_columns,
        identifying_columns,
        unmatched,
        [pseudonym for pseudonym in patients if pseudonym not in rows],
        ambiguous_columns,
    )


def store_clinical(
    table: ClinicalTable, columns: Sequence[str] = (), progress: Progress = ignore_progress
) -> list[str]:
    """Store site, response and the selected columns in each matched patient's record.

    Parameters
    ----------
    table : ClinicalTable
        The result of `read_clinical`.
    columns : sequence of str
        Headings from `table.optional_columns`, in any letter case.
    progress : callable, optional
        Called with a fraction from 0 to 1 and a message.

    Returns
    -------
    list of str
        The headings of the stored `columns`, as the table spells them.
    """
    headings = {normalise_heading(heading): heading for heading in table.optional_columns}
    identifying_columns = {
        normalise_heading(heading): reason for heading, reason in table.identifying_columns.items()
    }
    keys = [key for key in map(normalise_heading, columns) if key not in table.standard_columns]
    for key in keys:
        if key in table.ambiguous_columns:
            raise InputError(f"The column {key} cannot be stored: {table.ambiguous_columns[key]}")
        if key not in headings:
            cause = (
                identifying_columns.get(key)
                or f"the table has only {', '.join(table.optional_columns) or 'site and response'}"
            )
            raise InputError(f"The column {key} cannot be stored: {cause}.")
    # All are opened first, so that a damaged patient does not leave the table half stored.
    for patient in table.rows:
        progress(0, "Checking the patients")
        Patient.open(table.project / patient)
    for index, (patient, row) in enumerate(table.rows.items()):
        progress(index / len(table.rows), "Storing clinical data")
        with Patient.open(table.project / patient).commit() as draft:
            record = draft.record
            record.site = row.get("site", record.site)
            record.response = RESPONSES[row["response"].lower()] if "response" in row else record.response
            retained = {
                name: value for name, value in record.clinical.items() if normalise_heading(name) not in keys
            }
            record.clinical = retained | {headings[key]: row[headings[key]] for key in keys}
    return [headings[key] for key in keys]


def _index_patients_by_id(patients: Sequence[str]) -> dict[str, list[str]]:
    """Return the patients for each pseudonym and hospital ID, under its exact and its loose key."""
    project_patients = set(patients)
    id_pairs = [(patient, patient) for patient in patients]
    id_pairs += [
        (hospital_id, pseudonym)
        for hospital_id, patient_ids in get_pseudonyms_by_hospital_id().items()
        for pseudonym in patient_ids
        if pseudonym in project_patients
    ]
    patients_by_id = defaultdict(list)
    for name, patient in id_pairs:
        patients_by_id[normalize_name(name)].append(patient)
        patients_by_id[_get_loose_key(name)].append(patient)
    return dict(patients_by_id)


def _get_loose_key(name: str) -> str:
    """Return a key that ignores the leading zeros and the ".0" that spreadsheets remove and add."""
    return "~" + re.sub(r"^0+|(?<=\d)[.,]0$", "", normalize_name(name))


def _match_patients(cell: str, patients_by_id: dict[str, list[str]]) -> list[str]:
    return (
        list(
            dict.fromkeys(
                patients_by_id.get(normalize_name(cell)) or patients_by_id.get(_get_loose_key(cell), [])
            )
        )
        if cell
        else []
    )


def _select_id_column(table: Table, patients_by_id: dict[str, list[str]]) -> tuple[str, list[list[str]]]:
    """Return the column with the most matching IDs ("patient" may contain names), and each row's matches."""
    matches = {
        key: [_match_patients(cell, patients_by_id) for cell in table.cells[key]]
        for key in table.cells
        if key in _ID_HEADINGS
    }
    counts = {key: sum(map(bool, patient_ids)) for key, patient_ids in matches.items()}
    best_key, *tied_keys = (key for key in matches if counts[key] == max(counts.values()))
    for tied_key in tied_keys:
        for line, best_match, tied_match in zip(
            table.cells.index, matches[best_key], matches[tied_key], strict=True
        ):
            if best_match and tied_match and best_match != tied_match:
                raise InputError(
                    f"line {line}: {table.headings[best_key]} and {table.headings[tied_key]} name different "
                    "patients. Correct the row, or remove one of the columns."
                )
    return best_key, matches[best_key]


def _get_identifying_reason(
    table: Table, key: str, patients_by_id: dict[str, list[str]], matches: list[list[str]]
) -> str:
    """Return the reason that the column `key` must not be stored, or ""."""
    if key in ("site", "response"):
        return ""
    cells = table.cells[key].tolist()
    contains_own_id = (
        len(word) >= _MIN_IDENTIFYING_ID_LENGTH and _match_patients(word, patients_by_id) == patient_ids
        for cell, patient_ids in zip(cells, matches, strict=True)
        if patient_ids
        for word in (cell, *re.findall(r"[\w-]+", cell))
    )
    if key in _ID_HEADINGS or any(contains_own_id):
        return "the column identifies the patient"
    if _IDENTIFYING_HEADING.search(key):
        return "the heading names a patient identifier"
    non_empty_cells = [cell for cell in cells if cell]
    has_serial_dates = len(non_empty_cells) > 2 and all(map(_SERIAL_DATE.fullmatch, non_empty_cells))
    if has_serial_dates or _DATE_HEADING.search(key) or any(map(_DATE.search, cells)):
        return "the column contains dates, and a project stores only days between visits"
    return ""
