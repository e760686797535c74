"""A cohort's labels and features, one row per patient, from a project or a table."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from gbmviewer.analysis.response.criteria import RULES
from gbmviewer.analysis.response.histogram import CHANGE_TITLES
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.timeline import Mark
from gbmviewer.core.visit import Visit
from gbmviewer.core.workers import INLINE_WORKERS, Workers
from gbmviewer.io.files import report_read_errors, write_atomically
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import check_distinct_ids, get_natural_sort_key
from gbmviewer.io.tables import read_table, write_table
from gbmviewer.workflows.cohorts import (
    Exclusion,
    find_duplicates,
    get_site_spellings,
    is_synthetic_cohort,
    is_synthetic_table,
    open_patients,
    parse_booleans,
    run_or_exclude,
    split_exclusions,
)
from gbmviewer.workflows.response.change import get_marked_records, measure_patient_change

Labels = Literal["auto", "clinical", "volume", "rano-volume"]
LABEL_TEXTS = {
    "clinical": "the clinical table",
    "volume": "the paper's volume rule: a non-responder's enhancing volume grew by more than 50%",
    "rano-volume": "RANO 2.0's volume limit: a non-responder's enhancing volume grew by 40% or more",
    "table": "the table's response column",
}
MAX_PATIENTS = 5000
MAX_FEATURES = 200

_RESERVED_COLUMNS = ("patient", "response", "site", "distance_mm", "synthetic")
_MAX_VALUE = 1e30  # trees compare in float32


@dataclass(frozen=True)
class ResponseSample:
    id: str
    response: bool
    values: tuple[float, ...]
    site: str = ""
    fingerprint: str = ""
    volume_change: float | None = None
    """From baseline to outcome, as a fraction. It is for the report, and never a feature."""
    overlaps: tuple[tuple[str, float], ...] = ()
    """Dice of each ROI that was measured with the "header" or the "automatic" mapping of its contour."""
    diagnostics: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class ResponseCohort:
    features: list[str]
    samples: list[ResponseSample]
    synthetic: bool
    labels: str
    """A key of `LABEL_TEXTS`."""
    paper: bool
    """Whether the features were measured as the paper did."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Patients and columns that were not used, each with its reason."""

    @property
    def values(self) -> np.ndarray:
        return np.array([sample.values for sample in self.samples])

    @property
    def response(self) -> np.ndarray:
        return np.array([sample.response for sample in self.samples])


def load_response_cohort(
    source: str | Path,
    paper: bool = False,
    labels: Labels = "auto",
    progress: Progress = ignore_progress,
    workers: Workers = INLINE_WORKERS,
) -> ResponseCohort:
    """Load each patient's response label and ADC features.

    Parameters
    ----------
    source : str or Path
        A project or a feature table.
    paper : bool
        Measure the features as the paper did.
    labels : {"auto", "clinical", "volume", "rano-volume"}
        "auto" is "clinical" if any patient has a clinical label, and else "volume".
    progress : callable
    workers : Workers
        Measures the patients; by default in this process.

    Returns
    -------
    ResponseCohort
        `features`, `values` with one row per patient, `response`, and `left_out`.
    """
    source = Path(source)
    if source.is_dir():
        cohort = _load_project(source, paper, labels, progress, workers)
    elif labels != "auto":
        raise InputError(f"{source}: a table has its own labels. Omit --labels, or give the project.")
    else:
        with report_read_errors(source):
            cohort = _load_table(source, _read_paper_flag(source, paper))
    if not cohort.samples:
        name, reason = next(iter(cohort.left_out.items()))
        raise InputError(f"{source}: no patient can be used. For example, {name}: {reason}")
    sites = get_site_spellings(sample.site for sample in cohort.samples)
    return replace(cohort, samples=[replace(sample, site=sites[sample.site]) for sample in cohort.samples])


def write_response_features(path: str | Path, cohort: ResponseCohort) -> None:
    table = pd.DataFrame(cohort.values, columns=cohort.features)
    table.insert(0, "patient", [sample.id for sample in cohort.samples])
    table.insert(1, "response", cohort.response.astype(int))
    if any(sample.site for sample in cohort.samples):
        table["site"] = [sample.site for sample in cohort.samples]
    if cohort.synthetic:
        table["synthetic"] = 1
    with write_atomically(_get_sidecar_path(Path(path))) as temporary_path:
        diagnostics = {
            sample.id: list(map(asdict, sample.diagnostics))
            for sample in cohort.samples
            if sample.diagnostics
        }
        temporary_path.write_text(json.dumps({"paper": cohort.paper, "diagnostics": diagnostics}))
        write_table(Path(path), table)


def _get_sidecar_path(table: Path) -> Path:
    """Return the file that records how a table was measured, so that predictions measure alike."""
    return table.with_name(f"{table.name}.json")


def _read_paper_flag(table: Path, default: bool) -> bool:
    if not _get_sidecar_path(table).exists():
        return default
    try:
        return bool(json.loads(_get_sidecar_path(table).read_bytes())["paper"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{_get_sidecar_path(table).name} is damaged. Write the table again.") from error


def _load_project(
    project: Path, paper: bool, labels: Labels, progress: Progress, workers: Workers
) -> ResponseCohort:
    patients, left_out = open_patients(project)
    with report_read_errors(project):
        synthetic = is_synthetic_cohort(patients)
    if labels == "auto":
        labels = "clinical" if any(patient.record.response is not None for patient in patients) else "volume"
    tasks = [(patient.folder, _measure_patient, patient, paper, labels) for patient in patients]
    results: list[ResponseSample | Exclusion] = workers.map(
        run_or_exclude, tasks, progress, "Measuring the patients"
    )
    samples, excluded = split_exclusions(results)
    duplicates = find_duplicates({sample.id: sample.fingerprint for sample in samples})
    samples = [
        replace(sample, diagnostics=(*sample.diagnostics, duplicates[sample.id]))
        if sample.id in duplicates
        else sample
        for sample in samples
    ]
    left_out |= excluded
    return ResponseCohort(list(CHANGE_TITLES), samples, synthetic, labels, paper, left_out)


def _measure_patient(patient: Patient, paper: bool, labels: Labels) -> ResponseSample:
    if labels == "clinical" and patient.record.response is None:
        raise InputError("The patient has no response in the clinical table. Add one, or label by volume.")
    _get_reviewed_visit_names(patient, "baseline", "early")
    if patient.get_marked_visit("outcome") == patient.get_marked_visit("early"):
        raise InputError("One visit is marked both early and outcome, which would leak the label. Unmark it.")
    try:
        before_ml, after_ml = _get_volumes_ml(patient)
    except InputError:
        if labels != "clinical":
            raise
        before_ml = after_ml = 0
    change = measure_patient_change(patient, paper)
    if undefined := [name for name, value in change.features.items() if not np.isfinite(value)]:
        raise InputError(
            f"The ADC values are too few or too uniform to give {', '.join(undefined)}. Check the ROIs."
        )
    return ResponseSample(
        patient.id,
        bool(patient.record.response)
        if labels == "clinical"
        else not RULES[labels].has_grown(after_ml, before_ml),
        tuple(change.features.values()),
        patient.record.site,
        change.fingerprint,
        after_ml / before_ml - 1 if before_ml else None,
        tuple(overlap for visit in change.visits for overlap in _compute_overlaps(visit, paper)),
        change.diagnostics,
    )


def _get_reviewed_visit_names(patient: Patient, *marks: Mark) -> list[str]:
    records = get_marked_records(patient, *marks)
    if drafts := [record.name for record in records if record.get_status() == "draft"]:
        raise InputError(f"The contour of the visit {drafts[0]} is a draft. Mark it reviewed.")
    return [record.name for record in records]


def _get_volumes_ml(patient: Patient) -> tuple[float, float]:
    """Return the volumes at baseline and outcome. Several ROIs may overlap, so their union is loaded."""
    first, _, last = _get_reviewed_visit_names(patient, "baseline", "early", "outcome")
    volumes_ml = []
    for name in (first, last):
        rois = patient.get_visit(name).get_rois("enhancing")
        union = patient.load(name, ("enhancing",)).mask("enhancing") if len(rois) > 1 else None
        volumes_ml.append(rois[0].volume_ml if union is None else union.volume_ml)
    return volumes_ml[0], volumes_ml[1]


def _compute_overlaps(visit: Visit, paper: bool) -> list[tuple[str, float]]:
    """Return the Dice values of the paper's Table 3, repeating the mapping without manual corrections."""
    from gbmviewer.analysis.measuring.agreement import compute_dice
    from gbmviewer.workflows.registration.roi_mapping import get_measurement_mask, map_mask_to_image

    is_corrected = visit.get_mapped_roi("enhancing", "adc") is not None
    kinds = ["header"] if is_corrected or not paper else []
    if is_corrected and not paper:
        kinds.append("automatic")
    overlaps = []
    for kind in kinds:
        try:
            mapped = map_mask_to_image(visit, header_only=kind == "header").mask
            overlaps.append((kind, compute_dice(mapped, get_measurement_mask(visit))))
        except InputError:  # the mapped contour lies outside the ADC
            overlaps.append((kind, 0.0))
    return overlaps


def _load_table(path: Path, paper: bool) -> ResponseCohort:
    table = read_table(path, ("patient", "response"), MAX_PATIENTS)
    keys = [key for key in table.cells if key not in _RESERVED_COLUMNS]
    if len(keys) > MAX_FEATURES:
        raise InputError(f"the table has {len(keys)} features; the limit is {MAX_FEATURES}. Remove some.")
    names = {key: key if key in CHANGE_TITLES else table.headings[key] for key in keys}
    left_out = {names[key]: "The column is not numeric." for key in keys if table.is_free_text(key)}
    columns = {names[k]: table.parse_numbers(k, required=False) for k in keys if names[k] not in left_out}
    left_out |= {name: "This column is empty." for name, cells in columns.items() if np.isnan(cells).all()}
    # In one order, so that the result does not depend on how the table was arranged.
    features = [name for name in [*CHANGE_TITLES, *sorted(columns.keys() - CHANGE_TITLES)] if name in columns]
    if not (features := [name for name in features if name not in left_out]):
        raise InputError("the table has no numeric column besides patient and response. Add features.")
    values = np.column_stack([columns[name] for name in features])
    ids, responses = table.get_names("patient"), parse_booleans(table, "response")
    if ids.duplicated().any():
        line = ids.index[ids.duplicated()][0]
        raise InputError(f"line {line}: the patient {ids[line]} has a second row. Keep one row per patient.")
    check_distinct_ids(ids)
    sites = table.cells["site"] if "site" in table.cells else [""] * len(ids)
    samples = []
    for name, response, row, site in zip(ids, responses, values, sites, strict=True):
        if np.isnan(response):
            left_out[name] = "The response is missing."
        elif missing_features := [features[column] for column in np.flatnonzero(~(np.abs(row) < _MAX_VALUE))]:
            left_out[name] = f"The row has no usable value for {', '.join(missing_features)}."
        else:
            samples.append(ResponseSample(name, bool(response), tuple(row.tolist()), site))
    samples.sort(key=lambda sample: get_natural_sort_key(sample.id))
    return ResponseCohort(features, samples, is_synthetic_table(table), "table", paper, left_out)
