"""Importing files whose patient, visit and role are known."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, tee
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.roles import MASK_ROLES, get_base_rank
from gbmviewer.core.visit import Roi, Scan, create_roi
from gbmviewer.io.dicom.series import find_single_series, read_series
from gbmviewer.io.dicom.splitting import select_stack
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.images import is_image_file
from gbmviewer.io.mrs_vendors import find_spectroscopy_files
from gbmviewer.io.patient import Patient
from gbmviewer.io.plausibility import check_mask_coverage
from gbmviewer.io.project import (
    check_distinct_ids,
    list_patient_directories,
    normalize_name,
    open_staging_project,
)
from gbmviewer.io.pseudonym_store import open_pseudonym_store
from gbmviewer.io.transaction import ALREADY_IMPORTED, PatientTransaction
from gbmviewer.workflows.importing.contours import get_neutral_name
from gbmviewer.workflows.importing.masks import check_disjoint, iterate_stored_grids, load_registered_scans
from gbmviewer.workflows.importing.report import ImportedSeries, ImportReport, SkippedSource
from gbmviewer.workflows.reading import (
    apply_image_registration,
    get_scan_notes,
    read_image,
    read_rois_for_images,
    select_label,
)


@dataclass(frozen=True)
class ImportEntry:
    patient: str
    visit: str
    role: str
    path: Path
    day: int | None = None
    label: int | None = None


def import_entries(
    entries: Sequence[ImportEntry], project: Path, progress: Progress = ignore_progress
) -> ImportReport:
    """Add the `entries` that `project` lacks. All are read first, so a bad one leaves it unchanged."""
    check_distinct_ids(
        [
            *(directory.name for directory in list_patient_directories(project)),
            *(entry.patient for entry in entries),
        ]
    )
    visits: dict[str, dict[str, list[ImportEntry]]] = defaultdict(lambda: defaultdict(list))
    stored = {name: Patient.open_or_create(project / name) for name in {entry.patient for entry in entries}}
    for entry in entries:
        matching_names = (
            visit.name
            for visit in stored[entry.patient].record.visits
            if normalize_name(visit.name) == normalize_name(entry.visit)
        )
        name = next(matching_names, entry.visit)
        visits[entry.patient][name].append(replace(entry, visit=name))
    report = ImportReport()
    for patient_id, entries_by_visit in visits.items():
        report.skipped += _check_days(stored[patient_id], entries_by_visit)
    with open_staging_project(project) as staging_project:
        notes: dict[ImportEntry, tuple[str, ...]] = {}
        for index, (patient_id, entries_by_visit) in enumerate(visits.items()):
            step = scale_progress(progress, 0.9 * index / len(visits), 0.9 * (index + 1) / len(visits))
            synthetic_flags: set[bool] = set()
            with Patient.open_or_create(staging_project / patient_id).commit() as transaction:
                for visit_entries in entries_by_visit.values():
                    notes |= _stage_visit(
                        transaction, visit_entries, stored[patient_id], synthetic_flags, step
                    )
                _set_synthetic_flag(transaction, stored[patient_id], synthetic_flags)
        progress(0.9, "Adding the patients to the project")
        for patient_id, entries_by_visit in visits.items():
            staged = Patient.open(staging_project / patient_id)
            with Patient.open_or_create(project / patient_id).commit() as transaction:
                results = transaction.merge_patient(staged.folder, staged.record)
            for result in results:
                entry = next(entry for entry in entries_by_visit[result.visit] if entry.role == result.role)
                entries_by_visit[result.visit].remove(entry)
                if result.skipped:
                    report.skipped.append(
                        SkippedSource(str(entry.path), result.skipped, result.skipped == ALREADY_IMPORTED)
                    )
                else:
                    report.series.append(ImportedSeries(patient_id, entry.visit, entry.role, notes[entry]))
    return report


def _get_day(entries: Sequence[ImportEntry]) -> int | None:
    return next((entry.day for entry in entries if entry.day is not None), None)


def _check_days(patient: Patient, entries_by_visit: dict[str, list[ImportEntry]]) -> list[SkippedSource]:
    """Raise InputError for an unclear visit order, and list the days that differ from the stored ones."""
    trial, skipped = PatientTransaction(patient.folder, patient.record.model_copy(deep=True)), []
    for name, entries in entries_by_visit.items():
        day = _get_day(entries)
        stored_day = trial.visit(name, day).day
        if day not in (None, stored_day):
            reason = f"the visit already has day {stored_day}, which was kept"
            skipped.append(SkippedSource(f"day {day} of {patient.id}, {name}", reason))
    trial.order_visits()
    return skipped


def _set_synthetic_flag(transaction: PatientTransaction, stored: Patient, synthetic_flags: set[bool]) -> None:
    """`synthetic_flags` are those of the new images; masks have none."""
    if stored.record.visits:
        synthetic_flags = synthetic_flags | {stored.record.synthetic}
    if len(synthetic_flags) > 1:
        raise InputError(
            f"patient {stored.id}: real and synthetic images cannot share a patient. Use two IDs."
        )
    transaction.record.synthetic = any(synthetic_flags)


def _read_and_record_source(entry: ImportEntry) -> Scan:
    if (is_image_file(entry.path) and not entry.path.is_dir()) or find_spectroscopy_files(entry.path):
        return read_image(entry.path, entry.role)
    with report_read_errors(entry.path):
        files = select_stack(find_single_series(entry.path), entry.role)
        scan = read_series(files).with_role(entry.role)
    with open_pseudonym_store() as store:
        store.set_instances(scan.stored.hash, {file.path: file.instance_uid for file in files})
    return scan


def _stage_visit(
    transaction: PatientTransaction,
    entries: Sequence[ImportEntry],
    stored: Patient,
    synthetic_flags: set[bool],
    progress: Progress,
) -> dict[ImportEntry, tuple[str, ...]]:
    visit = transaction.visit(entries[0].visit, _get_day(entries))
    notes = {}
    base: Scan | None = None
    new_grids = []
    for entry in sorted(
        (item for item in entries if item.role not in MASK_ROLES), key=lambda entry: get_base_rank(entry.role)
    ):
        progress(0, f"Reading {entry.patient}")
        scan = _read_and_record_source(entry)
        synthetic_flags.add(scan.stored.synthetic)
        transaction.put_scan(visit, scan)
        new_grids.append((scan.role, scan.stored.grid))
        notes[entry], base = get_scan_notes(scan), base or scan
    transaction.record.synthetic = any(synthetic_flags) or stored.record.synthetic
    mask_entries = [entry for entry in entries if entry.role in MASK_ROLES]
    if (
        mask_entries
        and base is None
        and (stored_visit := stored.record.get_visit(visit.name))
        and stored_visit.images
    ):
        base = stored.load(visit.name, [stored_visit.get_reference_role()]).scans[0]
    registered_scans = (
        load_registered_scans(stored, stored.record.get_visit(visit.name)) if mask_entries else []
    )
    image_paths = [entry.path for entry in entries if entry.role not in MASK_ROLES]
    rois: list[Roi] = []
    for entry in mask_entries:
        header_grids, coverage_grids = tee(chain(new_grids, iterate_stored_grids(stored, visit.name)))
        other_grids = (grid for _, grid in header_grids)
        file = read_rois_for_images(entry.path, base.stored.grid if base else None, image_paths, other_grids)
        with report_read_errors(entry.path):
            selected_roi = select_label(file, entry.label)
            check_mask_coverage(selected_roi.mask, coverage_grids)
            mask = apply_image_registration(selected_roi.mask, registered_scans)
            if entry.role == "enhancing":
                check_disjoint(mask, [roi.mask for roi in rois if roi.role == entry.role])
        roi = create_roi(mask, rois, role=entry.role, number=selected_roi.number, status="imported")
        # SEG and RTSTRUCT come from clinical systems, where people name contours after patients.
        if file.has_names and (is_image_file(entry.path) or get_neutral_name(selected_roi.name)):
            roi = replace(roi, name=selected_roi.name, colour=selected_roi.colour)
        rois.append(roi)
        transaction.put_roi(visit, roi)
        notes[entry] = file.notes
    return notes
