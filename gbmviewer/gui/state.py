"""The open visit, project and reader."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

from gbmviewer.core.errors import InputError
from gbmviewer.core.visit import Reader
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.opening import OpenVisit


class ProjectState(QObject):
    """Widgets observe it. `NavigationController` modifies it."""

    visit_changed = Signal()
    """Another visit was opened, or the visit was closed."""
    project_changed = Signal()
    """Another project was opened, or patients of the open one were added or modified."""
    patients_listed = Signal()

    def __init__(self, parent: QObject, reader: Reader) -> None:
        super().__init__(parent)
        self.reader = reader
        self.current: OpenVisit | None = None
        self.project: Path | None = None
        self.patient_directories: list[Path] = []
        """Listed in the background, since a large project on a network drive is slow to list."""

    def require_visit(self) -> OpenVisit:
        if self.current is None:
            raise InputError("No visit is open.")
        return self.current

    def require_project(self) -> Path:
        if self.project is None:
            raise InputError("No project is open. Import patients, or save this visit into a project.")
        return self.project

    def require_first_reader(self) -> None:
        if self.reader == "second":
            raise InputError("Analyses are limited to the first reader. Switch readers in the worklist.")

    def list_visit_names(self) -> list[str]:
        """Return the open patient's visits that have images, in chronological order."""
        if self.current is None:
            return []
        record = Patient.open_or_create(self.current.directory).record
        return [visit.name for visit in record.visits if visit.images]
