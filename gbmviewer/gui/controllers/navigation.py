"""Switching the open visit, patient, project and reader."""

from collections.abc import Callable
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Reader, Scan
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.settings import VisitLocation, add_recent_visit, list_recent_visits, open_window_settings
from gbmviewer.gui.state import ProjectState
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.workflows.opening import OpenVisit, open_visit
from gbmviewer.workspace.display import prepare_for_display
from gbmviewer.workspace.tools.toolbox import Toolbox

OPEN_CHANNEL = "open"

_PreloadedVisits = dict[VisitLocation, tuple[object, OpenVisit]]
"""Each visit with the patient record that it was loaded from."""


class NavigationController:
    def __init__(self, state: ProjectState, saver: SaveController, tools: Toolbox, jobs: JobRunner) -> None:
        self.state, self._saver, self._tools, self._jobs = state, saver, tools, jobs
        self.queue: list[VisitLocation] = []
        """The worklist's order, if the visit was opened from it."""
        self._preloaded: _PreloadedVisits = {}
        state.project_changed.connect(self._list_patients)

    def set_visit(self, current: OpenVisit | None, is_visible: Callable[[Scan], bool] | None = None) -> bool:
        """Replace the open visit. Return False if the user keeps it open because of unsaved work."""
        if not self._saver.confirm_close():
            return False
        self._tools.discard_pending()
        self._saver.stop_autosave()
        self.state.current = None
        self._tools.workspace.load(
            current.visit if current else None, bool(current and current.synthetic), is_visible
        )
        self.state.current = current
        if current:
            self._saver.start_autosave(current)
            add_recent_visit((current.directory, current.visit.name))
            open_window_settings().remove("closed")
        self._set_project(current.project if current else None)
        self.state.visit_changed.emit()
        return True

    def open_project(self, project: Path | None) -> bool:
        """Close the visit and open `project` without one. Return False as `set_visit` does."""
        if is_closed := self.set_visit(None):
            self._set_project(project)
        return is_closed

    def close_project(self) -> None:
        if self.set_visit(None):
            open_window_settings().setValue("closed", "yes")

    def resume_last_visit(self) -> None:
        """Reopen the visit that was open when the window was last closed."""
        if (locations := list_recent_visits()) and open_window_settings().value("closed") != "yes":
            self.open_visit(*locations[0])

    def set_reader(self, reader: Reader) -> None:
        """The visit is closed first, so that the other reader's ROIs are never displayed."""
        project = self.state.project
        if reader != self.state.reader and self.set_visit(None):
            self.state.reader = reader
            open_window_settings().setValue("reader", reader)
            self._set_project(project)

    def open_visit(self, directory: Path, visit_name: str | None = None) -> None:
        self._tools.require_no_preview()
        state, location, reader = self.state, (directory, visit_name), self.state.reader
        if state.current and state.current.directory == directory.resolve():
            self._saver.try_flush()
        record, preloaded = self._preloaded.get(location, (None, None))
        # Within a project, the next visit inherits the visibility of the overlays.
        visible_roles = {layer.scan.role for layer in self._tools.workspace.layers if layer.display.visible}
        is_same_project = state.current and state.project == directory.parent
        is_visible = (lambda scan: scan.role in visible_roles) if is_same_project else None

        def load_visit(progress: Progress) -> OpenVisit:
            if preloaded and preloaded.reader == reader and record == Patient.open(directory).record:
                return preloaded
            return _load_visit(location, reader, progress)

        def show_visit(current: OpenVisit) -> None:
            if self.set_visit(current, is_visible) and state.patient_directories:
                self._preload_visits()

        self._jobs.start(OPEN_CHANNEL, load_visit, show_visit)

    def step_patient(self, offset: int) -> None:
        location = self.find_adjacent_patient(offset)
        if location is None:
            raise InputError(f"This is the {'last' if offset > 0 else 'first'} patient.")
        self.open_visit(*location)

    def cycle_visit(self) -> None:
        if current := self.state.current:
            self.open_visit(*(self.find_next_visit() or (current.directory, None)))

    def find_adjacent_patient(self, offset: int) -> VisitLocation | None:
        """Return the patient at `offset` from the open one, in worklist order or else in project order."""
        current, project = self.state.current, self.state.project
        if current is None or project is None:
            return None
        first_visits = dict(reversed(self.queue))
        if current.directory in first_visits:
            directories = list(dict(self.queue))
        else:
            directories = self.state.patient_directories or list_patient_directories(project)
        index = directories.index(current.directory) + offset if current.directory in directories else -1
        if not 0 <= index < len(directories):
            return None
        return directories[index], first_visits.get(directories[index])

    def find_next_visit(self) -> VisitLocation | None:
        names, current = self.state.list_visit_names(), self.state.current
        if current is None or current.visit.name not in names[:-1]:
            return None
        return current.directory, names[names.index(current.visit.name) + 1]

    def _set_project(self, project: Path | None) -> None:
        if project != self.state.project:
            self.state.project, self.state.patient_directories = project, []
            self.queue, self._preloaded = [], {}
            self.state.project_changed.emit()

    def _list_patients(self) -> None:
        project = self.state.project

        def set_patients(directories: list[Path]) -> None:
            self.state.patient_directories = directories
            self.state.patients_listed.emit()
            self._preload_visits()

        self._jobs.start(
            "patients",
            lambda progress: list_patient_directories(project) if project else [],
            set_patients,
            quiet=True,
        )

    def _preload_visits(self) -> None:
        locations = list(filter(None, (self.find_adjacent_patient(1), self.find_next_visit())))
        reader, self._preloaded = self.state.reader, {}

        def load_visits(progress: Progress) -> _PreloadedVisits:
            return {
                location: (Patient.open(location[0]).record, _load_visit(location, reader, progress))
                for location in locations
            }

        # An unreadable patient is reported when it is opened.
        self._jobs.start(
            "preload", load_visits, self._preloaded.update, on_error=lambda error: None, quiet=True
        )


def _load_visit(location: VisitLocation, reader: Reader, progress: Progress) -> OpenVisit:
    current = open_visit(*location, reader, progress)
    prepare_for_display(current.visit.scans)
    return current
