"""gbmviewer maps …"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gbmviewer.cli.options import Json, create_command_group
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.core.errors import InputError

if TYPE_CHECKING:
    from gbmviewer.workflows.maps.files import WrittenMaps

commands = create_command_group("Compute quantitative maps from raw diffusion, perfusion and spectroscopy.")


def _check_not_a_file(output: Path) -> Path:
    if output.is_file():
        raise InputError(f"{output}: --output is a file. Give a directory for the maps.")
    return output


OutputDirectory = Annotated[
    Path,
    typer.Option(
        "-o", "--output", callback=_check_not_a_file, help="The directory for the maps, each NAME.nii.gz."
    ),
]
EchoTime = Annotated[float | None, typer.Option(help="The echo time in ms, overriding the header.")]


@commands.command("diffusion")
def compute_diffusion(
    source: Annotated[Path, typer.Argument(help="A DICOM series, or NIfTI with .bval and .bvec beside it.")],
    output: OutputDirectory,
    paper: Annotated[
        bool, typer.Option("--paper", help="ADC as the two-point mean over directions, not the tensor's.")
    ] = False,
    as_json: Json = False,
) -> None:
    """ADC in 10⁻⁶ mm²/s and, with six directions or more, FA."""
    from gbmviewer.workflows.maps.files import write_diffusion_maps

    with show_progress_bar() as progress:
        result = write_diffusion_maps(source, output, paper, progress)
    _print_result(result, source, as_json)


@commands.command("perfusion")
def compute_perfusion(
    source: Annotated[Path, typer.Argument(help="A 4D DSC series, as DICOM or as an image file.")],
    output: OutputDirectory,
    te_ms: EchoTime = None,
    frame_seconds: Annotated[
        float | None, typer.Option(help="The time between frames, overriding the header.")
    ] = None,
    short_echo: Annotated[
        Path | None, typer.Option(help="The first echo of a dual-echo series, if stored separately.")
    ] = None,
    short_te_ms: EchoTime = None,
    as_json: Json = False,
) -> None:
    """CBV and the shape of the bolus, before any normalisation."""
    from gbmviewer.workflows.maps.files import write_perfusion_maps

    with show_progress_bar() as progress:
        result = write_perfusion_maps(source, output, te_ms, frame_seconds, short_echo, short_te_ms, progress)
    _print_result(result, source, as_json)


@commands.command("spectroscopy")
def compute_spectroscopy(
    source: Annotated[
        Path, typer.Argument(help="NIfTI-MRS, a scanner's file, or a directory of cho, cr and naa maps.")
    ],
    output: OutputDirectory,
    te_ms: EchoTime = None,
    as_json: Json = False,
) -> None:
    """Peak heights, linewidths in Hz, noise, CNI, CrNI and CCrI. Precomputed maps give the last three."""
    from gbmviewer.workflows.maps.files import write_spectroscopy_maps

    with show_progress_bar() as progress:
        result = write_spectroscopy_maps(source, output, te_ms, progress)
    _print_result(result, source, as_json)


def _print_result(result: WrittenMaps, source: Path, as_json: bool) -> None:
    print_warnings(result.notes, source)
    paths = {role: str(path) for role, path in result.paths.items()}
    print_metrics(result.metrics | {"files": paths} if as_json else result.metrics, as_json)
