"""Training parameters, and the resulting split of the patients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gbmviewer.analysis.enhancement.cost import MIN_PATIENTS, check_cohort
from gbmviewer.analysis.enhancement.model_selection import FOLD_COUNT
from gbmviewer.analysis.enhancement.search import SearchSettings
from gbmviewer.analysis.enhancement.voxels import PatientVoxels
from gbmviewer.analysis.validation.folds import Fold, create_patient_folds, create_site_folds
from gbmviewer.core.errors import InputError
from gbmviewer.workflows.enhancement.cohort import Selection
from gbmviewer.workflows.enhancement.model import KINDS, Kind

Scheme = Literal["nested", "sites"]

DEFAULT_RESTARTS = 5
_TEST_FRACTION = 0.4
_LIMITS = {
    "bits": (1, 4),
    "generations": (0, 20_000),
    "restarts": (1, 100),
    "preset": (1, 4),
    "workers": (0, 61),  # Windows allows no more
    "seed": (0, 2**63),
}


@dataclass(frozen=True, kw_only=True)
class TrainingParameters(Selection):
    """The parameters of `train_enhancement`.

    Parameters
    ----------
    patients, maps, features : sequence of str, optional
        Patient IDs, and either map roles or exact feature names. By default all eligible patients, and the
        maps that three in four of them have.
    paper : bool
        Follow the paper exactly: one search without early stopping, on all voxels, unstandardised.
    header_only : bool
        Treat images and visits as registered.
    bits : int
        Bits per weight, 1 to 4.
    generations : int
        The maximum. 0 keeps all weights 1.
    restarts : int, optional
        The number of searches: 5 by default, or 1 with `paper`.
    compare_bits : bool
        Also search at the other bit depths.
    preset : int, optional
        Skip the search, and use the paper's features and weights at this bit depth, unstandardised.
    model : {"knn", "boosting", "distance", "cni"}
        The classifier to save.
    holdout : int, optional
        The size of the test set; by default about 40% of the patients.
    hold_out_first : sequence of str
        IDs that enter the test set before any is drawn at random.
    validate : sequence of {"nested", "sites"}
        Cross-validate the whole training, on random folds or leaving out one site at a time.
    seed : int
    workers : int, optional
        Processes: one per core by default, or 0 for this process. The result is the same.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers must see the source and the output.
    """

    bits: int = 1
    generations: int = 1000
    restarts: int | None = None
    compare_bits: bool = False
    preset: int | None = None
    model: Kind = "knn"
    holdout: int | None = None
    hold_out_first: Sequence[str] = ()
    validate: Sequence[Scheme] = ()
    seed: int = 0
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"{name} must be from {low} to {high:,}, not {value}.")
        for name, values, allowed in (
            ("model", [self.model], KINDS),
            ("validate", self.validate, ("nested", "sites")),
        ):
            if unknown := [value for value in values if value not in allowed]:
                raise InputError(f"{name} cannot be '{unknown[0]}'. Choose from {', '.join(allowed)}.")
        if self.preset and (self.features or self.maps):
            raise InputError("preset defines its own features, so features and maps must be omitted.")

    @property
    def search(self) -> SearchSettings:
        restarts = self.restarts or (1 if self.paper else DEFAULT_RESTARTS)
        return SearchSettings(
            bits=self.bits, generations=self.generations, restarts=restarts, paper=self.paper, seed=self.seed
        )

    def get_test_count(self, patient_count: int) -> int:
        if patient_count < MIN_PATIENTS:
            raise InputError(
                f"Leaving one patient out needs {MIN_PATIENTS} patients, and only {patient_count} "
                "can be used. Add more."
            )
        max_count = patient_count - MIN_PATIENTS
        test_count = (
            min(round(_TEST_FRACTION * patient_count), max_count) if self.holdout is None else self.holdout
        )
        if not 0 <= test_count <= max_count:
            raise InputError(
                f"{test_count} of {patient_count} patients cannot be held out. Choose from 0 to {max_count}."
            )
        return test_count

    def split_patients(
        self, patients: Sequence[PatientVoxels]
    ) -> tuple[list[PatientVoxels], list[PatientVoxels]]:
        """Return the training and test sets, stratified by the presence of new enhancement."""
        check_cohort(patients)
        required = [patient for patient in patients if patient.id in self.hold_out_first]
        draw_count = max(0, self.get_test_count(len(patients)) - len(required))
        order = np.random.default_rng(self.seed).permutation(len(patients))
        others = [patients[index] for index in order if patients[index] not in required]
        check_cohort(others)
        with_both_classes = [patient for patient in others if patient.has_both_classes]
        quota = min(
            math.ceil(draw_count * len(with_both_classes) / len(others)),
            len(with_both_classes) - MIN_PATIENTS,
        )
        draw_order = (
            with_both_classes[:quota]
            + [patient for patient in others if patient not in with_both_classes]
            + with_both_classes[quota:]
        )
        test_set = required + draw_order[:draw_count]
        return [p for p in patients if p not in test_set], [p for p in patients if p in test_set]

    def create_outer_folds(self, patients: Sequence[PatientVoxels]) -> dict[Scheme, list[Fold]]:
        has_both_classes, folds = np.array([patient.has_both_classes for patient in patients]), {}
        for scheme in self.validate:
            folds[scheme] = (
                create_patient_folds(has_both_classes, min(FOLD_COUNT, len(patients)), self.seed)
                if scheme == "nested"
                else list(create_site_folds([patient.site for patient in patients]).values())
            )
            if any(has_both_classes[training].sum() < MIN_PATIENTS for training, _ in folds[scheme]):
                raise InputError(
                    f"validation by '{scheme}' leaves fewer than {MIN_PATIENTS} patients with new "
                    "enhancement to train on. Add patients, or omit it."
                )
        return folds
