"""The patients, visits and series of an import, in a tree in which the user ticks and corrects them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QTreeWidgetItem

from gbmviewer.gui.widgets import ListTable, format_tooltip

if TYPE_CHECKING:
    from gbmviewer.workflows.importing.records import DiscoveredSeries

PATIENT_COLUMN, VISIT_COLUMN, SERIES_COLUMN = range(3)
_MAX_EXPANDED_PATIENTS = 30
_CHECKED, _UNCHECKED = Qt.CheckState.Checked, Qt.CheckState.Unchecked


class GroupingTree(ListTable):
    """A row for each patient, with a tick; under it a row for each visit, and under that its series."""

    edited = Signal()

    def __init__(self) -> None:
        super().__init__(("Patient", "Visit", "Series", "Images"), SERIES_COLUMN)
        self.setRootIsDecorated(True)
        self.setExpandsOnDoubleClick(False)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        for column, width in ((PATIENT_COLUMN, 260), (VISIT_COLUMN, 160)):
            self.header().setSectionResizeMode(column, QHeaderView.ResizeMode.Interactive)
            self.setColumnWidth(column, width)
        self._patients: dict[str, QTreeWidgetItem] = {}
        self._visits: dict[tuple[str, str], QTreeWidgetItem] = {}
        self.itemDoubleClicked.connect(self._start_editing)
        self.itemChanged.connect(self._apply_edit)

    def reset_rows(self) -> None:
        self._patients, self._visits = {}, {}
        self.clear()

    def add_series(self, discovered: Iterable["DiscoveredSeries"], *, with_series_rows: bool = True) -> None:
        """Add the missing patients and visits of `discovered`, and optionally a row for each series."""
        self.blockSignals(True)
        for series in discovered:
            if series.patient not in self._patients:
                item = self._patients[series.patient] = QTreeWidgetItem(self, [series.patient])
                item.setCheckState(PATIENT_COLUMN, _CHECKED)
                item.setData(PATIENT_COLUMN, Qt.ItemDataRole.UserRole, series.patient)
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
                item.setExpanded(len(self._patients) <= _MAX_EXPANDED_PATIENTS)
            key = series.patient, series.visit
            if key not in self._visits:
                item = self._visits[key] = QTreeWidgetItem(self._patients[series.patient], list(key))
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            if with_series_rows:
                visit = self._visits[key]
                item = QTreeWidgetItem(visit, ["", "", series.protocol, str(series.image_count)])
                item.setToolTip(SERIES_COLUMN, format_tooltip(str(series.path)))
                visit.setText(
                    SERIES_COLUMN, ", ".join(filter(None, (visit.text(SERIES_COLUMN), series.protocol)))
                )
        self.blockSignals(False)

    def set_all_checked(self, is_checked: bool) -> None:
        self.blockSignals(True)
        for item in self._patients.values():
            item.setCheckState(PATIENT_COLUMN, _CHECKED if is_checked else _UNCHECKED)
        self.blockSignals(False)
        self.edited.emit()

    def get_checked_visits(self) -> dict[tuple[str, str], tuple[str, str]]:
        """Return the patient and visit as edited, for each visit of a ticked patient as it was discovered."""
        return {
            (patient, visit): (
                item.text(PATIENT_COLUMN).strip() or patient,
                item.text(VISIT_COLUMN).strip().replace("/", "-") or visit,
            )
            for (patient, visit), item in self._visits.items()
            if self._patients[patient].checkState(PATIENT_COLUMN) == _CHECKED
        }

    def _start_editing(self, item: QTreeWidgetItem, column: int) -> None:
        last_column = VISIT_COLUMN if item.parent() else PATIENT_COLUMN
        if item.flags() & Qt.ItemFlag.ItemIsEditable and column <= last_column:
            self.editItem(item, column)

    def _apply_edit(self, item: QTreeWidgetItem, column: int) -> None:
        """A patient's new name passes to the visits that had the old one."""
        self.blockSignals(True)
        old_name, name = item.data(PATIENT_COLUMN, Qt.ItemDataRole.UserRole), item.text(PATIENT_COLUMN)
        if not item.parent() and name != old_name:
            item.setData(PATIENT_COLUMN, Qt.ItemDataRole.UserRole, name)
            for visit in map(item.child, range(item.childCount())):
                if visit and visit.text(PATIENT_COLUMN) == old_name:
                    visit.setText(PATIENT_COLUMN, name)
        self.blockSignals(False)
        self.edited.emit()
