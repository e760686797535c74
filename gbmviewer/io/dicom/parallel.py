"""Indexing of many files, in worker processes if the measured rate justifies starting them."""

import multiprocessing
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import closing, suppress
from pathlib import Path

from gbmviewer.core.workers import get_default_worker_count, open_process_pool
from gbmviewer.io.dicom.index import DicomFile, index_file

MIN_POOL_SECONDS = 1.2
"""Workers start if the remaining files would take longer than this in one process."""

MIN_FORK_SECONDS = 0.2
"""Above this, a job that is too short for new interpreters is shared with a forked process."""

_BATCH_SECONDS = 0.05


def index_files(
    paths: Sequence[Path], worker_count: int | None = None
) -> Generator[list[DicomFile], None, None]:
    """Yield the index entries of `paths` in order, in short batches. Close the generator to stop early."""
    worker_count = worker_count or get_default_worker_count()
    can_start_pool = worker_count > 1 and not multiprocessing.current_process().daemon
    indexed_count, elapsed_seconds = 0, 0.0
    while indexed_count < len(paths):
        seconds_per_file = elapsed_seconds / max(1, indexed_count)
        remaining_seconds = seconds_per_file * (len(paths) - indexed_count)
        needs_pool = remaining_seconds > MIN_POOL_SECONDS
        if can_start_pool and (needs_pool or (remaining_seconds > MIN_FORK_SECONDS and _can_fork())):
            can_start_pool = False
            batch_size = max(1, round(_BATCH_SECONDS / seconds_per_file))
            remaining = paths[indexed_count:]
            batches = (
                _index_in_pool(remaining, worker_count, batch_size)
                if needs_pool
                else _index_with_fork(remaining, batch_size)
            )
            # If workers cannot start, or one terminates, this process indexes the remaining files.
            with suppress(BrokenExecutor, EOFError, OSError, NotImplementedError), closing(batches):
                for batch in batches:
                    indexed_count += len(batch)
                    yield batch
            continue
        start, batch = time.perf_counter(), []
        while indexed_count < len(paths) and (not batch or time.perf_counter() - start < _BATCH_SECONDS):
            batch.append(index_file(paths[indexed_count]))
            indexed_count += 1
        elapsed_seconds += time.perf_counter() - start
        yield batch


def _index_in_pool(
    paths: Sequence[Path], worker_count: int, batch_size: int
) -> Generator[list[DicomFile], None, None]:
    pending: deque[Future[list[DicomFile]]] = deque()
    with open_process_pool(worker_count) as pool:
        for start in range(0, len(paths), batch_size):
            pending.append(pool.submit(_index_batch, list(map(str, paths[start : start + batch_size]))))
            while pending and (len(pending) > 3 * worker_count or start + batch_size >= len(paths)):
                # An empty batch lets the caller report progress and cancel.
                yield pending.popleft().result() if wait([pending[0]], timeout=0.1).done else []


def _can_fork() -> bool:
    # A lock that another thread has acquired would stay acquired in the child.
    return sys.platform == "linux" and threading.active_count() == 1


def _index_with_fork(paths: Sequence[Path], batch_size: int) -> Generator[list[DicomFile], None, None]:
    """Index the first half of `paths` in this process, and the second in a fork, which needs no imports."""
    middle = len(paths) // 2
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def index_second_half() -> None:
        receiver.close()
        with suppress(OSError, KeyboardInterrupt):  # the parent has stopped, or handles Ctrl+C
            sender.send(list(map(index_file, paths[middle:])))

    process = multiprocessing.get_context("fork").Process(target=index_second_half, daemon=True)
    with receiver:
        with sender:
            process.start()
        try:
            for start in range(0, middle, batch_size):
                yield list(map(index_file, paths[start : min(start + batch_size, middle)]))
            while not receiver.poll(0.1):
                yield []
            yield receiver.recv()
        finally:
            process.kill()
            process.join()


def _index_batch(paths: Sequence[str]) -> list[DicomFile]:
    return [index_file(Path(path)) for path in paths]
