"""The command line: parse, call one workflow, print. Workflows are imported when they are run."""

import atexit
import gc
import io
import sys


def main() -> None:
    # Imports create no garbage, and collecting during them takes a quarter of a short command's time.
    gc.set_threshold(50_000)
    from gbmviewer.cli.app import run

    # Skip the garbage collection at exit, which takes a fifth of a short command's time.
    atexit.register(gc.freeze)
    # On Windows, redirected output uses an encoding without characters such as ⁻⁶.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    run()
