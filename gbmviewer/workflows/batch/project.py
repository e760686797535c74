"""Running a task on every patient of a project, on local processes or a cluster."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gbmviewer.core.cluster import WAITING_MESSAGE, connect_to_cluster
from gbmviewer.core.errors import GbmError, InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.workers import INLINE_WORKERS, get_default_worker_count
from gbmviewer.io.patient import is_patient
from gbmviewer.io.project import require_patient_directories
from gbmviewer.workflows.batch.completion_cache import ModelFile, find_newest_model, is_cached_complete
from gbmviewer.workflows.batch.contours import contour_patient, has_pending_contours
from gbmviewer.workflows.batch.pool import open_isolated_executor

WORKER_DIED = "The worker was killed, probably for lack of memory. Rerun with fewer workers."

_MAX_WORKERS = 256
_POLL_SECONDS = 0.1

ProcessPatient = Callable[[Path], tuple[list[str], list[str]]]
"""Runs in a worker on a patient's directory. Returns what it computed, and its errors."""


@dataclass(frozen=True)
class BatchPatientResult:
    patient: str
    computed: tuple[str, ...] = ()
    """Descriptions such as "baseline: perfusion maps". These are stored even if another step failed."""
    problem: str = ""


@dataclass(frozen=True)
class BatchResult:
    patient_results: list[BatchPatientResult]
    """In the project's order."""

    @property
    def done(self) -> list[str]:
        return [result.patient for result in self.patient_results if result.computed and not result.problem]

    @property
    def failed(self) -> dict[str, str]:
        """The cause, by patient."""
        return {result.patient: result.problem for result in self.patient_results if result.problem}

    @property
    def up_to_date(self) -> list[str]:
        return [result.patient for result in self.patient_results if not (result.computed or result.problem)]


def run_batch(
    project: str | Path,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    on_patient: Callable[[BatchPatientResult], object] | None = None,
) -> BatchResult:
    """Compute and store the maps, registrations and predictions that are missing or stale.

    Parameters
    ----------
    project : str or Path
    workers : int, optional
        Patients processed in parallel: by default one per core or cluster thread. 0 uses this process.
    scheduler : str, optional
        The address of a Dask scheduler.
    progress : callable
        Cancelling through it keeps all finished results.
    on_patient : callable, optional
        Called on the calling thread with each processed patient's `BatchPatientResult`.

    Returns
    -------
    BatchResult
        Patient IDs in `done` and `up_to_date`, and the cause by ID in `failed`.
    """
    _check_worker_count(workers)
    project = Path(project)
    directories, model = require_patient_directories(project), find_newest_model(project)
    task = _PatientTask(
        partial(_update_patient, model=model), lambda directory: not is_cached_complete(directory, model)
    )
    return _run_task(task, project, directories, workers, scheduler, progress, on_patient)


def segment_project(
    project: str | Path,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    on_patient: Callable[[BatchPatientResult], object] | None = None,
) -> BatchResult:
    """Store draft contours for each visit that has a T1CE and no contour of enhancing tumour.

    Drafts record the model's version, replace nothing, and enter no analysis until they are reviewed.

    Parameters
    ----------
    project : str or Path
        A project, or one patient's directory.
    workers, scheduler, progress, on_patient
        As for `run_batch`.

    Returns
    -------
    BatchResult
        Patient IDs in `done` and `up_to_date`, and the cause by ID in `failed`.
    """
    from gbmviewer.analysis.segmentation.network import load_network

    _check_worker_count(workers)
    project = Path(project)
    directories = [project.resolve()] if is_patient(project) else require_patient_directories(project)
    load_network()  # a broken installation is reported once, and not by every patient
    task = _PatientTask(contour_patient, has_pending_contours)
    return _run_task(task, project, directories, workers, scheduler, progress, on_patient)


@dataclass(frozen=True)
class _PatientTask:
    process: ProcessPatient
    is_pending: Callable[[Path], bool]


def _check_worker_count(workers: int | None) -> None:
    if workers is not None and not 0 <= workers <= _MAX_WORKERS:
        raise InputError(f"workers must be from 0 to {_MAX_WORKERS}, not {workers}.")


def _run_task(
    task: _PatientTask,
    project: Path,
    directories: list[Path],
    workers: int | None,
    scheduler: str | None,
    progress: Progress,
    on_patient: Callable[[BatchPatientResult], object] | None,
) -> BatchResult:
    results, pending = {directory.name: BatchPatientResult(directory.name) for directory in directories}, []
    for patient_number, directory in enumerate(directories, start=1):
        progress(0, f"Checking patient {patient_number:,} of {len(directories):,}")
        if task.is_pending(directory):
            pending.append(directory.absolute())
    if pending:
        with _open_executor(project, workers, scheduler, progress) as (executor, capacity):
            for result in _process_patients(pending, task.process, executor, capacity, progress):
                results[result.patient] = result
                if on_patient:
                    on_patient(result)
    return BatchResult(list(results.values()))


@contextmanager
def _open_executor(
    project: Path, workers: int | None, scheduler: str | None, progress: Progress
) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """Yield the executor, and a function that returns its current capacity in patients."""
    if scheduler is not None:
        with connect_to_cluster(scheduler, project, progress) as cluster:
            # Do not queue at a worker: Dask counts a worker's death against its queued tasks too.
            yield cluster.executor, lambda: min(cluster.count_threads(), workers or 2**31)
    elif workers == 0:
        yield INLINE_WORKERS.executor, lambda: 1
    else:
        with open_isolated_executor() as executor:
            yield executor, lambda: workers or get_default_worker_count()


def _process_patients(
    directories: list[Path],
    process: ProcessPatient,
    executor: Executor,
    capacity: Callable[[], int],
    progress: Progress,
) -> Iterator[BatchPatientResult]:
    queue, start = deque(directories), time.monotonic()
    running: dict[Future[BatchPatientResult], str] = {}
    finished_count, estimated_end = 0, None
    while queue or running:
        slot_count, remaining = (
            capacity(),
            format_time_remaining(estimated_end - time.monotonic()) if estimated_end else "",
        )
        progress(
            finished_count / len(directories),
            f"{finished_count:,} of {len(directories):,} patients{remaining}"
            if slot_count
            else WAITING_MESSAGE,
        )
        while queue and len(running) < max(slot_count, 1):
            directory = queue.popleft()
            running[executor.submit(_process_patient, directory, process)] = directory.name
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            yield _get_result(future, running.pop(future))
            finished_count += 1
            # Running patients are half done, on average.
            estimated_end = start + (time.monotonic() - start) * len(directories) / (
                finished_count + len(running) / 2
            )


def format_time_remaining(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 55:
        return f", about {max(5, 5 * round(seconds / 5))} s left"
    return f", about {f'{minutes // 60} h ' if minutes >= 60 else ''}{minutes % 60} min left"


def _update_patient(directory: Path, model: ModelFile | None) -> tuple[list[str], list[str]]:
    from gbmviewer.workflows.batch.patient import update_patient  # only workers need the numerical libraries

    return update_patient(directory, model)


def _process_patient(directory: Path, process: ProcessPatient) -> BatchPatientResult:
    try:
        computed, errors = process(directory)
    except GbmError as error:
        return BatchPatientResult(directory.name, problem=str(error))
    except MemoryError:
        return BatchPatientResult(
            directory.name, problem="There was not enough memory. Run again with fewer workers."
        )
    except Exception as error:  # one patient's failure must not stop the cohort
        return BatchPatientResult(directory.name, problem=_format_unexpected_error(error))
    return BatchPatientResult(directory.name, tuple(computed), " ".join(errors))


def _get_result(future: Future[BatchPatientResult], patient: str) -> BatchPatientResult:
    error = future.exception()  # this raises if the scheduler was lost
    if error is None:
        return future.result()
    has_died = isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"
    return BatchPatientResult(patient, problem=WORKER_DIED if has_died else _format_unexpected_error(error))


def _format_unexpected_error(error: BaseException) -> str:
    return f"An unexpected error occurred ({type(error).__name__}: {error}). Please report this."
