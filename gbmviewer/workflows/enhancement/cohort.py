"""The labelled voxels of a cohort, from a project or from a table, and back to a table."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gbmviewer.analysis.enhancement.feature_definitions import TABLE_1, parse_feature
from gbmviewer.analysis.enhancement.voxels import PatientVoxels
from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.roles import get_image_role
from gbmviewer.core.workers import INLINE_WORKERS, Workers
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.project import check_distinct_ids, get_natural_sort_key
from gbmviewer.io.tables import Table, normalise_heading, read_table, write_table
from gbmviewer.workflows.cohorts import (
    Exclusion,
    find_duplicates,
    get_site_spellings,
    is_synthetic_cohort,
    is_synthetic_table,
    parse_booleans,
    run_or_exclude,
    split_exclusions,
)
from gbmviewer.workflows.enhancement.eligibility import Candidate, Eligibility, assess_eligibility, is_common
from gbmviewer.workflows.enhancement.ground_truth import ExampleSlice
from gbmviewer.workflows.enhancement.sampling import PatientSample, sample_patient

_RESERVED_COLUMNS = ("patient", "label", "site", "distance_mm", "synthetic")
_MAX_VALUE = 1e15  # its square must fit single precision


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which patients and features to use."""

    patients: Sequence[str] | None = None
    """IDs; by default all that can be used."""
    maps: Sequence[str] | None = None
    """Each map gives its Table 1 features that most patients can have, or else the map itself. The default is
    the maps that three in four patients have.
    """
    features: Sequence[str] | None = None
    """An exact list, which overrides `maps`. A patient who lacks one is excluded."""
    paper: bool = False
    """Follow the paper exactly: by default, use only features of its Table 1."""
    header_only: bool = False
    """Treat images and visits as registered."""


@dataclass(frozen=True)
class Cohort:
    features: list[str]
    patients: list[PatientVoxels]
    synthetic: bool
    left_out: dict[str, str] = field(default_factory=dict)
    """Patients, maps and features that were not used, each with its reason."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """The IDs of included patients, by diagnostic message."""
    grid: str = ""
    """The title of the map that defines the sampling grid; empty for a table."""
    example_slices: dict[str, ExampleSlice] = field(default_factory=dict)

    def format_notes(self) -> list[str]:
        left_out = [f"Left out {name}: {reason}" for name, reason in self.left_out.items()]
        return left_out + [f"{', '.join(patients)}: {note}" for note, patients in self.notes.items()]

    def drop_features(self, features: dict[str, str]) -> "Cohort":
        """Return the cohort without `features`, a mapping of name to the reason for exclusion."""
        columns = [index for index, name in enumerate(self.features) if name not in features]
        return replace(
            self,
            features=[self.features[index] for index in columns],
            patients=[
                replace(patient, values=patient.values.take(columns, axis=1)) for patient in self.patients
            ],
            left_out=self.left_out | features,
        )


def load_cohort(
    source: str | Path,
    selection: Selection | Sequence[str] | None = None,
    progress: Progress = ignore_progress,
    workers: Workers = INLINE_WORKERS,
    check_size: Callable[[int], object] = int,
) -> Cohort:
    """Load the labelled voxels for enhancement prediction.

    Parameters
    ----------
    source : str or Path
        A project or a voxel table.
    selection : Selection or sequence of str, optional
        Patients and features, such as a `TrainingParameters`; or only feature names.
    progress : callable
    workers : Workers
        Samples the patients; by default in this process.
    check_size : callable
        Called with a project's eligible patient count before any image is read.

    Returns
    -------
    Cohort
        `features`, each patient's voxels in `patients`, and the reasons for exclusion in `left_out`.
    """
    source = Path(source)
    selection = selection if isinstance(selection, Selection) else Selection(features=selection)
    eligibility = assess_eligibility(source) if source.is_dir() else None
    progress(0, "Reading the cohort")
    with report_read_errors(source):
        if eligibility is None:
            cohort = _load_table(source, selection)
        else:
            selected = (
                eligibility if selection.patients is None else eligibility.select_patients(selection.patients)
            )
            cohort = _load_project(selected, selection, progress, workers, check_size)
    sites = get_site_spellings(patient.site for patient in cohort.patients)
    cohort = replace(
        cohort, patients=[replace(patient, site=sites[patient.site]) for patient in cohort.patients]
    )
    ids_without_distance = [patient.id for patient in cohort.patients if patient.distance_mm is None]
    if 0 < len(ids_without_distance) < len(cohort.patients):
        reason = (
            f"{len(ids_without_distance)} patients, such as {ids_without_distance[0]}, "
            "have no distance from a baseline tumour."
        )
        patients = [replace(patient, distance_mm=None) for patient in cohort.patients]
        return replace(cohort, patients=patients, left_out=cohort.left_out | {"distance_mm": reason})
    return cohort


def _load_project(
    eligibility: Eligibility,
    selection: Selection,
    progress: Progress,
    workers: Workers,
    check_size: Callable[[int], object],
) -> Cohort:
    synthetic = is_synthetic_cohort(candidate.patient for candidate in eligibility.candidates)
    left_out = dict(eligibility.left_out)
    required = _get_required_features(eligibility, selection, left_out)
    left_out |= {
        name: f"the patient lacks {', '.join(roles)}."
        for name, roles in eligibility.get_missing_roles(required).items()
    }
    eligible = [candidate for candidate in eligibility.candidates if candidate.patient.id not in left_out]
    _check_not_empty(eligible, eligibility, left_out)
    check_size(len(eligible))

    def sample_candidates(
        candidates: Sequence[Candidate], names: Sequence[str], narrowed: bool = False
    ) -> list[PatientSample]:
        features = list(map(parse_feature, names))
        tasks = [
            (candidate.patient.folder, sample_patient, candidate, features, selection.header_only, narrowed)
            for candidate in candidates
        ]
        results: list[PatientSample | Exclusion] = workers.map(
            run_or_exclude, tasks, progress, "Registering and sampling the patients"
        )
        samples, excluded = split_exclusions(results)
        left_out.update(excluded)
        return samples

    possible_features = (
        required if selection.features else Eligibility(eligible, {}).get_features_for_maps(required)
    )
    samples = sample_candidates(eligible, possible_features)
    _check_not_empty(samples, eligibility, left_out)
    names = (
        required
        if selection.features
        else _select_common_features(possible_features, samples, selection.paper, left_out)
    )
    if (maps := _get_map_roles(names)) != _get_map_roles(possible_features):
        # A dropped map may have determined the grid or the region.
        resample_ids = {sample.voxels.id for sample in samples if not sample.is_valid_for(maps)}
        valid_samples = [sample for sample in samples if sample.voxels.id not in resample_ids]
        samples = valid_samples + sample_candidates(
            [candidate for candidate in eligible if candidate.patient.id in resample_ids],
            names,
            narrowed=True,
        )
        samples.sort(key=lambda sample: get_natural_sort_key(sample.voxels.id))
    patients, notes = [], dict[str, list[str]]()
    for sample in samples:
        if missing_names := [name for name in names if name in sample.missing]:
            left_out[sample.voxels.id] = (
                f"{missing_names[0]} is missing, since {sample.missing[missing_names[0]]}"
            )
            continue
        columns = [sample.names.index(name) for name in names]
        patients.append(replace(sample.voxels, values=sample.voxels.values.take(columns, axis=1)))
        for note in get_messages(sample.diagnostics):
            notes.setdefault(note, []).append(sample.voxels.id)
    _check_not_empty(patients, eligibility, left_out)
    for patient_id, diagnostic in find_duplicates(
        {sample.id: sample.fingerprint for sample in patients}
    ).items():
        notes.setdefault(diagnostic.message, []).append(patient_id)
    grid = get_image_role(samples[0].grid_of).title
    return Cohort(
        names,
        patients,
        synthetic,
        left_out,
        notes,
        grid,
        {sample.voxels.id: sample.example_slice for sample in samples},
    )


def _get_map_roles(features: Sequence[str]) -> set[str]:
    return {role for name in features for role in parse_feature(name).maps}


def _get_required_features(
    eligibility: Eligibility, selection: Selection, left_out: dict[str, str]
) -> list[str]:
    """Return the features or maps that every included patient must have. Adds to `left_out`."""
    if requested := selection.features or selection.maps:
        return list(dict.fromkeys(parse_feature(name).name for name in requested))
    maps, coverage, patient_count = (
        eligibility.get_common_maps(),
        eligibility.count_maps(),
        len(eligibility.candidates),
    )
    if patient_count and not maps:
        raise InputError("the patients have no map in common. Specify the features.")
    for role in coverage:
        if not is_common(coverage[role], patient_count):
            left_out[role] = f"only {coverage[role]} of {patient_count} patients have this map."
    table_1_maps = [role for role in maps if any(parse_feature(name).role == role for name in TABLE_1)]
    if selection.paper and table_1_maps:
        left_out |= {
            role: "the map is not in the paper's Table 1." for role in maps if role not in table_1_maps
        }
        return table_1_maps
    return maps


def _select_common_features(
    possible_features: Sequence[str], samples: Sequence[PatientSample], paper: bool, left_out: dict[str, str]
) -> list[str]:
    """Return the Table 1 features that most samples have, then each other map as one feature."""
    missing_counts = Counter(name for sample in samples for name in sample.missing)
    common = [
        name for name in possible_features if is_common(len(samples) - missing_counts[name], len(samples))
    ]
    table_1_features = [name for name in common if name in TABLE_1]
    covered_roles = {parse_feature(name).role for name in table_1_features}
    for name in possible_features:
        if name not in common and name not in covered_roles:
            example = next(sample for sample in samples if name in sample.missing)
            left_out[name] = (
                f"{missing_counts[name]} of {len(samples)} patients lack it. "
                f"In {example.voxels.id}, {example.missing[name]}"
            )
    if not common:
        raise InputError(
            f"no feature can be used. For example, {possible_features[-1]}: {left_out[possible_features[-1]]}"
        )
    others = [name for name in common if name not in TABLE_1 and name not in covered_roles]
    if paper and table_1_features:
        left_out |= dict.fromkeys(others, "no Table 1 feature of this map can be computed.")
        return table_1_features
    return table_1_features + others


def _check_not_empty(included: Sequence[object], eligibility: Eligibility, left_out: dict[str, str]) -> None:
    if not included:
        patient = next(
            iter([*(candidate.patient.id for candidate in eligibility.candidates), *eligibility.left_out]),
            None,
        )
        example = f"For example, {patient}: {left_out[patient]}" if patient else "The selection is empty."
        raise InputError(f"no patient can be used. {example}")


def _load_table(path: Path, selection: Selection) -> Cohort:
    requested = selection.features or selection.maps
    table = read_table(path, ("patient", "label"))
    columns = {table.headings[key]: key for key in table.cells if key not in _RESERVED_COLUMNS}
    left_out = {}
    if requested is None:
        left_out = {
            name: "the column is not numeric." for name, key in columns.items() if table.is_free_text(key)
        }
        features = [name for name in columns if name not in left_out]
    else:
        features = list(
            dict.fromkeys(table.headings.get(normalise_heading(name), name) for name in requested)
        )
    if not features:
        raise InputError("the table has no numeric column besides patient and label. Add one per feature.")
    if unknown := [name for name in features if name not in columns]:
        raise InputError(f"the table has no feature column {unknown[0]}. Choose from {', '.join(columns)}.")
    positive = parse_booleans(table, "label", required=True).to_numpy(bool)
    values = np.stack([table.parse_numbers(columns[name]) for name in features], axis=1)
    if out_of_range := [
        name for name, size in zip(features, np.abs(values).max(axis=0), strict=True) if size > _MAX_VALUE
    ]:
        raise InputError(f"{out_of_range[0]} has values beyond {_MAX_VALUE:g}. Correct or rescale them.")
    ids = table.get_names("patient")
    rows = ids.groupby(ids).indices
    check_distinct_ids(list(rows))
    if unknown := [name for name in selection.patients or () if name not in rows]:
        raise InputError(f"the table has no patient {unknown[0]}. Check the ID.")
    distance_mm = table.parse_numbers("distance_mm", required=False) if "distance_mm" in table.cells else None
    patients = [
        PatientVoxels(
            name,
            values[rows[name]],
            positive[rows[name]],
            None
            if distance_mm is None or np.isnan(distance_mm[rows[name]]).any()
            else distance_mm[rows[name]],
            _get_site(table, name, rows[name]),
        )
        for name in sorted(set(selection.patients or rows), key=get_natural_sort_key)
    ]
    return Cohort(features, patients, is_synthetic_table(table), left_out)


def _get_site(table: Table, patient: str, rows: np.ndarray) -> str:
    sites = (
        set(get_site_spellings(table.cells["site"].iloc[rows].unique()).values()) - {""}
        if "site" in table.cells
        else set()
    )
    if len(sites) > 1:
        raise InputError(f"the patient {patient} has {len(sites)} sites. Give each patient one.")
    return "".join(sites)


def write_voxels(path: Path, cohort: Cohort) -> None:
    """Write one row per voxel: patient, label, the features, then the reserved columns that are known."""
    patients = cohort.patients
    table = pd.DataFrame(np.vstack([patient.values for patient in patients]), columns=cohort.features)
    sizes = [len(patient.values) for patient in patients]
    table.insert(0, "patient", np.repeat([patient.id for patient in patients], sizes))
    table.insert(1, "label", np.hstack([patient.positive for patient in patients]).astype(int))
    if distances_mm := [patient.distance_mm for patient in patients if patient.distance_mm is not None]:
        table["distance_mm"] = np.hstack(distances_mm)
    if any(patient.site for patient in patients):
        table["site"] = np.repeat([patient.site for patient in patients], sizes)
    if cohort.synthetic:
        table["synthetic"] = 1
    write_table(path, table)
