"""Updating one stored patient. Each result is committed separately, and never over a user's changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from gbmviewer.analysis.enhancement.feature_definitions import parse_column_feature
from gbmviewer.core.errors import InputError
from gbmviewer.core.provenance import is_stale
from gbmviewer.core.roles import PREDICTION_ROLE, get_image_role
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.io.manifest import PatientRecord
from gbmviewer.io.patient import Patient
from gbmviewer.io.transaction import PatientTransaction
from gbmviewer.workflows.batch.completion_cache import ModelFile, mark_complete
from gbmviewer.workflows.enhancement.eligibility import get_baseline_record
from gbmviewer.workflows.enhancement.feature_extraction import get_source_roles
from gbmviewer.workflows.enhancement.model import EnhancementModel
from gbmviewer.workflows.enhancement.prediction import predict_enhancement
from gbmviewer.workflows.maps.visit import MAP_KINDS, SOURCE_ROLES, MapKind, compute_pending_maps, map_status
from gbmviewer.workflows.registration import images
from gbmviewer.workflows.registration.policy import (
    find_pending_alignments,
    get_registration_diagnostic,
    is_registration_target,
)
from gbmviewer.workflows.registration.store import put_visit_changes
from gbmviewer.workflows.registration.visits import get_visit_transform, register_visits

_MAX_ATTEMPTS = 3


class ConcurrentModificationError(Exception):
    """Another process modified the patient after it was read."""


def update_patient(directory: Path, model: ModelFile | None) -> tuple[list[str], list[str]]:
    """Return descriptions of the computed results, and errors. A failed step does not stop the others."""
    computed: list[str] = []
    for _ in range(_MAX_ATTEMPTS):
        update = _PatientUpdate(Patient.open(directory), computed)
        try:
            update.run(model)
        except ConcurrentModificationError:
            continue
        if not update.errors:
            mark_complete(update.patient, model)
        return computed, update.errors
    return computed, [
        f"Patient {directory.name} was modified concurrently in each of {_MAX_ATTEMPTS} attempts. "
        "Rerun the batch."
    ]


@dataclass
class _PatientUpdate:
    patient: Patient
    """The state as read, plus this update's commits."""
    computed: list[str]
    errors: list[str] = field(default_factory=list)

    def run(self, model: ModelFile | None) -> None:
        readable_names = []
        for name in [visit.name for visit in self.patient.record.visits if visit.images]:
            with self._collect_errors():
                self._update_visit(name)
                readable_names.append(name)
        for earlier, later in self._get_visit_pairs(readable_names):
            with self._collect_errors(f"The visit {later} could not be registered to {earlier}: "):
                self._register_visits(earlier, later)
        if model:
            with self._collect_errors("No prediction: "):
                self._predict(model)

    @contextmanager
    def _collect_errors(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.errors.append(f"{prefix}{error}")

    @contextmanager
    def _commit(self, description: str | None) -> Iterator[PatientTransaction]:
        with self.patient.commit() as transaction:
            if _get_dependencies(transaction.record) != _get_dependencies(self.patient.record):
                raise ConcurrentModificationError
            yield transaction
        self.patient = replace(self.patient, record=transaction.record)
        if description:
            self.computed.append(description)

    def _update_visit(self, name: str) -> None:
        visit = self.patient.load(name)
        for kind in MAP_KINDS:
            with self._collect_errors():
                if scans := _compute_pending_maps(visit, kind):
                    with self._commit(f"{name}: {kind} maps") as transaction:
                        for scan in scans:
                            transaction.put_scan(transaction.visit(name), scan)
                    visit = self.patient.load(name, known=[s.stored for s in (*visit.scans, *scans)])
        if alignments := find_pending_alignments(visit):
            before, visit = visit, images.with_alignments(visit, alignments)
            has_result = any(
                alignment.status not in ("verified", "unverified") for alignment in alignments.values()
            )
            with self._commit(f"{name}: alignment" if has_result else None) as transaction:
                put_visit_changes(transaction, before, visit)
        # A series and its maps fail together.
        for scan in dict.fromkeys(images.get_acquisition(visit, scan.role)[0] for scan in visit.scans):
            diagnostic = get_registration_diagnostic(visit, scan.role)
            if diagnostic and diagnostic.severity == "error":
                self.errors.append(f"At the visit {name}: {diagnostic.message}")

    def _get_visit_pairs(self, names: list[str]) -> list[tuple[str, str]]:
        """Pair each visit with the previous one, for the window, and with the baseline, for the models."""
        names = [
            name
            for name in names
            if is_registration_target(self.patient.get_visit(name).get_reference_role())
        ]
        pairs = list(pairwise(names))
        with self._collect_errors():
            if (baseline := self.patient.get_marked_visit("baseline")) and baseline.name in names:
                pairs += [(baseline.name, later) for later in names[names.index(baseline.name) + 2 :]]
        return pairs

    def _register_visits(self, *names: str) -> None:
        earlier, later = (
            self.patient.load(name, [self.patient.get_visit(name).get_reference_role()]) for name in names
        )
        transform = get_visit_transform(self.patient, earlier, later)
        if transform is None:
            transform = register_visits(earlier, later)
            with self._commit(f"{later.name}: alignment to {earlier.name}") as transaction:
                transaction.put_visit_transform(
                    transaction.visit(later.name), images.get_reference_scan(later).registered_hash, transform
                )
        if transform.status == "failed":
            raise InputError(f"{transform.problem} Nudge it by hand, or reject the registration.")

    def _predict(self, model_file: ModelFile) -> None:
        baseline, model = get_baseline_record(self.patient), EnhancementModel.load(model_file.path)
        stored, hashes = baseline.get_image(PREDICTION_ROLE), baseline.get_input_hashes()
        if (
            stored
            and (provenance := stored.provenance)
            and provenance.parameters.get("model_hash") == model_file.hash
        ):
            sources = hashes.keys() & get_source_roles(list(map(parse_column_feature, model.card.features)))
            if sources <= provenance.inputs.keys() and not is_stale(provenance, hashes):
                return
        scan = predict_enhancement(model, self.patient)
        assert scan.provenance
        provenance = replace(
            scan.provenance, parameters={**scan.provenance.parameters, "model_hash": model_file.hash}
        )
        with self._commit(f"{baseline.name}: prediction") as transaction:
            transaction.put_scan(transaction.visit(baseline.name), replace(scan, provenance=provenance))


def _get_dependencies(record: PatientRecord) -> list[object]:
    """Return the fields that results depend on or could overwrite. Viewing a patient changes none."""
    return [
        (visit.name, visit.day, visit.marks, visit.images, visit.rois, visit.alignments)
        for visit in record.visits
    ]


def _compute_pending_maps(visit: Visit, kind: MapKind) -> list[Scan]:
    status = map_status(visit, kind)
    # Imported maps substitute for a series that cannot be fitted.
    has_imported_maps = any(
        get_image_role(scan.role).kind == kind and not scan.provenance for scan in visit.scans
    )
    if status.state == "unavailable" and visit.scan(SOURCE_ROLES[kind]) and not has_imported_maps:
        raise InputError(status.reason)
    return compute_pending_maps(visit, kind)
