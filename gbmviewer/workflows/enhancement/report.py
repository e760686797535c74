"""The training report: the paper's tables and figures for the user's cohort, and the checks beyond it."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from gbmviewer.analysis.enhancement.assessment import MARGIN_MM, METRIC_NAMES, Classifier
from gbmviewer.analysis.enhancement.baseline_classifiers import BoostingClassifier, ThresholdClassifier
from gbmviewer.analysis.enhancement.knn import Knn
from gbmviewer.analysis.enhancement.model_selection import (
    MAX_K,
    SINGLE_FEATURE_PREFIX,
    UNWEIGHTED,
    get_knn_name,
    get_sample_size,
)
from gbmviewer.io.report_directory import REPORT_NAME
from gbmviewer.io.reports import Chart, Table, format_number, format_with_interval, write_report
from gbmviewer.workflows.enhancement import charts
from gbmviewer.workflows.enhancement.cohort import Cohort
from gbmviewer.workflows.enhancement.model import KINDS
from gbmviewer.workflows.enhancement.results import (
    Estimate,
    EvaluationResult,
    TrainingResult,
    compute_estimate,
)

_HEADINGS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "gap": "|sens − spec|",
    "az": "AUC",
    "precision": "Precision",
    "coverage": "Coverage",
}
# Each fold has its own threshold.
_THRESHOLD_FREE_TITLES = {"distance": "Distance alone", "cni": "CNI alone"}


def write_training_report(training: TrainingResult, examples: Cohort) -> None:
    """Write the report beside the model. `examples` holds two training patients, then one test patient."""
    selection, card, test_result = training.model_selection, training.model.card, training.test_result
    titles = {name: _get_title(name, training) for name in selection.classifiers}
    saveable: dict[str, str] = {name: title for name, title in titles.items() if name in KINDS}
    search, estimates = selection.searches.get(training.parameters.bits), test_result.get_estimates()
    single_feature = (
        "cni" if "cni" in titles else next(name for name in titles if name.startswith(SINGLE_FEATURE_PREFIX))
    )
    threshold = selection.classifiers[single_feature]
    assert isinstance(threshold, ThresholdClassifier)
    rows = {
        f"{'Training' if p.id in card.trained_on else 'Test'}: {p.id}": (p, examples.example_slices[p.id])
        for p in examples.patients[:1] + examples.patients[2:]
        if p.id in examples.example_slices
    }
    mapped_classifiers = {
        titles[name]: selection.classifiers[name]
        for name in dict.fromkeys(["knn", single_feature, card.kind])
    }
    has_test_set, left_out = bool(estimates), dict[str, list[str]]()
    for name, reason in training.left_out.items():
        left_out.setdefault(reason[0].upper() + reason[1:], []).append(name)
    exhibits: dict[str, Table | Chart | None] = {
        "table-1": _create_weight_table(training),
        "table-2": _create_comparison_table(training, titles) if has_test_set else None,
        "intervals": _create_interval_table(test_result, titles) if has_test_set else None,
        "recommendation": _create_recommendation_table(training, titles)
        if selection.cross_validated
        else None,
        "patients": _create_patient_table(test_result, card.kind) if has_test_set else None,
        "figure-2": charts.create_population_chart(search, card.features, training.parameters.bits)
        if search
        else None,
        "figure-3": charts.create_cost_chart(selection.searches, training.test_costs) if search else None,
        "figure-4": charts.create_threshold_chart(examples.patients[:2], threshold),
        "figure-5": charts.create_map_chart(rows, mapped_classifiers) if rows else None,
        "roc": charts.create_roc_chart(test_result, saveable)
        if has_test_set and estimates["knn"]["az"].mean >= 0
        else None,
        "left-out": _create_list_table(left_out, ("Reason", "Patients or features")),
        "notes": _create_list_table(training.notes, ("Note", "Patients")),
    }
    for scheme in ("nested", "sites"):
        results = training.validations.get(scheme)
        exhibits[scheme] = _create_interval_table(results, titles) if results else None
    write_report(
        training.path.with_name(REPORT_NAME),
        "enhancement.html",
        {name: exhibit for name, exhibit in exhibits.items() if exhibit},
        synthetic=card.synthetic,
        versions=card.versions,
        card=card,
        selection=selection,
        training=training,
        parameters=training.parameters,
        search=search,
        titles=titles,
        single=card.features[threshold.column],
        saved=estimates.get(card.kind),
        voxels=selection.moments.counts.sum(axis=0).tolist(),
        limits={"k": MAX_K, "sampled": get_sample_size(len(card.trained_on)), "margin_mm": MARGIN_MM},
    )


def _get_title(name: str, training: TrainingResult) -> str:
    parameters, classifier = training.parameters, training.model_selection.classifiers[name]
    if name == "knn" and parameters.preset:
        return f"k-NN (paper's {parameters.preset}-bit weights)"
    if name == UNWEIGHTED or (name == "knn" and not training.model_selection.searches):
        return "k-NN (no optimisation)"
    if isinstance(classifier, Knn):
        return f"k-NN ({parameters.bits if name == 'knn' else name.split('-')[1]}-bit)"
    if isinstance(classifier, BoostingClassifier):
        return "Boosting with distance" if classifier.with_distance else "Boosting"
    subject, unit = {"distance": ("Distance", " mm"), "cni": ("CNI", "")}.get(
        name, (name.removeprefix(SINGLE_FEATURE_PREFIX), "")
    )
    return f"{subject} {'≥' if classifier.scale > 0 else '≤'} {classifier.level:.3g}{unit}"


def _count_used_features(classifier: Classifier, feature_count: int) -> int:
    if isinstance(classifier, Knn):
        return int(np.count_nonzero(classifier.weights))
    return feature_count + classifier.with_distance if isinstance(classifier, BoostingClassifier) else 1


def _create_weight_table(training: TrainingResult) -> Table:
    card, selection, parameters = training.model.card, training.model_selection, training.parameters
    data = pd.DataFrame({"Feature": card.features, "Scale": card.units})
    for bits in sorted(selection.searches) or [parameters.bits]:
        knn = selection.classifiers.get(get_knn_name(bits), selection.knn)
        assert isinstance(knn, Knn)
        data[f"{bits}-bit weight" if selection.searches else "Weight"] = knn.weights.astype(int)
    if (restarts := parameters.search.restarts) > 1 and selection.searches:
        data[f"Selected in {restarts} restarts"] = [
            round(frequency * restarts) for frequency in training.selection_frequency.values()
        ]
    for label, means in zip(("Negative", "Positive"), training.model.statistics.class_means, strict=True):
        data[f"{label} mean"] = means
    return Table(data, data.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell))


def _create_comparison_table(training: TrainingResult, titles: Mapping[str, str]) -> Table:
    data, display_rows = [], []
    for name, estimates in training.test_result.get_estimates().items():
        feature_count = _count_used_features(
            training.model_selection.classifiers[name], len(training.model.card.features)
        )
        row = {"Classifier": titles[name], "Features": feature_count}
        paper_estimates = {key: estimates[key] for key in ("sensitivity", "specificity", "gap", "az")}
        data.append(
            row
            | {
                f"{key}_{statistic}": getattr(estimate, statistic)
                for key, estimate in paper_estimates.items()
                for statistic in ("mean", "sd")
            }
        )
        texts = {
            _HEADINGS[key]: "–" if math.isnan(estimate.mean) else f"{estimate.mean:.2f} ± {estimate.sd:.2f}"
            for key, estimate in paper_estimates.items()
        }
        display_rows.append(row | texts)
    return Table(pd.DataFrame(data), pd.DataFrame(display_rows))


def _format_interval_table(rows: Mapping[str, Mapping[str, Estimate]]) -> Table:
    data, display_rows = [], []
    for title, estimates in rows.items():
        defined = {
            heading: estimate for heading, estimate in estimates.items() if not math.isnan(estimate.mean)
        }
        cells = {
            heading + suffix: value
            for heading, estimate in defined.items()
            for suffix, value in zip(("", " low", " high"), (estimate.mean, *estimate.interval), strict=True)
        }
        data.append({"Classifier": title} | cells)
        display_rows.append(
            {"Classifier": title} | {h: format_with_interval(e.mean, e.interval) for h, e in defined.items()}
        )
    return Table(pd.DataFrame(data), pd.DataFrame(display_rows))


def _create_interval_table(evaluation: EvaluationResult, titles: Mapping[str, str]) -> Table:
    """Return the metrics of the classifiers that can be saved."""
    return _format_interval_table(
        {
            _THRESHOLD_FREE_TITLES.get(name, titles[name]): {
                _HEADINGS[key]: estimates[key] for key in METRIC_NAMES
            }
            | ({} if name == "knn" else {"AUC − k-NN's": evaluation.estimate_auc_gain(name, "knn")})
            for name, estimates in evaluation.get_estimates().items()
            if name in KINDS
        }
    )


def _create_recommendation_table(training: TrainingResult, titles: Mapping[str, str]) -> Table:
    aucs, seed = training.model_selection.cross_validated, training.parameters.seed
    return _format_interval_table(
        {
            _THRESHOLD_FREE_TITLES.get(name, titles[name]): {"AUC": compute_estimate(values, seed)}
            for name, values in aucs.items()
        }
    )


def _create_patient_table(evaluation: EvaluationResult, saved_kind: str) -> Table:
    rows = [
        {"Patient": patient, "Model": model} | {_HEADINGS[key]: getattr(result, key) for key in METRIC_NAMES}
        for patient, results in evaluation.patients.items()
        for model, result in results.items()
    ]
    data = pd.DataFrame(rows)
    return Table(
        data,
        data[data.Model == saved_kind].drop(columns="Model").dropna(axis=1, how="all").map(format_number),
    )


def _create_list_table(entries: Mapping[str, list[str]], headings: tuple[str, str]) -> Table | None:
    rows = [(text, ", ".join(names)) for text, names in entries.items()]
    return Table(pd.DataFrame(rows, columns=headings)) if rows else None
