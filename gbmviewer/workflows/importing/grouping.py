"""The user's corrections to the patients and visits of a discovery, and the choice of patients."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from gbmviewer.core.errors import InputError
from gbmviewer.workflows.importing.records import DiscoveredSeries, DiscoveryResult
from gbmviewer.workflows.importing.visit_labels import (
    STUDY_PREFIX,
    create_visit_keys,
    get_key_label,
    sort_labels,
)


def regroup_series(discovery: DiscoveryResult, moves: Mapping[str, str]) -> DiscoveryResult:
    """Return `discovery` with patients or visits moved.

    `moves` maps "PATIENT" to "PATIENT", or "PATIENT/VISIT" to "PATIENT/VISIT", by the names that `discovery`
    lists. A target that is not listed is a new patient or visit.
    """
    if not moves:
        return discovery
    patients = {series.patient: series for series in discovery.series}
    visits = {(series.patient, series.visit): series for series in discovery.series}
    _check_names(moves, {*patients, *map("/".join, visits)}, "patient or visit")
    targets = {}
    for patient, visit in visits:
        if (target := moves.get(f"{patient}/{visit}")) is not None:
            target_patient, _, target_visit = target.rpartition("/")
        else:
            target = target_patient = moves.get(patient, patient)
            target_visit = visit
        if not (target_patient.strip() and target_visit.strip()):
            raise InputError(f"The visit '{patient}/{visit}' must move to a PATIENT/VISIT; got '{target}'.")
        targets[patient, visit] = target_patient.strip(), target_visit.strip()
    new_keys = create_visit_keys({visit for _, visit in targets.values()})

    def move(series: DiscoveredSeries) -> DiscoveredSeries:
        patient, visit = targets[series.patient, series.visit]
        if visit != series.visit:
            listed = visits.get((patient, visit))
            series = replace(series, visit=visit, visit_key=listed.visit_key if listed else new_keys[visit])
        if patient == series.patient:
            return series
        owner = patients.get(patient)
        return replace(
            series,
            patient=patient,
            hospital_id=owner.hospital_id if owner else patient,
            identity=owner.identity if owner else f"files {discovery.root}/{patient}",
            identity_hashes=owner.identity_hashes if owner else None,
            alternative_ids=(*series.alternative_ids, series.hospital_id),
        )

    moved_ids = {series.hospital_id for key, series in visits.items() if targets[key] != key}
    return replace(
        discovery, series=list(map(move, discovery.series)), ambiguous_ids=discovery.ambiguous_ids - moved_ids
    )


def select_patients(discovery: DiscoveryResult, patients: Collection[str]) -> DiscoveryResult:
    """Return `discovery` with only `patients`, each a name that it lists or a hospital ID."""
    names = {name for series in discovery.series for name in (series.patient, series.hospital_id)}
    _check_names(patients, names, "patient")
    selected = [
        series for series in discovery.series if series.patient in patients or series.hospital_id in patients
    ]
    return replace(discovery, series=selected)


def find_unordered_visits(
    discovered: Sequence[DiscoveredSeries], visit_order: Sequence[str] = ()
) -> list[str]:
    """Return the visit labels of the patients for whom neither the labels nor `visit_order` give an order."""
    patients: dict[str, dict[str, DiscoveredSeries]] = defaultdict(dict)
    for series in discovered:
        if (label := get_key_label(series.visit_key.key)) and not label.startswith(STUDY_PREFIX):
            patients[series.identity][label] = series
    return list(
        dict.fromkeys(
            series.visit
            for visits in patients.values()
            if not all(series.visit_key.day for series in visits.values())
            and sort_labels(visits, visit_order) is None
            for series in visits.values()
        )
    )


def _check_names(names: Collection[str], known_names: Collection[str], noun: str) -> None:
    for name in names:
        if name not in known_names:
            nearest = "', '".join(get_close_matches(name, known_names, n=8, cutoff=0))
            raise InputError(f"The tree has no {noun} '{name}'. The nearest are: '{nearest}'.")
