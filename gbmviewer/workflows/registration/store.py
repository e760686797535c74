"""Storing registrations, together with the ROIs of both readers that move with them."""

from dataclasses import dataclass, replace
from pathlib import Path

from gbmviewer.core.alignment import Alignment
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress, split_progress
from gbmviewer.core.visit import Drawings, Reader, Visit
from gbmviewer.io.patient import Patient, is_patient
from gbmviewer.io.project import require_patient_directories
from gbmviewer.io.transaction import PatientTransaction
from gbmviewer.workflows.registration.images import get_alignment_state, with_alignments
from gbmviewer.workflows.registration.policy import (
    find_pending_alignments,
    get_registration_diagnostic,
)
from gbmviewer.workflows.registration.visits import ensure_visit_transform


@dataclass(frozen=True)
class RegistrationRecord:
    patient: str
    visit: str
    image: str
    status: str
    quality: float
    problem: str


def put_visit_changes(
    transaction: PatientTransaction, before: Visit, after: Visit, reader: Reader = "first"
) -> list[str]:
    """As `PatientTransaction.put_changes`, keeping every ROI on its image whoever moved that image, and when.

    The stored ROIs and adjusted diameters of both readers follow the images that `after` moves, and those of
    `after` follow the images that another process has moved since `before`. Returns the names of
    conflicting ROIs.
    """
    record = transaction.visit(after.name)
    stored_alignments: dict[str, Alignment | None] = {}
    final_alignments: dict[str, Alignment | None] = {}
    for scan in after.scans:
        image, old = record.get_image(scan.role), before.scan(scan.role)
        if image and old and image.hash == scan.stored.hash:
            is_manual = scan.alignment is not None and scan.alignment.is_manual
            is_ours = scan.alignment != old.alignment and (is_manual or image.alignment == old.alignment)
            stored_alignments[scan.role] = image.alignment
            final_alignments[scan.role] = scan.alignment if is_ours else image.alignment
    if stored_alignments != final_alignments:
        stored = with_alignments(replace(after, rois=()), stored_alignments)
        patient = Patient(transaction.directory, record=transaction.record)
        for roi_reader in {roi.reader for roi in record.rois}:
            rois = patient.load_rois(after.name, roi_reader)
            drawings = record.drawings.get(roi_reader, Drawings())
            moved = with_alignments(replace(stored, rois=rois, drawings=drawings), final_alignments)
            for roi in moved.rois:
                if not any(roi is unmoved for unmoved in rois):
                    transaction.put_roi(record, roi, roi_reader)
            if moved.drawings != drawings:
                record.drawings[roi_reader] = moved.drawings
    before, after = (
        replace(with_alignments(visit, final_alignments), scans=visit.scans) for visit in (before, after)
    )
    conflicts = transaction.put_changes(before, after, reader)
    for image in record.images:
        image.alignment = final_alignments.get(image.role, image.alignment)
    return conflicts


def register_stored(
    path: Path, undistort: bool = True, progress: Progress = ignore_progress
) -> list[RegistrationRecord]:
    """Compute and store the missing registrations, within and between visits.

    Parameters
    ----------
    path : Path
        A patient or a project.
    undistort : bool
        Also correct the distortion of echo-planar images.
    progress : callable

    Returns
    -------
    list of RegistrationRecord
        Every registration, with its status and its quality from 0 to 1. An unreadable patient is "failed".
    """
    directories, records = [path] if is_patient(path) else require_patient_directories(path), []
    for directory, step in split_progress(directories, progress):
        try:
            records += _register_patient(Patient.open(directory), undistort, step)
        except InputError as error:
            records.append(RegistrationRecord(directory.name, "", "", "failed", 0.0, str(error)))
    return records


def _register_patient(patient: Patient, undistort: bool, progress: Progress) -> list[RegistrationRecord]:
    """Register each visit's images, and each visit to the one before."""
    records, earlier = [], None
    names = [record.name for record in patient.record.visits if record.images]
    for name, step in split_progress(names, progress):
        before = patient.load(name)
        visit = with_alignments(
            before, find_pending_alignments(before, None, undistort, scale_progress(step, 0, 0.8))
        )
        with patient.commit() as transaction:
            put_visit_changes(transaction, before, visit)
        results: list[tuple[str, str, float, str]] = []
        for scan in visit.scans:
            diagnostic = get_registration_diagnostic(visit, scan.role)
            if diagnostic and diagnostic.code == "registration_blocked":
                results.append((scan.role, "failed", 0.0, diagnostic.message))
            elif alignment := scan.alignment:
                results.append(
                    (scan.role, get_alignment_state(visit, scan.role), alignment.quality, alignment.problem)
                )
        if earlier:
            transform = ensure_visit_transform(patient.folder, earlier, visit, scale_progress(step, 0.8, 1))
            results.append((f"onto {earlier.name}", transform.status, transform.quality, transform.problem))
        records += [RegistrationRecord(patient.id, name, *result) for result in results]
        earlier = visit
    return records
