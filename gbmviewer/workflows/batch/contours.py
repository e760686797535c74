"""Draft contours for the visits of one stored patient that have none."""

from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import ignore_progress
from gbmviewer.io.manifest import VisitRecord
from gbmviewer.io.patient import Patient


def needs_contours(visit: VisitRecord) -> bool:
    return visit.get_image("t1ce") is not None and not visit.get_rois("enhancing")


def has_pending_contours(patient_directory: Path) -> bool:
    """Return True also for an unreadable patient, whose worker then reports the cause."""
    try:
        return any(map(needs_contours, Patient.open(patient_directory).record.visits))
    except InputError:
        return True


def contour_patient(patient_directory: Path) -> tuple[list[str], list[str]]:
    """Return the visits that got drafts, and the errors of the others. Each visit is committed separately."""
    from gbmviewer.analysis.segmentation.compartments import find_compartments
    from gbmviewer.workflows.preprocessing import load_inputs
    from gbmviewer.workflows.segmenting import COMPANION_ROLES, create_draft_rois, prepare_network_inputs

    patient, computed, errors = Patient.open(patient_directory), [], []
    for record in filter(needs_contours, patient.record.visits):
        try:
            visit = load_inputs(patient, record.name, ["t1ce", *COMPANION_ROLES])
            compartments = find_compartments(prepare_network_inputs(visit), ignore_progress)
            with patient.commit() as draft:
                # The user may have contoured the visit, or replaced its image, during inference.
                current = patient.reopen()
                stored = current.get_visit(record.name)
                if (
                    not needs_contours(stored)
                    or stored.get_input_hashes()["t1ce"] != record.get_input_hashes()["t1ce"]
                ):
                    continue
                roles = {roi.role for roi in stored.rois}
                for roi in create_draft_rois(compartments, current.load(record.name, roles).rois):
                    draft.put_roi(draft.visit(record.name), roi)
            computed.append(" ".join((f"{record.name}: draft contours.", *compartments.warnings)))
        except InputError as error:
            errors.append(f"At the visit {record.name}: {error}")
    return computed, errors
