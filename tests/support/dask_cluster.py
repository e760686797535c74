"""A real Dask scheduler and workers, each a process that listens on loopback only."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[2]


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@contextmanager
def start_dask_cluster(directory, worker_count=2):
    processes, scheduler_file = [], directory / "scheduler.json"
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "DASK_TEMPORARY_DIRECTORY": str(directory),
        "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
        "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    }

    def start_process(*arguments):
        # Even without a dashboard, each process opens an HTTP port.
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *loopback, "--scheduler-file", scheduler_file]
        with (directory / "dask.log").open("a") as log:
            processes.append(
                subprocess.Popen(command, env=environment, cwd=directory, stdout=log, stderr=log)
            )
        return processes[-1]

    try:
        scheduler = start_process("scheduler", "--port", "0")
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        yield SimpleNamespace(
            address=json.loads(scheduler_file.read_text())["address"],
            scheduler=scheduler,
            workers=[start_process("worker", "--nthreads", "1", "--no-nanny") for _ in range(worker_count)],
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()
