"""The paper's Figures 2 to 5, for the user's cohort."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from gbmviewer.analysis.enhancement.assessment import POSITIVE_SCORE, ROC_STEPS, Classifier
from gbmviewer.analysis.enhancement.baseline_classifiers import ThresholdClassifier
from gbmviewer.analysis.enhancement.search import SearchResult
from gbmviewer.analysis.enhancement.voxels import PatientVoxels
from gbmviewer.analysis.validation.metrics import (
    Confusion,
    compute_auc,
    compute_mean_and_sd,
    compute_roc_curve,
)
from gbmviewer.io.reports import COLOURS, DASHES, Chart
from gbmviewer.workflows.enhancement.ground_truth import ExampleSlice
from gbmviewer.workflows.enhancement.inspection import CONFUSION_COLOURS
from gbmviewer.workflows.enhancement.results import EvaluationResult

_SNAPSHOT_COUNT = 4
_MAX_LABELS = 45
_CURVE_POINTS = 300
_OUTLINE_COLOUR = "#cc79a7"


def create_population_chart(search: SearchResult, features: Sequence[str], bits: int) -> Chart:
    generations = (
        np.unique(np.linspace(0, 1, _SNAPSHOT_COUNT) ** 2 * max(search.generation, 1)).round().astype(int)
    )
    populations = {
        int(n): search.best_run.populations[n] for n in generations if n < len(search.best_run.populations)
    }
    has_labels = len(features) <= _MAX_LABELS

    def draw(figure: Figure) -> None:
        panels = figure.subplots(1, len(populations), sharey=True, squeeze=False)[0]
        for axes, (generation, population) in zip(panels, populations.items(), strict=True):
            axes.imshow(
                population.T, cmap="gray", vmin=0, vmax=2**bits - 1, aspect="auto", interpolation="none"
            )
            axes.set(title=f"Generation {generation}", xticks=(), xlabel="best → worst")
            axes.spines[:].set_visible(True)
        if has_labels:
            panels[0].set_yticks(range(len(features)), [name[:30] for name in features], fontsize=8)

    rows = [
        (n, rank, *weights)
        for n, rows in populations.items()
        for rank, weights in enumerate(rows.tolist(), 1)
    ]
    data = pd.DataFrame(rows, columns=["generation number", "chromosome rank", *features])
    return Chart(draw, data, (8, 1 + 0.14 * min(max(len(features), 8), _MAX_LABELS)))


def create_cost_chart(
    searches: Mapping[int, SearchResult], test_costs: Mapping[int, Sequence[float]]
) -> Chart:
    curves = {
        bits: pd.DataFrame(
            {"design": search.best_run.best_costs}
            | ({"folds": search.validation_costs} if search.validation_costs else {})
            | ({"verification": test_costs[bits]} if bits in test_costs else {})
        ).rename_axis("generation")
        for bits, search in sorted(searches.items())
    }
    titles = {"design": "Training set", "folds": "Validation folds", "verification": "Test set"}

    def draw(figure: Figure) -> None:
        panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
        for axes, (bits, costs) in zip(panels, curves.items(), strict=True):
            for (name, title), colour, dash in zip(titles.items(), COLOURS, DASHES, strict=False):
                if name in costs:
                    relative_costs = costs[name] / costs[name][0]
                    axes.plot(
                        relative_costs, drawstyle="steps-post", color=colour, linestyle=dash, label=title
                    )
            axes.axvline(
                searches[bits].generation, color=COLOURS[-1], linestyle=":", label="Selected generation"
            )
            axes.set(title=f"{bits}-bit weights", xlabel="Generation")
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        panels[0].set_ylabel("Cost ÷ initial cost")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)

    return Chart(draw, pd.concat(curves, names=["bits"]).reset_index())


def _create_roc_axes(figure: Figure) -> Axes:
    axes = figure.subplots()
    axes.plot((0, 1), (0, 1), "-", color="#c5ccd3", linewidth=0.8)
    axes.set_anchor("W")
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.02, 1), ylim=(0, 1.02), aspect="equal")
    return axes


def create_threshold_chart(patients: Sequence[PatientVoxels], threshold: ThresholdClassifier) -> Chart:
    """Plot each patient's ROC curve, with the operating points of each patient's optimal threshold."""
    sign = np.sign(threshold.scale)
    signed_values = [sign * patient.values[:, threshold.column] for patient in patients]
    curves = [
        compute_roc_curve(patient.positive, values)
        for patient, values in zip(patients, signed_values, strict=True)
    ]
    thresholds = [
        c.thresholds[1 + np.hypot(c.false_positive_rate, 1 - c.sensitivity)[1:].argmin()] for c in curves
    ]
    tables = []
    for patient, curve in zip(patients, curves, strict=True):
        arc_length = curve.false_positive_rate + curve.sensitivity
        indices = np.unique(np.searchsorted(arc_length[:-1], np.linspace(0, 2, _CURVE_POINTS)))
        rates = {
            "false_positive_rate": curve.false_positive_rate[indices],
            "sensitivity": curve.sensitivity[indices],
        }
        tables.append(
            pd.DataFrame({"patient": patient.id, "threshold": sign * curve.thresholds[indices]} | rates)
        )

    def draw(figure: Figure) -> None:
        axes, handles = _create_roc_axes(figure), []
        for patient, values, table in zip(patients, signed_values, tables, strict=True):
            label = f"Patient {patient.id}, AUC {compute_auc(patient.positive, values):.2f}"
            handles += axes.plot(table.false_positive_rate, table.sensitivity, label=label)
            for value, marker in zip(thresholds, "os", strict=False):
                point = Confusion.from_predictions(patient.positive, values >= value)
                axes.plot(1 - point.specificity, point.sensitivity, marker, color=handles[-1].get_color())
        for patient, value, marker in zip(patients, thresholds, "os", strict=False):
            label = f"Threshold {sign * value:.3g}, best for {patient.id}"
            handles.append(Line2D([], [], marker=marker, linestyle="", color=COLOURS[-1], label=label))
        axes.legend(handles=handles, loc="center left", bbox_to_anchor=(1.05, 0.5))

    return Chart(draw, pd.concat(tables), (6.8, 3.2))


def create_roc_chart(evaluation: EvaluationResult, titles: Mapping[str, str]) -> Chart:
    curves = {
        title: compute_mean_and_sd(
            np.array([metrics[name].roc for metrics in evaluation.patients.values() if metrics[name].az >= 0])
        )[0]
        for name, title in titles.items()
    }

    def draw(figure: Figure) -> None:
        axes = _create_roc_axes(figure)
        for title, curve in curves.items():
            axes.plot(ROC_STEPS, curve, label=title)
        axes.legend(loc="center left", bbox_to_anchor=(1.05, 0.5))

    return Chart(draw, pd.DataFrame({"false_positive_rate": ROC_STEPS} | curves), (6.8, 3.2))


def create_map_chart(
    examples: Mapping[str, tuple[PatientVoxels, ExampleSlice]], classifiers: Mapping[str, Classifier]
) -> Chart:
    """Plot one row per patient: the images, then one column per classifier. Both are keyed by title."""
    class_images, counts = {}, []
    for heading, (patient, example) in examples.items():
        for title, classifier in classifiers.items():
            rows, pixels = np.unique(example.rows[example.rows >= 0], return_inverse=True)
            voxels = patient.select_rows(rows)
            predicted = classifier.predict_scores(voxels.values, voxels.distance_mm) >= POSITIVE_SCORE
            class_image = np.full(example.rows.shape, np.nan)
            class_image[example.rows >= 0] = np.array([np.nan, 2, 1, 0])[2 * predicted + voxels.positive][
                pixels
            ]
            class_images[heading, title] = class_image
            counts.append(
                {"patient": patient.id, "model": title}
                | vars(Confusion.from_predictions(voxels.positive, predicted))
            )
    has_followup = any(np.isfinite(example.followup).any() for _, example in examples.values())

    def draw(figure: Figure) -> None:
        titles = ["Baseline", "Follow-up", *classifiers] if has_followup else ["Baseline", *classifiers]
        panels = figure.subplots(len(examples), len(titles), squeeze=False)
        colours = ListedColormap(list(CONFUSION_COLOURS.values()))
        for row, (heading, (_, example)) in zip(panels, examples.items(), strict=True):
            for axes, title in zip(row, titles, strict=True):
                _draw_slice(axes, example, example.followup if title == "Follow-up" else example.baseline)
                if title in classifiers:
                    axes.imshow(
                        class_images[heading, title], colours, vmin=0, vmax=2, alpha=0.8, interpolation="none"
                    )
                axes.set_title(title if row[0] is panels[0, 0] else "")
            row[0].set_ylabel(heading)
        handles = [Patch(color=colour, label=label) for label, colour in CONFUSION_COLOURS.items()]
        edge = Line2D([], [], color=_OUTLINE_COLOUR, label="Outline of the scored voxels")
        figure.legend(handles=[*handles, edge], loc="outside lower center", ncols=4)

    return Chart(draw, pd.DataFrame(counts), (9, 0.6 + 2.3 * len(examples)))


def _draw_slice(axes: Axes, example: ExampleSlice, image: np.ndarray) -> None:
    finite_values = image[np.isfinite(image)]
    low, high = np.percentile(finite_values, (1, 99.8)) if finite_values.size else (0, 1)
    axes.imshow(image, "gray", vmin=low, vmax=high, interpolation="none")
    scored = example.rows >= 0
    if scored.any() and not scored.all():
        axes.contour(scored, [0.5], colors=_OUTLINE_COLOUR, linewidths=0.6)
    for x, letter, side in ((0.02, "R", "left"), (0.98, "L", "right")):
        axes.text(x, 0.02, letter, color="white", transform=axes.transAxes, horizontalalignment=side)
    axes.set(xticks=(), yticks=(), facecolor="black")
