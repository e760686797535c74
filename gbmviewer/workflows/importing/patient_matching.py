"""Finding the pseudonym and the visits that an earlier import gave a person's series."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import xxhash

from gbmviewer.io.manifest import PatientRecord
from gbmviewer.io.patient import Patient, is_patient
from gbmviewer.io.pseudonym_store import PseudonymStore
from gbmviewer.workflows.importing.nifti_series import get_voxel_files
from gbmviewer.workflows.importing.records import DiscoveredSeries, VisitKey
from gbmviewer.workflows.importing.series_selection import Candidate
from gbmviewer.workflows.importing.visit_labels import SESSION_PREFIX, STUDY_PREFIX


def compute_fingerprint(series: DiscoveredSeries) -> str:
    """Return a hash of `series` that does not depend on its path, and is far cheaper than converting it."""
    digest = xxhash.xxh3_128(repr(series.label).encode())
    if series.files:
        instances = sorted((file.series_uid, file.instance_uid, file.position) for file in series.files)
        digest.update(repr(instances).encode())
        # The images of a split enhanced file differ only in their frames.
        if first_frame_index := series.files[0].images[0].frame_index:
            digest.update(str(first_frame_index).encode())
        return digest.hexdigest()
    for path in (series.path, *get_voxel_files(series.path)):
        with path.open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def match_patient(
    store: PseudonymStore, candidates: Sequence[Candidate], project: Path, trust_id: bool
) -> tuple[str, list[str]]:
    """Return the pseudonym of `candidates`, which have one identity, and notes on the match.

    With `trust_id`, it is the project's first patient with their hospital ID, if there is one.
    """
    series = candidates[0].series
    hospital_id, notes = series.hospital_id, []
    # Image files that were moved are identified by their content. Masks are not: empty ones are all alike.
    images = [item for item in candidates if not item.series.files and item.series.label is None]
    namesakes = list(
        islice((name for name in store.get_pseudonyms(hospital_id) if is_patient(project / name)), 2)
    )
    if trust_id and namesakes:
        store.reassign(series.identity, namesakes[0])
    elif not namesakes and (earlier := _find_regrouped_patients(store, images, project)):
        if len(earlier) == 1 and _has_only_images_of(store, Patient.open(project / earlier[0]), images):
            store.reassign(series.identity, earlier[0])
        else:
            notes.append(
                f"An earlier import grouped the images of '{hospital_id}' otherwise, as "
                f"{', '.join(earlier)}. Remove those patients once their work is not needed."
            )
    fingerprints = [item.fingerprint for item in images]
    pseudonym = store.get_or_create_pseudonym(
        series.identity, hospital_id, fingerprints, series.identity_hashes
    )
    if series.identity_hashes and not trust_id and store.count_identities(pseudonym) > 1:
        notes.append(
            f"The studies of the ID '{hospital_id}' give the name or the birth date in different ways. "
            f"The rest agrees, so they are one patient, {pseudonym}."
        )
    others = [name for name in namesakes if name != pseudonym]
    if others and trust_id:
        notes.append(f"{others[0]} also has the ID '{hospital_id}'. Remove it once its work is not needed.")
    elif others and series.files:
        notes.append(
            f"The ID '{hospital_id}' has several patients, such as {namesakes[0]}: their names or birth "
            "dates differ, or do not tell who they are. If they are one person, import again with "
            f"--same-patient {shlex.quote(hospital_id)}."
        )
    elif others:
        notes.append(
            f"The ID '{hospital_id}' occurs in several directories, which were kept apart as different "
            f"people, such as {namesakes[0]}. If it names a visit, give the tree's structure with --layout."
        )
    return pseudonym, notes


def match_renamed_visits(
    store: PseudonymStore,
    pseudonym: str,
    record: PatientRecord,
    names: Mapping[str, str],
    visits: Mapping[VisitKey, Sequence[Candidate]],
) -> dict[str, str]:
    """Return the stored visit's name for each new key whose images were imported under another key."""
    claimed_names = {names.get(visit_key.key) for visit_key in visits}
    dated_names = {name for key, name in names.items() if not key.startswith((SESSION_PREFIX, STUDY_PREFIX))}
    name_by_hash = {image.hash: visit.name for visit in record.visits for image in visit.images}
    matches = {}
    for visit_key, candidates in visits.items():
        if visit_key.key in names:
            continue
        hashes = (
            digest for item in candidates for digest in store.get_series_hashes(pseudonym, item.fingerprint)
        )
        for name in filter(None, map(name_by_hash.get, hashes)):
            if name not in claimed_names and not (visit_key.day and name in dated_names):
                matches[visit_key.key] = name
                claimed_names.add(name)
                break
    return matches


def _find_regrouped_patients(store: PseudonymStore, images: Sequence[Candidate], project: Path) -> list[str]:
    """Return the project's patients that hold one of `images` under another ID that its path contains."""
    pseudonyms = {
        store.find_series_owner(image.fingerprint, hospital_id)
        for image in images
        for hospital_id in image.series.alternative_ids
    }
    return sorted(name for name in pseudonyms if name and is_patient(project / name))


def _has_only_images_of(store: PseudonymStore, patient: Patient, images: Sequence[Candidate]) -> bool:
    hashes = {digest for image in images for digest in store.get_series_hashes(patient.id, image.fingerprint)}
    return all(
        image.hash in hashes or image.provenance for visit in patient.record.visits for image in visit.images
    )
