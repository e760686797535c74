"""gbmviewer segment"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gbmviewer.cli.batch import run_on_patients
from gbmviewer.cli.options import Json, Scheduler, WorkerCount, parse_numbers
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.cli.roi_output import RoiOutput
from gbmviewer.core.errors import InputError

_LINE = "X0,Y0,Z0,X1,Y1,Z1"


def segment(
    source: Annotated[
        Path, typer.Argument(help="A T1CE: NIfTI, NRRD, MHA or one DICOM series. With --all, also a project.")
    ],
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Where to write the mask.")] = None,
    line: Annotated[
        list[str] | None,
        typer.Option(
            metavar=_LINE, help="From inside the tumour to outside it, in RAS mm. Repeat it to add."
        ),
    ] = None,
    all_compartments: Annotated[
        bool,
        typer.Option(
            "--all", help="Labels 1 necrosis, 2 oedema (with FLAIR), 3 enhancing, 4 cavity. Needs no line."
        ),
    ] = False,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar=_LINE, help="A line over tissue that is not tumour.")
    ] = None,
    flair: Annotated[Path | None, typer.Option(help="The visit's FLAIR.")] = None,
    precontrast: Annotated[
        Path | None, typer.Option(help="The T1 before contrast, to leave out blood.")
    ] = None,
    method: Annotated[
        Literal["auto", "otsu"], typer.Option(help="auto is the network; otsu is the paper's method.")
    ] = "auto",
    threshold: Annotated[
        float | None,
        typer.Option(help="An intensity that enhancing voxels exceed, in place of the method's own."),
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Contour enhancing tumour from a line, every compartment with --all, or a whole project."""
    from gbmviewer.io.patient import is_patient
    from gbmviewer.io.project import list_patient_directories

    if all_compartments and method == "otsu":
        raise InputError(
            "--all needs the network. --method otsu contours enhancing tumour from a --line only."
        )
    if is_patient(source) or list_patient_directories(source):
        from gbmviewer.workflows.batch.project import segment_project

        if not all_compartments or any(
            x is not None for x in (output, line, exclude, flair, precontrast, threshold)
        ):
            raise InputError(
                f"{source} is a project or a patient: use --all, without -o, lines, images or a threshold. "
                "The drafts are stored in it."
            )
        run_on_patients(segment_project, source, workers, scheduler, as_json)
        return
    if output is None or not (line or all_compartments):
        raise typer.BadParameter("an image needs -o/--output, and --line or --all.")
    if workers is not None or scheduler:
        raise InputError(f"--workers and --scheduler are for a project, and {source} is not one.")

    import numpy as np

    from gbmviewer.analysis.segmentation.proposal import Line
    from gbmviewer.core.visit import create_roi
    from gbmviewer.io.files import report_read_errors
    from gbmviewer.io.images import read_scan
    from gbmviewer.workflows.segmenting import create_draft_rois, segment_compartments, segment_tumour

    lines, exclusions = (
        [Line(*np.reshape(parse_numbers(text, option, 6), (2, 3))) for text in texts or ()]
        for option, texts in (("--line", line), ("--exclude", exclude))
    )
    roi_output, scan = RoiOutput(output, [source, flair, precontrast]), read_scan(source)
    flair_volume, t1_volume = (read_scan(path).stored if path else None for path in (flair, precontrast))
    with report_read_errors(source), show_progress_bar() as progress:
        options: dict[str, Any] = {
            "exclusions": exclusions,
            "flair": flair_volume,
            "precontrast": t1_volume,
            "threshold": threshold,
            "progress": progress,
        }
        if all_compartments:
            compartments = segment_compartments(scan.stored, lines, **options)
            rois, warnings = create_draft_rois(compartments), compartments.warnings
            metrics: dict[str, object] = {
                "volume_ml": compartments.masks["enhancing"].volume_ml,
                "volumes_ml": {role: mask.volume_ml for role, mask in compartments.masks.items()},
                "uncertainty": compartments.uncertainty,
                "model_version": compartments.model_version,
            }
            if compartments.threshold is not None:
                metrics["threshold"] = compartments.threshold
        else:
            result = segment_tumour(scan.stored, lines, method=method, **options)
            rois, warnings = [create_roi(result.mask, (), role="enhancing")], result.warnings
            metrics = {"threshold": result.threshold, "volume_ml": result.mask.volume_ml}
    roi_output.write(rois, scan.stored, source)
    print_warnings((*scan.notes, *warnings), source)
    if as_json:
        metrics["warnings"] = list(warnings)
    if scan.stored.synthetic:
        metrics["synthetic"] = True
    print_metrics(metrics, as_json)
