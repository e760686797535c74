"""One patient's labelled voxels, cached in the patient's directory to avoid repeating registration."""

import json
import zipfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
import xxhash

from gbmviewer.analysis.enhancement.feature_definitions import Feature
from gbmviewer.analysis.enhancement.features import MASK_INPUTS
from gbmviewer.analysis.enhancement.voxels import PatientVoxels
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import StorageError
from gbmviewer.core.versions import POLICY_VERSION, VERSION
from gbmviewer.io.files import write_atomically
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.enhancement.eligibility import Candidate
from gbmviewer.workflows.enhancement.feature_extraction import (
    compute_fingerprint,
    extract_visit_features,
    get_source_roles,
)
from gbmviewer.workflows.enhancement.ground_truth import (
    ExampleSlice,
    extract_example_slice,
    find_ground_truth,
)
from gbmviewer.workflows.preprocessing import MAPS_FROM_SPECTRA, load_inputs

_CACHE_FORMAT = 4


@dataclass(frozen=True, eq=False)
class PatientSample:
    voxels: PatientVoxels
    example_slice: ExampleSlice
    names: list[str]
    missing: dict[str, str]
    diagnostics: list[Diagnostic]
    grid_of: str
    extents: dict[str, int]

    def is_valid_for(self, maps: Collection[str]) -> bool:
        """Return whether sampling only `maps` would give the same voxels and values."""
        extents = {extent for role, extent in self.extents.items() if role in maps}
        return (
            self.grid_of in maps
            and extents == set(self.extents.values())
            and MAPS_FROM_SPECTRA not in self.diagnostics
        )


def sample_patient(
    candidate: Candidate, features: Sequence[Feature], header_only: bool, narrowed: bool = False
) -> PatientSample:
    """Return the patient's voxels. A second, `narrowed` choice of maps is cached apart."""
    patient = candidate.patient
    path = patient.folder / ("enhancement-cache-2.npz" if narrowed else "enhancement-cache.npz")
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as cached:
        if cached["key"] == _compute_cache_key(candidate, patient, features, header_only):
            return _create_sample(patient, dict(cached))
    arrays = _compute_arrays(candidate, features, header_only)
    key = _compute_cache_key(candidate, patient.reopen(), features, header_only)
    with suppress(StorageError), write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, key=key, **arrays)
    return _create_sample(patient, arrays)


def _compute_cache_key(
    candidate: Candidate, current: Patient, features: Sequence[Feature], header_only: bool
) -> str:
    """Hash every input of the sample. `current` has the visit transforms, which sampling may add to."""
    roles = get_source_roles(features)
    visits = [
        (
            [image.model_dump_json() for image in visit.images if image.role in roles],
            [(roi.role, roi.hash, roi.is_unreviewed) for roi in visit.rois if roi.reader == "first"],
        )
        for visit in (candidate.baseline, candidate.patient.get_visit(candidate.label_visit))
    ]
    transforms = [visit.alignments for visit in current.record.visits]
    return xxhash.xxh3_128_hexdigest(
        repr((VERSION, POLICY_VERSION, _CACHE_FORMAT, features, header_only, visits, transforms)).encode()
    )


def _compute_arrays(
    candidate: Candidate, features: Sequence[Feature], header_only: bool
) -> dict[str, np.ndarray]:
    patient = candidate.patient
    stored = load_inputs(
        patient, candidate.baseline.name, (*get_source_roles(features), *MASK_INPUTS, "target")
    )
    visit, sampled, diagnostics = extract_visit_features(stored, features, header_only)
    truth = find_ground_truth(patient, visit, header_only)
    sampled, positive = truth.label_features(sampled)
    metadata = {
        "fingerprint": compute_fingerprint(visit),
        "names": sampled.names,
        "missing": sampled.missing,
        "diagnostics": [asdict(diagnostic) for diagnostic in (*diagnostics, *truth.diagnostics)],
        "grid_of": sampled.grid_role,
        "extents": sampled.extents,
    }
    distance = {} if sampled.distance_mm is None else {"distance_mm": sampled.distance_mm}
    arrays = {"about": np.array(json.dumps(metadata)), "values": sampled.values, "positive": positive}
    return arrays | distance | vars(extract_example_slice(visit, truth, sampled, positive))


def _create_sample(patient: Patient, arrays: dict[str, np.ndarray]) -> PatientSample:
    metadata = json.loads(str(arrays["about"]))
    metadata["diagnostics"] = [Diagnostic(**fields) for fields in metadata["diagnostics"]]
    voxels = PatientVoxels(
        patient.id,
        arrays["values"],
        arrays["positive"],
        arrays.get("distance_mm"),
        patient.record.site,
        metadata.pop("fingerprint"),
    )
    return PatientSample(
        voxels, ExampleSlice(arrays["baseline"], arrays["followup"], arrays["rows"]), **metadata
    )
