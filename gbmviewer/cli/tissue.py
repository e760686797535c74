"""gbmviewer tissue …"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gbmviewer.cli.options import HeaderOnly, Json, Label, Output, create_command_group
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.cli.roi_output import RoiOutput, print_identity_notice

commands = create_command_group("Segment the brain and its tissues, and measure maps in them.")

Lesion = Annotated[Path | None, typer.Option(help="A mask of the lesion, which is excluded with a margin.")]
Flair = Annotated[Path | None, typer.Option(help="A FLAIR or T2, in which oedema is bright.")]


@commands.command("brain")
def segment_brain(image: Path, output: Output, as_json: Json = False) -> None:
    """Compute a brain mask from an image of any contrast, with or without skull."""
    from gbmviewer.workflows.tissue_files import write_brain_mask

    roi_format = RoiOutput(output, [image]).format
    with show_progress_bar() as progress:
        volume_ml, notes = write_brain_mask(image, output, roi_format, progress)
    print_warnings(notes)
    print_identity_notice(roi_format)
    print_metrics({"volume_ml": volume_ml}, as_json)


@commands.command("fractions")
def segment_tissues(
    t1: Path,
    output: Output,
    lesion: Lesion = None,
    label: Label = None,
    flair: Flair = None,
    header_only: HeaderOnly = False,
    as_json: Json = False,
) -> None:
    """Write wm, gm, csf, brain and nawm (normal-appearing white matter) into a directory."""
    from gbmviewer.workflows.tissue_files import write_tissue_fractions

    with show_progress_bar() as progress:
        volumes_ml, notes = write_tissue_fractions(t1, output, lesion, label, flair, header_only, progress)
    print_warnings(notes)
    print_metrics(volumes_ml, as_json)


@commands.command("pure")
def measure_pure_values(
    image: Annotated[Path, typer.Argument(help="A map of the same visit as the T1.")],
    t1: Annotated[Path, typer.Option("--t1", help="The T1-weighted image to segment tissues from.")],
    lesion: Lesion = None,
    label: Label = None,
    header_only: HeaderOnly = False,
    as_json: Json = False,
) -> None:
    """A map's partial-volume-corrected values in white and grey matter."""
    from gbmviewer.workflows.tissue_files import measure_pure_file

    with show_progress_bar() as progress:
        values, notes = measure_pure_file(image, t1, lesion, label, header_only, progress)
    print_warnings(notes)
    print_metrics(asdict(values), as_json)


@commands.command("scanners")
def compare_scanners(project: Path, as_json: Json = False) -> None:
    """White-matter ADC by scanner. It varies little between patients, so it reveals scanner bias."""
    from gbmviewer.workflows.tissue import check_scanners

    with show_progress_bar() as progress:
        check = check_scanners(project, progress)
    print_warnings(f"Skipped {name}: {reason}" for name, reason in check.skipped.items())
    metrics = asdict(check)
    if not as_json:
        metrics = {
            "scanners": metrics["scanners"],
            "unusual": [visit for visit in metrics["visits"] if visit["unusual"]],
        }
    print_metrics(metrics, as_json)
