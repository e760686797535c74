"""An image file with the patient and the visit that its path implies."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from gbmviewer.workflows.importing.public_collections import PublicCollection


@dataclass(frozen=True)
class LocatedFile:
    path: Path
    patient: str
    scope: str
    """The directory within which `patient` is unique: sub-01 of two data sets are two people."""
    visit: str
    """The visit's label as the tree spells it, or "" if the path has none."""
    content: str
    """The rest of the name, which is the same for all patients."""
    collection: PublicCollection | None = None
    day: date | None = None
    """The visit's date from a sessions table."""
    alternative_ids: tuple[str, ...] = ()
    derived: bool = False
    in_template_space: bool = False
