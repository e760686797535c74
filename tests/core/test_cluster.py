import shutil
import socket
from dataclasses import replace

import pandas as pd
import pytest

from gbmviewer.core import cluster
from gbmviewer.core.errors import GbmError, InputError
from gbmviewer.workflows.batch.project import run_batch
from gbmviewer.workflows.enhancement.training import TrainingParameters, train_enhancement
from tests.support.batch_projects import build_raw_project, lock_patients
from tests.support.dask_cluster import start_dask_cluster, wait_until
from tests.support.enhancement_projects import read_directory_contents
from tests.support.voxel_cohorts import create_synthetic_cohort

distributed = pytest.importorskip("distributed")


def write_voxel_table(path):
    frames = [
        pd.DataFrame(patient.values)
        .add_prefix("f")
        .assign(patient=patient.id, label=patient.positive.astype(int))
        for patient in create_synthetic_cohort(
            patients=8, voxels=800, features=6, informative=2, fraction=0.2
        )
    ]
    pd.concat(frames).to_csv(path, index=False)
    return path


def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path, monkeypatch):
    project = build_raw_project(tmp_path / "project")
    local, later = (shutil.copytree(project, tmp_path / name) for name in ("local", "later"))
    run_batch(local, 0)
    with start_dask_cluster(tmp_path) as dask:
        with (
            distributed.Client(dask.address, set_as_default=False) as client,
            lock_patients(project / "P1", project / "P2") as locks,
        ):
            wait_until(lambda: len(client.nthreads()) == 2)

            def kill_first_worker(fraction, message):
                if dask.workers[0].poll() is None and list(map(len, client.processing().values())) == [1, 1]:
                    dask.workers[0].kill()
                    dask.workers[0].wait()
                    locks.close()

            result = run_batch(project, scheduler=dask.address, progress=kill_first_worker)
        assert dask.workers[0].poll() and result.done == ["P1", "P2", "P3", "P4"]
        assert read_directory_contents(project) == read_directory_contents(local) and not list(
            project.glob(".*")
        )

        table = write_voxel_table(tmp_path / "voxels.csv")
        parameters = TrainingParameters(generations=3, restarts=2, holdout=2, workers=0)
        with monkeypatch.context() as patch:
            patch.setattr("gbmviewer.workflows.enhancement.training._write_report", lambda *_: None)
            expected = train_enhancement(table, tmp_path / "here", parameters)
        actual = train_enhancement(table, tmp_path / "there", replace(parameters, scheduler=dask.address))
        assert actual.path.read_bytes() == expected.path.read_bytes()
        assert actual.evaluations == expected.evaluations > 0
        assert (tmp_path / "there/report.html").exists()

        def kill_scheduler(fraction, message):
            if fraction:
                dask.scheduler.kill()

        with lock_patients(later / "P3"), pytest.raises(GbmError, match="scheduler was lost"):
            run_batch(later, scheduler=dask.address, progress=kill_scheduler)


def test_an_address_without_a_scheduler_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        for text in (address, f"{address}x"):
            with pytest.raises(InputError, match="no Dask"), cluster.connect_to_cluster(text, tmp_path):
                pass
