"""All of a project's measurements as one tidy table: one row for each value."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import pandas as pd

from gbmviewer.analysis.measuring.statistics import statistics_inside
from gbmviewer.analysis.response.histogram import get_feature_unit
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, split_progress
from gbmviewer.core.roles import get_image_role
from gbmviewer.core.visit import Reader, Roi, Visit
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import require_patient_directories
from gbmviewer.io.tables import check_table_name, write_table
from gbmviewer.workflows.lesions import measure_lesions
from gbmviewer.workflows.preprocessing import PreparedVisit, describe_unreviewed, load_inputs, prepare_visit
from gbmviewer.workflows.response.adc import get_tumour_rois, has_draft_contour, tumour_adc
from gbmviewer.workflows.worklist import compute_reader_agreement, read_patient_rows

COLUMNS = (
    "patient",
    "visit",
    "day",
    "reader",
    "label",
    "role",
    "status",
    "lesion",
    "image",
    "measure",
    "value",
    "unit",
    "diagnostics",
)
_PATIENT_COLUMNS = ("site", "response", "synthetic")
_QUANTITATIVE = ("diffusion", "perfusion", "spectroscopy", "custom")

Cells = dict[str, object]


def export_measurements(
    project: str | Path, output: str | Path, progress: Progress = ignore_progress
) -> tuple[int, dict[str, str]]:
    """Write every measurement of a project as a tidy table.

    Pending registrations and stale maps are computed, and not stored.

    Parameters
    ----------
    project : str or Path
    output : str or Path
        A .csv or .xlsx file, with one row per value and its unit.
    progress : callable

    Returns
    -------
    row_count : int
    skipped : dict of str to str
        The reason for each patient, map or ROI that was not measured.
    """
    project, output = Path(project), Path(output)
    check_table_name(output)
    directories, rows, skipped = require_patient_directories(project), [], dict[str, str]()
    for directory, step in split_progress(directories, progress):
        step(0, f"Measuring {directory.name}")
        try:
            rows += list(_measure_patient(Patient.open(directory), skipped, step))
        except InputError as error:
            skipped[directory.name] = str(error)
    if not rows:
        raise InputError(next(iter(skipped.values()), f"{project}: the project has no contours to measure."))
    table = pd.DataFrame(
        rows, columns=list(dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)]))
    )
    for column in table.columns.difference([*COLUMNS, *_PATIENT_COLUMNS]):
        # Clinical values are stored as text. Codes with leading zeros remain text.
        if table[column].dropna().str.fullmatch(r"(-?(0|[1-9]\d{0,14})(\.\d+)?)?").all():
            table[column] = pd.to_numeric(table[column]).convert_dtypes()
    write_table(output, table.astype(dict.fromkeys(("day", "lesion", "response"), "Int64")))
    return len(rows), skipped


def _measure_patient(patient: Patient, skipped: dict[str, str], progress: Progress) -> Iterator[Cells]:
    record = patient.record
    reserved = (*COLUMNS, *_PATIENT_COLUMNS)
    clinical = {
        f"clinical_{name}" if name.lower() in reserved else name: cell
        for name, cell in record.clinical.items()
    }
    patient_cells: Cells = {
        "site": record.site,
        "response": record.response,
        "synthetic": int(record.synthetic),
    }
    for stored, row in zip(record.visits, read_patient_rows(patient.folder), strict=False):
        visit_cells: Cells = {
            "patient": patient.id,
            "visit": stored.name,
            "day": stored.day,
            **patient_cells,
            **clinical,
        }
        for reader in get_args(Reader):
            rois = [roi for roi in stored.rois if roi.reader == reader]
            if not (rois or reader in stored.drawings):
                continue
            roles = [
                image.role for image in stored.images if get_image_role(image.role).kind in _QUANTITATIVE
            ]
            roles = [] if all(roi.is_unreviewed for roi in rois) else roles
            visit = load_inputs(patient, stored.name, [*roles, *(roi.role for roi in rois)], reader)
            roles = [role for role in roles if visit.scan(role)]
            prepared = prepare_visit(visit, roles, progress=lambda _, message: progress(0, message))
            reasons = {
                roi.name: describe_unreviewed(roi, visit).message for roi in visit.rois if roi.is_unreviewed
            }
            yield from (
                visit_cells | {"reader": reader} | cells for cells in _measure_visit(prepared, roles, reasons)
            )
            skipped |= {f"{patient.id}, {stored.name}, {name}": reason for name, reason in reasons.items()}
        if agreement := compute_reader_agreement(row):
            for (name, value), unit in zip(asdict(agreement).items(), ("", "mm", "ml"), strict=True):
                yield (
                    visit_cells
                    | {"reader": "both", "role": "enhancing"}
                    | _format_value(name.removesuffix(f"_{unit}"), value, unit)
                )


def _measure_visit(prepared: PreparedVisit, roles: list[str], skipped: dict[str, str]) -> Iterator[Cells]:
    visit = prepared.visit
    for roi in visit.rois:
        label = {"label": roi.name, "role": roi.role, "status": roi.status}
        yield from (label | cells for cells in _measure_size(roi, visit))
        for role in roles if roi.mask else ():
            try:
                yield from (label | cells for cells in _measure_image(prepared, role, roi))
            except InputError as error:
                skipped[get_image_role(role).title] = str(error)
    if "adc" in roles and get_tumour_rois(visit) and get_image_role("adc").title not in skipped:
        yield from _measure_histogram(visit)
    for number, ruler in enumerate(visit.drawings.rulers, start=1):
        yield {"label": f"Ruler {number}"} | _format_value("length", math.dist(*ruler), "mm")


def _measure_size(roi: Roi, visit: Visit) -> Iterator[Cells]:
    yield _format_value("volume", roi.mask.volume_ml, "ml")
    if roi.role == "enhancing":
        for number, lesion in enumerate(measure_lesions(roi.mask, visit.drawings.diameters), start=1):
            yield {"lesion": number} | _format_value("lesion_volume", lesion.mask.volume_ml, "ml")
            yield {"lesion": number} | _format_value("longest", lesion.diameters.longest_mm, "mm")
            yield {"lesion": number} | _format_value("perpendicular", lesion.diameters.perpendicular_mm, "mm")


def _measure_image(prepared: PreparedVisit, role: str, roi: Roi) -> Iterator[Cells]:
    scan = prepared.get_scan(role, roi.mask, roi.mapped)
    if scan.stored.frame_count == 1:
        diagnostics = list(prepared.get_diagnostics(role, roi.mask, roi.mapped))
        if scan.provenance:
            diagnostics += [Diagnostic("map_note", "info", note, role) for note in scan.notes]
        cells = {"image": role} | _format_diagnostics(diagnostics)
        for name, value in asdict(statistics_inside(scan.volume, roi.mask)).items():
            yield cells | _format_value(name, value, "" if name == "voxels" else scan.volume.unit)


def _measure_histogram(visit: Visit) -> Iterator[Cells]:
    """Yield the features of the whole enhancing tumour, or a voxel count of 0 if it has no histogram."""
    cells: Cells = {"label": "Tumour histogram", "role": "enhancing", "image": "adc"}
    cells["status"] = "draft" if has_draft_contour(visit) else get_tumour_rois(visit)[0].status
    try:
        tumour = tumour_adc(visit)
    except InputError as error:
        cells |= _format_diagnostics([Diagnostic("no_histogram", "warning", str(error))])
        yield cells | _format_value("adc_voxels", 0, "")
        return
    cells |= _format_diagnostics(tumour.diagnostics)
    yield cells | _format_value("adc_voxels", tumour.histogram.voxel_count, "")
    for name, value in tumour.histogram.features.items():
        yield cells | _format_value(f"adc_{name}", value, get_feature_unit(name))


def _format_diagnostics(diagnostics: Iterable[Diagnostic]) -> Cells:
    return {
        "diagnostics": " | ".join(f"{diagnostic.code}: {diagnostic.message}" for diagnostic in diagnostics)
    }


def _format_value(measure: str, value: float, unit: str) -> Cells:
    return {"measure": measure, "value": float(f"{value:.8g}"), "unit": unit}
