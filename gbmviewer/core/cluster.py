"""The workers of an existing Dask cluster, which must see the same files at the same paths."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gbmviewer.core.errors import GbmError, InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.versions import VERSION
from gbmviewer.core.workers import Workers, wait_for_result

CONNECT_TIMEOUT_SECONDS = 10
WAITING_MESSAGE = "Waiting for a worker to join the cluster"


@dataclass(frozen=True, kw_only=True)
class Cluster(Workers):
    count_threads: Callable[[], int]
    """Returns the current thread count. `count` is the one when the first worker had joined."""


@contextmanager
def connect_to_cluster(
    address: str, shared_directory: Path, progress: Progress = ignore_progress
) -> Iterator[Cluster]:
    """Connect to a scheduler, and wait for a worker. Large values pass through `shared_directory`.

    Dask runs the task of a worker that dies again elsewhere, so a task must be safe to repeat.
    """
    with (
        _open_client(address) as client,
        tempfile.TemporaryDirectory(prefix=".cluster-", dir=shared_directory.resolve()) as scratch_directory,
    ):

        def count_threads() -> int:
            return sum(client.nthreads().values())

        # Dask assumes that tasks are pure functions, but these read and write files.
        executor = client.get_executor(pure=False)
        probe = executor.submit(_describe_worker, Path(scratch_directory))
        try:
            version, has_access = wait_for_result(
                probe, progress, 0, "Connecting" if count_threads() else WAITING_MESSAGE
            )
        except (ImportError, RuntimeError) as error:  # a worker, or the scheduler, could not unpack the task
            raise _create_version_error(address) from error
        if version != VERSION:
            raise _create_version_error(address)
        if not has_access:
            raise InputError(
                f"{shared_directory}: the workers of {address} cannot access this directory. "
                "Use a file system that they share, at the same path."
            )
        yield Cluster(executor, count_threads() or 1, Path(scratch_directory), count_threads=count_threads)


@contextmanager
def _open_client(address: str) -> Iterator[Any]:
    """Yield a client for `address`, and convert Dask's exceptions to `GbmError`."""
    if not address.strip():  # as from an unset variable; Dask would try a default address
        raise InputError("The scheduler's address is empty. Give one such as tcp://HOST:8786.")
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError, get_address_host_port
    except ImportError as error:
        raise GbmError("A scheduler needs Dask. Install it with: pip install 'gbmviewer[cluster]'") from error
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it logs what we report, at length
    try:
        get_address_host_port(address)  # a client that is given a malformed one hangs at exit
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{address}: no Dask scheduler answers there. Give its address, such as tcp://HOST:8786."
        ) from error
    with client:
        try:
            yield client
        except KilledWorker as error:
            raise GbmError(
                f"{address}: the cluster's workers died, most likely for lack of memory."
            ) from error
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise GbmError(f"{address}: the scheduler was lost. Start it, and run this again.") from error


def _describe_worker(directory: Path) -> tuple[str, bool]:
    return VERSION, directory.is_dir()


def _create_version_error(address: str) -> InputError:
    return InputError(f"{address}: install gbmviewer {VERSION} where the scheduler and its workers run.")
