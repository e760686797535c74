"""gbmviewer batch"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gbmviewer.cli.options import Json, Scheduler
from gbmviewer.cli.output import print_metrics, print_warnings, show_progress_bar
from gbmviewer.core.errors import GbmError

if TYPE_CHECKING:
    from gbmviewer.workflows.batch.project import BatchPatientResult, BatchResult


def update_project(
    project: Path,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Parallel patients; by default one per core or cluster thread.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Compute the maps, registrations and predictions that are missing or stale."""
    from gbmviewer.workflows.batch.project import run_batch

    run_on_patients(run_batch, project, workers, scheduler, as_json)


def run_on_patients(
    run: "Callable[..., BatchResult]",
    project: Path,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Log each patient as it finishes, print the summary, and fail if any patient failed."""
    from gbmviewer.core.cluster import WAITING_MESSAGE

    last_message, log_lines = "", list[str]()

    def log_result(result: "BatchPatientResult") -> None:
        if result.problem or result.computed:
            log_lines.append(
                f"{result.patient}: failed. {result.problem}"
                if result.problem
                else f"{result.patient}: done."
            )

    with show_progress_bar() as update_bar:

        def progress(fraction: float, message: str) -> None:
            """A redirected log has no progress bar, so each line includes the progress message."""
            nonlocal last_message
            print_warnings(f"{line} ({message})" for line in log_lines)
            if last_message != message == WAITING_MESSAGE:
                print_warnings([message])
            log_lines.clear()
            update_bar(fraction, last_message := message)

        batch_result = run(project, workers, scheduler, progress, log_result)
    print_warnings(log_lines)
    ids_by_status = {
        "done": batch_result.done,
        "failed": list(batch_result.failed),
        "up_to_date": batch_result.up_to_date,
    }
    if as_json:
        computed = {
            result.patient: result.computed for result in batch_result.patient_results if result.computed
        }
        print_metrics(ids_by_status | {"causes": batch_result.failed, "computed": computed}, True)
    else:
        print_metrics({name: len(patients) for name, patients in ids_by_status.items()}, False)
    if batch_result.failed:
        raise GbmError(
            f"{len(batch_result.failed)} of {len(batch_result.patient_results)} patients failed: "
            f"{', '.join(batch_result.failed)}."
        )
