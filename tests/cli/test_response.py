import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from gbmviewer.analysis.response.histogram import CHANGE_TITLES
from gbmviewer.core.mask import Mask
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.response.longitudinal import store_timeline
from gbmviewer.workflows.response.model import ResponseModel
from tests.support.enhancement_projects import GRID, save_nifti
from tests.support.phantoms import AXIS_ORDERS
from tests.support.real_data import DATA, needs_data
from tests.support.response_projects import (
    add_treated_patient,
    create_adc_values,
    create_feature_table,
    create_tumour_mask,
    store_identity_transforms,
)

FAST_OPTIONS = "--folds 3 --repeats 1 --permutations 9 --workers 0"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """P0-P5 respond: the tumour vanishes, shrinks, or grows by exactly 50%. Their lower peak rises."""
    directory = tmp_path_factory.mktemp("study")
    for number, depth in enumerate((0, 2, 3, 4, 5, 6, 7, 7, 8, 8, 9, 9)):
        add_treated_patient(directory / f"P{number}", number, depth, 1150 if depth <= 6 else 900)
    add_treated_patient(directory / "empty", 20, 4, early=Mask.empty(GRID))
    add_treated_patient(directory / "drafted", 21, 0, status="draft")
    damaged = add_treated_patient(directory / "damaged", 22, 4)
    (damaged.folder / damaged.get_visit("early").get_image("adc").file).write_bytes(b"no image")
    store_identity_transforms(directory / "P1")
    return directory


def test_features_do_not_depend_on_the_unit_or_the_axis_order(cli):
    values, mask = (
        create_adc_values(np.random.default_rng(0)),
        save_nifti(Path("mask.nii.gz"), create_tumour_mask().full()),
    )
    expected = cli.run_json("roi measure --adc", save_nifti(Path("map.nii.gz"), values), mask)["adc"]
    assert list(expected) == list(CHANGE_TITLES)[:14]
    assert (expected["lpm"], expected["hpm"], expected["lpp"]) == pytest.approx((900, 1600, 0.6), rel=0.1)
    for order, unit in zip(AXIS_ORDERS[5::17], (1e-6, 1e-3, 1e-12), strict=True):
        nib.save(
            nib.load(save_nifti(Path("map.nii.gz"), values * np.float32(unit))).as_reoriented(order), "b.nii"
        )
        assert cli.run_json("roi measure --adc b.nii", mask)["adc"] == pytest.approx(expected, rel=1e-4)
    assert "is empty" in cli.run_expecting_error(
        "roi measure --adc b.nii", save_nifti(mask, create_tumour_mask(0).full())
    )


@needs_data
def test_a_real_tumour_gives_the_converged_mixture(cli):
    case = DATA / "tumours" / "UCSF-PDGM-0004"
    results = cli.run_json("roi measure --label 4", case / "seg.nii.gz", "--adc", case / "adc.nii.gz")["adc"]
    values = nib.load(case / "adc.nii.gz").get_fdata()[nib.load(case / "seg.nii.gz").get_fdata() == 4]
    assert results["mean"] == pytest.approx(1e6 * values.mean())
    assert (results["lpm"], results["hpm"], 100 * results["lpp"]) == pytest.approx((1039, 1291, 59), abs=0.6)


def test_a_cohort_is_labelled_by_volume_and_unusable_patients_are_excluded(cli, project):
    metrics = cli.run_json("response features --workers 0 -o table.csv", project)
    assert metrics["left_out"] == ["damaged", "drafted", "empty"] and str(project) not in cli.err
    assert "early is empty" in cli.err and "is a draft" in cli.err
    table = pd.read_csv("table.csv")
    assert list(table) == ["patient", "response", *CHANGE_TITLES]
    assert table["response"].tolist() == [1] * 6 + [0] * 6
    assert table["lpm"].tolist() == pytest.approx([250 / 900] * 6 + [0] * 6, abs=0.03)
    assert (
        cli.run_json("response features --workers 0 -o table.csv --labels rano-volume", project)["responders"]
        == 5
    )


def test_clinical_labels_take_precedence_and_the_outcome_visit_changes_no_feature(cli, tmp_path):
    for name, depth in (("A", 0), ("B", 9), ("C", 9)):
        with add_treated_patient(tmp_path / "study" / name, 0, depth).commit() as transaction:
            transaction.record.response = {"A": 0, "B": 1}.get(name)
    assert cli.run_json("response features study --workers 0 -o table.csv")["left_out"] == ["C"]
    first, second = pd.read_csv("table.csv").to_numpy()
    assert (first[1], second[1]) == (0, 1) and first[2:].tolist() == second[2:].tolist()


def test_train_predict_and_report(cli, project):
    metrics = cli.run_json(f"response train {FAST_OPTIONS} -o out", project)
    assert metrics["classifiers"]["logistic"]["az"] > 0.9 and metrics["classifiers"]["majority"]["az"] == 0.5
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Table 3.", "Table 5.", "Table 6.", "is a draft", "Waterfall"))
    assert pd.read_csv("out/waterfall.csv")["volume_change_percent"].tolist()[:2] == [-100, -50]
    for name, lower, responds in (("up", 1150, True), ("flat", 900, False)):
        add_treated_patient(Path(name), 50, 4, lower)
        assert (cli.run_json("response predict", metrics["model"], name)["probability"] > 0.5) == responds
        assert "trained on this" not in cli.err
    cli("response predict out", shutil.copytree(project / "P1", "renamed"))
    assert "trained on this patient" in cli.err
    assert "is empty" in cli.run_expecting_error("response predict out", project / "empty")
    cli("response report --model out -o page.html", project / "P1")
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 2 and "probability of response" in page and "-50.0%" in page


def test_a_model_inherits_its_tables_method_and_overwrites_no_other_file(cli, project):
    cli("response features --paper --workers 0 -o sites.csv", project)
    assert "sites.csv: the report would replace this file" in cli.run_expecting_error(
        f"response train sites.csv {FAST_OPTIONS} -o ."
    )
    cli(f"response train sites.csv {FAST_OPTIONS} -o out")
    assert ResponseModel.load("out").card.paper


def test_one_patients_response_and_adc(cli, project):
    results = cli.run_json("response assess --baseline early", project / "P1")["assessments"]["volume"]
    assert [(assessment["visit"], assessment["from_baseline"]) for assessment in results] == [
        ("early", None),
        ("outcome", -0.5),
    ]
    assert "no visit named" in cli.run_expecting_error("response assess --baseline other", project / "P1")
    metrics = cli.run_json("response adc -o map.nii.gz", project / "P1")
    assert metrics["after"]["lpm"] == pytest.approx(1150, abs=20) and metrics["lower_peak_below_cut"]
    assert np.mean(nib.load("map.nii.gz").get_fdata() == 1) == metrics["fdm"]["rose"] > 0
    image = next((project / "P1").glob("*.nii.gz"))
    assert "also an input" in cli.run_expecting_error("response adc -o", image, project / "P1")
    assert "with itself" in cli.run_expecting_error("response adc --before early", project / "P1")
    cli("measurements -o tidy.csv", project)
    tidy = pd.read_csv("tidy.csv").set_index(["patient", "visit", "measure"]).sort_index()["value"]
    assert tidy["P1", "early", "adc_lpm"].item() == pytest.approx(metrics["after"]["lpm"])


def test_the_baseline_and_the_end_of_radiotherapy_are_stored(cli, project):
    directory = shutil.copytree(project / "P1", "kept")
    for stored, starts in (((None, 10), "early"), (("outcome", 10), "outcome"), ((None, None), "baseline")):
        store_timeline(directory, *stored)
        with Patient.open(directory).commit() as transaction:
            transaction.shift_days(100 if starts == "early" else 0)
        assert cli.run_json("response assess kept")["assessments"]["rano"][0]["visit"] == starts


def test_the_papers_settings_on_a_table_with_more_columns(cli, project):
    table = create_feature_table(signal=4).assign(
        Age=np.arange(40), site=["<b>a", "b", "<b>a", "B"] * 10, synthetic=1, remark="ok"
    )
    table.loc[0, "sd"] = np.nan
    table.to_csv("table.csv", sep=";", decimal=",", index=False)
    metrics = cli.run_json("response train table.csv --paper --model forest --folds 4 -o out --workers 0")
    parallel_metrics = cli.run_json(
        "response train table.csv --paper --model forest --folds 4 -o out --workers 2"
    )
    assert parallel_metrics == metrics
    assert metrics["features"] == [*CHANGE_TITLES, "Age"] and metrics["left_out"] == ["remark", "P0"]
    included, results = table[1:], metrics["classifiers"]
    assert results["mean_adc"]["accuracy"] == pytest.approx(
        np.mean((included["mean"] > 0) == included["response"])
    )
    assert results["adaboost"]["az"] > 0.9 > 0.75 > results["adaboost_no_mixture"]["az"]
    assert metrics["leave_one_site_out"]["az"] > 0.8
    assert pd.read_csv("out/sites.csv")["Patients"].tolist() == [19, 20, 39]
    assert "<b>a" not in Path("out/report.html").read_text(encoding="utf-8")
    values = included[metrics["features"]].to_numpy()
    forest = RandomForestClassifier(10, criterion="entropy", max_features=5, random_state=0)
    expected = forest.fit(values, included["response"]).predict_proba(values)[:, 1]
    assert ResponseModel.load("out").classifier.predict_scores(values) == pytest.approx(expected)
    assert "synthetic" in cli.run_expecting_error("response predict out", project / "P1")
    with Patient.open(shutil.copytree(project / "P1", "new")).commit() as transaction:
        transaction.record.synthetic = True
    assert "no value for Age" in cli.run_expecting_error("response predict out new")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(response=1), "one class only"),
        (lambda table: table[:9], "9 patients are fewer than the 10 folds"),
        (lambda table: table.assign(response=[1, 1] + [0] * 38), "Each class needs 3"),
        (lambda table: table.assign(response=2), "line 2: the response '2'"),
        (lambda table: table.assign(patient="A"), "line 3: the patient A has a second row"),
        (lambda table: table[["patient", "response"]].assign(emd=1), "no feature differs"),
    ],
)
def test_an_unusable_training_table_gives_its_cause(cli, change, message):
    change(create_feature_table()).to_csv("table.csv", index=False)
    error_message = cli.run_expecting_error("response train table.csv -o out --workers 0")
    assert "table.csv" in error_message and message in error_message
