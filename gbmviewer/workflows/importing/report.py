"""The result of an import. It is shown to the importing user and never stored, so it may name files."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gbmviewer.core.roles import MASK_ROLES, get_image_role
from gbmviewer.io.archives import replace_extracted_paths

PLAIN_LABEL = "label"
"""The pseudo-role of a contour that is stored without a role."""

_MAX_LISTED_SOURCES = 10


def get_role_title(role: str) -> str:
    return "Plain label" if role == PLAIN_LABEL else MASK_ROLES.get(role) or get_image_role(role).title


@dataclass(frozen=True)
class ImportedSeries:
    """One image or mask. `notes` describe what had to be interpreted, such as the ADC's unit."""

    patient: str
    visit: str
    role: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ListedSeries:
    """One series of a tree, before its import. `remark` explains a `role` that is inferred or None."""

    patient: str
    visit: str
    protocol: str
    role: str | None
    remark: str
    path: str


@dataclass(frozen=True)
class SkippedSource:
    source: str
    reason: str
    routine: bool = False
    """Whether skipping it loses nothing, as with a PDF or a duplicate."""

    def __post_init__(self) -> None:
        for name in ("source", "reason"):
            object.__setattr__(self, name, replace_extracted_paths(getattr(self, name)))


def format_skipped(skipped: Sequence[SkippedSource], root: str = "") -> list[str]:
    """Return a line for each reason, the routine ones last, with paths relative to `root`."""
    groups = defaultdict(list)
    for item in sorted(skipped, key=lambda item: item.routine):
        groups[item.reason, item.routine].append(item.source)
    lines = []
    for (reason, routine), sources in groups.items():
        source_list = _format_list(sources, 2 if routine else _MAX_LISTED_SOURCES)
        lines.append(
            f"Skipped {source_list}: {reason}"
            if len(sources) == 1
            else f"Skipped {len(sources):,} ({source_list}): {reason}"
        )
    return [line.replace(root + os.sep, "") for line in lines] if root else lines


def _format_list(names: Sequence[str], max_count: int) -> str:
    text = ", ".join(names[:max_count])
    return f"{text} and {len(names) - max_count:,} more" if len(names) > max_count else text


@dataclass
class ImportReport:
    """The result of an import.

    Attributes
    ----------
    series : list of ImportedSeries
        The images and masks that were added.
    skipped : list of SkippedSource
        The files and series that were not, each with its reason.
    notes : list of str
        Remarks on whole patients, or on the whole import.
    root : str
        The directory that was scanned.
    """

    series: list[ImportedSeries] = field(default_factory=list)
    skipped: list[SkippedSource] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    root: str = ""

    @property
    def patients(self) -> list[str]:
        """The pseudonyms of the patients to whom something was added."""
        return list(dict.fromkeys(series.patient for series in self.series))

    def format_summary(self) -> str:
        return (
            f"Imported {len(self.series)} series of {len(self.patients)} patients, "
            f"and skipped {len(self.skipped)}."
        )

    def format_lines(self) -> list[str]:
        """Return the notes and the skipped sources, problems first, each text once."""
        visits_by_note = defaultdict(list)
        for series in self.series:
            for note in series.notes:
                visits_by_note[series.role, note].append(f"{series.patient} {series.visit}")
        notes = [
            f"{role} of {_format_list(visits, 3)}: {note}" for (role, note), visits in visits_by_note.items()
        ]
        problems, routine = (
            [item for item in self.skipped if item.routine == is_routine] for is_routine in (False, True)
        )
        return [
            *self.notes,
            *format_skipped(problems, self.root),
            *notes,
            *format_skipped(routine, self.root),
        ]
