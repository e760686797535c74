"""One patient's labelled voxels, and the moments of several patients' voxels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class PatientVoxels:
    """(voxels, features) values, and which voxels are positive."""

    id: str
    values: np.ndarray
    positive: np.ndarray
    distance_mm: np.ndarray | None = None
    """The distance from the tumour at baseline, if there is a contour."""
    site: str = ""
    fingerprint: str = ""
    """Identifies the images, when the voxels came from images."""

    @property
    def has_both_classes(self) -> bool:
        return bool(self.positive.any() and not self.positive.all())

    def select_rows(self, selection: np.ndarray) -> PatientVoxels:
        distance_mm = None if self.distance_mm is None else self.distance_mm[selection]
        return replace(
            self, values=self.values[selection], positive=self.positive[selection], distance_mm=distance_mm
        )

    def subsample(self, max_count: int | None, seed: int) -> PatientVoxels:
        """Return at most `max_count` random voxels per class. Class-wise metrics stay unbiased."""
        classes = [np.flatnonzero(self.positive == label) for label in (False, True)]
        if max_count is None or max(map(len, classes)) <= max_count:
            return self
        rng = np.random.default_rng(seed)
        return self.select_rows(np.sort(np.hstack([rng.permutation(rows)[:max_count] for rows in classes])))


@dataclass(frozen=True, eq=False)
class Moments:
    """By (patient, class): the voxel count, and each feature's mean and variance, or 0 if it has none."""

    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def from_patients(cls, patients: Sequence[PatientVoxels]) -> Moments:
        counts = np.zeros((len(patients), 2), np.int64)
        means, variances = np.zeros((2, len(patients), 2, patients[0].values.shape[1]))
        for index, patient in enumerate(patients):
            for label in (0, 1):
                if len(values := patient.values[patient.positive == label]):
                    counts[index, label] = len(values)
                    means[index, label] = values.mean(axis=0, dtype=float)
                    variances[index, label] = values.var(axis=0, dtype=float)
        return cls(counts, means, variances)

    def __getitem__(self, index: np.ndarray | tuple[slice, int]) -> Moments:
        return Moments(self.counts[index], self.means[index], self.variances[index])

    def compute_pooled_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's mean and standard deviation over all these voxels."""
        means, variances = (moment.reshape(self.counts.size, -1) for moment in (self.means, self.variances))
        mean = np.average(means, axis=0, weights=self.counts.ravel())
        return mean, np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=self.counts.ravel()))

    def find_constant_features(self) -> np.ndarray:
        """Return which features have one value in every voxel."""
        mean, sd = self.compute_pooled_moments()
        return sd <= 1e-9 * np.abs(mean)

    def compute_scales(self) -> np.ndarray:
        """Return each feature's pooled SD, or 1 for a constant one, which cannot change the neighbours."""
        return np.where(self.find_constant_features(), 1, self.compute_pooled_moments()[1])
