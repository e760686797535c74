"""Options that several commands share, and parsing of number lists."""

import math
from pathlib import Path
from typing import Annotated

import typer

from gbmviewer.core.errors import InputError

Output = Annotated[Path, typer.Option("-o", "--output", help="The output path.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as one JSON object.")]
Label = Annotated[int | None, typer.Option(help="The label value to use from a multi-label mask.")]
HeaderOnly = Annotated[
    bool, typer.Option("--header-only", help="Use the header geometry, without registration.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, whose workers see the same files."),
]
WorkerCount = Annotated[int | None, typer.Option(min=0, max=61, help="Processes; one per core by default.")]
Seed = Annotated[int, typer.Option(min=0, help="The random seed.")]


def create_command_group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def parse_numbers(text: str, option: str, count: int | None = None) -> list[float]:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if not values or not all(map(math.isfinite, values)) or count not in (None, len(values)):
        raise InputError(
            f"{option} takes {count or 'one or more'} numbers separated by commas, not '{text}'."
        )
    return values
