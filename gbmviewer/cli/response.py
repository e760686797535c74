"""gbmviewer response …"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from gbmviewer.cli.options import Json, Output, Seed, WorkerCount, create_command_group
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.workflows.output_paths import check_not_an_input

commands = create_command_group("Assess and predict the response to treatment.")

PatientDirectory = Annotated[Path, typer.Argument(help="A patient's directory in a project.")]
Paper = Annotated[bool, typer.Option("--paper", help="Use the settings of Huo et al. (2009).")]
Labels = Annotated[
    Literal["auto", "clinical", "volume", "rano-volume"],
    typer.Option(help="auto: the clinical table's if any patient has one, else the paper's volume rule."),
]
Baseline = Annotated[str | None, typer.Option(metavar="VISIT", help="The baseline of every rule.")]
RadiotherapyEnd = Annotated[
    int | None,
    typer.Option(metavar="DAY", help="The last day of radiotherapy, on the same scale as the visits' days."),
]
Threshold = Annotated[
    float, typer.Option(min=1, help="The functional diffusion map's threshold, in 10⁻⁶ mm²/s.")
]


@commands.command("assess")
def assess_response(
    patient: PatientDirectory,
    baseline: Baseline = None,
    radiotherapy_end: RadiotherapyEnd = None,
    as_json: Json = False,
) -> None:
    """The imaging response at each visit, by the volume rule, Macdonald and RANO 2.0."""
    from gbmviewer.analysis.response.criteria import RULES
    from gbmviewer.io.files import report_read_errors
    from gbmviewer.io.patient import Patient
    from gbmviewer.workflows.response.longitudinal import imaging_response, load_course

    with show_progress_bar() as progress:
        course = load_course(patient, None, progress, baseline, radiotherapy_end)
    with report_read_errors(patient):
        response = imaging_response(course)
    synthetic = Patient.open(patient).record.synthetic
    print_warnings(
        (*response.notes, *(f"{RULES[key].title}: {reason}" for key, reason in response.problems.items()))
    )
    if as_json:
        print_metrics(asdict(response) | {"synthetic": synthetic}, as_json)
        return
    for key, assessments in response.assessments.items():
        print(f"{RULES[key].title} (synthetic patient)" if synthetic else RULES[key].title)
        print(
            "\n".join(
                f"  {assessment.visit}: {assessment.text}. {assessment.reason}" for assessment in assessments
            )
        )


@commands.command("adc")
def compare_adc(
    patient: PatientDirectory,
    before: Annotated[str | None, typer.Option(metavar="VISIT", help="By default, the baseline.")] = None,
    after: Annotated[str | None, typer.Option(metavar="VISIT", help="By default, the early visit.")] = None,
    threshold: Threshold = 400,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the functional diffusion map as NIfTI.")
    ] = None,
    paper: Paper = False,
    as_json: Json = False,
) -> None:
    """Two visits' ADC features, their change, and the functional diffusion map."""
    from gbmviewer.core.diagnostics import get_messages, raise_on_error
    from gbmviewer.io.files import report_read_errors
    from gbmviewer.io.images import write_scan
    from gbmviewer.io.nifti import check_nifti_name
    from gbmviewer.io.patient import Patient
    from gbmviewer.workflows.response.comparison import compare_stored_adc

    if output:
        check_nifti_name(output)
        check_not_an_input(output, patient.glob("*.nii.gz"))
    stored = Patient.open(patient)
    with show_progress_bar() as progress, report_read_errors(patient):
        comparison = compare_stored_adc(stored, before, after, threshold, paper, progress)
        if output:
            raise_on_error(comparison.diagnostics)
    if output and comparison.diffusion_map:
        write_scan(output, comparison.diffusion_map.scan)
    print_warnings(get_messages(comparison.diagnostics))
    metrics = comparison.get_metrics()
    if as_json:
        metrics["diagnostics"] = [asdict(diagnostic) for diagnostic in comparison.diagnostics]
    print_metrics(metrics | {"synthetic": stored.record.synthetic}, as_json)


@commands.command("report")
def write_report(
    patient: PatientDirectory,
    output: Output,
    model: Annotated[
        Path | None, typer.Option(help="Also give this model's probability of response.")
    ] = None,
    baseline: Baseline = None,
    radiotherapy_end: RadiotherapyEnd = None,
    threshold: Threshold = 400,
) -> None:
    """Write a one-page report: key slices, curves, measurements and versions."""
    from gbmviewer.workflows.response.longitudinal import load_course
    from gbmviewer.workflows.response.model import ResponseModel
    from gbmviewer.workflows.response.patient_report import write_patient_report
    from gbmviewer.workspace.figure import render_figure

    loaded = ResponseModel.load(model) if model else None
    with show_progress_bar() as progress:
        course = load_course(patient, None, progress, baseline, radiotherapy_end)
        write_patient_report(patient, course, output, render_figure, loaded, threshold, progress)


@commands.command("features")
def write_features(
    project: Path,
    output: Output,
    paper: Paper = False,
    labels: Labels = "auto",
    workers: WorkerCount = None,
    as_json: Json = False,
) -> None:
    """Write one row per patient: patient, response, then the 15 features."""
    from gbmviewer.core.workers import start_workers
    from gbmviewer.io.tables import check_table_name
    from gbmviewer.workflows.response.cohort import load_response_cohort, write_response_features

    check_table_name(output)
    check_not_an_input(output, [project])
    with show_progress_bar() as progress, start_workers(workers) as pool:
        cohort = load_response_cohort(project, paper, labels, progress, pool)
    write_response_features(output, cohort)
    print_warnings(f"Left out {name}: {reason}" for name, reason in cohort.left_out.items())
    print_warnings(
        f"{sample.id}, {diagnostic.message}" for sample in cohort.samples for diagnostic in sample.diagnostics
    )
    metrics = {
        "patients": len(cohort.samples),
        "responders": int(cohort.response.sum()),
        "labels": cohort.labels,
        "left_out": list(cohort.left_out) if as_json else len(cohort.left_out),
        "synthetic": cohort.synthetic,
    }
    print_metrics(metrics, as_json)


@commands.command("train")
def train_model(
    source: Annotated[Path, typer.Argument(help="A project, or a table of patient, response and features.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="A directory for the model and its report.")],
    paper: Paper = False,
    model: Annotated[
        Literal["logistic", "forest"], typer.Option(help="The classifier to save.")
    ] = "logistic",
    labels: Labels = "auto",
    folds: Annotated[int, typer.Option(min=2)] = 10,
    repeats: Annotated[
        int, typer.Option(min=1, max=100, help="Cross-validation repeats; 1 with --paper.")
    ] = 5,
    permutations: Annotated[
        int | None,
        typer.Option(min=0, max=100_000, help="199 by default, 49 for the forest, 0 with --paper."),
    ] = None,
    workers: WorkerCount = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Cross-validate the classifiers, and train the model."""
    from gbmviewer.workflows.response.cohort_report import compute_classifier_metrics
    from gbmviewer.workflows.response.experiments import ResponseParameters
    from gbmviewer.workflows.response.training import train_response

    parameters = ResponseParameters(
        paper, "random_forest" if model == "forest" else model, labels, folds, repeats, permutations, seed
    )
    with show_progress_bar() as progress:
        training = train_response(source, output, parameters, progress, workers)
    experiments, cohort = training.experiments, training.experiments.cohort
    print_warnings(f"Left out {name}: {reason}" for name, reason in cohort.left_out.items())
    summaries = {
        name: ", ".join(f"{key} {value:.2f}" for key, value in scores.compute_metrics().items())
        for name, scores in experiments.held_out.items()
    }
    metrics = {
        "model": str(training.path),
        "report": str(training.report),
        "saved": parameters.model,
        "patients": len(cohort.samples),
        "features": cohort.features,
        "classifiers": compute_classifier_metrics(experiments) if as_json else summaries,
        "leave_one_site_out": experiments.by_site and experiments.by_site.compute_metrics(),
        "permutation_p": experiments.permutation_p,
        "left_out": list(cohort.left_out) if as_json else len(cohort.left_out),
        "synthetic": cohort.synthetic,
    }
    print_metrics(metrics, as_json)


@commands.command("predict")
def predict_patient(model: Path, patient: PatientDirectory, as_json: Json = False) -> None:
    """The probability of response, from the visits marked baseline and early."""
    from gbmviewer.io.patient import Patient
    from gbmviewer.workflows.response.model import ResponseModel, predict_response

    loaded, stored = ResponseModel.load(model), Patient.open(patient)
    with show_progress_bar() as progress:
        prediction = predict_response(loaded, stored, progress)
    print_warnings(prediction.notes)
    metrics = {"probability": prediction.probability, "calibrated": prediction.calibrated}
    print_metrics(
        metrics | {"synthetic": stored.record.synthetic} | ({"notes": prediction.notes} if as_json else {}),
        as_json,
    )
