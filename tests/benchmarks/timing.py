"""The rows of the speed table, and the functions that measure them."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

MAIN = Path(__file__).parents[2] / "main.py"
HEADER = "| Task | Through | Input | Time | Compared with | Ratio | Also |\n|---|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Timing:
    task: str
    interface: str  # window, command or API
    input: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""

    def __str__(self):
        compared = ratio = ""
        if self.peer_seconds is not None:
            compared = f"{self.peer}, {format_duration(self.peer_seconds)}"
            ratio = f"{self.peer_seconds / self.seconds:.1f}×"
        cells = (
            self.task,
            self.interface,
            self.input,
            format_duration(self.seconds),
            compared,
            ratio,
            self.note,
        )
        return f"| {' | '.join(cells)} |"


def format_duration(seconds):
    if seconds < 0.1:
        return f"{1000 * seconds:.2g} ms" if seconds < 0.01 else f"{1000 * seconds:.0f} ms"
    return f"{seconds:.{2 if seconds < 10 else 0}f} s"


def time_function(function, repeats=3):
    """Return the shortest of `repeats` calls in seconds. Repeating stops after five seconds in total."""
    times = []
    while len(times) < repeats and sum(times) < 5:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def time_command(*arguments, directory=None, repeats=2):
    """Return the seconds from interpreter start to exit, with a temporary settings directory."""
    with tempfile.TemporaryDirectory() as home:
        command, environment = (
            [sys.executable, MAIN, *map(str, arguments)],
            {"GBMVIEWER_HOME": home} | os.environ,
        )

        def run():
            process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
            assert process.returncode == 0, process.stderr

        return time_function(run, repeats)


def print_timings(timings):
    """`python -m tests.benchmarks` prints the header itself, once, and passes --rows."""
    if "--rows" not in sys.argv:
        print(HEADER)
    for timing in timings:
        print(timing, flush=True)
