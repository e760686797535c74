"""Metrics to standard output; progress, warnings and errors to standard error."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from gbmviewer.core.progress import Progress, ignore_progress


def _replace_non_finite(value: object) -> object:
    """Return `value` with None for NaN and infinity, which JSON cannot represent."""
    if isinstance(value, Mapping):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _format_lines(metrics: Mapping[str, object], indent: str = "") -> Iterator[str]:
    for name, value in metrics.items():
        nested = (
            dict(enumerate(value, start=1))
            if isinstance(value, list) and value and isinstance(value[0], Mapping)
            else value
        )
        if isinstance(nested, Mapping):
            yield f"{indent}{name}:"
            yield from _format_lines(nested, indent + "  ")
        else:
            text = (
                ", ".join(map(str, value))
                if isinstance(value, list)
                else f"{value:.5g}"
                if isinstance(value, float)
                else value
            )
            yield f"{indent}{name}: {text}"


def print_metrics(metrics: Mapping[str, object], as_json: bool) -> None:
    print(json.dumps(_replace_non_finite(metrics)) if as_json else "\n".join(_format_lines(metrics)))


def print_warnings(notes: Iterable[str], subject: object = "") -> None:
    for note in notes:
        print(f"{subject}: {note}" if subject else note, file=sys.stderr)


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Yield a callback that draws a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
    )
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda fraction, message: bar.update(task, completed=fraction, description=message)
