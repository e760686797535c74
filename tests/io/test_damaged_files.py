import json
import subprocess
import sys

import pytest

from tests.support.dask_cluster import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_damaged_files_are_read_or_raise_an_input_error():
    result = subprocess.run(
        [sys.executable, "-m", "tests.support.fuzzing", "80"], cwd=ROOT, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    outcomes = {reader: set(counts) for reader, counts in json.loads(result.stdout).items()}
    assert outcomes == {reader: {"read", "refused"} for reader in ("manifest", "model", "rtstruct", "header")}
