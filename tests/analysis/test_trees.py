from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

from gbmviewer.analysis.trees import TreeEnsemble
from gbmviewer.core.errors import InputError

VALUES = np.random.default_rng(0).normal(size=(400, 5))
POSITIVE = VALUES[:200, 0] * VALUES[:200, 1] > 0.3


@pytest.mark.parametrize(
    ("classifier_type", "convert"),
    [
        (RandomForestClassifier, TreeEnsemble.from_forest),
        (GradientBoostingClassifier, TreeEnsemble.from_boosting),
    ],
)
def test_array_trees_match_scikit_learn(classifier_type, convert):
    fitted = classifier_type(n_estimators=12, random_state=0).fit(VALUES[:200], POSITIVE)
    trees = TreeEnsemble.from_arrays(convert(fitted).to_arrays(), 5)
    np.testing.assert_allclose(trees.predict_scores(VALUES), fitted.predict_proba(VALUES)[:, 1], atol=1e-12)


def test_cyclic_or_out_of_range_trees_are_rejected():
    trees = TreeEnsemble.from_forest(RandomForestClassifier(2, random_state=0).fit(VALUES[:200], POSITIVE))
    for change in ({"left": trees.left * 0}, {"feature": trees.feature + 5}, {"value": trees.value[1:]}):
        with pytest.raises(InputError, match="damaged"):
            TreeEnsemble.from_arrays(replace(trees, **change).to_arrays(), 5)
