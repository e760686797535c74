"""A patient's imaging response over all contoured visits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from gbmviewer.analysis.response.criteria import RULES, Assessment, Exam, LesionSize, Rule, assess_response
from gbmviewer.analysis.response.matching import match_lesions
from gbmviewer.core.alignment import Alignment
from gbmviewer.core.diagnostics import Diagnostic, get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.notes import select_notes
from gbmviewer.core.progress import Progress, ignore_progress, split_progress
from gbmviewer.core.timeline import get_marked_visits
from gbmviewer.core.visit import Visit
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.lesions import Lesion, measure_lesions
from gbmviewer.workflows.preprocessing import load_inputs, prepare_visit
from gbmviewer.workflows.registration.visits import ensure_visit_transform
from gbmviewer.workflows.response.adc import has_draft_contour


@dataclass(frozen=True, eq=False)
class Timepoint:
    visit: Visit
    day: int | None = None
    transform: Alignment | None = None
    """Maps this visit onto the previous timepoint."""

    @cached_property
    def lesions(self) -> list[Lesion]:
        mask = self.visit.mask("enhancing")
        return measure_lesions(mask, self.visit.drawings.diameters) if mask else []


@dataclass(frozen=True)
class Course:
    timepoints: tuple[Timepoint, ...]
    marked_baseline: str | None = None
    baseline: str | None = None
    """The user's choice of baseline, for every rule."""
    radiotherapy_end_day: int | None = None
    uncontoured: tuple[str, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()

    def with_visit(self, visit: Visit) -> Course:
        """Return the course with `visit` replacing its stored version. Other timepoints keep their cache."""
        visit = prepare_visit(visit, ()).visit
        timepoints = (
            replace(timepoint, visit=visit) if timepoint.visit.name == visit.name else timepoint
            for timepoint in self.timepoints
        )
        return replace(self, timepoints=tuple(timepoints))


@dataclass(frozen=True)
class ImagingResponse:
    exams: list[Exam]
    """Each visit's lesions, in the order of its timepoint's."""
    assessments: dict[str, list[Assessment]]
    """By the keys of `RULES`, from the rule's baseline on."""
    problems: dict[str, str]
    """For each other rule, the reason that it could not be applied."""
    notes: tuple[str, ...]


def load_course(
    patient_directory: str | Path,
    open_visit: Visit | None = None,
    progress: Progress = ignore_progress,
    baseline: str | None = None,
    radiotherapy_end_day: int | None = None,
) -> Course:
    """Load a patient's contoured visits, each registered to the previous one.

    Missing visit registrations are computed and stored, which is slow.

    Parameters
    ----------
    patient_directory : str or Path
    open_visit : Visit, optional
        Replaces the stored visit of the same name.
    progress : callable
    baseline : str, optional
        A visit name, which overrides the stored baseline.
    radiotherapy_end_day : int, optional
        On the scale of the visits' days. Overrides the stored day.

    Returns
    -------
    Course
        For `imaging_response`.
    """
    patient, timepoints, uncontoured = Patient.open(patient_directory), list[Timepoint](), []
    records, diagnostics = patient.record.visits, list[Diagnostic]()
    for record, step in split_progress(records, progress):
        step(0, f"Measuring {record.name}")
        visit = (
            open_visit
            if open_visit and open_visit.name == record.name
            else load_inputs(patient, record.name, ["enhancing"])
        )
        prepared = prepare_visit(visit, (), progress=step)
        visit = prepared.visit
        diagnostics += prepared.get_diagnostics("enhancing")
        if visit.mask("enhancing") is None:
            uncontoured.append(record.name)
            continue
        transform = None
        if timepoints and timepoints[-1].visit.scans and visit.scans:
            transform = ensure_visit_transform(patient.folder, timepoints[-1].visit, visit, step)
        timepoints.append(Timepoint(visit, record.day, transform))
    baseline = patient.record.response_baseline if baseline is None else patient.get_visit(baseline).name
    if radiotherapy_end_day is None:
        radiotherapy_end_day = patient.record.radiotherapy_end_day
    return Course(
        tuple(timepoints),
        get_marked_visits(records).get("baseline"),
        baseline,
        radiotherapy_end_day,
        tuple(uncontoured),
        tuple(diagnostics),
    )


def store_timeline(directory: str | Path, baseline: str | None, radiotherapy_end_day: int | None) -> None:
    """Store the criteria's baseline and the last day of radiotherapy. None clears either."""
    patient = Patient.open(directory)
    with patient.commit() as transaction:
        transaction.record.response_baseline = None if baseline is None else patient.get_visit(baseline).name
        transaction.record.radiotherapy_end_day = radiotherapy_end_day


def imaging_response(course: Course) -> ImagingResponse:
    """Assess every visit by each response rule, from images alone: without steroid dose or clinical state.

    Parameters
    ----------
    course : Course
        From `load_course`.

    Returns
    -------
    ImagingResponse
        `assessments` by rule, the lesion sizes (mm and ml) in `exams`, and in `problems` the reason for each
        rule that could not be applied.
    """
    if not course.timepoints:
        remedy = " ".join(get_messages(course.diagnostics)) or "Draw one at each visit."
        raise InputError(f"No visit has a contour of enhancing tumour. {remedy}")
    exams, unmatched = _create_exams(course.timepoints)
    assessments, problems = {}, {}
    for key, rule in RULES.items():
        try:
            rule_exams = exams[_get_baseline_index(course, rule) :]
            if unregistered := [
                exam.visit for exam in rule_exams[1:] if exam.visit in unmatched and rule.new_lesions
            ]:
                raise InputError(
                    f"The visit {unregistered[0]} is not registered to the previous one, so their "
                    "lesions cannot be matched. Register the visits."
                )
            assessments[key] = assess_response(rule_exams, rule, course.radiotherapy_end_day)
        except InputError as error:
            problems[key] = str(error)
    drafts = [timepoint.visit.name for timepoint in course.timepoints if has_draft_contour(timepoint.visit)]
    has_progressed = any(
        assessment.category == "progression"
        for key in ("rano", "rano-volume")
        for assessment in assessments.get(key, ())
    )
    notes = {
        f"Not contoured, and left out: {', '.join(course.uncontoured)}.": course.uncontoured,
        f"Contours that are still drafts: {', '.join(drafts)}.": drafts,
        "The end of radiotherapy is not set, so pseudoprogression was not considered.": has_progressed
        and course.radiotherapy_end_day is None,
    }
    return ImagingResponse(
        exams, assessments, problems, select_notes(notes) + get_messages(course.diagnostics)
    )


def _get_baseline_index(course: Course, rule: Rule) -> int:
    names = [timepoint.visit.name for timepoint in course.timepoints]
    name, end_day = course.baseline or course.marked_baseline or names[0], course.radiotherapy_end_day
    if name not in names:
        raise InputError(
            f"The baseline, {name}, has no contour. Draw it, or choose one of: {', '.join(names)}."
        )
    if course.baseline or not rule.rano or end_day is None:
        return names.index(name)
    for index in range(names.index(name), len(names)):
        if (day := course.timepoints[index].day) is None:
            raise InputError(f"The visit {names[index]} has no day. Give it one, or choose the baseline.")
        if day > end_day:
            return index
    raise InputError("No contoured visit follows radiotherapy, so there is no baseline yet.")


def _create_exams(timepoints: Sequence[Timepoint]) -> tuple[list[Exam], set[str]]:
    """Return the exams, and the names of the visits whose lesions could not be matched."""
    exams, unmatched, numbers = list[Exam](), set(), count(1)
    for index, timepoint in enumerate(timepoints):
        earlier = timepoints[index - 1].lesions if index else []
        parents: list[tuple[int, ...]] = [()] * len(timepoint.lesions)
        if earlier and timepoint.lesions:
            if timepoint.transform and timepoint.transform.is_usable:
                masks = [lesion.mask for lesion in earlier], [lesion.mask for lesion in timepoint.lesions]
                parents = match_lesions(*masks, np.array(timepoint.transform.rigid))
            else:
                unmatched.add(timepoint.visit.name)
        sizes = tuple(
            LesionSize(
                lesion.diameters.longest_mm,
                lesion.diameters.perpendicular_mm,
                lesion.mask.volume_ml,
                parent_indices,
                exams[-1].lesions[parent_indices[0]].number if parent_indices else next(numbers),
            )
            for lesion, parent_indices in zip(timepoint.lesions, parents, strict=True)
        )
        exams.append(Exam(timepoint.visit.name, timepoint.day, sizes))
    return exams, unmatched
