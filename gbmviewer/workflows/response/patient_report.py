"""One patient's imaging response and ADC change, as a printable page."""

import base64
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gbmviewer.analysis.response.criteria import RULES
from gbmviewer.analysis.response.histogram import CHANGE_TITLES, SHAPE_FEATURES, compute_shared_edges
from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.versions import get_library_versions
from gbmviewer.core.visit import Roi, Scan, Visit
from gbmviewer.io.files import format_without_directory
from gbmviewer.io.patient import Patient
from gbmviewer.io.reports import COLOURS, Chart, write_report
from gbmviewer.workflows.registration.images import get_reference_scan
from gbmviewer.workflows.response.adc import FDM_THRESHOLD, DiffusionMap, get_tumour_rois
from gbmviewer.workflows.response.change import (
    AdcChange,
)
from gbmviewer.workflows.response.comparison import compare_stored_adc
from gbmviewer.workflows.response.longitudinal import Course, ImagingResponse, imaging_response
from gbmviewer.workflows.response.model import ResponseModel, predict_response

Render = Callable[[Path, Sequence[Scan], Sequence[Roi]], None]
"""Renders images and ROIs to a PNG file, like `render_figure`."""

_MAX_PRINTED_VISITS = 6
_MAX_SCATTER_POINTS = 1200


def write_patient_report(
    directory: str | Path,
    course: Course,
    output: str | Path,
    render: Render,
    model: ResponseModel | None = None,
    threshold: float = FDM_THRESHOLD,
    progress: Progress = ignore_progress,
) -> None:
    """Write one self-contained HTML page. A section that cannot be computed is replaced by the reason."""
    patient, output = Patient.open(directory), Path(output)
    if output.suffix.lower() != ".html":
        raise InputError(f"{output}: the name must end in .html. Print it, or save a PDF, from a browser.")
    response = imaging_response(course)
    notes = [*response.notes, *dict.fromkeys(response.problems.values())]
    change = diffusion = prediction = None
    try:
        comparison = compare_stored_adc(
            patient, threshold=threshold, progress=scale_progress(progress, 0, 0.5)
        )
        change, diffusion = comparison.change, comparison.diffusion_map
        notes += get_messages(comparison.diagnostics)
    except InputError as error:
        notes.append(f"ADC: {format_without_directory(error, patient.folder)}")
    if model:
        prediction = predict_response(model, patient, scale_progress(progress, 0.5, 0.6))
        notes += prediction.notes
    progress(0.6, "Drawing the report")
    first_visit = next(iter(response.assessments.values()), response.exams)[0].visit
    visits = {timepoint.visit.name: timepoint.visit for timepoint in course.timepoints}
    key_visits = [
        visits[name] for name in dict.fromkeys((first_visit, response.exams[-1].visit)) if visits[name].scans
    ]

    def draw(figure: Figure) -> None:
        panels = iter(figure.subplots(1, 2 + bool(change) + bool(diffusion)))
        for rules in (("volume", "rano-volume"), ("macdonald", "rano")):
            _draw_sizes(next(panels), response, rules)
        if change:
            _draw_histograms(next(panels), change)
        if diffusion:
            _draw_scatter(next(panels), diffusion)

    write_report(
        output,
        "response_patient.html",
        {"curves": Chart(draw, inches=(10.5, 2.6))},
        files=False,
        synthetic=patient.record.synthetic,
        versions=get_library_versions(),
        patient=patient.id,
        course=course,
        rules=RULES,
        response=response,
        exams=response.exams[:1] + response.exams[1:][1 - _MAX_PRINTED_VISITS :],
        pictures={visit.name: _render_base64(visit, render) for visit in key_visits},
        change=change,
        features=_format_feature_rows(change) if change else [],
        diffusion=diffusion,
        prediction=prediction,
        notes=list(dict.fromkeys(notes)),
    )


def _render_base64(visit: Visit, render: Render) -> str:
    with tempfile.TemporaryDirectory(prefix="gbmviewer-") as temporary_directory:
        path = Path(temporary_directory) / "slices.png"
        rois = sorted(get_tumour_rois(visit), key=lambda roi: -roi.mask.count)
        render(path, [get_reference_scan(visit)], [replace(roi, filled=False) for roi in rois])
        return base64.b64encode(path.read_bytes()).decode()


def _format_feature_rows(change: AdcChange) -> list[tuple[str, ...]]:
    rows = []
    for name, title in CHANGE_TITLES.items():
        values = [tumour.histogram.features.get(name) for tumour in (change.before, change.after)]
        cells = ["" if value is None else f"{value:.{2 if abs(value) < 20 else 0}f}" for value in values]
        format_spec = ".0f" if name == "emd" else "+.2f" if name in SHAPE_FEATURES else "+.1%"
        rows.append((title, *cells, format(change.features[name], format_spec)))
    return rows


def _draw_sizes(axes: Axes, response: ImagingResponse, rules: Sequence[str]) -> None:
    has_days = all(exam.day is not None for exam in response.exams)
    positions = {
        exam.visit: exam.day if has_days else number for number, exam in enumerate(response.exams, start=1)
    }
    for key, style in zip(rules, ("o-", "x--"), strict=True):
        if assessments := response.assessments.get(key):
            days = np.array([positions[assessment.visit] for assessment in assessments])
            axes.plot(
                days,
                [assessment.size for assessment in assessments],
                style,
                label=RULES[key].title.split(" by ")[0],
            )
    rule = RULES[rules[0]]
    title = "Volume" if rule.measure == "volume" else "Sum of products"
    axes.set(title=f"{title} ({rule.unit})", xlabel="Day" if has_days else "Visit")
    axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    axes.locator_params("x", integer=True)
    if axes.lines:
        axes.legend(fontsize=8)


def _draw_histograms(axes: Axes, change: AdcChange) -> None:
    histograms = change.before.histogram, change.after.histogram
    edges = compute_shared_edges(*histograms)
    values = np.linspace(edges[0], edges[-1], 200)
    for visit, histogram, colour in zip(change.visits, histograms, COLOURS, strict=False):
        axes.stairs(
            histogram.compute_density(edges), edges, fill=True, alpha=0.3, color=colour, label=visit.name
        )
        for peak in (histogram.mixture.lower, histogram.mixture.higher):
            axes.plot(values, peak.compute_density(values), "-", color=colour, linewidth=1)
    top = max(histogram.compute_density(edges).max() for histogram in histograms)
    axes.set(title="ADC histogram and mixture", xlabel="10⁻⁶ mm²/s", yticks=[], ylim=(0, 1.2 * top))
    axes.legend(fontsize=8)


def _draw_scatter(axes: Axes, diffusion: DiffusionMap) -> None:
    step = -(-len(diffusion.before) // _MAX_SCATTER_POINTS)
    before, after, threshold = diffusion.before[::step], diffusion.after[::step], diffusion.threshold
    for selected, colour in (
        (np.abs(after - before) <= threshold, "#999999"),
        (after - before > threshold, COLOURS[1]),
        (before - after > threshold, COLOURS[0]),
    ):
        axes.plot(before[selected], after[selected], ".", markersize=2, color=colour)
    for shift in (-threshold, threshold):
        axes.axline((before.mean(), before.mean() + shift), slope=1, color="grey", linewidth=0.6)
    axes.set(title="Functional diffusion map", xlabel="ADC before", ylabel="ADC after")
