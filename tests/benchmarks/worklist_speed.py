"""Reading the worklist of a large project, beside only parsing its manifests as JSON.

python -m tests.benchmarks.worklist_speed
"""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

from gbmviewer.demo.patients import build_demo
from gbmviewer.io.patient import MANIFEST
from gbmviewer.workflows.worklist import worklist
from tests.benchmarks.timing import Timing, format_duration, print_timings, time_function


def parse_only(project):
    for path in project.glob(f"*/{MANIFEST}"):
        json.loads(path.read_bytes())


def measure_timings():
    with tempfile.TemporaryDirectory() as temporary_directory:
        (model,) = build_demo(Path(temporary_directory) / "demo", 1)
        for patients in (1000, 10_000):
            project = Path(temporary_directory) / str(patients)
            # A worklist reads no image, so the manifest stands for the patient.
            for index in range(patients):
                (project / f"P{index}").mkdir(parents=True)
                shutil.copy(model / MANIFEST, project / f"P{index}")
            seconds, json_seconds = (time_function(partial(read, project)) for read in (worklist, parse_only))
            note = f"json.loads alone takes {format_duration(json_seconds)}"
            yield Timing("Read the worklist", "API", f"{patients:,} synthetic patients", seconds, note=note)


if __name__ == "__main__":
    print_timings(measure_timings())
