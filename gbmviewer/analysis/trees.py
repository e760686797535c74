"""Forests and boosted trees as plain arrays, so that a saved model outlives scikit-learn's versions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.special import expit

from gbmviewer.core.errors import InputError

_NODES_PER_BATCH = 200_000


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """The nodes of all trees in one list. A row goes left where its `feature` is at most `threshold`.

    A leaf is its own child. The score is the sum of the leaves' `value`, or its logistic function.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray
    logistic: np.ndarray

    @classmethod
    def from_forest(cls, forest: Any) -> TreeEnsemble:
        """Convert a fitted two-class `RandomForestClassifier`."""
        trees = [estimator.tree_ for estimator in forest.estimators_]
        values = [tree.value[:, 0, 1] / tree.value[:, 0].sum(axis=1) / len(trees) for tree in trees]
        return cls._from_trees(trees, values, logistic=False)

    @classmethod
    def from_boosting(cls, boosting: Any) -> TreeEnsemble:
        """Convert a fitted two-class `GradientBoostingClassifier`."""
        trees = [estimator.tree_ for estimator in boosting.estimators_[:, 0]]
        values = [boosting.learning_rate * tree.value[:, 0, 0] for tree in trees]
        # The prior log-odds are the decision function minus the trees' sum, for any row.
        row = np.zeros((1, boosting.n_features_in_))
        values[0] += (
            boosting.decision_function(row)[0] - cls._from_trees(trees, values, False).predict_scores(row)[0]
        )
        return cls._from_trees(trees, values, logistic=True)

    @classmethod
    def _from_trees(cls, trees: Sequence[Any], values: Sequence[np.ndarray], logistic: bool) -> TreeEnsemble:
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        feature, threshold, left, right = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("feature", "threshold", "children_left", "children_right")
        )
        node_indices, offsets = np.arange(sum(sizes)), np.repeat(roots, sizes)
        left, right = (np.where(child < 0, node_indices, offsets + child) for child in (left, right))
        return cls(
            roots, np.maximum(feature, 0), threshold, left, right, np.concatenate(values), np.array(logistic)
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], feature_count: int) -> TreeEnsemble:
        """Load from a model file. Raise `InputError` for cycles or out-of-range node and feature indices."""
        names = [field.name for field in fields(cls)]
        if not (
            set(names) <= set(arrays)
            and (trees := cls(*map(arrays.__getitem__, names)))._is_valid(feature_count)
        ):
            raise InputError("the model's trees are damaged. Train the model again.")
        return trees

    def _is_valid(self, feature_count: int) -> bool:
        node_indices = np.arange(self.value.size)
        limits = ((self.roots, 0, node_indices.size), (self.feature, 0, feature_count))
        return (
            all(
                array.shape == node_indices.shape
                for array in (self.feature, self.threshold, self.left, self.right, self.value)
            )
            and (self.roots.ndim, self.logistic.ndim) == (1, 0)
            and self.roots.size > 0
            and bool(self.logistic or 0 <= self.value.min() <= self.value.max() * self.roots.size <= 1 + 1e-6)
            and all(
                array.dtype.kind == "i" and ((low <= array) & (array < high)).all()
                for array, low, high in (
                    *limits,
                    (self.left, node_indices, node_indices.size),
                    (self.right, node_indices, node_indices.size),
                )
            )
        )

    def predict_scores(self, values: np.ndarray) -> np.ndarray:
        """Return the positive class's probability for each row of `values`, as `predict_proba` does."""
        totals = np.empty(len(values))
        children = np.column_stack([self.left, self.right]).ravel()
        batch_size = max(1, _NODES_PER_BATCH // len(self.roots))
        for start in range(0, len(values), batch_size):
            rows = np.asarray(values[start : start + batch_size], np.float32)  # as scikit-learn compares them
            flat, offsets = rows.ravel(), np.arange(0, rows.size, rows.shape[1])[:, None]
            nodes, previous_nodes = np.tile(self.roots, (len(rows), 1)), None
            while previous_nodes is None or not np.array_equal(nodes, previous_nodes):
                goes_right = flat[offsets + self.feature[nodes]] > self.threshold[nodes]
                nodes, previous_nodes = children[2 * nodes + goes_right], nodes
            totals[start : start + batch_size] = self.value[nodes].sum(axis=1)
        return expit(totals) if self.logistic else totals
