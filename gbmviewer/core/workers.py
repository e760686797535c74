"""Worker processes, for work that needs more cores or would hold the GIL. Imports no third-party module."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any, Generic, TypeVar

from gbmviewer.core.errors import GbmError
from gbmviewer.core.progress import Progress

T = TypeVar("T")

_MAX_WORKER_COUNT = 8
_POLL_SECONDS = 0.05
_START_LOCK = threading.Lock()
_WORKER_LOST = "A worker process terminated abruptly."


def get_default_worker_count() -> int:
    # A job on a shared node may use only some of its cores.
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(core_count or 1, _MAX_WORKER_COUNT)


def _start_process(connection: Connection) -> BaseProcess:
    # A daemon, so that a pool that was never shut down cannot block the interpreter's exit.
    process = multiprocessing.get_context("spawn").Process(
        target=_serve_tasks, args=(connection,), daemon=True
    )
    # Spawning reruns the main script in the worker, which breaks a script without a __main__ guard.
    # multiprocessing has no option against that, so the module is hidden while the process starts.
    with _START_LOCK:
        main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = main_module
    return process


def _serve_tasks(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):  # the parent closed the connection
        while True:
            message = connection.recv_bytes()
            try:
                connection.send((pickle.loads(message)(), None))
            except BaseException as error:
                connection.send((error, traceback.format_exc()))
            del message


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _ProcessPool(ThreadPoolExecutor):
    """Each thread relays one task at a time to a worker process, over that worker's own pipe.

    ProcessPoolExecutor's workers share one pipe, so terminating one in mid-message blocks it permanently.
    """

    def __init__(self, worker_count: int) -> None:
        super().__init__(worker_count)
        self._worker_count = worker_count
        self._processes: dict[Connection, BaseProcess] = {}
        self._idle_connections: SimpleQueue[Connection] = SimpleQueue()
        self._pending_futures: list[Future[Any]] = []
        self._has_lost_worker = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._has_lost_worker or not all(process.is_alive() for process in self._processes.values()):
            raise BrokenExecutor(_WORKER_LOST)
        self._pending_futures = [future for future in self._pending_futures if not future.done()]
        if len(self._processes) < min(self._worker_count, len(self._pending_futures) + 1):
            connection, worker_connection = multiprocessing.Pipe()
            with worker_connection:
                self._processes[connection] = _start_process(worker_connection)
            self._idle_connections.put(connection)
        self._pending_futures.append(super().submit(self._relay_task, partial(fn, *args, **kwargs)))
        return self._pending_futures[-1]

    def _relay_task(self, task: Callable[[], T]) -> T:
        connection = self._idle_connections.get()
        try:
            connection.send(task)
            result, remote_traceback = connection.recv()
        except (EOFError, OSError) as error:
            self._has_lost_worker = True
            raise BrokenExecutor(_WORKER_LOST) from error
        finally:
            self._idle_connections.put(connection)
        if remote_traceback:
            raise result from RuntimeError(remote_traceback)
        return result

    def terminate_workers(self) -> None:
        for process in self._processes.values():
            process.terminate()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Wait for the running tasks, whatever `wait` is, and then for the workers to exit."""
        super().shutdown(cancel_futures=cancel_futures)
        for connection in self._processes:
            connection.close()
        for process in self._processes.values():
            process.join()


@contextmanager
def open_process_pool(worker_count: int) -> Iterator[Executor]:
    """Yield up to `worker_count` processes with one BLAS thread each. An exception terminates them."""
    pool = _ProcessPool(worker_count)
    try:
        yield pool
    except BaseException:
        pool.terminate_workers()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


class _InlineExecutor(Executor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


@dataclass(frozen=True)
class Shared(Generic[T]):
    """A large value that each worker reads once, however many tasks refer to it."""

    value_or_path: T | Path

    def get(self) -> T:
        return (
            _read_shared(self.value_or_path) if isinstance(self.value_or_path, Path) else self.value_or_path
        )


@lru_cache(maxsize=2)
def _read_shared(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int
    scratch_directory: Path | None = None
    """A private directory for shared values, or None if tasks run in this process."""

    def share(self, value: T) -> Shared[T]:
        if self.scratch_directory is None:
            return Shared(value)
        with tempfile.NamedTemporaryFile(dir=self.scratch_directory, delete=False) as stream:
            pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)
        return Shared(Path(stream.name))

    def map(
        self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], progress: Progress, message: str
    ) -> list[T]:
        """Return the results of `function` in the order of `tasks`, each a tuple of arguments."""
        futures: list[Future[T]] = []
        results: list[T] = []
        while len(results) < len(tasks):
            progress(len(results) / len(tasks), message)
            max_pending_count = 2 * self.count if self.scratch_directory else 1
            futures += [
                self.executor.submit(function, *task)
                for task in tasks[len(futures) : len(results) + max_pending_count]
            ]
            results.append(
                wait_for_result(futures[len(results)], progress, len(results) / len(tasks), message)
            )
        return results


def wait_for_result(future: Future[T], progress: Progress, fraction: float, message: str) -> T:
    """Return the result of `future`, calling `progress` while waiting so that it can cancel."""
    while not (future.done() or wait([future], _POLL_SECONDS).done):
        progress(fraction, message)
    return future.result()


INLINE_WORKERS = Workers(_InlineExecutor(), 1)


@contextmanager
def start_workers(count: int | None = None) -> Iterator[Workers]:
    """Yield `count` workers, by default one per core. With 0, tasks run in this process."""
    count = get_default_worker_count() if count is None else count
    if count == 0:
        yield INLINE_WORKERS
        return
    try:
        with (
            tempfile.TemporaryDirectory(prefix="gbmviewer-") as scratch_directory,
            open_process_pool(count) as pool,
        ):
            yield Workers(pool, count, Path(scratch_directory))
    except BrokenExecutor as error:
        raise GbmError(
            "A worker process was terminated, most likely for lack of memory. Use fewer workers."
        ) from error
