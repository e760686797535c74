"""Opening the files that were chosen, dropped or named on the command line."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gbmviewer.core.errors import InputError, TreeError
from gbmviewer.core.progress import Progress
from gbmviewer.core.roles import get_image_role
from gbmviewer.core.visit import Roi, create_roi, get_contoured_roles
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.navigation import OPEN_CHANNEL, NavigationController
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.dialogs.importing import ImportDialog
from gbmviewer.gui.dialogs.labels import SKIP_LABEL, LabelRolesDialog
from gbmviewer.gui.dialogs.save_to_project import SaveToProjectDialog
from gbmviewer.gui.dialogs.visit_pair import VisitPairDialog
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.settings import add_recent_visit
from gbmviewer.gui.widgets import parse_day
from gbmviewer.io.images import IMAGE_SUFFIXES
from gbmviewer.io.patient import MANIFEST, is_patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.workflows import opening
from gbmviewer.workflows.opening import OpenVisit, StandaloneFiles, StandaloneRois
from gbmviewer.workflows.visit_pair import find_t1ce_pair, store_visit_pair
from gbmviewer.workspace.display import prepare_for_display
from gbmviewer.workspace.tools.toolbox import Toolbox

_FILE_FILTER = f"Images and ROIs ({' '.join(f'*{suffix}' for suffix in (*IMAGE_SUFFIXES, '.dcm', '.zip'))})"


class OpenController:
    def __init__(
        self,
        navigation: NavigationController,
        saver: SaveController,
        tools: Toolbox,
        jobs: JobRunner,
        banner: Banner,
    ) -> None:
        self._navigation, self._state, self._saver = navigation, navigation.state, saver
        self._tools, self._workspace, self._jobs, self._banner = tools, tools.workspace, jobs, banner

    def choose_files(self) -> None:
        self.open(prompts.choose_files(self._banner.window(), "Open images and ROIs", _FILE_FILTER))

    def choose_directory(self) -> None:
        if directory := prompts.choose_directory(
            self._banner.window(), "Open a project, a patient or a DICOM folder"
        ):
            self.open([directory])

    def choose_additions(self) -> None:
        self.add(
            prompts.choose_files(self._banner.window(), "Add images and ROIs to this visit", _FILE_FILTER)
        )

    def open(self, paths: Sequence[Path]) -> None:
        """Open a project, a patient or standalone files. A tree goes to the import dialog."""
        if patient_directories := [directory for path in paths if (directory := _find_stored_patient(path))]:
            if len(paths) > 1:
                raise InputError(
                    "A project or a patient opens on its own. Then add files with File > Add to this visit."
                )
            self._navigation.open_visit(patient_directories[0].resolve())
        elif paths:
            self._tools.require_no_preview()
            self._saver.try_flush()  # the same files may be opened again

            def read_files(progress: Progress) -> tuple[OpenVisit, StandaloneFiles]:
                files = opening.read_standalone_files(paths, None, progress)
                current = opening.open_standalone_scans(files.scans)
                prepare_for_display(current.visit.scans)
                return current, files

            def offer_import(error: Exception) -> None:
                if not (isinstance(error, TreeError) and len(paths) == 1):
                    raise error
                self.import_tree(paths[0])

            self._jobs.start(
                OPEN_CHANNEL,
                read_files,
                lambda result: self._show_standalone(result[0], result[1], paths),
                on_error=offer_import,
            )

    def import_tree(self, source: Path | None = None) -> None:
        dialog = ImportDialog(
            self._jobs,
            self._banner,
            None if self._workspace.synthetic else self._state.project,
            self._show_project,
        )
        dialog.open()
        if source:
            dialog.scan(source)

    def drop(self, paths: Sequence[Path]) -> None:
        """Ask whether dropped `paths` belong to the open visit, then add or open them."""
        if self._state.current is None or any(map(_find_stored_patient, paths)):
            self.open(paths)
            return
        text = "Do these files belong to the visit that is open?"
        answer = prompts.ask_choice(
            self._banner.window(), "Dropped files", text, ("Add to this visit", "Open on their own")
        )
        if answer is not None:
            (self.add, self.open)[answer](paths)

    def add(self, paths: Sequence[Path]) -> None:
        current = self._state.current
        if not paths or current is None:
            return
        visit = self._workspace.get_snapshot()

        def read_files(progress: Progress) -> StandaloneFiles:
            files = opening.read_additions(paths, visit, progress)
            prepare_for_display(files.scans)
            return files

        def show_files(files: StandaloneFiles) -> None:
            if self._state.current is current:
                snapshot = self._workspace.get_snapshot()
                for scan in opening.add_scans(snapshot, files.scans).scans[len(snapshot.scans) :]:
                    self._workspace.put_scan(scan)
                self._add_files(files, [])

        self._jobs.start(OPEN_CHANNEL, read_files, show_files)

    def open_demo(self, project: Path | None = None, patients: int | None = None, seed: int = 0) -> None:
        """Build the demo, and show its first patient while the others are being built."""
        built_patients: list[Path] = []

        def show_patient(patient: Path) -> None:
            built_patients.append(patient)
            if len(built_patients) == 1:
                self._navigation.open_visit(patient)
            elif self._state.project == patient.parent:
                self._state.project_changed.emit()

        def build_patients(progress: Progress) -> None:
            from gbmviewer.demo.patients import DEFAULT_PATIENTS, RAW_PATIENTS, build_demo, get_demo_directory

            patient_count = DEFAULT_PATIENTS if patients is None else patients
            directory = (project or get_demo_directory()).resolve()
            build_demo(
                directory,
                patient_count,
                seed,
                progress,
                lambda patient: self._jobs.post(lambda: show_patient(patient)),
                RAW_PATIENTS,
            )

        self._jobs.start("demo", build_patients, lambda _: None)

    def copy_to_project(self) -> None:
        current = self._state.current
        project = (
            prompts.choose_directory(self._banner.window(), "Choose a project, or an empty folder")
            if current
            else None
        )
        if current is None or project is None:
            return
        dialog = SaveToProjectDialog(self._banner.window(), current.directory.name, current.visit.name)
        if dialog.run_modal():
            patient, visit = (field.text().strip() for field in (dialog.patient, dialog.visit))
            day = parse_day(dialog.day)
            visit = visit or current.visit.name
            self._saver.flush()
            self._jobs.start(
                "file",
                lambda progress: opening.copy_to_project(current.directory, project, patient, visit, day),
                lambda directory: self._navigation.open_visit(directory, visit),
            )

    def _show_project(self, project: Path) -> None:
        """Show `project` after an import, unless that would discard a preview."""
        if project == self._state.project:
            self._state.project_changed.emit()
        elif patients := list_patient_directories(project):
            add_recent_visit((patients[0], None))
            if not self._tools.line.has_preview:
                self._navigation.open_project(project)

    def _show_standalone(self, current: OpenVisit, files: StandaloneFiles, paths: Sequence[Path]) -> None:
        # A second anatomical image would obscure the base, so it starts hidden.
        if self._navigation.set_visit(current, lambda scan: get_image_role(scan.role).kind != "anatomy"):
            self._add_files(files, ["Your earlier work on this scan is back."] if current.stored.rois else [])
            self._jobs.start(
                "tidy",
                lambda progress: opening.remove_unused_copies(current.directory),
                lambda _: None,
                quiet=True,
            )
            if t1ce_paths := find_t1ce_pair(files):
                self._offer_visit_pair(t1ce_paths, paths)

    def _offer_visit_pair(self, t1ce_paths: Sequence[Path], paths: Sequence[Path]) -> None:
        def show_patient(result: tuple[Path, list[str]]) -> None:
            self._navigation.open_visit(result[0])
            self._banner.show_message("\n".join(["The two visits are now one patient's.", *result[1]]))

        def store_pair(ordered_paths: list[Path]) -> None:
            self._jobs.start(
                OPEN_CHANNEL, lambda progress: store_visit_pair(ordered_paths, paths, progress), show_patient
            )

        VisitPairDialog(self._banner.window(), t1ce_paths, store_pair).show()

    def _add_files(self, files: StandaloneFiles, notes: list[str]) -> None:
        self._workspace.source_paths |= files.paths
        self._workspace.display_changed.emit()
        base = self._workspace.base.scan.grid
        for scan in files.scans:
            name = files.paths[scan.stored.hash].name
            notes += [f"{name}: {note}" for note in scan.notes]
            if not base.overlaps(scan.grid):
                notes.append(f"{name} lies wholly outside the base image, so it cannot be seen.")
        for file in files.rois:
            notes += self._add_rois(file)
        if notes:
            self._banner.show_message("\n".join(notes))
        if files.paths:
            self._jobs.start(
                f"sources {id(files)}",
                lambda progress: opening.remember_dicom_sources(files.paths),
                lambda _: None,
                quiet=True,
            )

    def _add_rois(self, files: StandaloneRois) -> list[str]:
        workspace, file = self._workspace, files.file
        editor = workspace.editor
        present_hashes = {roi.mask.hash for roi in editor.rois}
        rois = [roi for roi in file.rois if roi.mask.hash not in present_hashes]
        roles = [roi.role if file.has_names else files.role for roi in rois]
        if rois and len(file.rois) > 1 and not file.has_names:
            dialog = LabelRolesDialog(self._banner.window(), files.file_name, rois)
            if not dialog.run_modal():
                return []
            roles = dialog.get_roles()
        notes = [f"{files.file_name}: {note}" for note in file.notes]
        contoured_roles = get_contoured_roles(editor.rois)
        added: list[Roi] = []
        with editor.transaction():
            for roi, role in zip(rois, roles, strict=True):
                if role in contoured_roles:
                    # ROIs of one role are summed, and this may be another reader's contour of the tumour.
                    notes.append(
                        f"This visit already has that label, so {files.file_name} was added as a new one."
                    )
                    role = None
                if role != SKIP_LABEL:
                    unnamed_roi = create_roi(
                        roi.mask, editor.rois, role=role, number=roi.number, status="imported"
                    )
                    added.append(
                        editor.insert_roi(replace(roi, role=role) if file.has_names else unnamed_roi)
                    )
        if added:
            main_roi = next((roi for roi in added if roi.role == "enhancing"), added[0])
            editor.select_roi(main_roi.key)
            if main_roi.mask:
                workspace.move_cursor(main_roi.mask.centre_mm())
        return list(dict.fromkeys(notes))


def _find_stored_patient(path: Path) -> Path | None:
    """Return the patient directory that `path` denotes; of a project, the first."""
    directory = path.parent if path.name == MANIFEST else path
    return directory if is_patient(directory) else next(iter(list_patient_directories(directory)), None)
