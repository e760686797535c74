"""Commands on single images: render and convert."""

from pathlib import Path
from typing import Annotated

import typer

from gbmviewer.cli.options import Label, Output, parse_numbers
from gbmviewer.cli.output import print_warnings, show_progress_bar
from gbmviewer.workflows.output_paths import check_not_an_input

Image = Annotated[Path, typer.Argument(help="A NIfTI, NRRD or MHA file, or a directory of one DICOM series.")]


def render_image(
    image: Image,
    output: Output,
    overlays: Annotated[list[Path] | None, typer.Argument(help="Images to overlay.")] = None,
    roi: Annotated[
        Path | None, typer.Option(help="A mask in any ROI format. Each label gets its own colour.")
    ] = None,
    label: Label = None,
    at: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="RAS mm; by default the centre of the ROI.")
    ] = None,
) -> None:
    """Render the three planes to a file, without a display."""
    from gbmviewer.workflows.reading import get_scan_notes, read_figure_inputs
    from gbmviewer.workspace.figure import render_figure

    point = None if at is None else parse_numbers(at, "--at", 3)
    paths = [image, *(overlays or ())]
    scans, rois = read_figure_inputs(paths, roi, label)
    for path, scan in zip(paths, scans, strict=True):
        print_warnings(get_scan_notes(scan), path)
    render_figure(output, scans, rois, point)


def convert_image(source: Image, output: Output) -> None:
    """Write one series as NIfTI, as gbmviewer reads it."""
    from gbmviewer.io.images import read_scan, write_scan
    from gbmviewer.io.nifti import check_nifti_name

    check_nifti_name(output)
    check_not_an_input(output, [source])
    with show_progress_bar() as progress:
        scan = read_scan(source, progress)
    write_scan(output, scan)
    print_warnings(scan.notes, source)
