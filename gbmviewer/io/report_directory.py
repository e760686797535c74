"""The files in a training's output directory that belong to its report, and so may be replaced."""

import os
import re
from pathlib import Path

from gbmviewer.core.errors import InputError, StorageError
from gbmviewer.core.resources import get_resource_path
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.model_file import MODEL_NAME

REPORT_NAME = "report.html"


def list_report_files(directory: Path) -> set[Path]:
    """Return an earlier report's page in `directory`, with the tables and figures that it links to."""
    page = directory / REPORT_NAME
    if not (page.is_file() and (directory / MODEL_NAME).is_file()):
        return set()
    with report_read_errors(page):
        links = re.findall(r'<a href="([\w-]+\.(?:csv|svg))">', page.read_text("utf-8", "replace"))
    return {page, *(directory / name for name in links)}


def check_report_directory(directory: Path, template: str) -> Path:
    """Check that the report can be written to `directory`. Return its nearest existing ancestor or itself."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing}: the path is a file. Name a directory for the model and its report.")
    if not os.access(existing, os.W_OK):
        raise StorageError(f"{existing}: the directory cannot be written. Choose another location.")
    exhibits = re.findall(
        r'exhibit\("([\w-]+)"\)', (get_resource_path("reports") / template).read_text("utf-8")
    )
    names = [REPORT_NAME, *(name + suffix for name in exhibits for suffix in (".csv", ".svg"))]
    if conflicts := {directory / name for name in names if (directory / name).is_file()} - list_report_files(
        directory
    ):
        raise InputError(
            f"{min(conflicts)}: the report would replace this file. Give the model a directory of its own."
        )
    return existing
