"""The paper's Tables 3-6 and ROC curves for the user's cohort, with calibration and feature importance."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gbmviewer.analysis.response.classifiers import TITLES
from gbmviewer.analysis.response.evaluation import HeldOutScores, compute_mcnemar_p, compute_proportions_p
from gbmviewer.analysis.response.histogram import CHANGE_TITLES
from gbmviewer.analysis.validation.metrics import Confusion, compute_auc
from gbmviewer.core.diagnostics import get_messages
from gbmviewer.io.reports import COLOURS, Chart, Table, format_with_interval, write_report
from gbmviewer.workflows.response.cohort import LABEL_TEXTS, ResponseSample
from gbmviewer.workflows.response.experiments import NO_MIXTURE, Experiments
from gbmviewer.workflows.response.model import ResponseCard

_METRIC_TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "az": "AUC",
}
_OVERLAP_BANDS = {"100%": 1, "95–100%": 0.95, "90–95%": 0.9, "80–90%": 0.8, "60–80%": 0.6, "0–60%": 0}
_MAPPINGS = {"header": "Header geometry", "automatic": "Registered, before manual correction"}
_MAX_NAMED_BARS, _MAX_SEPARATED_BARS = 45, 150


def get_classifier_title(name: str) -> str:
    return next(title for kind, title in TITLES.items() if kind == name.removesuffix(NO_MIXTURE))


def compute_classifier_metrics(experiments: Experiments) -> dict[str, dict[str, object]]:
    """Return each classifier's four metrics, their 95% intervals, and its p-value against each baseline."""
    held_out, rows = experiments.held_out, {}
    for name, scores in held_out.items():
        metrics, intervals = scores.compute_metrics(), scores.compute_intervals(experiments.parameters.seed)
        row: dict[str, object] = {**metrics, **{f"{key}_interval": intervals[key] for key in metrics}}
        if "mean_adc" in held_out and name not in ("mean_adc", "majority"):
            baseline_accuracy = held_out["mean_adc"].compute_metrics()["accuracy"]
            row["p_against_mean_adc"] = compute_proportions_p(
                metrics["accuracy"], baseline_accuracy, len(scores.response)
            )
        if name != "majority" and not experiments.parameters.paper:
            row["p_against_majority"] = compute_mcnemar_p(scores, held_out["majority"])
        rows[name] = row
    return rows


def write_cohort_report(
    path: Path, experiments: Experiments, card: ResponseCard, weights: np.ndarray, importances: np.ndarray
) -> None:
    cohort, held_out, metrics = (
        experiments.cohort,
        experiments.held_out,
        compute_classifier_metrics(experiments),
    )
    saved = held_out[card.kind]
    baselines = [name for name in held_out if name in ("majority", "mean_adc")]
    without_mixture = [name for name in held_out if name.endswith(NO_MIXTURE)]
    with_mixture = [name for name in held_out if name not in baselines + without_mixture]
    exhibits: dict[str, Table | Chart] = {
        f"table-{number}": _create_performance_table({name: metrics[name] for name in names})
        for number, names in ((4, baselines), (5, without_mixture), (6, with_mixture))
        if names
    }
    exhibits |= {
        "roc": _create_roc_chart(
            held_out, [baselines[1:] + names for names in (without_mixture, with_mixture) if names]
        ),
        "importance": _create_importance_chart(experiments, weights, importances),
        "waterfall": _create_waterfall_chart(cohort.samples, saved),
        "calibration": _create_calibration_chart(saved),
    }
    if any(sample.overlaps for sample in cohort.samples):
        exhibits["table-3"] = _create_overlap_table(cohort.samples)
    if experiments.by_site:
        exhibits["sites"] = _create_site_table(cohort.samples, experiments.by_site)
    ids_by_message = defaultdict(list)
    for sample in cohort.samples:
        for message in get_messages(sample.diagnostics):
            ids_by_message[message].append(sample.id)
    diagnostic_rows = [(message, ", ".join(patients)) for message, patients in ids_by_message.items()]
    for name, rows, headings in (
        ("left-out", list(cohort.left_out.items()), ["Patient or column", "Reason"]),
        ("flags", diagnostic_rows, ["Warning", "Patients"]),
    ):
        if rows:
            exhibits[name] = Table(pd.DataFrame(rows, columns=headings))
    write_report(
        path,
        "response.html",
        exhibits,
        synthetic=cohort.synthetic,
        versions=card.versions,
        card=card,
        experiments=experiments,
        parameters=experiments.parameters,
        saved=metrics[card.kind],
        majority=metrics["majority"],
        brier=float(np.mean((saved.scores - saved.response) ** 2)),
        patients=len(cohort.samples),
        responders=int(cohort.response.sum()),
        labels=LABEL_TEXTS[cohort.labels],
        has_volumes=any(sample.volume_change is not None for sample in cohort.samples),
    )


def _create_performance_table(metrics: dict[str, dict]) -> Table:
    data, display_rows = [], []
    for name, row in metrics.items():
        p_values = {key: p for key, p in row.items() if key.startswith("p_")}
        numbers, cells = {"classifier": name}, {"Classifier": get_classifier_title(name)}
        for key in _METRIC_TITLES:
            low, high = row[f"{key}_interval"]
            numbers |= {key: row[key], f"{key}_low": low, f"{key}_high": high}
            cells[_METRIC_TITLES[key]] = format_with_interval(row[key], (low, high))
        for key, p in p_values.items():
            cells[key.replace("_", " ").replace("adc", "ADC")] = "< 0.001" if p < 0.001 else f"{p:.3f}"
        data.append(numbers | p_values)
        display_rows.append(cells)
    return Table(pd.DataFrame(data), pd.DataFrame(display_rows))


def _create_overlap_table(samples: Sequence[ResponseSample]) -> Table:
    rows = []
    for kind, title in _MAPPINGS.items():
        overlaps = [dice for sample in samples for mapping, dice in sample.overlaps if mapping == kind]
        bands = [
            next(band for band, low in _OVERLAP_BANDS.items() if dice >= low - 1e-9) for dice in overlaps
        ]
        if bands:
            rows.append({"Mapping": title} | {band: bands.count(band) for band in _OVERLAP_BANDS})
    return Table(pd.DataFrame(rows))


def _create_site_table(samples: Sequence[ResponseSample], held_out: HeldOutScores) -> Table:
    sites, rows = np.array([sample.site for sample in samples]), []
    for site, selected in [
        *((name, sites == name) for name in np.unique(sites).tolist()),
        ("All", sites != ""),
    ]:
        response, scores = held_out.response[selected], held_out.scores[0, selected]
        confusion = Confusion.from_predictions(response, scores > held_out.threshold)
        rows.append(
            (
                site,
                len(scores),
                confusion.sensitivity,
                confusion.specificity,
                confusion.accuracy,
                compute_auc(response, scores),
            )
        )
    return Table(pd.DataFrame(rows, columns=["Site", "Patients", *_METRIC_TITLES.values()]))


def _create_roc_chart(held_out: dict[str, HeldOutScores], panels: list[list[str]]) -> Chart:
    curves = {name: held_out[name].compute_roc_curve() for names in panels for name in names}

    def draw(figure: Figure) -> None:
        for axes, names in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            axes.plot((0, 1), (0, 1), ":", color="grey")
            for name in names:
                axes.plot(
                    *curves[name], label=f"{get_classifier_title(name)}, {held_out[name].compute_auc():.2f}"
                )
            title = "Without mixture features" if names[-1].endswith(NO_MIXTURE) else "With all features"
            axes.set(title=title, xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
            axes.legend(loc="lower right", title="AUC", fontsize=8)

    rows = [(name, x, y) for name, curve in curves.items() for x, y in zip(*curve, strict=True)]
    return Chart(
        draw, pd.DataFrame(rows, columns=["classifier", "false_positive_rate", "sensitivity"]), (8, 4.2)
    )


def _create_importance_chart(experiments: Experiments, weights: np.ndarray, importances: np.ndarray) -> Chart:
    cohort = experiments.cohort
    univariate_aucs = [compute_auc(cohort.response, column) for column in cohort.values.T]
    data = pd.DataFrame(
        {
            "feature": cohort.features,
            "logistic_weight": weights,
            "forest_importance": importances,
            "az_alone": univariate_aucs,
        }
    ).sort_values("logistic_weight", key=abs, ascending=False)
    top = data.head(20)[::-1]

    def draw(figure: Figure) -> None:
        panels, positions = figure.subplots(1, 3, sharey=True), np.arange(len(top))
        titles = ("Logistic: log-odds per SD", "Forest: impurity importance", "Univariate AUC, all patients")
        for axes, column, title, zero in zip(panels, data.columns[1:], titles, (0, 0, 0.5), strict=True):
            axes.barh(positions, top[column] - zero, left=zero)
            axes.set_title(title)
        panels[0].set_yticks(positions, [CHANGE_TITLES.get(name, name[:30]) for name in top["feature"]])

    return Chart(draw, data, (8, 1 + 0.19 * len(top)))


def _create_waterfall_chart(samples: Sequence[ResponseSample], held_out: HeldOutScores) -> Chart:
    data = pd.DataFrame(
        {
            "patient": [sample.id for sample in samples],
            "response": held_out.response.astype(int),
            "held_out_score": held_out.scores.mean(axis=0),
            "volume_change_percent": 100 * np.array([sample.volume_change for sample in samples], float),
        }
    )
    volumes = data.dropna().sort_values("volume_change_percent", ascending=False)
    scores = data.sort_values("held_out_score")
    panels = [
        (scores, scores["held_out_score"], 0.5, scores["response"] == 1, "Out-of-fold probability", "True")
    ]
    if len(volumes):
        predicted = volumes["held_out_score"] > held_out.threshold
        panels.insert(
            0, (volumes, volumes["volume_change_percent"], 0, predicted, "Volume change (%)", "Predicted")
        )

    def draw(figure: Figure) -> None:
        for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
            rows, heights, zero, responder, label, kind = panel
            edges = np.arange(len(rows) + 1) - 0.5
            for selected, name in ((responder, "responder"), (~responder, "non-responder")):
                axes.stairs(
                    heights.where(selected, zero), edges, baseline=zero, fill=True, label=f"{kind} {name}"
                )
            if len(rows) <= _MAX_SEPARATED_BARS:
                axes.vlines(edges, 0, 1, "white", "-", linewidth=0.6, transform=axes.get_xaxis_transform())
            tick_labels = rows["patient"].str[:20] if len(rows) <= _MAX_NAMED_BARS else []
            axes.set_xticks(range(len(tick_labels)), tick_labels, rotation=90, size=7)
            axes.set(ylabel=label, xmargin=0.01)
            axes.legend(loc="upper center", ncols=2)

    return Chart(draw, data, (8, 2.8 * len(panels)))


def _create_calibration_chart(held_out: HeldOutScores) -> Chart:
    scores = held_out.scores.mean(axis=0)
    groups = np.array_split(np.argsort(scores, kind="stable"), 5)
    rows = [(len(group), scores[group].mean(), held_out.response[group].mean()) for group in groups]
    data = pd.DataFrame(rows, columns=["patients", "predicted", "observed"])

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot((0, 1), (0, 1), ":", color="grey")
        axes.plot(data["predicted"], data["observed"], "o-", color=COLOURS[0])
        axes.set(xlabel="Predicted", ylabel="Observed proportion", aspect="equal")

    return Chart(draw, data, (3.2, 3))
