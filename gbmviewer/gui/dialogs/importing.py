"""The import dialog: a tree's patients and visits, the role of each protocol, and the skipped files."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import (
    QComboBox,
    QFormLayout,
    QLineEdit,
    QPlainTextEdit,
    QProgressBar,
    QTabWidget,
    QWidget,
)

from gbmviewer.core.errors import Cancelled, GbmError
from gbmviewer.core.progress import Progress
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.dialogs.import_grouping import GroupingTree
from gbmviewer.gui.dialogs.import_roles import THUMBNAIL_CHANNEL, ProtocolTable
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.preconditions import apply_preconditions, get_disabled_reason
from gbmviewer.gui.widgets import (
    STRETCH,
    Checklist,
    MessageLabel,
    format_tooltip,
    make_button,
    make_column,
    make_container,
    make_label,
    make_row,
    resize_within_screen,
    set_properties,
)
from gbmviewer.io.files import get_user_directory
from gbmviewer.workflows.importing.report import ImportReport, format_skipped

if TYPE_CHECKING:
    from gbmviewer.workflows.importing.records import DiscoveredSeries, DiscoveryResult

_DISCOVERY_CHANNEL = "discovery"
_TABLE_FILTER = "Tables (*.csv *.tsv *.txt *.xlsx)"
_COMMON_LAYOUTS = (
    "{patient}",
    "{patient}/{visit}",
    "{visit}/{patient}",
    "*/{patient}",
    "*/{patient}/{visit}",
    "{patient}_*",
    "{patient}_{visit}_*",
    "{patient}/{visit}_*",
)
_ROWS_PER_UPDATE = 400


class ImportDialog(prompts.ModalDialog):
    def __init__(
        self, jobs: JobRunner, banner: Banner, project: Path | None, on_imported: Callable[[Path], None]
    ) -> None:
        super().__init__(banner.window(), "Import", "Import")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._jobs, self._banner, self._on_imported = jobs, banner, on_imported
        self.discovery: DiscoveryResult | None = None
        self._table: Path | None = None
        self._scanned_inputs = "", ""
        self._listed_series: list[DiscoveredSeries] = []
        self._listed_count = 0
        self.source = QLineEdit(placeholderText="A DICOM, BIDS or BraTS tree, or a table. It is only read.")
        self.project = QLineEdit(
            str(project or _get_unused_project()), placeholderText="A project, or a new folder"
        )
        self.protocols, self.patients = ProtocolTable(jobs), GroupingTree()
        self.skipped, self.tabs = QPlainTextEdit(readOnly=True), QTabWidget()
        self._patients_page = self._create_patients_page()
        for page, title in (
            (self.protocols, "Roles"),
            (self._patients_page, "Patients"),
            (self.skipped, "Skipped"),
        ):
            self.tabs.addTab(page, title)
        self.summary = make_label(
            "Patients get pseudonyms. The key to them stays in your own data folder.", wrap=True
        )
        self.progress_bar = set_properties(QProgressBar(maximum=1000, textVisible=False), visible=False)
        self.shared_ids = Checklist(("Hospital ID", "Tick if its studies are one person's"))
        self.shared_ids.hide()
        parts = (
            self._create_path_form(),
            self.tabs,
            self.shared_ids,
            self.progress_bar,
            self.summary,
            self.buttons,
        )
        self.setLayout(make_column(*parts, margin=14))
        resize_within_screen(self, 900, 760)
        for signal in (
            self.project.textChanged,
            self.visit_order.textChanged,
            self.protocols.edited,
            self.patients.edited,
        ):
            signal.connect(self._update_summary)
        for field in (self.source, self._layout_field):
            field.textEdited.connect(self._update_summary)
            field.editingFinished.connect(self._scan_if_changed)
        self.layout_choice.activated.connect(self._scan_if_changed)
        self._timer = QTimer(self, interval=150)
        self._timer.timeout.connect(self._show_progress)
        self._update_summary()

    def _create_path_form(self) -> QFormLayout:
        directory_button = make_button(
            "Folder…", "folder-open-outline", "DICOM, BIDS or BraTS, at any depth", self._choose_directory
        )
        table_button = make_button(
            "Table…", "table", "A CSV or Excel list of patient, visit, role and path", self._choose_table
        )
        project_button = make_button(
            "Choose…", "folder-plus-outline", "A project to add to, or an empty folder", self._choose_project
        )
        form = QFormLayout()
        form.addRow("From", make_row(self.source, directory_button, table_button))
        form.addRow("Into", make_row(self.project, project_button))
        return form

    def _create_patients_page(self) -> QWidget:
        self.layout_choice, self._layout_field = QComboBox(editable=True), QLineEdit()
        self.layout_choice.setLineEdit(self._layout_field)
        self.layout_choice.setCompleter(None)  # type: ignore[arg-type]
        self.layout_choice.addItems(["", *_COMMON_LAYOUTS])
        self.layout_choice.setToolTip(
            format_tooltip("Where the paths of image files name the patient and the visit")
        )
        self._layout_field.setPlaceholderText("Inferred from the tree")
        self.visit_order = QLineEdit(
            placeholderText="Only for visit names that give no order: the earliest first, with commas"
        )
        self.grouping_warning = MessageLabel()
        form = QFormLayout()
        form.addRow("Layout", self.layout_choice)
        form.addRow("Visit order", self.visit_order)
        footer = make_row(
            make_label("Double-click a patient or a visit to correct it.", "muted"),
            STRETCH,
            make_button(
                "All",
                "checkbox-multiple-marked-outline",
                "Tick every patient",
                lambda: self.patients.set_all_checked(True),
            ),
            make_button(
                "None",
                "checkbox-multiple-blank-outline",
                "Tick no patient",
                lambda: self.patients.set_all_checked(False),
            ),
        )
        return make_container(make_column(form, self.grouping_warning, self.patients, footer, margin=8))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Enter in a text field applies that field, and does not start the import."""
        is_enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if not is_enter or self.focusWidget() in (self.ok, self.project):
            super().keyPressEvent(event)

    def _choose_directory(self) -> None:
        if directory := prompts.choose_directory(self, "Import from"):
            self.scan(directory)

    def _choose_table(self) -> None:
        if table := prompts.choose_file(
            self, "Import a table of patient, visit, role and path", _TABLE_FILTER
        ):
            self.scan(table)

    def _choose_project(self) -> None:
        if directory := prompts.choose_directory(self, "Import into"):
            self.project.setText(str(directory))

    def _get_inputs(self) -> tuple[str, str]:
        return self.source.text().strip(), self._layout_field.text().strip()

    def _scan_if_changed(self) -> None:
        if self.isVisible() and self._get_inputs()[0] and self._get_inputs() != self._scanned_inputs:
            self.scan(_parse_path(self.source.text()))

    def scan(self, source: Path) -> None:
        """Discover the series of `source` in the background, or accept it as a table."""
        self._stop_jobs()
        is_rescan = str(source) == self._scanned_inputs[0]
        if self._scanned_inputs[0] and not is_rescan:
            self._layout_field.clear()  # it described the previous tree
        self.source.setText(str(source))
        self._scanned_inputs = self._get_inputs()
        self.discovery, self._table, self._listed_series, self._listed_count = None, None, [], 0
        self.patients.reset_rows()
        self.protocols.set_series([])
        self.skipped.clear()
        self._show_shared_ids([])
        previews, layout = self._listed_series, self._scanned_inputs[1]

        def discover(progress: Progress) -> "DiscoveryResult | None":
            from gbmviewer.workflows.importing.discovery import discover_series
            from gbmviewer.workflows.importing.tree import is_table

            return (
                None
                if is_table(source)
                else discover_series(source, progress, previews.append, layout=layout)
            )

        def show_result(discovery: "DiscoveryResult | None") -> None:
            self.progress_bar.hide()
            if discovery:
                self._show_discovery(discovery, is_rescan)
            else:
                self._table = source
                self.summary.setText(
                    "The table gives the roles. Its patient and visit IDs are stored as typed."
                )
                self._update_summary()

        self.tabs.setCurrentWidget(self._patients_page)
        self.progress_bar.show()
        self._timer.start()
        self._jobs.start(_DISCOVERY_CHANNEL, discover, show_result, on_error=self._show_error)
        self._update_summary()

    def _show_shared_ids(self, discovered: Sequence["DiscoveredSeries"]) -> None:
        people = {(series.hospital_id, series.patient) for series in discovered if series.files}
        rows = {
            hospital_id: (
                hospital_id,
                f"The names or birth dates differ, so this ID is {patient_count} patients",
            )
            for hospital_id, patient_count in sorted(
                Counter(hospital_id for hospital_id, _ in people).items()
            )
            if hospital_id and patient_count > 1
        }
        self.shared_ids.set_items(rows, ())
        self.shared_ids.fit_rows(1, 3)
        self.shared_ids.setVisible(bool(rows))

    def _show_progress(self) -> None:
        """List the series a few hundred at a time, so that the dialog stays responsive."""
        batch = self._listed_series[self._listed_count : self._listed_count + _ROWS_PER_UPDATE]
        self._listed_count += len(batch)
        self.patients.add_series(batch)
        self.tabs.setTabText(1, f"Patients ({self.patients.topLevelItemCount()})")
        status = self._jobs.get_visible_progress()
        if status and status[0] == _DISCOVERY_CHANNEL:
            self.progress_bar.setValue(round(1000 * status[1]))
            self.summary.setText(status[2])
        elif not batch and not self._jobs.is_running(_DISCOVERY_CHANNEL):
            self._timer.stop()

    def _show_error(self, error: Exception) -> None:
        self.progress_bar.hide()
        self.summary.setText(str(error) if isinstance(error, GbmError) else "The scan failed.")
        if not isinstance(error, GbmError):
            raise error

    def _show_discovery(self, discovery: "DiscoveryResult", is_rescan: bool) -> None:
        self.discovery, self._listed_series, self._listed_count = discovery, discovery.series, 0
        self.patients.reset_rows()
        self.patients.add_series(discovery.series, with_series_rows=False)
        self._show_progress()
        self.skipped.setPlainText("\n".join(format_skipped(discovery.skipped, discovery.root)))
        self.tabs.setTabText(2, f"Skipped ({len(discovery.skipped)})")
        self._show_shared_ids(discovery.series)
        self.protocols.set_series(discovery.series)
        self._update_summary()
        if not discovery.series:
            self.tabs.setCurrentWidget(self.skipped)
        elif not is_rescan and not self.grouping_warning.text():
            self.tabs.setCurrentWidget(self.protocols)

    def _get_selection(self, discovery: "DiscoveryResult") -> "DiscoveryResult":
        """Return `discovery` with only the ticked patients, grouped as the user corrected them."""
        from gbmviewer.workflows.importing.grouping import regroup_series

        visits = self.patients.get_checked_visits()
        moves = {"/".join(old): "/".join(new) for old, new in visits.items() if old != new}
        regrouped = regroup_series(discovery, moves)
        pairs = zip(discovery.series, regrouped.series, strict=True)
        return replace(regrouped, series=[new for old, new in pairs if (old.patient, old.visit) in visits])

    def _get_visit_order(self) -> list[str]:
        return [label.strip() for label in self.visit_order.text().split(",") if label.strip()]

    def _update_summary(self) -> None:
        project_text, has_layout, unordered_labels = self.project.text().strip(), True, []
        discovered: list[DiscoveredSeries] = []
        if self.discovery:
            from gbmviewer.workflows.importing.grouping import find_unordered_visits
            from gbmviewer.workflows.importing.tree import is_layout_unresolved

            selection = self._get_selection(self.discovery)
            discovered, has_layout = (
                selection.series,
                not is_layout_unresolved(selection, _parse_path(project_text)),
            )
            unordered_labels = find_unordered_visits(discovered, self._get_visit_order())
        self.grouping_warning.set_messages(
            None
            if has_layout or not self.discovery
            else f"{self.discovery.layout_ambiguity} Enter one as the layout.",
            f"These visits have no order: {', '.join(unordered_labels[:12])}. "
            "Enter their order, or rename them to their dates."
            if unordered_labels
            else None,
        )
        protocols = {series.protocol for series in discovered}
        preconditions = {
            "Enter, to scan what you typed": self._get_inputs() == self._scanned_inputs,
            "a folder or a table with images": self._table or (self.discovery and self.discovery.series),
            "a ticked patient": self._table or discovered,
            "a layout, on the Patients tab": has_layout,
            "the visits' order, on the Patients tab": not unordered_labels,
            "a role for each protocol in yellow": protocols.isdisjoint(
                self.protocols.get_unanswered_protocols()
            ),
            "a project to import into": project_text,
        }
        apply_preconditions(preconditions, self.ok)
        if self.discovery:
            visits = {(series.patient, series.visit) for series in discovered}
            counts = f"{_format_count(len(dict(visits)), 'patient')}, {_format_count(len(visits), 'visit')}"
            self.summary.setText(f"{counts}, {len(discovered)} series. {get_disabled_reason(self.ok)}")

    def _stop_jobs(self) -> None:
        self._timer.stop()
        self.progress_bar.hide()
        for channel in (_DISCOVERY_CHANNEL, THUMBNAIL_CHANNEL):
            self._jobs.cancel(channel)

    def done(self, result: int) -> None:
        self._stop_jobs()
        self._scanned_inputs = self._get_inputs()  # losing the focus must not start another scan
        if result == self.DialogCode.Accepted:
            project, table, visit_order = (
                _parse_path(self.project.text()),
                self._table,
                self._get_visit_order(),
            )
            selection = self.discovery and self._get_selection(self.discovery)
            discovered = selection.series if selection else []
            answers = self.protocols.get_answers()
            roles = {
                series.protocol: answers[series.protocol]
                for series in discovered
                if series.protocol in answers
            }
            same_patient = set(self.shared_ids.get_checked_keys()) & {
                series.hospital_id for series in discovered
            }

            def run_import(progress: Progress) -> ImportReport:
                from gbmviewer.workflows.importing.tree import import_discovered, import_source

                if selection:
                    return import_discovered(
                        selection,
                        project,
                        roles,
                        progress,
                        same_patient=same_patient,
                        visit_order=visit_order,
                    )
                assert table
                return import_source(table, project, {}, progress)

            _start_import(self._jobs, self._banner, project, run_import, self._on_imported)
        super().done(result)


def _format_count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _parse_path(text: str) -> Path:
    """Return the typed path. File managers copy paths with quotes, and pathlib raises on an unknown ~user."""
    return Path(os.path.realpath(os.path.expanduser(text.strip().strip('"'))))  # noqa: PTH111


def _get_unused_project() -> Path:
    """Return a new project directory. It is not named after the source, whose name may be a patient's."""
    paths = (get_user_directory() / "projects" / f"Project {number}" for number in count(1))
    return next(path for path in paths if not path.exists())


def _start_import(
    jobs: JobRunner,
    banner: Banner,
    project: Path,
    run_import: Callable[[Progress], ImportReport],
    on_imported: Callable[[Path], None],
) -> None:
    """Start the import, which continues after the dialog has closed."""

    def show_report(report: ImportReport) -> None:
        on_imported(project)
        if lines := report.format_lines():
            prompts.show_details(banner.window(), "Import", report.format_summary(), lines)
        else:
            banner.show_message(report.format_summary())

    def handle_error(error: Exception) -> None:
        if isinstance(error, Cancelled):
            on_imported(project)
        raise error

    jobs.start(f"import {project} {id(run_import)}", run_import, show_report, on_error=handle_error)
