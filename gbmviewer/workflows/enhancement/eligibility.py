"""Which patients and maps of a project are eligible for training, from the manifests alone."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gbmviewer.analysis.diffusion.scheme import GradientScheme
from gbmviewer.analysis.enhancement.feature_definitions import TABLE_1, can_be_feature, parse_feature
from gbmviewer.analysis.enhancement.features import MASK_INPUTS
from gbmviewer.core.errors import InputError
from gbmviewer.core.provenance import is_subtraction
from gbmviewer.core.roles import CUSTOM_MAP_PREFIX, IMAGE_ROLES, MASK_ROLES
from gbmviewer.io.manifest import ImageRecord, VisitRecord
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.cohorts import open_patients, run_or_exclude, split_exclusions
from gbmviewer.workflows.maps.series import get_index_roles
from gbmviewer.workflows.maps.visit import SOURCE_ROLES

# A map is used by default if this fraction of patients has it; the others are excluded.
_MIN_COMMON_FRACTION = 0.75


@dataclass(frozen=True)
class Candidate:
    """A patient with reviewed or imported contours, whose positive voxels are contoured at `label_visit`."""

    patient: Patient
    baseline: VisitRecord
    label_visit: str

    @cached_property
    def maps(self) -> list[str]:
        """The roles of the maps that are stored or can be computed."""
        images = [image for image in self.baseline.images if not is_subtraction(image.provenance)]
        roles = [image.role for image in images]
        for kind, source in SOURCE_ROLES.items():
            if source in roles:
                roles += [role for role, info in IMAGE_ROLES.items() if info.kind == kind]
        if (
            (dwi := self.baseline.get_image("dwi"))
            and not self.baseline.get_image("fa")
            and not _has_tensor(dwi)
        ):
            roles.remove("fa")
        return [role for role in dict.fromkeys([*roles, *get_index_roles(roles)]) if can_be_feature(role)]

    def get_missing_roles(self, features: Sequence[str]) -> list[str]:
        """Return the maps and masks that `features` require and the patient lacks."""
        definitions = [parse_feature(name) for name in features]
        missing_roles = [role for feature in definitions for role in feature.maps if role not in self.maps]
        if {"t1", "t1ce"}.isdisjoint(self.maps):
            if any(feature.needs_white_matter for feature in definitions) and not self.baseline.get_rois(
                "nawm"
            ):
                missing_roles.append("nawm")
            if any(feature.normalisation == "tissue" for feature in definitions):
                missing_roles.append("t1")
        return list(dict.fromkeys(missing_roles))


def _has_tensor(dwi: ImageRecord) -> bool:
    try:
        return GradientScheme.from_table(dwi.diffusion).has_tensor
    except InputError:
        return False


@dataclass(frozen=True)
class Eligibility:
    candidates: list[Candidate]
    left_out: dict[str, str]
    """The reason for each patient that cannot be used."""

    def count_maps(self) -> dict[str, int]:
        """Return the number of candidates that have, or can compute, each map."""
        counts = Counter(role for candidate in self.candidates for role in candidate.maps)
        return {role: counts[role] for role in [*IMAGE_ROLES, *sorted(counts)] if counts[role]}

    def get_common_maps(self) -> list[str]:
        """Return the maps that are used by default. These exclude custom maps that gbmviewer computed."""
        computed = {
            image.role
            for candidate in self.candidates
            for image in candidate.baseline.images
            if image.provenance and image.role.startswith(CUSTOM_MAP_PREFIX)
        }
        common = [role for role, count in self.count_maps().items() if is_common(count, len(self.candidates))]
        return [role for role in common if role not in computed and role != "noise"]

    def get_features_for_maps(self, maps: Sequence[str]) -> list[str]:
        """Return the Table 1 features of `maps` that most candidates could have, then the maps themselves."""
        possible = [
            name
            for name in TABLE_1
            if parse_feature(name).role in maps
            and is_common(
                sum(not candidate.get_missing_roles([name]) for candidate in self.candidates),
                len(self.candidates),
            )
        ]
        return list(dict.fromkeys([*possible, *maps]))

    def get_missing_roles(self, features: Sequence[str]) -> dict[str, list[str]]:
        """Return the roles that `features` require and a patient lacks, by patient ID."""
        return {
            candidate.patient.id: roles
            for candidate in self.candidates
            if (roles := candidate.get_missing_roles(features))
        }

    def select_patients(self, patients: Collection[str]) -> "Eligibility":
        if (
            unknown := set(patients)
            - {candidate.patient.id for candidate in self.candidates}
            - set(self.left_out)
        ):
            raise InputError(f"the project has no patient {min(unknown)}. Check the ID.")
        return Eligibility(
            [candidate for candidate in self.candidates if candidate.patient.id in patients],
            {name: reason for name, reason in self.left_out.items() if name in patients},
        )


def is_common(count: int, patient_count: int) -> bool:
    return count >= _MIN_COMMON_FRACTION * patient_count


def assess_eligibility(project: Path) -> Eligibility:
    patients, unreadable = open_patients(project)
    candidates, excluded = split_exclusions(
        run_or_exclude(patient.folder, _create_candidate, patient) for patient in patients
    )
    return Eligibility(candidates, unreadable | excluded)


def get_baseline_record(patient: Patient) -> VisitRecord:
    if baseline := patient.get_marked_visit("baseline"):
        return baseline
    raise InputError("no visit is marked baseline. Mark one in the worklist.")


def _create_candidate(patient: Patient) -> Candidate:
    baseline = get_baseline_record(patient)
    for role in (*MASK_INPUTS, "target"):
        _check_not_draft(baseline, role)
    if baseline.get_rois("target"):
        return Candidate(patient, baseline, baseline.name)
    followup = patient.get_marked_visit("followup")
    if followup is None:
        raise InputError("the patient has neither a follow-up visit nor a target mask.")
    for visit in (baseline, followup):
        if visit.get_status() == "none":
            raise InputError(f"the visit {visit.name} is not contoured.")
    _check_not_draft(followup, "enhancing")
    return Candidate(patient, baseline, followup.name)


def _check_not_draft(visit: VisitRecord, role: str) -> None:
    if visit.get_status(role) == "draft":
        raise InputError(f"{MASK_ROLES[role]} at the visit {visit.name} is a draft. Mark it reviewed.")
