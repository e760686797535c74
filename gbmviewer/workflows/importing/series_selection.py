"""Selecting one series for each role of a visit, given what the visit already has."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gbmviewer.core.errors import InputError
from gbmviewer.core.name_tokens import tokenise_name
from gbmviewer.core.roles import MASK_ROLES
from gbmviewer.core.visit import Roi, Scan
from gbmviewer.io.transaction import ALREADY_IMPORTED
from gbmviewer.workflows.importing.records import DiscoveredSeries
from gbmviewer.workflows.importing.report import PLAIN_LABEL, SkippedSource, get_role_title

_SKIPPED_ON_REQUEST = "left out, as asked"
_ROUTINE_REASONS = (ALREADY_IMPORTED, _SKIPPED_ON_REQUEST)
_PRIORITY_RULE = "an answered one first, then contoured, acquired before derived, more images, the later"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A series with its role after the user's answers."""

    series: DiscoveredSeries
    role: str | None
    answered: bool
    fingerprint: str
    contoured: bool = False
    stored_role: str | None = None
    stored_hash: str = ""
    """With `stored_role`, the result of an earlier import of the series, if the visit still has it."""
    stored_key: str = ""
    """The key of that result, if it is an ROI that is identified by key."""


@dataclass(frozen=True, eq=False)
class SelectedSeries:
    candidate: Candidate
    role: str
    content: Scan | Roi
    notes: tuple[str, ...]


def select_series(
    candidates: Sequence[Candidate],
    stored: Sequence[tuple[str, str]],
    read: Callable[[Candidate, str], SelectedSeries],
) -> tuple[list[SelectedSeries], list[SkippedSource]]:
    """Read one series for each role that is free or being vacated, and list the others.

    `stored` has the role and the hash of each image and mask of the visit. If `read` raises InputError, the
    next candidate for the role is tried.
    """
    reasons = {candidate: reason for candidate in candidates if (reason := _get_skip_reason(candidate))}
    contents: dict[Candidate, SelectedSeries] = {}
    while True:
        pending = sorted((item for item in candidates if item not in reasons), key=get_priority, reverse=True)
        vacated = {(candidate.stored_role, candidate.stored_hash) for candidate in pending}
        occupied_roles = {role for role, digest in stored if (role, digest) not in vacated} - {PLAIN_LABEL}
        winners: dict[str, DiscoveredSeries] = {}
        rejected = {}
        for candidate in pending:
            role, series = candidate.role, candidate.series
            assert role
            winner = winners.get(role) if role != PLAIN_LABEL else None
            if role in occupied_roles:
                rejected[candidate] = f"the visit already has its {_format_role(role)}, which was kept"
            # Labels of one file that were given one role are the lesions of one tumour.
            elif winner and (series.label is None or winner.path != series.path):
                rejected[candidate] = (
                    f"a second {_format_role(role)} at this visit; {winner.source} was chosen "
                    f"({_PRIORITY_RULE})"
                )
            else:
                try:
                    contents[candidate] = contents.get(candidate) or read(candidate, role)
                    winners[role] = series
                except InputError as error:
                    rejected[candidate] = str(error).removeprefix(f"{series.path}: ")
        # A series that cannot take its new role keeps its old one, which is then not free after all.
        unmoved = {
            candidate: f"the series stays the {_format_role(candidate.stored_role)}: {reason}"
            for candidate, reason in rejected.items()
            if candidate.stored_role
        }
        if not unmoved:
            break
        reasons |= unmoved
    reasons |= rejected
    selected = [_add_correction_note(contents[item]) for item in candidates if item not in reasons]
    return selected, [
        SkippedSource(candidate.series.source, reasons[candidate], reasons[candidate] in _ROUTINE_REASONS)
        for candidate in candidates
        if candidate in reasons
    ]


def get_priority(candidate: Candidate) -> tuple[object, ...]:
    """Return a sort key that is greatest for the candidate to import in a role."""
    series = candidate.series
    words = tokenise_name(series.protocol).split()
    return (
        bool(candidate.stored_role),
        candidate.answered,
        candidate.contoured,
        "rms" in words,  # the combination of a multi-echo sequence's echoes
        not series.derived,
        series.image_count,
        "nd" not in words,  # Siemens's copy without distortion correction
        series.order,
    )


def _format_role(role: str) -> str:
    title = get_role_title(role)
    return f"{title.lower()} mask" if role in (*MASK_ROLES, PLAIN_LABEL) else title


def _get_skip_reason(candidate: Candidate) -> str:
    if candidate.stored_role:
        # Only an answer moves an image, so that a later import does not undo a correction.
        if not candidate.answered or candidate.role == candidate.stored_role:
            return ALREADY_IMPORTED
        if candidate.role:
            return ""
        return f"the series stays the {_format_role(candidate.stored_role)}, since an import removes nothing"
    if candidate.role:
        return ""
    if candidate.answered:
        return _SKIPPED_ON_REQUEST
    series = candidate.series
    options = [
        f"--role {shlex.quote(f'{series.protocol}={role}')}" for role in series.candidates or ("ROLE",)
    ]
    if series.ambiguity:
        return f"{series.ambiguity}. Answer with {' or '.join(options)}"
    return f"{series.exclusion or 'no role fits the series'}. To import it, add {options[0]}"


def _add_correction_note(selected: SelectedSeries) -> SelectedSeries:
    if old_role := selected.candidate.stored_role:
        note = f"The series was the {_format_role(old_role)} before, and no longer is."
        return replace(selected, notes=(*selected.notes, note))
    return selected
