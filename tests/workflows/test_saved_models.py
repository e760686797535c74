"""Models that the first release of each kind trained on synthetic patients, with that release's predictions.

Users hold such files, so never regenerate them.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from gbmviewer.workflows.enhancement.model import KINDS, EnhancementModel
from gbmviewer.workflows.enhancement.prediction import predict_enhancement
from gbmviewer.workflows.response.model import ResponseModel, predict_response
from tests.support.enhancement_projects import GROWTH, HEAD, TUMOUR, add_visit, create_maps, create_roi
from tests.support.response_projects import add_treated_patient

MODEL_DIRECTORY = Path(__file__).with_name("saved_models")


def add_baseline(directory, seed):
    """Add one map in arbitrary units, one normalised by white matter, and one used unscaled."""
    cni = np.random.default_rng([seed, 1]).normal(1.5 * GROWTH.full() + 0.2 * (seed % 3)).astype(np.float32)
    rois = [
        create_roi(TUMOUR),
        create_roi(HEAD, role="brain"),
        create_roi(HEAD - TUMOUR - GROWTH, role="nawm"),
    ]
    return add_visit(directory, "baseline", 0, create_maps(seed) | {"cni": cni}, rois)


def predict_enhancement_scores(name, directory):
    model = EnhancementModel.load(MODEL_DIRECTORY / f"{name}.gbmmodel")
    scores = predict_enhancement(model, add_baseline(directory, 99)).stored.data
    return [*scores[GROWTH.full()][::6].tolist(), *scores[(HEAD - TUMOUR - GROWTH).full()][::60].tolist()]


def predict_response_scores(name, directory):
    model = ResponseModel.load(MODEL_DIRECTORY / f"{name}.gbmmodel")
    patients = (add_treated_patient(directory / str(lower), 99, 4, lower) for lower in (900, 1000))
    return [predict_response(model, patient).probability for patient in patients]


MODELS = {f"enhancement-{kind}": predict_enhancement_scores for kind in (*KINDS, "knn-graded")} | {
    f"response-{kind}": predict_response_scores for kind in ("logistic", "forest", "paper")
}


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_reproduces_its_original_predictions(name, tmp_path):
    expected = json.loads((MODEL_DIRECTORY / "predictions.json").read_text())[name]
    assert np.ptp(expected) > 0.1
    assert MODELS[name](name, tmp_path / "P") == pytest.approx(expected, abs=1e-4)
