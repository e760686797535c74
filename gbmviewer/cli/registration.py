"""gbmviewer register, roi map, align and subtract"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from gbmviewer.cli.options import HeaderOnly, Json, Label, Output
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.cli.roi_output import RoiOutput, print_identity_notice
from gbmviewer.core.errors import GbmError, InputError

Anywhere = Annotated[
    bool,
    typer.Option("--anywhere", help="Register even if the header positions do not overlap."),
]


def register_image(
    fixed: Path,
    moving: Path,
    output: Output,
    deformable: Annotated[bool, typer.Option("--deformable", help="Also correct smooth distortion.")] = False,
    phase_axis: Annotated[
        Literal["i", "j", "k"] | None,
        typer.Option(help="MOVING's phase-encode voxel axis, if not in its header. --deformable needs one."),
    ] = None,
    fourier: Annotated[
        bool,
        typer.Option("--fourier", help="For an MRSI map: use the header geometry and Fourier interpolation."),
    ] = False,
    anywhere: Anywhere = False,
    as_json: Json = False,
) -> None:
    """Register MOVING to FIXED, and write it on FIXED's grid."""
    from gbmviewer.workflows.registration.files import register_file, resample_spectroscopy_file

    if (phase_axis and not deformable) or (fourier and (deformable or anywhere)):
        raise InputError(
            "--phase-axis requires --deformable, and --fourier excludes --deformable and --anywhere."
        )
    if fourier:
        resample_spectroscopy_file(fixed, moving, output)
        print_metrics({"method": "fourier"}, as_json)
        return
    axis = "ijk".index(phase_axis) if phase_axis else None
    with show_progress_bar() as progress:
        metrics, notes = register_file(fixed, moving, output, deformable, axis, anywhere, progress)
    print_warnings(notes)
    if not as_json:
        del metrics["matrix"]
    print_metrics(metrics, as_json)


def map_roi(
    mask: Path,
    source: Annotated[Path, typer.Option(help="The image that the mask was drawn on.")],
    target: Annotated[Path, typer.Option(help="The image that defines the output grid.")],
    output: Output,
    header_only: HeaderOnly = False,
    label: Label = None,
    anywhere: Anywhere = False,
    as_json: Json = False,
) -> None:
    """Map a mask to another image's grid, correcting head motion."""
    from gbmviewer.workflows.registration.files import map_roi_file

    roi_format = RoiOutput(output, [mask, source, target]).format
    with show_progress_bar() as progress:
        metrics, notes = map_roi_file(
            mask, label, source, target, output, roi_format, header_only, anywhere, progress
        )
    print_warnings(notes)
    print_identity_notice(roi_format)
    print_metrics(metrics, as_json)


def register_project(
    directory: Annotated[Path, typer.Argument(help="A patient, or a project.")],
    rigid: Annotated[bool, typer.Option("--rigid", help="Leave EPI distortion uncorrected.")] = False,
    as_json: Json = False,
) -> None:
    """Compute and store the missing registrations: within each visit, and between visits."""
    from gbmviewer.workflows.registration.store import register_stored

    with show_progress_bar() as progress:
        records = register_stored(directory, not rigid, progress)
    print_metrics(
        {
            "alignments": [
                {key: value for key, value in asdict(record).items() if value != ""} for record in records
            ]
        },
        as_json,
    )
    if failed_count := sum(record.status == "failed" for record in records):
        raise GbmError(
            f"{directory}: {failed_count} of {len(records)} registrations failed. Check them in the window."
        )


def subtract_images(later: Path, earlier: Path, output: Output, as_json: Json = False) -> None:
    """LATER minus EARLIER on LATER's grid, after registration and intensity matching."""
    from gbmviewer.workflows.registration.files import subtract_files

    with show_progress_bar() as progress:
        metrics = subtract_files(later, earlier, output, progress)
    print_metrics(metrics, as_json)
