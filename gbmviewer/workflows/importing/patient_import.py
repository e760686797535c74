"""Adding one person's series to a project, under their pseudonym."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.core.progress import Progress, scale_progress
from gbmviewer.core.visit import Roi, Scan, create_roi
from gbmviewer.io.manifest import VisitRecord
from gbmviewer.io.patient import Patient
from gbmviewer.io.pseudonym_store import PseudonymStore, open_pseudonym_store
from gbmviewer.io.transaction import PatientTransaction
from gbmviewer.workflows.importing.contours import get_neutral_name
from gbmviewer.workflows.importing.masks import MaskReader
from gbmviewer.workflows.importing.patient_matching import (
    compute_fingerprint,
    match_patient,
    match_renamed_visits,
)
from gbmviewer.workflows.importing.records import DiscoveredSeries, VisitKey
from gbmviewer.workflows.importing.report import PLAIN_LABEL, ImportedSeries, ImportReport, SkippedSource
from gbmviewer.workflows.importing.series_reading import VisitReader
from gbmviewer.workflows.importing.series_selection import Candidate, SelectedSeries, select_series
from gbmviewer.workflows.importing.visit_naming import VisitPlan, insert_visits, plan_visits

_MAX_PENDING_BYTES = 200_000_000

_Visits = Mapping[VisitKey, Sequence[Candidate]]


@dataclass(frozen=True)
class _PendingVisit:
    """The series that were read for a visit, whose state was `record` then, and await their commit."""

    record: VisitRecord
    selected: list[SelectedSeries]

    @property
    def byte_count(self) -> int:
        return sum(
            item.content.stored.data.nbytes for item in self.selected if isinstance(item.content, Scan)
        )


def import_patient(
    discovered: Sequence[DiscoveredSeries],
    project: Path,
    roles: Mapping[str, str | None],
    trust_id: bool,
    visit_order: Sequence[str],
    progress: Progress,
) -> ImportReport:
    """Import `discovered`, which has one identity. `match_patient` describes `trust_id`."""
    report = ImportReport()
    visits = _create_candidates(discovered, roles, report)
    if not visits:
        return report
    with open_pseudonym_store() as store:
        candidates = [candidate for visit in visits.values() for candidate in visit]
        pseudonym, notes = match_patient(store, candidates, project, trust_id)
        patient = Patient.open_or_create(project / pseudonym)
        known_names = store.get_visits(pseudonym)
        names = known_names | match_renamed_visits(store, pseudonym, patient.record, known_names, visits)
        visit_keys = [key for key, visit in visits.items() if any(candidate.role for candidate in visit)]
        plan = plan_visits(patient.record, names, visit_keys, visit_order)
        for key in plan.names.keys() - known_names.keys():
            store.add_visit(pseudonym, key, plan.names[key])
    # Contours come second, as they are put on the image that the project then has.
    for is_contour, fractions in ((False, (0, 0.9)), (True, (0.9, 1))):
        batch = {
            key: subset
            for key, visit in visits.items()
            if (subset := [item for item in visit if bool(item.series.referenced_series) == is_contour])
        }
        if batch:
            patient = patient.reopen() if is_contour else patient
            _import_visits(patient, batch, plan, report, scale_progress(progress, *fractions))
    if report.series:
        report.notes += notes
    return report


def _create_candidates(
    discovered: Sequence[DiscoveredSeries], roles: Mapping[str, str | None], report: ImportReport
) -> _Visits:
    contoured_files = {
        series.referenced_series.files[:1]
        for series in discovered
        if series.referenced_series and roles.get(series.protocol, series.role)
    }
    visits = defaultdict(list)
    for series in discovered:
        role, is_answered = roles.get(series.protocol, series.role), series.protocol in roles
        try:
            fingerprint = compute_fingerprint(series)
        except OSError as error:
            report.skipped.append(SkippedSource(series.source, f"the file cannot be read ({error.strerror})"))
        else:
            is_contoured = series.files[:1] in contoured_files
            visits[series.visit_key].append(Candidate(series, role, is_answered, fingerprint, is_contoured))
    return visits


def _import_visits(
    patient: Patient, visits: _Visits, plan: VisitPlan, report: ImportReport, progress: Progress
) -> None:
    stored_visits = {visit.name: visit for visit in patient.record.visits}
    records = {
        key: stored_visits.get(name := plan.names.get(key.key, "")) or VisitRecord(name=name)
        for key in visits
    }
    with open_pseudonym_store() as store:
        visits = {
            key: [
                _attach_stored_state(store, patient.id, candidate, records[key]) for candidate in candidates
            ]
            for key, candidates in visits.items()
        }
        contours = {
            item.series.path: item.series.referenced_series for visit in visits.values() for item in visit
        }
        source_hashes = {
            path: store.get_series_hashes(patient.id, compute_fingerprint(series))
            for path, series in contours.items()
            if series
        }
    pending: list[_PendingVisit] = []
    committed_count = len(stored_visits)
    try:
        for index, (key, candidates) in enumerate(visits.items()):
            if key.key not in plan.names and any(candidate.role for candidate in candidates):
                report.skipped += [SkippedSource(item.series.source, plan.problem) for item in candidates]
                continue
            step = scale_progress(progress, index / len(visits), (index + 1) / len(visits))
            reader = VisitReader(candidates, MaskReader(patient, records[key], source_hashes), step)
            selected, skipped = select_series(candidates, _list_contents(records[key]), reader.read)
            report.skipped += skipped
            if selected:
                pending.append(_PendingVisit(records[key], selected))
            # A commit rewrites the whole manifest, so batches that double keep the import linear.
            if (
                len(pending) > committed_count
                or sum(visit.byte_count for visit in pending) > _MAX_PENDING_BYTES
            ):
                _commit_visits(patient, pending, plan, report)
                committed_count, pending = committed_count + len(pending), []
    except Cancelled:
        _commit_visits(patient, pending, plan, report)
        raise
    _commit_visits(patient, pending, plan, report)


def _commit_visits(
    patient: Patient, pending: Sequence[_PendingVisit], plan: VisitPlan, report: ImportReport
) -> None:
    """Store `pending` in one transaction; or, if that is refused, each visit in its own."""
    if not pending:
        return
    # The key first: an entry for an image that the project lacks is harmless.
    with open_pseudonym_store() as store:
        for item in (item for visit in pending for item in visit.selected):
            digest = item.content.stored.hash if isinstance(item.content, Scan) else item.content.mask.hash
            store.add_series(patient.id, item.candidate.fingerprint, [digest])
            _record_instances(store, digest, item.candidate.series)
    try:
        with patient.commit() as transaction:
            _store_visits(transaction, pending, plan)
    except InputError as error:
        if len(pending) == 1:
            report.skipped += [
                SkippedSource(item.candidate.series.source, str(error)) for item in pending[0].selected
            ]
        else:
            for visit in pending:
                _commit_visits(patient, [visit], plan, report)
    else:
        report.series += [
            ImportedSeries(patient.id, visit.record.name, item.role, item.notes)
            for visit in pending
            for item in visit.selected
        ]


def _store_visits(transaction: PatientTransaction, pending: Sequence[_PendingVisit], plan: VisitPlan) -> None:
    record = transaction.record
    synthetic_flags = {item.candidate.series.synthetic for visit in pending for item in visit.selected}
    if len(synthetic_flags | ({record.synthetic} if record.visits else set())) > 1:
        raise InputError("real and synthetic images cannot share a patient")
    record.synthetic = synthetic_flags.pop()
    insert_visits(transaction, [visit.record.name for visit in pending], plan.dates)
    current_visits = {visit.name: visit for visit in record.visits}
    for visit in pending:
        if _list_contents(current_visits[visit.record.name]) != _list_contents(visit.record):
            raise InputError("the visit was modified concurrently by another program. Import again")
        _store_series(transaction, current_visits[visit.record.name], visit.selected)


def _list_contents(visit: VisitRecord) -> list[tuple[str, str]]:
    """Return the role and the hash of each image, and of each of the first reader's masks."""
    masks = [(roi.role or PLAIN_LABEL, roi.hash) for roi in visit.rois if roi.reader == "first"]
    return [(image.role, image.hash) for image in visit.images] + masks


def _get_roi_key(candidate: Candidate) -> str:
    """Return the key that identifies a contour after edits. Mask files get none: empty ones are all alike."""
    return candidate.fingerprint[:12] if candidate.series.referenced_series else ""


def _attach_stored_state(
    store: PseudonymStore, pseudonym: str, candidate: Candidate, visit: VisitRecord
) -> Candidate:
    """Return `candidate` with the role and the hash under which `visit` already has it, if it does."""
    if roi := next((roi for roi in visit.rois if roi.key == _get_roi_key(candidate)), None):
        return replace(
            candidate, stored_role=roi.role or PLAIN_LABEL, stored_hash=roi.hash, stored_key=roi.key
        )
    hashes = store.get_series_hashes(pseudonym, candidate.fingerprint)
    for role, digest in sorted(_list_contents(visit), key=lambda content: content[0] != candidate.role):
        if digest in hashes:
            _record_instances(store, digest, candidate.series)  # the files may have been moved
            return replace(candidate, stored_role=role, stored_hash=digest)
    return candidate


def _record_instances(store: PseudonymStore, digest: str, series: DiscoveredSeries) -> None:
    store.set_instances(digest, {file.path: file.instance_uid for file in series.files})


def _store_series(
    transaction: PatientTransaction, visit: VisitRecord, selected: Sequence[SelectedSeries]
) -> None:
    vacated = {
        (item.candidate.stored_role, item.candidate.stored_hash)
        for item in selected
        if not item.candidate.stored_key
    }
    visit.images = [image for image in visit.images if (image.role, image.hash) not in vacated]
    visit.rois = [
        roi
        for roi in visit.rois
        if roi.reader != "first" or (roi.role or PLAIN_LABEL, roi.hash) not in vacated
    ]
    for item in selected:
        if isinstance(item.content, Scan):
            transaction.put_scan(visit, item.content)
            continue
        key, roi = _get_roi_key(item.candidate), item.content
        role = None if item.role == PLAIN_LABEL else item.role
        others = [
            Roi(roi.mask, other.name, number=other.number, colour=other.colour)
            for other in visit.rois
            if other.reader == "first" and other.key != key
        ]
        name = None if role else get_neutral_name(roi.name)
        new_roi = create_roi(roi.mask, others, role=role, name=name, number=roi.number, status="imported")
        if stored := next((other for other in visit.rois if other.key == key), None):
            stored.role, stored.name = role, new_roi.name  # its voxels may have been edited since
        else:
            transaction.put_roi(visit, replace(new_roi, key=key or new_roi.key))
