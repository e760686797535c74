"""A project as a table of visits, and the small edits that are made in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.provenance import is_stale
from gbmviewer.core.roles import get_base_rank, get_image_role
from gbmviewer.core.timeline import Mark, get_marked_visits
from gbmviewer.core.visit import Reader
from gbmviewer.io.manifest import ContourStatus
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories

if TYPE_CHECKING:
    from gbmviewer.analysis.measuring.agreement import Agreement


@dataclass(frozen=True)
class WorklistRow:
    """One visit, limited to what one reader may see. An unreadable patient is one row with a `problem`."""

    folder: Path
    visit: str = ""
    day: int | None = None
    marks: tuple[Mark, ...] = ()
    images: tuple[str, ...] = ()
    status: ContourStatus = "none"
    volume_ml: float | None = None
    stale: tuple[str, ...] = ()
    site: str = ""
    response: int | None = None
    note: str = ""
    both_readers: tuple[str, ...] = ()
    """The hashes of both readers' contours, once neither is a draft."""
    problem: str = ""
    uncertainty: float | None = None
    """The segmentation network's uncertainty from 0 to 1, while its draft is unreviewed."""


def read_patient_rows(directory: Path, reader: Reader = "first") -> list[WorklistRow]:
    try:
        record = Patient.open(directory).record
    except InputError as error:
        return [WorklistRow(directory, problem=str(error))]
    marked, rows = get_marked_visits(record.visits), []
    for visit in record.visits:
        hashes, status = visit.get_input_hashes(), visit.get_status(reader=reader)
        images = sorted(visit.images, key=lambda image: get_base_rank(image.role))
        # The first reader's note and the outcome would bias the second reader.
        is_unblinded = reader == "first"
        are_both_reviewed = not {visit.get_status(), visit.get_status(reader="second")} & {"none", "draft"}
        drafts = [roi for roi in visit.rois if (roi.reader, roi.status) == (reader, "draft")]
        uncertainties = [roi.auto_contour.uncertainty for roi in drafts if roi.auto_contour]
        rows.append(
            WorklistRow(
                directory,
                visit.name,
                visit.day,
                tuple(mark for mark, name in marked.items() if name == visit.name),
                tuple(get_image_role(image.role).title for image in images if not image.provenance),
                status,
                None
                if status == "none"
                else sum(roi.volume_ml for roi in visit.get_rois("enhancing", reader)),
                tuple(
                    get_image_role(i.role).title
                    for i in images
                    if is_unblinded and is_stale(i.provenance, hashes)
                ),
                record.site,
                record.response if is_unblinded else None,
                visit.note if is_unblinded else "",
                tuple(roi.hash for roi in visit.rois if roi.role == "enhancing")
                if are_both_reviewed and is_unblinded
                else (),
                uncertainty=max(uncertainties, default=None),
            )
        )
    return rows


def worklist(
    project: str | Path, reader: Reader = "first", progress: Progress = ignore_progress
) -> list[WorklistRow]:
    """List a project's visits, from the manifests alone.

    Parameters
    ----------
    project : str or Path
    reader : {"first", "second"}
        The second reader is blinded to the first reader's contours and notes, and to the outcome.
    progress : callable

    Returns
    -------
    list of WorklistRow
        One per visit, with the patient's `folder`, `visit`, contour `status` and `volume_ml`. An unreadable
        patient gives one row with a `problem`.
    """
    project = Path(project)
    directories, rows = list_patient_directories(project), []
    for index, directory in enumerate(directories):
        progress(index / len(directories), "Reading the worklist")
        rows += read_patient_rows(directory, reader)
    return rows


def compute_reader_agreement(row: WorklistRow) -> "Agreement | None":
    """Return the agreement of the two readers' enhancing tumour, or None until both are reviewed."""
    return _compute_agreement(row.folder, row.visit, row.both_readers) if row.both_readers else None


@lru_cache(maxsize=10_000)
def _compute_agreement(directory: Path, visit: str, hashes: tuple[str, ...]) -> "Agreement | None":
    from gbmviewer.analysis.measuring.agreement import compare_masks

    patient = Patient.open(directory)
    first = patient.load(visit, ["enhancing"], "first").mask("enhancing")
    second = patient.load(visit, ["enhancing"], "second").mask("enhancing")
    return None if first is None or second is None else compare_masks(first, second)


def set_note(directory: Path, visit: str, note: str) -> None:
    patient = Patient.open(directory)
    with patient.commit() as transaction:
        transaction.visit(patient.get_visit(visit).name).note = note


def set_mark(directory: Path, visit: str, mark: Mark, enabled: bool) -> None:
    """Assign `mark` to `visit`, or clear it. The patient's marks are then no longer inferred."""
    patient = Patient.open(directory)
    with patient.commit() as transaction:
        marked = {
            other_mark: name
            for other_mark, name in get_marked_visits(transaction.record.visits).items()
            if other_mark != mark
        }
        if enabled:
            marked[mark] = patient.get_visit(visit).name
        _check_marks(marked, [record.name for record in transaction.record.visits])
        for record in transaction.record.visits:
            record.marks = [other_mark for other_mark, name in marked.items() if name == record.name]


def _check_marks(marked: dict[Mark, str], order: Sequence[str]) -> None:
    pairs: Sequence[tuple[Mark, Mark]] = (
        ("baseline", "followup"),
        ("baseline", "early"),
        ("baseline", "outcome"),
        ("early", "outcome"),
    )
    for first, second in pairs:
        if first in marked and second in marked and order.index(marked[first]) >= order.index(marked[second]):
            raise InputError(
                f"The {first} visit must come before the {second} visit. Move or clear that mark first."
            )
