import inspect
import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import gbmviewer as gbm
from tests.support.enhancement_projects import make_project

MANUAL = Path(__file__).parents[1] / "docs" / "api.md"


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)),
        namespace,
    )
    assert namespace["agreement"].dice > 0.7 and "lacks fa" in namespace["problem"]
    assert gbm.read_mask(Path("tumour.seg.nrrd")).count == namespace["tumour"].count
    assert "dice" in set(pd.read_csv("measurements.csv").measure)
    assert namespace["training"].model.card.held_out == ["synthetic-01"]
    assert np.nanmax(nib.load("prediction.nii.gz").get_fdata()) > 0.5


@pytest.mark.parametrize("name", gbm.__all__)
def test_every_public_name_has_a_numpydoc_docstring(name):
    value = getattr(gbm, name)
    docstring = inspect.cleandoc(value.__doc__)
    sections = dict(re.findall(r"^(\w+)\n-+\n(.*?)(?=^\w+\n-+$|\Z)", docstring, re.MULTILINE | re.DOTALL))
    if inspect.isclass(value):
        assert issubclass(value, Exception) or sections.keys() & {"Parameters", "Attributes"}
        return
    entries = re.findall(r"^\w[^:\n]*", sections["Parameters"], re.MULTILINE)
    signature = inspect.signature(value)
    assert set(re.findall(r"\w+", " ".join(entries))) == set(signature.parameters)
    assert "Returns" in sections or signature.return_annotation in (None, "None")


def test_projects_and_models_accept_string_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(tmp_path / "study", 2).parent)
    gbm.train_enhancement("study", "model", gbm.TrainingParameters(generations=0, workers=0))
    assert gbm.predict_enhancement(gbm.EnhancementModel.load("model"), gbm.Patient.open("study/P1")).notes
    assert len(gbm.worklist("study")) == len(gbm.export_project_rois("study", "rois").files) == 4
    assert gbm.export_measurements("study", "all.csv")[0] == len(pd.read_csv("all.csv"))
    assert gbm.read_rois("rois/P1_baseline.nii.gz").rois[0].name == "Tumour"
