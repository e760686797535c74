"""Exporting ROIs, images, the view and tables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QWidget

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.state import ProjectState
from gbmviewer.io.files import write_atomically
from gbmviewer.io.images import write_scan
from gbmviewer.io.pseudonym_store import get_source_files
from gbmviewer.io.rois.formats import SUFFIXES, RoiFormat, infer_format_from_name
from gbmviewer.workflows import exporting
from gbmviewer.workflows.exporting import DICOM_FORMATS, IDENTITY_NOTICE, ProjectExport, build_file_name
from gbmviewer.workspace.tools.toolbox import Toolbox

_FORMAT_TITLES: dict[RoiFormat, str] = {
    "nifti": "NIfTI",
    "nrrd": "3D Slicer",
    "seg": "DICOM SEG",
    "rtstruct": "RTSTRUCT",
    "stl": "STL",
}
_NIFTI_FILE_TYPES = {"NIfTI": (".nii.gz", ".nii")}
_ROI_FILE_TYPES = {title: (SUFFIXES[format],) for format, title in _FORMAT_TITLES.items()} | _NIFTI_FILE_TYPES
TABLE_FILE_TYPES = {"CSV": (".csv",), "Excel": (".xlsx",)}


class ExportController:
    def __init__(
        self, state: ProjectState, saver: SaveController, tools: Toolbox, jobs: JobRunner, banner: Banner
    ) -> None:
        self._state, self._saver, self._tools, self._workspace = state, saver, tools, tools.workspace
        self._jobs, self._banner, self._window = jobs, banner, banner.window()

    def export_rois(self, *, only_selected: bool) -> None:
        self._tools.require_no_preview()
        visit, active = self._workspace.get_snapshot(), self._workspace.editor.active
        rois = sorted((roi for roi in visit.rois if not roi.mapped), key=lambda roi: roi.role != "enhancing")
        if only_selected and active:
            rois = [active]
        if not rois:
            raise InputError("There is no ROI to export. Draw one with the line tool or the brush.")
        name = rois[0].name.lower() if len(rois) == 1 else "labels"
        path = self._choose_path("Export ROI", name, _ROI_FILE_TYPES)
        if path is None:
            return
        if infer_format_from_name(path) in DICOM_FORMATS:
            exporting.check_outside_project(path, self._state.project)
            # Without source files the export fails, and its error suggests other formats.
            if get_source_files(exporting.find_source_scan(rois[0], visit.scans).stored.hash):
                title = "This file will identify the patient"
                if prompts.ask_choice(self._window, title, IDENTITY_NOTICE, ["Export"]) is None:
                    return
        synthetic = self._workspace.synthetic
        self._start_export(path, lambda: exporting.export_rois(path, rois, visit.scans, synthetic=synthetic))

    def export_layer(self) -> None:
        scan = self._workspace.selected_layer.scan
        if path := self._choose_path("Export layer", scan.title.lower(), _NIFTI_FILE_TYPES):
            self._start_export(path, partial(write_scan, path, scan))

    def export_view(self, widget: QWidget) -> None:
        image = widget.grab().toImage()

        def write_image(path: Path) -> None:
            with write_atomically(path) as temporary_path:
                if not image.save(str(temporary_path)):
                    raise OSError("the PNG image could not be written")

        if path := self._choose_path("Export view", "view", {"PNG": (".png",)}):
            self._start_export(path, partial(write_image, path))

    def export_project_rois(self) -> None:
        project, reader = self._state.require_project(), self._state.reader
        text = f"One file is written for each contoured visit.\n\n{IDENTITY_NOTICE}"
        index = prompts.ask_choice(self._window, "Export project ROIs", text, list(_FORMAT_TITLES.values()))
        if index is None or not (output_directory := prompts.choose_directory(self._window, "Export into")):
            return

        def report_result(export: ProjectExport) -> None:
            summary = f"Exported {len(export.files)} files into {output_directory}"
            if export.draft_count:
                summary += f"\nUnreviewed automatic drafts omitted: {export.draft_count}"
            self._banner.show_summary(summary, export.skipped, export.notes)

        self._saver.flush()
        task = partial(
            exporting.export_project_rois, project, output_directory, list(_FORMAT_TITLES)[index], reader
        )
        self._jobs.start("export project", task, report_result)

    def export_measurements(self) -> None:
        project = self._state.require_project()
        self._state.require_first_reader()
        path = prompts.choose_output_path(
            self._window, "Export measurements", "measurements", TABLE_FILE_TYPES
        )
        if path is None:
            return

        def write_table(progress: Progress) -> tuple[str, dict[str, str]]:
            from gbmviewer.workflows.measurements import export_measurements

            row_count, exclusions = export_measurements(project, path, progress)
            return f"Exported {row_count} measurements to {path}", exclusions

        self._saver.flush()
        self._jobs.start(
            "export measurements", write_table, lambda result: self._banner.show_summary(*result)
        )

    def _choose_path(self, title: str, name: str, file_types: Mapping[str, Sequence[str]]) -> Path | None:
        current = self._state.require_visit()
        prefixes = (current.directory.name, current.visit.name) if current.project else ()
        return prompts.choose_output_path(self._window, title, build_file_name(*prefixes, name), file_types)

    def _start_export(self, path: Path, write: Callable[[], Sequence[str] | None]) -> None:
        """Run `write` in a job, and show the notes that it returns."""

        def report_result(notes: Sequence[str] | None) -> None:
            self._banner.show_message("\n".join([f"Exported {path}", *(notes or ())]))

        self._jobs.start(f"export {path}", lambda progress: write(), report_result)
