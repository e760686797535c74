"""gbmviewer roi …"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from gbmviewer.cli.options import HeaderOnly, Json, Label, Output, create_command_group
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.cli.roi_output import RoiOutput, print_identity_notice
from gbmviewer.core.errors import InputError

commands = create_command_group("Convert, measure and compare ROIs.")

Reference = Annotated[
    Path | None, typer.Option(help="The image that the ROI was drawn on. RTSTRUCT needs it.")
]


@commands.command("convert")
def convert_rois(
    roi: Annotated[
        Path, typer.Argument(help="An ROI file; or a project, to write one file per visit into a directory.")
    ],
    output: Output,
    reference: Annotated[Path | None, typer.Option(help="The image that defines the output grid.")] = None,
    format: Annotated[
        Literal["nifti", "nrrd", "seg", "rtstruct", "stl"] | None,
        typer.Option(help="Required if the output's suffix is ambiguous."),
    ] = None,
    label: Label = None,
    include_drafts: Annotated[
        bool,
        typer.Option("--include-drafts", help="Of a project, also export unreviewed automatic contours."),
    ] = False,
) -> None:
    """Convert between ROI formats, on the reference's grid."""
    from gbmviewer.workflows import exporting

    if roi.is_dir():
        if reference or label is not None:
            raise InputError(
                f"{roi}: a project is exported whole, on its own grids. Omit --reference and --label."
            )
        format = format or "nifti"
        with show_progress_bar() as progress:
            export = exporting.export_project_rois(
                roi, output, format, progress=progress, include_drafts=include_drafts
            )
        print_warnings(f"Skipped {name}: {reason}" for name, reason in export.skipped.items())
        print_warnings(export.notes)
        print_identity_notice(format)
        print(f"Wrote {len(export.files)} files into {output}")
    elif reference is None:
        raise InputError(f"{roi}: --reference IMAGE is required, to define the output grid.")
    else:
        format = RoiOutput(output, [roi, reference], format).format
        print_warnings(exporting.convert_rois(roi, reference, output, format, label), roi)
        print_identity_notice(format)


@commands.command("measure")
def measure_roi(
    mask: Path,
    label: Label = None,
    reference: Reference = None,
    image: Annotated[
        Path | None, typer.Option(help="Also give this image's statistics inside the mask.")
    ] = None,
    adc: Annotated[
        Path | None, typer.Option(help="Also give the 14 histogram features of this ADC map, in any unit.")
    ] = None,
    header_only: HeaderOnly = False,
    as_json: Json = False,
) -> None:
    """The volume, the longest axial diameter with its longest perpendicular, and the ADC histogram."""
    from gbmviewer.workflows.roi_files import measure_mask_file

    with show_progress_bar() as progress:
        metrics, notes = measure_mask_file(mask, label, reference, image, adc, header_only, progress)
    print_warnings(notes)
    if not as_json:
        metrics.pop("diagnostics", None)
        if isinstance(lesions := metrics.pop("lesions"), list) and len(lesions) > 1:
            metrics["lesions"] = len(lesions)
    print_metrics(metrics, as_json)


@commands.command("compare")
def compare_rois(
    first: Path,
    second: Path,
    label: Label = None,
    second_label: Annotated[int | None, typer.Option(help="The second mask's value, if it differs.")] = None,
    reference: Reference = None,
    as_json: Json = False,
) -> None:
    """Dice, 95th-percentile Hausdorff distance and volume difference."""
    from gbmviewer.workflows.roi_files import compare_mask_files

    agreement, notes = compare_mask_files(first, second, label, second_label, reference)
    print_warnings(notes)
    print_metrics(asdict(agreement), as_json)
