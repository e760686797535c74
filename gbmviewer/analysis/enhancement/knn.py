"""The weighted k-nearest-neighbour classifier on two mean points per patient."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gbmviewer.analysis.enhancement.voxels import Moments
from gbmviewer.analysis.voxelwise import iterate_blocks
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress

_BLOCKS_PER_BATCH = 16


def apply_softsign(margin: np.ndarray) -> np.ndarray:
    """Map `margin` to (0, 1), with 0.5 at zero. It saturates slowly, so float32 preserves the order."""
    return 0.5 + margin / (1 + np.abs(margin)) / 2


@dataclass(frozen=True, eq=False)
class Knn:
    """`weights` apply to features that were divided by `spread`; centring would not change a distance."""

    points: np.ndarray
    positive: np.ndarray
    weights: np.ndarray
    spread: np.ndarray
    k: int
    graded: bool = False
    """Whether a score is the vote's distance margin instead of the fraction of positive neighbours.

    Both classify the same voxels as positive. The fraction has only k + 1 levels, so it ranks poorly.
    """

    @classmethod
    def from_moments(
        cls, moments: Moments, weights: np.ndarray, spread: np.ndarray, k: int, graded: bool = False
    ) -> Knn:
        """Use each patient's mean positive and mean negative voxel as training points."""
        present = moments.counts > 0
        return cls(moments.means[present], np.nonzero(present)[1] == 1, weights, spread, k, graded)

    def predict_scores(
        self, values: np.ndarray, distance_mm: np.ndarray | None = None, progress: Progress = ignore_progress
    ) -> np.ndarray:
        """Return scores above 0.5 where most of the k nearest points are positive, in `values`' precision."""
        from gbmviewer.analysis.enhancement import kernel

        centre, weights = self.points.mean(axis=0), self.weights / self.spread
        weights = weights / weights.max()
        knn_arguments = (self.points - centre, self.positive, weights, self.k)
        margin_scale = self._compute_margin_scale(weights) if self.graded else 0
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        packed = kernel.allocate_aligned_blocks((_BLOCKS_PER_BATCH, len(centre)), dtype)
        scratch = kernel.allocate_aligned_blocks((2, len(self.points)), dtype)
        votes = kernel.allocate_aligned_blocks((_BLOCKS_PER_BATCH,), np.float64)
        scores = np.empty(len(values))
        for block in iterate_blocks(len(values), votes.size, progress, "Classifying voxels"):
            rows = np.ascontiguousarray(values[block])
            kernel.pack_blocks(rows, np.flatnonzero(weights), centre, packed)
            kernel.count_votes(
                packed[: -(-len(rows) // kernel.BLOCK_SIZE)], *knn_arguments, margin_scale > 0, scratch, votes
            )
            block_votes = votes.ravel()[: len(rows)]
            scores[block] = (
                apply_softsign(block_votes / margin_scale) if margin_scale else block_votes / self.k
            )
        return scores

    def _compute_margin_scale(self, weights: np.ndarray) -> float:
        """Return the mean squared distance between the classes' points; 0 if a class cannot win a vote."""
        positives, negatives = (self.points[self.positive == label] * weights for label in (True, False))
        if self.k // 2 >= min(len(positives), len(negatives)):
            return 0
        mean_difference = positives.mean(axis=0) - negatives.mean(axis=0)
        return float((mean_difference**2 + positives.var(axis=0) + negatives.var(axis=0)).sum())

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], feature_count: int) -> Knn:
        point_count = np.size(arrays.get("positive", ()))
        shapes = {
            "points": (point_count, feature_count),
            "positive": (point_count,),
            "weights": (feature_count,),
            "k": (),
        }
        if not (
            all(name in arrays and arrays[name].shape == shape for name, shape in shapes.items())
            and np.shape(arrays.get("spread", 0)) == (feature_count,)
            and arrays["spread"].min() > 0
            and arrays["weights"].min() >= 0 < arrays["weights"].max()
            and arrays["k"] % 2 == 1
            and 0 < arrays["k"] <= point_count
        ):
            raise InputError(
                f"the k-NN's arrays do not fit its card of {feature_count} features. Train the model again."
            )
        points, weights, spread = (arrays[name].astype(float) for name in ("points", "weights", "spread"))
        graded = bool(np.any(arrays.get("graded", False)))
        return cls(points, arrays["positive"].astype(bool), weights, spread, int(arrays["k"]), graded)
