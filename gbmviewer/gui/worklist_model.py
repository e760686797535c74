"""The worklist's table model, with sorting and filtering."""

from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor

from gbmviewer.gui.theme import DISABLED_COLOUR, SUCCESS_COLOUR, WARNING_COLOUR
from gbmviewer.gui.widgets import format_tooltip
from gbmviewer.io.project import get_natural_sort_key
from gbmviewer.workflows.worklist import WorklistRow

Role = Qt.ItemDataRole
Index = QModelIndex | QPersistentModelIndex

COLUMNS = (
    "Patient",
    "Visit",
    "Day",
    "Time point",
    "Images",
    "Contour",
    "Uncertainty",
    "Volume, ml",
    "Readers' Dice",
    "Stale",
    "Site",
    "Response",
    "Note",
)
CONTOUR_COLUMN, UNCERTAINTY_COLUMN, VOLUME_COLUMN, DICE_COLUMN, STALE_COLUMN, NOTE_COLUMN = (
    COLUMNS.index(name) for name in ("Contour", "Uncertainty", "Volume, ml", "Readers' Dice", "Stale", "Note")
)
_COLUMN_TOOLTIPS = {
    "Day": "Days since the patient's first scan",
    "Time point": "The visit's role in the analyses. Right-click a row to change it.",
    "Contour": "Cohort analyses use reviewed and imported contours, and no drafts",
    "Uncertainty": "Of an automatic draft, from 0 to 1. Higher values suggest more corrections.",
    "Readers' Dice": "The overlap of the two readers' contours, from 0 to 1",
    "Stale": "Results whose images or contours have changed since they were computed",
    "Response": "From the clinical table",
}
_STATUS_COLOURS = {
    "none": DISABLED_COLOUR,
    "draft": WARNING_COLOUR,
    "reviewed": SUCCESS_COLOUR,
    "imported": SUCCESS_COLOUR,
}


class WorklistModel(QAbstractTableModel):
    """Sorts and filters internally: with Qt's proxy model, each comparison would call into Python."""

    note_edited = Signal(object, str)

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[WorklistRow] = []
        self._agreements: dict[tuple[str, ...], Any] = {}
        self.all_rows: list[WorklistRow] = []
        self._filter_words: list[str] = []
        self._status_filter = ""
        self._sort_order: tuple[int, bool] = (0, False)

    def set_rows(self, rows: list[WorklistRow]) -> None:
        self.all_rows = rows
        self._update_rows()

    def set_filter(self, text: str, status: str) -> None:
        self._filter_words, self._status_filter = text.casefold().split(), status
        self._update_rows()

    def set_agreements(self, agreements: dict[tuple[str, ...], Any]) -> None:
        self._agreements = agreements
        self._emit_data_changed()

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self._sort_order = (max(0, column), order == Qt.SortOrder.DescendingOrder)
        self._update_rows()

    def _update_rows(self) -> None:
        index, descending = self._sort_order
        rows = [row for row in self.all_rows if self._matches_filter(row)]
        keyed_rows = [(self._get_cell_values(row)[index], row) for row in rows]
        sortable = [pair for pair in keyed_rows if pair[0] not in (None, "")]
        sortable.sort(key=lambda pair: _get_sort_key(pair[0]), reverse=descending)
        self.beginResetModel()
        self.rows = [row for _, row in sortable] + [row for value, row in keyed_rows if value in (None, "")]
        self.endResetModel()

    def _matches_filter(self, row: WorklistRow) -> bool:
        if self._status_filter and not (
            row.status in self._status_filter.split() or (self._status_filter == "stale" and row.stale)
        ):
            return False
        values = self._get_cell_values(row) if self._filter_words else ()
        text = " ".join(str(value) for value in values if value is not None).casefold()
        return all(word in text for word in self._filter_words)

    def _get_cell_values(self, row: WorklistRow) -> tuple[Any, ...]:
        agreement = self._agreements.get(row.both_readers)
        status = "no tumour" if row.status in ("reviewed", "imported") and not row.volume_ml else row.status
        return (
            row.folder.name,
            row.visit,
            row.day,
            ", ".join(row.marks),
            ", ".join(row.images),
            "unreadable" if row.problem else status,
            row.uncertainty,
            row.volume_ml,
            agreement.dice if agreement else None,
            ", ".join(row.stale),
            row.site,
            {1: "yes", 0: "no", None: ""}[row.response],
            row.problem or row.note,
        )

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Index | None = None) -> int:
        return len(COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> object:
        if orientation != Qt.Orientation.Horizontal:
            return None
        return {
            Role.DisplayRole: COLUMNS[section],
            Role.ToolTipRole: _COLUMN_TOOLTIPS.get(COLUMNS[section]),
        }.get(Role(role))

    def data(self, index: Index, role: int = Role.DisplayRole) -> object:
        row, column = self.rows[index.row()], index.column()
        if role in (Role.DisplayRole, Role.EditRole):
            value = self._get_cell_values(row)[column]
            return f"{value:.2f}" if isinstance(value, float) else "" if value is None else str(value)
        if role == Role.ForegroundRole and column in (CONTOUR_COLUMN, STALE_COLUMN):
            return QColor(
                _STATUS_COLOURS[row.status]
                if column == CONTOUR_COLUMN and not row.problem
                else WARNING_COLOUR
            )
        if role == Role.ToolTipRole:
            agreement = self._agreements.get(row.both_readers) if column == DICE_COLUMN else None
            details = (
                agreement
                and f"95% Hausdorff distance {agreement.hausdorff95_mm:.1f} mm; "
                f"the second reader's volume differs by {agreement.volume_difference_ml:+.2f} ml"
            )
            return format_tooltip(details or str(self.data(index)))
        return None

    def flags(self, index: Index) -> Qt.ItemFlag:
        is_editable = index.column() == NOTE_COLUMN and not self.rows[index.row()].problem
        return super().flags(index) | (Qt.ItemFlag.ItemIsEditable if is_editable else Qt.ItemFlag.NoItemFlags)

    def setData(self, index: Index, value: object, role: int = Role.EditRole) -> bool:
        self.note_edited.emit(self.rows[index.row()], str(value))
        return True

    def replace_row(self, old: WorklistRow, new: WorklistRow) -> None:
        self.all_rows, self.rows = (
            [new if row is old else row for row in rows] for rows in (self.all_rows, self.rows)
        )
        self._emit_data_changed()

    def _emit_data_changed(self) -> None:
        if self.rows:
            self.dataChanged.emit(self.index(0, 0), self.index(len(self.rows) - 1, len(COLUMNS) - 1))


def _get_sort_key(value: Any) -> Any:
    return get_natural_sort_key(value) if isinstance(value, str) else value
