"""The batch command: two workers against one, memory against the cohort's size, and a rerun.

python -m tests.benchmarks.batch_speed
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from gbmviewer.demo.patients import build_demo
from tests.benchmarks.timing import MAIN, Timing, print_timings, time_command
from tests.support.batch_projects import build_raw_project


def copy_patient(patient, project, count, copy=shutil.copy):
    for index in range(count):
        shutil.copytree(patient, project / f"P{index}", copy_function=copy)
    return project


def measure_batch(project, workers):
    """Return the elapsed seconds, and the peak memory of the command and of its largest worker."""
    command = [sys.executable, MAIN, "batch", project, "--workers", str(workers), "--json"]
    start, own_mb, worker_mb = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile() as output:
        batch = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while batch.poll() is None:
            with suppress(psutil.Error):
                own_mb = max(own_mb, batch.memory_info().rss >> 20)
                worker_mb = max([worker_mb, *(child.memory_info().rss >> 20 for child in batch.children())])
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        patients = len(json.load(output)["done"])
    assert patients == len(list(project.iterdir()))
    return seconds, f"{own_mb} MB, and {worker_mb} MB a worker"


def measure_timings():
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (patient,) = build_demo(directory / "demo", 1, raw_patients=1)
        measure_batch(copy_patient(patient, directory / "compiled", 1), 1)
        (serial_seconds, _), (seconds, memory) = (
            measure_batch(copy_patient(patient, directory / f"by-{n}", 8), n) for n in (1, 2)
        )
        cohort = "8 synthetic patients: 3 visits, DWI, DSC, MRSI"
        yield Timing("Batch, two workers", "command", cohort, seconds, "one worker", serial_seconds, memory)
        small = build_raw_project(directory / "small", 1) / "P1"
        for count in (50, 500):
            seconds, memory = measure_batch(copy_patient(small, directory / f"small-{count}", count), 2)
            cohort = f"{count} synthetic patients: one small DWI"
            yield Timing("Batch, two workers", "command", cohort, seconds, note=memory)
        for count in (1000, 10_000):
            # A rerun reads no image, so hard links suffice.
            project = copy_patient(directory / "compiled/P0", directory / f"rerun-{count}", count, os.link)
            cohort = f"{count:,} synthetic patients: 3 visits"
            yield Timing("Batch, all up to date", "command", cohort, time_command("batch", project))


if __name__ == "__main__":
    print_timings(measure_timings())
