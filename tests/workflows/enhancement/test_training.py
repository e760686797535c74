import io
import json
import multiprocessing
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from gbmviewer.analysis.enhancement.feature_definitions import TABLE_1, get_preset_weights
from gbmviewer.core.errors import Cancelled, InputError, StorageError
from gbmviewer.core.mask import Mask
from gbmviewer.io.model_file import get_next_model_directory, list_project_models
from gbmviewer.io.patient import MANIFEST, Patient
from gbmviewer.workflows.enhancement.cohort import Cohort, load_cohort, write_voxels
from gbmviewer.workflows.enhancement.feature_extraction import NO_BRAIN
from gbmviewer.workflows.enhancement.ground_truth import find_ground_truth
from gbmviewer.workflows.enhancement.inspection import compute_confusion_masks, get_features_at
from gbmviewer.workflows.enhancement.model import EnhancementModel
from gbmviewer.workflows.enhancement.prediction import (
    NOT_CONTOURED,
    TRAINED_ON,
    predict_enhancement,
    predict_with_features,
)
from gbmviewer.workflows.enhancement.training import (
    SearchCallbacks,
    TrainingParameters,
    score_weights,
    train_enhancement,
)
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    HEAD,
    TUMOUR,
    add_patient,
    add_visit,
    create_maps,
    create_roi,
    make_project,
    read_directory_contents,
)
from tests.support.voxel_cohorts import create_synthetic_cohort

FAST_OPTIONS = {"generations": 0, "workers": 0}


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("gbmviewer.workflows.enhancement.training._write_report", lambda *arguments: None)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def training(project, tmp_path_factory):
    return train_enhancement(project, tmp_path_factory.mktemp("model"), TrainingParameters(**FAST_OPTIONS))


@pytest.fixture
def voxels(project, tmp_path):
    write_voxels(tmp_path / "voxels.csv", load_cohort(project))
    return pd.read_csv(tmp_path / "voxels.csv")


def train_on(table, tmp_path, **parameters):
    table.to_csv(tmp_path / "table.csv", index=False)
    return train_enhancement(
        tmp_path / "table.csv", tmp_path / "model", TrainingParameters(**FAST_OPTIONS | parameters)
    )


def create_voxel_table(tmp_path, names="abcdef", patients=8):
    voxels = create_synthetic_cohort(patients, 150 * patients, len(names), 2, fraction=0.25, shift=1.5)
    write_voxels(tmp_path / "synthetic.csv", Cohort(list(names), voxels, synthetic=True))
    return pd.read_csv(tmp_path / "synthetic.csv")


def test_a_cohort_uses_only_the_first_readers_reviewed_contours(tmp_path):
    add_visit(add_patient(tmp_path / "both").folder, "followup", rois=[create_roi(HEAD)], reader="second")
    add_patient(tmp_path / "imported", status="imported")
    add_patient(tmp_path / "cured", later=Mask.empty(GRID))
    add_patient(tmp_path / "draft", status="draft")
    add_visit(
        add_patient(tmp_path / "second", later=None).folder,
        "followup",
        rois=[create_roi(HEAD)],
        reader="second",
    )
    add_visit(tmp_path / "single", images=create_maps(), rois=[create_roi(TUMOUR)])
    (add_patient(tmp_path / "damaged").folder / MANIFEST).write_text("{")
    cohort = load_cohort(tmp_path)
    assert {p.id: p.positive.sum() for p in cohort.patients} == {
        "both": GROWTH.count,
        "cured": 0,
        "imported": GROWTH.count,
    }
    reasons = {
        "damaged": "damaged",
        "draft": "is a draft",
        "second": "not contoured",
        "single": "neither a follow-up",
    }
    assert cohort.left_out.keys() == {*reasons, "adc_ratio", "adc_z"}
    assert all(text in cohort.left_out[name] for name, text in reasons.items())
    assert str(tmp_path) not in str(cohort.format_notes())


def test_a_rare_map_is_excluded_unless_requested(project, tmp_path):
    add_visit(shutil.copytree(project, tmp_path / "p") / "P1", images={"flair": create_maps()["t1ce"]})
    assert load_cohort(tmp_path / "p").left_out["flair"] == "only 1 of 5 patients have this map."
    cohort = load_cohort(tmp_path / "p", ["FLAIR", "adc"])
    assert [p.id for p in cohort.patients] == ["P1"] and cohort.left_out["P2"] == "the patient lacks flair."
    with pytest.raises(InputError, match="cannot be a feature"):
        load_cohort(project, ["enhancing"])


@pytest.mark.parametrize("paper", [False, True])
def test_test_set_metrics_match_scikit_learn(voxels, tmp_path, paper, no_report):
    voxels["t1ce"] *= 300  # so that standardising matters
    card = train_on(voxels, tmp_path, paper=paper).model.card
    training_set, features = voxels[voxels.patient.isin(card.trained_on)], ["t1ce", "adc"]
    scaler = StandardScaler(with_std=not paper).fit(training_set[features])
    means = training_set.groupby(["patient", "label"]).mean().reset_index()
    knn = KNeighborsClassifier(card.k).fit(scaler.transform(means[features]), means.label)
    metrics = []
    for _, patient_rows in voxels[voxels.patient.isin(card.held_out)].groupby("patient"):
        scores = knn.predict_proba(scaler.transform(patient_rows[features]))[:, 1]
        is_correct = (scores > 0.5) == patient_rows.label
        if not paper:  # voxels are ranked by how much nearer the positives reach a majority
            squares = cdist(
                *(scaler.transform(rows[features]) for rows in (patient_rows, means)), "sqeuclidean"
            )
            far, near = (np.sort(squares[:, means.label == label])[:, card.k // 2] for label in (0, 1))
            scores = far - near
        metrics.append(
            (
                is_correct[patient_rows.label == 1].mean(),
                is_correct[patient_rows.label == 0].mean(),
                roc_auc_score(patient_rows.label, scores),
            )
        )
    assert (len(card.trained_on), len(card.held_out)) == (3, 2)
    assert list(card.holdout.model_dump().values()) == pytest.approx(np.mean(metrics, axis=0))


def test_the_test_set_does_not_influence_training(tmp_path, no_report):
    voxels, settings = (
        create_voxel_table(tmp_path, patients=7),
        {"hold_out_first": ["P4"], "generations": 8, "bits": 2},
    )
    trainings = [train_on(voxels, tmp_path, **settings)]
    voxels.loc[voxels.patient.isin(trainings[0].model.card.held_out), ["a", "distance_mm"]] *= -50
    trainings.append(train_on(voxels, tmp_path, **settings))
    first, second = (training.model for training in trainings)
    np.testing.assert_equal(
        *({n: c.to_arrays() for n, c in t.model_selection.classifiers.items()} for t in trainings)
    )
    np.testing.assert_equal(*(training.model_selection.cross_validated for training in trainings))
    assert "P4" in first.card.held_out and first.card.holdout != second.card.holdout
    assert first.card.design == second.card.design


def test_a_seed_fixes_every_byte_for_any_number_of_workers(tmp_path):
    table, settings = create_voxel_table(tmp_path), {"generations": 6, "restarts": 2, "compare_bits": True}
    training = train_on(table, tmp_path, **settings)
    serial_files = read_directory_contents(tmp_path / "model")
    train_on(table, tmp_path, **settings, workers=2)
    assert (
        read_directory_contents(tmp_path / "model") == serial_files and not multiprocessing.active_children()
    )
    assert training.weights["a"] and len(training.test_costs) == 4 and "figure-3.svg" in serial_files
    table_2 = pd.read_csv(tmp_path / "model" / "table-2.csv").set_index("Classifier")
    assert table_2.az_mean["k-NN (1-bit)"] == pytest.approx(training.model.card.holdout.az)
    assert train_on(table, tmp_path, seed=1).model.card.held_out != training.model.card.held_out
    assert not (tmp_path / "model" / "figure-3.svg").exists()


def test_each_site_is_evaluated_by_models_trained_without_it(tmp_path, no_report):
    table = create_voxel_table(tmp_path, patients=6)
    table.loc[table.site == "B", ["a", "b"]] *= -1
    validations = train_on(table, tmp_path, validate=("sites", "nested"), holdout=3).validations
    assert [len(evaluation.patients) for evaluation in validations.values()] == [6, 6]
    assert validations["sites"].get_estimates()["knn"]["az"].mean < 0.5
    with pytest.raises(InputError, match="no site"):
        train_on(table.drop(columns="site"), tmp_path, validate=["sites"])


def test_a_preset_is_the_papers_weights_unstandardised(tmp_path, no_report):
    model = train_on(create_voxel_table(tmp_path, list(TABLE_1), 3), tmp_path, preset=2).model
    assert model.weights == get_preset_weights(2) and (model.classifier.spread == 1).all()


def test_a_stopped_search_writes_a_model_and_a_notice(tmp_path):
    create_voxel_table(tmp_path, patients=4)
    parameters, callbacks = (
        TrainingParameters(workers=0, validate=["nested"]),
        SearchCallbacks(should_stop=lambda: True),
    )
    training = train_enhancement(tmp_path / "synthetic.csv", tmp_path, parameters, callbacks=callbacks)
    assert training.evaluations <= 251 and not training.validations
    assert EnhancementModel.load(tmp_path).weights == training.weights
    assert "stopped manually" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_cancelling_terminates_the_workers(tmp_path):
    def cancel(fraction, message):
        if "generation" in message:
            raise Cancelled

    create_voxel_table(tmp_path)
    with pytest.raises(Cancelled):
        train_enhancement(
            tmp_path / "synthetic.csv", tmp_path / "model", TrainingParameters(workers=2), cancel
        )
    assert not multiprocessing.active_children() and not (tmp_path / "model").exists()


@pytest.mark.parametrize("kind", ["boosting", "distance"])
def test_another_kind_of_model_can_be_saved(project, tmp_path, kind, no_report):
    card = train_enhancement(
        project, tmp_path, TrainingParameters(model=kind, holdout=1, **FAST_OPTIONS)
    ).model.card
    scores = predict_enhancement(EnhancementModel.load(tmp_path), Patient.open(project / card.held_out[0]))
    tissue = (HEAD - TUMOUR).full()
    assert roc_auc_score(GROWTH.full()[tissue], scores.stored.data[tissue]) == pytest.approx(
        card.holdout.az, 1e-3
    )


def test_a_prediction_is_compared_with_the_follow_up_and_inspected_at_a_voxel(project, training):
    patient = Patient.open(project / "P1")
    visit = patient.load("baseline")
    prediction = predict_with_features(training.model, visit, "P1", synthetic=False)
    masks, predicted = (
        compute_confusion_masks(prediction.scan, find_ground_truth(patient, visit)),
        prediction.scan.get_threshold_mask(0.5),
    )
    assert np.array_equal(predicted.full(), prediction.scan.stored.data > 0.5)
    assert (masks.true_positive | masks.missed).hash == GROWTH.hash
    assert (masks.false_positive.hash, masks.missed.hash) == (
        (predicted - GROWTH).hash,
        (GROWTH - predicted).hash,
    )
    assert masks.confusion.true_negatives == (HEAD - TUMOUR - GROWTH - predicted).count
    _, adc = get_features_at(prediction, (5, 1, -1))
    assert adc.value == visit.scan("adc").volume.get_value_at((5, 1, -1)) and not get_features_at(
        prediction, (-5, 1, -1)
    )
    assert (*adc.negative, *adc.positive) == pytest.approx((1100, 80, 700, 80), abs=15)


def test_values_far_from_the_training_range_are_flagged(training, tmp_path):
    patient = add_visit(
        tmp_path / "P", images=create_maps() | {"adc": create_maps()["adc"] * 3}, rois=[create_roi(TUMOUR)]
    )
    assert "adc runs from" in predict_enhancement(training.model, patient).notes[-1]


def test_a_changed_contour_invalidates_the_sample_cache(project, tmp_path):
    directory = shutil.copytree(project / "P1", tmp_path / "P1")
    assert load_cohort(tmp_path).patients[0].positive.sum() == GROWTH.count
    add_visit(directory, "followup", rois=[create_roi(HEAD)])
    assert load_cohort(tmp_path).patients[0].positive.all()


def test_a_table_scores_as_its_project_despite_reserved_columns(project, voxels, tmp_path):
    extended = voxels.assign(site=3, distance_mm=1.5, synthetic=0, Remarks="checked")
    extended.to_csv(tmp_path / "table.csv", index=False, sep=";", decimal=",")
    cohort = load_cohort(tmp_path / "table.csv")
    assert cohort.features == ["t1ce", "adc"] and list(cohort.left_out) == ["Remarks"]
    assert score_weights(cohort, [0, 2]).cost == pytest.approx(
        score_weights(load_cohort(project), [0, 2]).cost
    )


def test_a_constant_feature_is_dropped_and_report_text_is_escaped(voxels, tmp_path):
    card = train_on(voxels.assign(**{"<script>": 0.1}, synthetic=1), tmp_path).model.card
    report = (tmp_path / "model" / "report.html").read_text(encoding="utf-8")
    assert (
        card.features == ["t1ce", "adc"]
        and "feature is constant" in report
        and f"{card.holdout.az:.2f} ±" in report
    )
    assert "&lt;script&gt;" in report and "<script>" not in report and "Synthetic data" in report


def test_a_failed_or_cancelled_training_leaves_no_model(project, tmp_path):
    def cancel(fraction, message):
        if fraction > 0.8:
            raise Cancelled

    (tmp_path / "report.html").mkdir()
    with pytest.raises(Cancelled):
        train_enhancement(project, tmp_path, TrainingParameters(**FAST_OPTIONS), cancel)
    with pytest.raises(StorageError):
        train_enhancement(project, tmp_path, TrainingParameters(**FAST_OPTIONS))
    assert not read_directory_contents(tmp_path)


def test_a_saved_model_finds_the_growth_of_a_new_patient(training, tmp_path):
    patient = add_patient(tmp_path / "P1", seed=99)
    scan = predict_enhancement(EnhancementModel.load(training.path), patient)
    scores, tissue = scan.stored.data, (HEAD - TUMOUR).full()
    assert np.array_equal(np.isfinite(scores), tissue) and scan.notes[1:] == (NO_BRAIN.message,)
    assert roc_auc_score(GROWTH.full()[tissue], scores[tissue]) > 0.95
    np.testing.assert_array_equal(scores, predict_enhancement(training.model, patient).stored.data)


def test_a_prediction_lists_its_caveats(project, training, tmp_path):
    renamed = shutil.copytree(project / next(iter(training.model.card.trained_on)), tmp_path / "renamed")
    trained_on, unverified, no_brain = predict_enhancement(training.model, Patient.open(renamed)).notes
    assert (trained_on, no_brain) == (TRAINED_ON, NO_BRAIN.message) and "unverified" in unverified
    assert (
        NOT_CONTOURED
        in predict_enhancement(training.model, add_visit(tmp_path / "new", images=create_maps(99))).notes
    )
    synthetic = replace(training.model, card=training.model.card.model_copy(update={"synthetic": True}))
    with pytest.raises(InputError, match="trained on synthetic"):
        predict_enhancement(synthetic, Patient.open(renamed))


def test_a_model_from_a_table_predicts_only_on_its_own_scale(project, training, voxels, tmp_path, no_report):
    patient = Patient.open(project / "P1")
    scores = predict_enhancement(train_on(voxels, tmp_path).model, patient).stored.data
    np.testing.assert_allclose(scores, predict_enhancement(training.model, patient).stored.data, atol=1e-6)
    with pytest.raises(InputError, match="the feature adc runs from"):
        predict_enhancement(train_on(voxels.assign(adc=voxels.adc / 1e6), tmp_path).model, patient)


def encode_npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("entry", "content", "message"),
    [
        ("card.json", {"format": 2}, "newer gbmviewer"),
        ("card.json", {"kind": "pickle"}, "damaged at kind"),
        ("card.json", {"kind": "boosting"}, "trees are damaged"),
        ("card.json", {"kind": "cni"}, "do not fit"),
        ("card.json", {"task": "response"}, "not a model of enhancement"),
        ("k.npy", encode_npy(np.array(2)), "do not fit"),
        ("k.npy", encode_npy(np.array(99)), "do not fit"),
        ("weights.npy", encode_npy(np.array([print, print])), "not a complete"),
        ("weights.npy", encode_npy(np.ones(3)), "do not fit"),
        ("weights.npy", encode_npy(np.ones(2))[:-4], "not a complete"),
        ("weights.npy", b"PK\x05\x06" + bytes(18), "not a complete"),
        ("spread.npy", encode_npy(np.zeros(2)), "do not fit"),
        ("points.npy", encode_npy(np.full((6, 2), np.nan)), "arrays are damaged"),
        ("points.npy", 60_000_000, "unpacks to more than"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_changed_model_file_is_refused_and_never_unpickled(training, tmp_path, entry, content, message):
    with zipfile.ZipFile(training.path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries[entry] = (
        json.dumps(json.loads(entries[entry]) | content) if isinstance(content, dict) else bytes(content)
    )
    with zipfile.ZipFile(tmp_path / "m", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    with pytest.raises(InputError, match=message):
        EnhancementModel.load(tmp_path / "m")


def test_a_projects_models_are_numbered(training, tmp_path):
    for _ in range(11):
        training.model.save(get_next_model_directory(tmp_path, "enhancement") / training.path.name)
    assert [path.parent.name for path in list_project_models(tmp_path, "enhancement")] == [
        f"enhancement-{n}" for n in range(1, 12)
    ]
