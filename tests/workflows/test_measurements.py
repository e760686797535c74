from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gbmviewer.core.alignment import IDENTITY_ALIGNMENT
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.visit import Drawings
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import MANIFEST, Patient
from gbmviewer.workflows.measurements import export_measurements
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    TUMOUR,
    add_patient,
    add_visit,
    create_maps,
    create_roi,
)


@pytest.fixture
def project(tmp_path):
    patient = add_patient(tmp_path / "project" / "007", later=Mask.empty(GRID))
    add_visit(patient.folder, rois=[create_roi(TUMOUR | GROWTH, name="=cmd()")], reader="second")
    with patient.commit() as transaction:
        transaction.record.clinical = {"Age": "61", "Value": "@x", "Code": "01"}
        transaction.visit("baseline").drawings["first"] = Drawings((((0, 0, 0), (3, 4, 0)),))
    add_patient(tmp_path / "project" / "P2", later=None)
    return tmp_path / "project"


def test_each_value_has_one_row(project, tmp_path):
    rows, skipped = export_measurements(project, tmp_path / "all.csv")
    table = pd.read_csv(tmp_path / "all.csv", dtype={"patient": str}, keep_default_na=False)
    keys = ["patient", "visit", "reader", "label", "lesion", "image", "measure"]
    assert len(table) == rows and not skipped and not table.duplicated(keys).any()

    def get_values(measure, patient="007", visit="baseline", reader="first"):
        selected = table[(table[[*keys[:3], "measure"]] == [patient, visit, reader, measure]).all(axis=1)]
        return selected[["value", "unit"]].to_numpy().tolist()

    assert get_values("volume") == [[pytest.approx(TUMOUR.count * 0.012), "ml"]]
    assert get_values("median") == [
        [pytest.approx(np.median(create_maps()["adc"][TUMOUR.full()])), "10⁻⁶ mm²/s"]
    ]
    assert get_values("longest") == [[pytest.approx(10, abs=1), "mm"]] and get_values("length") == [[5, "mm"]]
    assert get_values("volume_difference", reader="both") == [[pytest.approx(GROWTH.volume_ml), "ml"]]
    assert (
        get_values("volume", visit="followup") == [[0, "ml"]] and get_values("volume", "P2", "followup") == []
    )
    assert "'=cmd()" in set(table.label)


def test_a_workbook_has_numbers_and_text_but_no_formula(project, tmp_path):
    export_measurements(project, tmp_path / "all.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "all.xlsx").active
    assert not any(cell.data_type == "f" for row in sheet for cell in row)
    first = {heading.value: cell.value for heading, cell in zip(sheet[1], sheet[2], strict=True)}
    assert [first[name] for name in ("patient", "day", "Age", "clinical_Value", "Code")] == [
        "007",
        0,
        61,
        "@x",
        "01",
    ]


@pytest.mark.parametrize(
    "fault",
    [
        {"provenance": Provenance({"t1ce": "other"}, {}, {})},
        {
            "alignment": replace(
                IDENTITY_ALIGNMENT, status="failed", reference_hash=Volume(create_maps()["t1ce"], GRID).hash
            )
        },
    ],
)
def test_a_stale_or_misplaced_map_is_listed_and_not_measured(project, tmp_path, fault):
    with Patient.open(project / "P2").commit() as transaction:
        setattr(transaction.visit("baseline").get_image("adc"), *next(iter(fault.items())))
    assert list(export_measurements(project, tmp_path / "all.csv")[1]) == ["P2, baseline, ADC"]
    table = pd.read_csv(tmp_path / "all.csv", dtype={"patient": str})
    assert set(table.patient[table.image == "adc"]) == {"007"}


def test_damaged_patients_are_named(project, tmp_path):
    (project / "P2" / MANIFEST).write_text("{")
    assert list(export_measurements(project, tmp_path / "some.csv")[1]) == ["P2"]
    (project / "007" / MANIFEST).write_text("{")
    with pytest.raises(InputError, match="damaged"):
        export_measurements(project, tmp_path / "none.csv")
    assert not (tmp_path / "none.csv").exists()
