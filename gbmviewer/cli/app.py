"""Command registration, and the boundary at which errors become one message and an exit code."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from gbmviewer.cli import (
    batch,
    enhancement,
    images,
    maps,
    projects,
    registration,
    response,
    rois,
    segmentation,
    tissue,
)
from gbmviewer.cli.options import create_command_group
from gbmviewer.core.errors import GbmError, InputError
from gbmviewer.core.versions import VERSION

commands = create_command_group(
    "View, contour and analyse glioblastoma MRI. For research, not for diagnosis.\n\n"
    "`gbmviewer [PATH…]` opens the window on images, masks, a DICOM directory, a patient or a project."
)


@commands.command("open")
def open_window(paths: Annotated[list[Path] | None, typer.Argument()] = None) -> None:
    """Open the window. The word "open" is optional."""
    for path in paths or ():
        if not path.exists():
            raise InputError(f"{path}: there is no such file, directory or command. See gbmviewer --help.")
    from gbmviewer.gui.app import run_window

    run_window(lambda window: window.opener.open(paths) if paths else window.resume())


_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": projects.create_demo,
    "render": images.render_image,
    "convert": images.convert_image,
    "import": projects.import_series,
    "segment": segmentation.segment,
    "register": registration.register_image,
    "align": registration.register_project,
    "subtract": registration.subtract_images,
    "clinical": projects.join_clinical_table,
    "measurements": projects.write_measurements,
    "batch": batch.update_project,
}
_GROUPS = {
    "roi": rois.commands,
    "maps": maps.commands,
    "tissue": tissue.commands,
    "enhancement": enhancement.commands,
    "response": response.commands,
}
rois.commands.command("map")(registration.map_roi)
for name, function in _COMMANDS.items():
    commands.command(name)(function)
for name, subcommands in _GROUPS.items():
    commands.add_typer(subcommands, name=name)


def run(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments == ["--version"]:
        print(f"gbmviewer {VERSION}")
        return
    if not arguments or arguments[0] not in (*_COMMANDS, *_GROUPS, "open", "--help", "-h"):
        arguments = ["open", *arguments]
    try:
        commands(arguments, prog_name="gbmviewer", help_option_names=["-h", "--help"])
    except (GbmError, OSError) as error:
        sys.exit(f"gbmviewer: {error}")
    except MemoryError:
        sys.exit("gbmviewer: there is not enough memory. Close other programs, or use smaller images.")
