import multiprocessing
import operator
import os
import threading
import time

import pytest

from gbmviewer.core.errors import Cancelled, GbmError
from gbmviewer.core.progress import ignore_progress
from gbmviewer.core.workers import Shared, start_workers


@pytest.mark.parametrize("worker_count", [0, 2])
def test_map_preserves_task_order_and_shared_values(worker_count):
    with start_workers(worker_count) as workers:
        assert workers.map(operator.neg, [(n,) for n in range(9)], ignore_progress, "") == [
            -n for n in range(9)
        ]
        assert (
            workers.map(Shared.get, [(workers.share({"a": 1}),)] * 3, ignore_progress, "") == [{"a": 1}] * 3
        )
    assert not (workers.scratch_directory and workers.scratch_directory.exists())


@pytest.mark.timeout(60)
@pytest.mark.parametrize("task", [(time.sleep, 600), (bytes, bytes(30_000_000))], ids=["busy", "sending"])
def test_cancelling_terminates_busy_and_sending_workers(task):
    with pytest.raises(Cancelled), start_workers(2) as workers:
        workers.executor.submit(int).result()
        for _ in range(12):
            workers.executor.submit(*task)
        time.sleep(0.2)
        raise Cancelled
    assert not multiprocessing.active_children()


def test_a_terminated_worker_raises_an_error():
    with pytest.raises(GbmError, match="fewer workers"), start_workers(1) as workers:
        workers.map(os._exit, [(1,)], ignore_progress, "")


def test_an_error_in_a_task_is_raised_with_its_traceback_and_the_worker_survives():
    with start_workers(1) as workers:
        worker_pid = workers.executor.submit(os.getpid).result()
        with pytest.raises(FileNotFoundError) as raised:
            workers.executor.submit(os.stat, "missing").result()
        assert "Traceback" in str(raised.value.__cause__)
        with pytest.raises(TypeError, match="pickle"):
            workers.executor.submit(threading.Event).result()
        assert workers.executor.submit(os.getpid).result() == worker_pid != os.getpid()
    assert not multiprocessing.active_children()
