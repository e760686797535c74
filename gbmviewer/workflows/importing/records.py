"""The records of a discovery. They name people and files, so they are shown to the user and never stored."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from gbmviewer.io.archives import ExtractedArchive
from gbmviewer.io.dicom.identity import IdentityHashes
from gbmviewer.io.dicom.index import DicomFile
from gbmviewer.workflows.importing.report import SkippedSource

UNDATED_VISIT = "no date"


@dataclass(frozen=True)
class RoleProposal:
    """The proposed role of a series. `DiscoveredSeries` describes the fields."""

    role: str | None = None
    ambiguity: str = ""
    candidates: tuple[str, ...] = ()
    evidence: str = ""
    exclusion: str = ""

    @classmethod
    def exclude(cls, description: str) -> "RoleProposal":
        return cls(exclusion=f"the series is {description}")


@dataclass(frozen=True)
class VisitKey:
    """The identifier of a visit in the private key: an ISO date, a session label or a study UID."""

    key: str
    day: date | None = None

    @classmethod
    def on(cls, day: date) -> "VisitKey":
        return cls(day.isoformat(), day)


@dataclass(frozen=True, kw_only=True)
class DiscoveredSeries:
    """One DICOM series, one image file, or one label of an ROI file."""

    patient: str
    """The hospital ID or the directory's name, numbered if different people share it."""
    visit: str
    protocol: str
    """All series of a protocol have the same proposal, and are corrected together."""
    image_count: int
    role: str | None
    ambiguity: str = ""
    """The reason that the user must choose. Then `role` is None, and `candidates` are the likely roles."""
    candidates: tuple[str, ...] = ()
    evidence: str = ""
    """What `role` was inferred from, if the name does not state it."""
    exclusion: str = ""
    """The reason that the series has no role, if one is known."""
    notes: tuple[str, ...] = ()
    path: Path
    """The file, or the directory of a DICOM series' first file."""
    hospital_id: str
    identity: str
    """Equal only for series of one person. `identity_hashes` may show that two identities are one person."""
    identity_hashes: IdentityHashes | None = None
    alternative_ids: tuple[str, ...] = ()
    """The IDs that the file has under other groupings of its tree, as an earlier import may have used."""
    visit_key: VisitKey
    files: tuple[DicomFile, ...] = field(default=(), repr=False, compare=False)
    label: int | None = None
    referenced_series: "DiscoveredSeries | None" = field(default=None, repr=False, compare=False)
    """The series that a SEG or an RTSTRUCT refers to."""
    spectroscopy: bool = False
    derived: bool = False
    in_template_space: bool = False
    order: tuple[float, ...] = ()
    """A sort key that is greater for a later acquisition of the visit."""
    synthetic: bool = False

    @property
    def source(self) -> str:
        """The path, with the protocol if the path alone does not identify the series."""
        return f"{self.path} ({self.protocol})" if self.files or self.label is not None else str(self.path)


@dataclass
class DiscoveryResult:
    series: list[DiscoveredSeries] = field(default_factory=list)
    skipped: list[SkippedSource] = field(default_factory=list)
    root: str = ""
    """The directory that was scanned."""
    layout_ambiguity: str = ""
    """The reason that the patients of image files cannot be told from their visits, if so."""
    ambiguous_ids: frozenset[str] = frozenset()
    """The IDs that `layout_ambiguity` concerns. In `series`, each is a patient."""
    archives: list[ExtractedArchive] = field(default_factory=list, repr=False, compare=False)
    """Keeps the files of the series from zip archives on disk."""


def group_by_identity(discovered: Iterable[DiscoveredSeries]) -> list[list[DiscoveredSeries]]:
    """Group by identity. Those without a birth date come last, so that they see all their namesakes."""
    groups = defaultdict(list)
    for series in discovered:
        groups[series.identity].append(series)
    return sorted(
        groups.values(), key=lambda group: bool((hashes := group[0].identity_hashes) and not hashes.birth)
    )
