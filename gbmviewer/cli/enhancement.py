"""gbmviewer enhancement …"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gbmviewer.cli.options import (
    Json,
    Output,
    Scheduler,
    Seed,
    WorkerCount,
    create_command_group,
    parse_numbers,
)
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.workflows.output_paths import check_not_an_input

commands = create_command_group("Predict where new enhancement will appear.")

Source = Annotated[Path, typer.Argument(help="A project, or a table of patient, label and features.")]
Maps = Annotated[
    str | None,
    typer.Option(
        metavar="A,B,…", help="The maps to derive features from; by default those that 3 in 4 patients have."
    ),
]
Features = Annotated[
    str | None, typer.Option(metavar="A,B,…", help="Exactly these features, or 'table1' for the paper's 38.")
]
Patients = Annotated[str | None, typer.Option(metavar="A,B,…", help="Only these patients.")]
HeaderOnly = Annotated[bool, typer.Option("--header-only", help="Images and visits are registered already.")]


def _parse_names(text: str | None) -> list[str] | None:
    return None if text is None else list(dict.fromkeys(name.strip() for name in text.split(",")))


def _parse_selection(maps: str | None, features: str | None, patients: str | None) -> dict[str, Any]:
    from gbmviewer.analysis.enhancement.feature_definitions import TABLE_1

    names = list(TABLE_1) if features == "table1" else _parse_names(features)
    return {"maps": _parse_names(maps), "features": names, "patients": _parse_names(patients)}


@commands.command("features")
def write_features(
    project: Path,
    output: Output,
    paper: Annotated[bool, typer.Option("--paper", help="Only the features of the paper's Table 1.")] = False,
    maps: Maps = None,
    features: Features = None,
    patients: Patients = None,
    header_only: HeaderOnly = False,
    workers: WorkerCount = None,
) -> None:
    """Write one row per voxel: patient, label, then the features."""
    from gbmviewer.core.workers import start_workers
    from gbmviewer.io.tables import check_table_name
    from gbmviewer.workflows.enhancement.cohort import Selection, load_cohort, write_voxels

    check_table_name(output)
    check_not_an_input(output, [project])
    selection = Selection(**_parse_selection(maps, features, patients), paper=paper, header_only=header_only)
    with show_progress_bar() as progress, start_workers(workers) as pool:
        cohort = load_cohort(project, selection, progress, pool)
    write_voxels(output, cohort)
    print_warnings(cohort.format_notes())


@commands.command("score")
def score_cohort(
    source: Source,
    weights: Annotated[
        str | None, typer.Option(metavar="W1,W2,…", help="One per feature; all 1 by default.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compute the paper's leave-one-patient-out cost of a set of weights, on unstandardised features."""
    from gbmviewer.io.files import report_read_errors
    from gbmviewer.workflows.enhancement.cohort import load_cohort
    from gbmviewer.workflows.enhancement.training import score_weights

    values = None if weights is None else parse_numbers(weights, "--weights")
    with show_progress_bar() as progress:
        cohort = load_cohort(source, progress=progress)
        with report_read_errors(source):
            result = score_weights(cohort, values, progress)
    print_warnings(cohort.format_notes())
    print_metrics(asdict(result) | {"synthetic": cohort.synthetic}, as_json)


@commands.command("train")
def train_model(
    source: Source,
    output: Annotated[Path, typer.Option("-o", "--output", help="A directory for the model and its report.")],
    bits: Annotated[int, typer.Option(min=1, max=4, help="Bits per weight; 1 selects features.")] = 1,
    generations: Annotated[int, typer.Option(min=0, help="The maximum. 0 keeps all weights 1.")] = 1000,
    holdout: Annotated[
        int | None, typer.Option(min=0, help="Patients in the test set; about 40% by default.")
    ] = None,
    paper: Annotated[
        bool, typer.Option("--paper", help="Follow the paper exactly: no early stopping.")
    ] = False,
    restarts: Annotated[int | None, typer.Option(min=1, help="Searches; 5, or 1 with --paper.")] = None,
    compare_bits: Annotated[
        bool, typer.Option("--compare-bits", help="Also search at the other bit depths.")
    ] = False,
    preset: Annotated[
        int | None, typer.Option(min=1, max=4, help="No search: the paper's weights at this many bits.")
    ] = None,
    model: Annotated[
        str, typer.Option(metavar="knn|boosting|distance|cni", help="The classifier to save.")
    ] = "knn",
    validate: Annotated[
        str | None,
        typer.Option(metavar="nested,sites", help="Cross-validate the whole training."),
    ] = None,
    maps: Maps = None,
    features: Features = None,
    patients: Patients = None,
    header_only: HeaderOnly = False,
    seed: Seed = 0,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Optimise the k-NN's weights, and compare it with other classifiers on a test set."""
    from gbmviewer.workflows.enhancement.training import (
        SearchCallbacks,
        TrainingParameters,
        train_enhancement,
    )

    options: dict[str, Any] = _parse_selection(maps, features, patients) | {
        "model": model,
        "validate": _parse_names(validate) or (),
    }
    parameters = TrainingParameters(
        **options,
        bits=bits,
        generations=generations,
        holdout=holdout,
        paper=paper,
        restarts=restarts,
        compare_bits=compare_bits,
        preset=preset,
        header_only=header_only,
        seed=seed,
        workers=workers,
        scheduler=scheduler,
    )
    with show_progress_bar() as progress:
        callbacks = SearchCallbacks(on_note=lambda note: print_warnings([note]))
        training = train_enhancement(source, output, parameters, progress, callbacks)
    card = training.model.card
    metrics = {
        "model": str(training.path),
        "kind": card.kind,
        "weights": training.weights,
        "k": training.model_selection.knn.k,
        "evaluations": training.evaluations,
        "holdout": card.holdout and card.holdout.model_dump(),
        "held_out": card.held_out,
        "recommended": training.model_selection.recommended,
        "synthetic": card.synthetic,
    }
    print_metrics(metrics | (training.get_details() if as_json else {}), as_json)


@commands.command("predict")
def predict_patient(
    model: Path,
    patient: Annotated[Path, typer.Argument(help="A patient's directory in a project.")],
    output: Output,
    as_json: Json = False,
) -> None:
    """Write the map of predicted new enhancement: a score from 0 to 1, and NaN where none is made."""
    from gbmviewer.analysis.enhancement.assessment import POSITIVE_SCORE
    from gbmviewer.io.images import write_scan
    from gbmviewer.io.nifti import check_nifti_name
    from gbmviewer.io.patient import Patient
    from gbmviewer.workflows.enhancement.model import EnhancementModel
    from gbmviewer.workflows.enhancement.prediction import predict_enhancement

    check_nifti_name(output)
    check_not_an_input(output, [model, *patient.glob("*.nii.gz")])
    stored = Patient.open(patient)
    with show_progress_bar() as progress:
        scan = predict_enhancement(EnhancementModel.load(model), stored, progress)
    write_scan(output, scan)
    print_warnings(scan.notes)
    metrics = {
        "predicted_ml": scan.get_threshold_mask(POSITIVE_SCORE).volume_ml,
        "trained_on": scan.provenance and scan.provenance.parameters["trained_on_this_patient"],
    }
    print_metrics(
        metrics | {"synthetic": stored.record.synthetic} | ({"notes": scan.notes} if as_json else {}), as_json
    )
