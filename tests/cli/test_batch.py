import json
import subprocess
import sys

import pytest

from tests.support.batch_projects import build_raw_project, lock_patients
from tests.support.dask_cluster import ROOT


def test_the_lists_are_printed_also_when_a_patient_failed(cli, tmp_path):
    project = build_raw_project(tmp_path / "project", 2)
    manifest = (project / "P1/patient.json").read_bytes()
    (project / "P1/patient.json").write_text("{")
    with pytest.raises(AssertionError, match="1 of 2 patients failed: P1"):
        cli("batch project --workers 0 --json")
    result = json.loads(cli.out)
    assert (result["done"], result["failed"], result["up_to_date"]) == (["P2"], ["P1"], [])
    assert "damaged" in result["causes"]["P1"] and result["causes"]["P1"] in cli.err
    (project / "P1/patient.json").write_bytes(manifest)
    cli("batch project --workers 0")
    assert cli.out == "done: 1\nfailed: 0\nup_to_date: 1\n"
    assert "not a project" in cli.run_expecting_error("batch project/P1")


def test_a_killed_batch_leaves_no_worker_and_a_rerun_resumes(cli, tmp_path):
    project = build_raw_project(tmp_path / "project", 2)
    command = [sys.executable, ROOT / "main.py", "batch", project, "--workers", "1"]
    with lock_patients(project / "P2"), subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as batch:
        assert batch.stderr.readline().startswith("P1: done. (1 of 2 patients, about")
        batch.kill()
        # The pipe closes only once the worker, which shares it, has exited too.
        assert "Traceback" not in batch.stderr.read() and batch.wait()
    result = cli.run_json("batch project --workers 0")
    assert (result["done"], result["up_to_date"]) == (["P2"], ["P1"])
