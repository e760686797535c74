"""Scanning and importing DICOM trees: python -m tests.benchmarks.import_speed"""

import os
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import dcm2niix
import pydicom
from pydicom.uid import PYDICOM_ROOT_UID

from gbmviewer.demo.dicom_tree import write_dicom_tree
from gbmviewer.workflows.importing.discovery import discover_series
from tests.benchmarks.timing import Timing, print_timings, time_command, time_function

ROLE_OVERRIDE = "3D T1 navigation=t1ce"


def read_headers_with_pydicom(tree):
    for path in tree.rglob("*"):
        with suppress(Exception):
            pydicom.dcmread(path, stop_before_pixels=True)


def convert_with_dcm2niix(tree):
    with tempfile.TemporaryDirectory() as work_directory:
        subprocess.run(
            [dcm2niix.bin, "-z", "y", "-o", work_directory, tree], capture_output=True, check=False
        )


def add_copy(tree, copy, digit):
    """Copy the tree with other patient IDs and UIDs, which is much faster than generating it."""
    root = PYDICOM_ROOT_UID.encode()
    for path in filter(Path.is_file, tree.rglob("*")):
        content = path.read_bytes().replace(b"SYNTHETIC-0-", b"SYNTHETIC-%d-" % digit)
        target = copy / path.relative_to(tree)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.replace(root, root[:-2] + b"%d." % digit))


def time_import(tree, work_directory, with_dcm2niix):
    size = f"{sum(map(Path.is_file, tree.rglob('*'))):,} synthetic files"
    scan, loop = (
        time_function(partial(read, tree), 2) for read in (discover_series, read_headers_with_pydicom)
    )
    yield Timing("Scan a DICOM tree", "API", size, scan, "pydicom loop", loop)
    arguments = "import", tree, work_directory / f"project-{size}", "--role", ROLE_OVERRIDE
    peer = ("dcm2niix -z y", time_function(partial(convert_with_dcm2niix, tree), 1)) if with_dcm2niix else ()
    yield Timing("Import it", "command", size, time_command(*arguments, repeats=1), *peer)
    yield Timing("Import it again", "command", size, time_command(*arguments))


def measure_timings():
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        os.environ["GBMVIEWER_HOME"] = str(work_directory / "home")  # importing again needs the same key
        write_dicom_tree(work_directory / "tree/0", 4)
        yield from time_import(work_directory / "tree", work_directory, with_dcm2niix=True)
        for digit in range(1, 10):
            add_copy(work_directory / "tree/0", work_directory / f"tree/{digit}", digit)
        yield from time_import(work_directory / "tree", work_directory, with_dcm2niix=False)


if __name__ == "__main__":
    print_timings(measure_timings())
