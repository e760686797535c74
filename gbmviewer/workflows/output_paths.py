"""Validation of output paths, without importing numerical libraries."""

from collections.abc import Iterable
from pathlib import Path

from gbmviewer.core.errors import InputError


def check_not_an_input(output: Path, inputs: Iterable[Path | None]) -> None:
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise InputError(
            f"{output}: the output is also an input, and would be overwritten. Choose another name."
        )
