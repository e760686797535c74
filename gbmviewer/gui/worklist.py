"""The worklist page: the project as a table with one row per visit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, QModelIndex, QPoint, Qt
from PySide6.QtGui import QAction, QKeyEvent
from PySide6.QtWidgets import QLineEdit, QMenu, QTableView, QWidget

from gbmviewer.core.progress import Progress
from gbmviewer.core.timeline import MARKS, Mark
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.navigation import NavigationController
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.widgets import (
    STRETCH,
    ElidedLabel,
    make_action_button,
    make_column,
    make_combo,
    make_label,
    make_row,
)
from gbmviewer.gui.worklist_model import NOTE_COLUMN, UNCERTAINTY_COLUMN, WorklistModel
from gbmviewer.workflows import worklist
from gbmviewer.workflows.worklist import WorklistRow

_BUTTON_TEXTS = {
    "Import…": "",
    "Auto-contour all visits": "Auto-contour all",
    "Compute what is missing": "Compute missing",
    "Join a clinical table…": "Clinical table…",
    "Export measurements…": "",
    "Export ROIs…": "",
}
"""By action title. An empty text means the title."""
_STATUS_FILTERS = {
    "All visits": "",
    "Not contoured": "none",
    "Drafts": "draft",
    "Finished": "reviewed imported",
    "Stale": "stale",
}
_MAX_COLUMN_WIDTH = 260


class Worklist(QWidget):
    def __init__(
        self,
        navigation: NavigationController,
        jobs: JobRunner,
        banner: Banner,
        actions: Mapping[str, QAction],
    ) -> None:
        super().__init__()
        self._navigation, self._state, self._jobs, self._banner = navigation, navigation.state, jobs, banner
        self.model, self.table = WorklistModel(), QTableView()
        self._ranked_drafts: set[tuple[Path, str]] = set()
        self._set_up_table()
        self.search = QLineEdit(placeholderText="Filter", clearButtonEnabled=True)
        self.search.setFixedWidth(180)
        self.status = make_combo("Filter by contour status", _STATUS_FILTERS.items())
        self.reader = make_combo(
            "The second reader is blinded to the first reader's contours, notes and results",
            [("First reader", "first"), ("Second reader", "second")],
        )
        for widget in (self.status, self.reader):
            widget.setMinimumContentsLength(12)
        self.summary = make_label(variant="muted")
        hint = ElidedLabel("Click a visit to open it. Right-click to set its time point.", "muted")
        header = make_row(self.search, self.status, self.reader, STRETCH, self.summary)
        footer = make_row(
            *(make_action_button(actions[title], text) for title, text in _BUTTON_TEXTS.items()), hint
        )
        footer.setStretchFactor(hint, 1)
        self.setLayout(make_column(header, self.table, footer, margin=10))
        self.search.textChanged.connect(self._apply_filter)
        self.status.activated.connect(self._apply_filter)
        self.reader.activated.connect(banner.make_slot(self._change_reader))
        self.model.note_edited.connect(self._store_note)
        self._state.project_changed.connect(self.reload)

    def _set_up_table(self) -> None:
        table = self.table
        table.setModel(self.model)
        table.setSortingEnabled(True)
        table.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        table.setSelectionBehavior(table.SelectionBehavior.SelectRows)
        table.setSelectionMode(table.SelectionMode.SingleSelection)
        table.setEditTriggers(table.EditTrigger.NoEditTriggers)
        table.setAlternatingRowColors(True)
        table.setShowGrid(False)
        table.setWordWrap(False)
        table.verticalHeader().hide()
        header = table.horizontalHeader()
        header.setStretchLastSection(True)
        header.setResizeContentsPrecision(30)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        header.setHighlightSections(False)
        table.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        table.customContextMenuRequested.connect(self._show_time_point_menu)
        table.clicked.connect(self._activate_cell)

    def showEvent(self, event: QEvent) -> None:
        self.reload()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        index = self.table.currentIndex()
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.table.hasFocus() and index.isValid():
            self._activate_cell(index.siblingAtColumn(0))
        else:
            super().keyPressEvent(event)

    def reload(self) -> None:
        project, reader = self._state.project, self._state.reader
        self.reader.setCurrentIndex(self.reader.findData(reader))
        if project is None:
            self._jobs.cancel("worklist")
            self.model.set_rows([])
        elif self.isVisible():
            self._jobs.start("worklist", partial(worklist.worklist, project, reader), self._show_rows)

    def _show_rows(self, rows: list[WorklistRow]) -> None:
        current, scroll_position = self._state.current, self.table.verticalScrollBar().value()
        self._rank_new_drafts(rows)
        self.model.set_rows(rows)
        self.table.setColumnHidden(NOTE_COLUMN, self._state.reader == "second")
        for column in range(NOTE_COLUMN):
            self.table.resizeColumnToContents(column)
            self.table.setColumnWidth(column, min(_MAX_COLUMN_WIDTH, self.table.columnWidth(column) + 12))
        self.table.verticalScrollBar().setValue(scroll_position)
        for index, row in enumerate(self.model.rows):
            if current and (row.folder, row.visit) == (current.directory, current.visit.name):
                self.table.selectRow(index)
        patient_count = len({row.folder for row in rows})
        finished_count = sum(row.status in ("reviewed", "imported") for row in rows)
        self.summary.setText(f"{patient_count} patients, {len(rows)} visits, {finished_count} finished")

        def compare_readers(progress: Progress) -> dict[tuple[str, ...], object]:
            paired_rows = [row for row in rows if row.both_readers]
            agreements: dict[tuple[str, ...], object] = {}
            for index, row in enumerate(paired_rows):
                progress(index / len(paired_rows), "Computing inter-reader agreement")
                agreements[row.both_readers] = worklist.compute_reader_agreement(row)
            return agreements

        self._jobs.start("agreement", compare_readers, self.model.set_agreements)

    def _rank_new_drafts(self, rows: list[WorklistRow]) -> None:
        """Sort by uncertainty when there are new automatic drafts. Otherwise keep the user's sort order."""
        drafts = {(row.folder, row.visit) for row in rows if row.uncertainty is not None}
        if drafts - self._ranked_drafts:
            self.table.sortByColumn(UNCERTAINTY_COLUMN, Qt.SortOrder.DescendingOrder)
        elif not drafts and self.table.horizontalHeader().sortIndicatorSection() == UNCERTAINTY_COLUMN:
            self.table.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self._ranked_drafts |= drafts
        self.table.setColumnHidden(UNCERTAINTY_COLUMN, not drafts)

    def _apply_filter(self) -> None:
        self.model.set_filter(self.search.text(), self.status.currentData())

    def _change_reader(self) -> None:
        self._navigation.set_reader(self.reader.currentData())
        self.reload()

    def _activate_cell(self, index: QModelIndex) -> None:
        row = self.model.rows[index.row()]
        with self._banner.catch_errors():
            if index.column() == NOTE_COLUMN and not row.problem:
                self.table.edit(index)
            else:
                self._navigation.queue = [
                    (other.folder, other.visit) for other in self.model.rows if other.images
                ]
                self._navigation.open_visit(row.folder, row.visit)

    def _store_note(self, row: WorklistRow, note: str) -> None:
        with self._banner.catch_errors():
            worklist.set_note(row.folder, row.visit, note)
            self.model.replace_row(row, replace(row, note=note))

    def _show_time_point_menu(self, position: QPoint) -> None:
        index = self.table.indexAt(position)
        if not index.isValid() or self.model.rows[index.row()].problem:
            return
        row, menu = self.model.rows[index.row()], QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for mark in MARKS:
            toggle_mark = self._banner.make_slot(partial(self._toggle_time_point, row, mark))
            action = menu.addAction(f"Time point: {mark}", toggle_mark)
            action.setCheckable(True)
            action.setChecked(mark in row.marks)
        menu.popup(self.table.viewport().mapToGlobal(position))

    def _toggle_time_point(self, row: WorklistRow, mark: Mark) -> None:
        worklist.set_mark(row.folder, row.visit, mark, mark not in row.marks)
        self.reload()
