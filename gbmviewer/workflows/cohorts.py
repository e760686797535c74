"""Cohort loading shared by both tasks: patients, exclusions, sites and table conventions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import InputError
from gbmviewer.io.files import format_without_directory
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import normalize_name, require_patient_directories

if TYPE_CHECKING:
    import pandas as pd

    from gbmviewer.io.tables import Table

Result = TypeVar("Result")


@dataclass(frozen=True)
class Exclusion:
    patient_id: str
    reason: str


def run_or_exclude(
    patient_directory: Path, function: Callable[..., Result], *arguments: object
) -> Result | Exclusion:
    """Return `function(*arguments)`, or the patient's exclusion if that raises `InputError`."""
    try:
        return function(*arguments)
    except InputError as error:
        return Exclusion(patient_directory.name, format_without_directory(error, patient_directory))


def split_exclusions(results: Iterable[Result | Exclusion]) -> tuple[list[Result], dict[str, str]]:
    """Return the results, and the reason for each exclusion by patient ID."""
    included, reasons = [], {}
    for result in results:
        if isinstance(result, Exclusion):
            reasons[result.patient_id] = result.reason
        else:
            included.append(result)
    return included, reasons


def open_patients(project: Path) -> tuple[list[Patient], dict[str, str]]:
    """Return a project's readable patients, and why each other one cannot be read."""
    return split_exclusions(
        run_or_exclude(path, Patient.open, path) for path in require_patient_directories(project)
    )


def is_synthetic_cohort(patients: Iterable[Patient]) -> bool:
    """Return whether the patients are synthetic. A mixture with real ones raises `InputError`."""
    kinds = {patient.record.synthetic for patient in patients}
    if len(kinds) > 1:
        raise InputError("the project mixes real and synthetic patients. Keep them in separate projects.")
    return True in kinds


def get_site_spellings(sites: Iterable[str]) -> dict[str, str]:
    """Map each site to its first spelling, so that "North" and "north" are one site."""
    first_spellings: dict[str, str] = {}
    return {site: first_spellings.setdefault(normalize_name(site), site) for site in sites}


def find_duplicates(fingerprints: Mapping[str, str]) -> dict[str, Diagnostic]:
    """Return a warning, by patient ID, for each patient whose images an earlier patient has too."""
    first_ids: dict[str, str] = {}
    diagnostics = {}
    for patient_id, fingerprint in fingerprints.items():
        if fingerprint and (first_id := first_ids.setdefault(fingerprint, patient_id)) != patient_id:
            message = f"The patient has the same images as {first_id}, which inflates validation. Remove one."
            diagnostics[patient_id] = Diagnostic("duplicate_patient", "warning", message)
    return diagnostics


def parse_booleans(table: "Table", column: str, required: bool = False) -> "pd.Series":
    """Return a table's column as 1, 0, or NaN where a cell is empty and not `required`."""
    from gbmviewer.workflows.clinical import RESPONSES

    cells = table.cells[column].str.lower()
    values = cells.map(RESPONSES).astype(float)
    invalid = values.isna() if required else ~cells.isin(RESPONSES)
    if invalid.any():
        line = cells.index[invalid][0]
        cell = table.cells[column][line][:40]
        raise InputError(f"line {line}: the {column} '{cell}' is neither 1 nor 0. Correct it.")
    return values


def is_synthetic_table(table: "Table") -> bool:
    return "synthetic" in table.cells and bool(parse_booleans(table, "synthetic").any())
