"""The dialog that selects which columns of a clinical table are stored."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from gbmviewer.gui.dialogs.prompts import ModalDialog
from gbmviewer.gui.widgets import ListTable, make_column, make_label

if TYPE_CHECKING:
    from gbmviewer.workflows.clinical import ClinicalTable


class ClinicalColumnsDialog(ModalDialog):
    def __init__(self, parent: QWidget, table: "ClinicalTable") -> None:
        super().__init__(parent, "Join a clinical table", "Store")
        descriptions = {
            **dict.fromkeys(table.standard_columns, "always stored"),
            **dict.fromkeys(table.optional_columns, ""),
            **{name: f"never stored: {reason}" for name, reason in table.identifying_columns.items()},
        }
        column_list = ListTable(("Column", ""), stretch_column=1)
        self.items = dict(zip(descriptions, column_list.set_rows(list(descriptions.items())), strict=True))
        for name, item in self.items.items():
            is_standard = name in table.standard_columns
            item.setCheckState(0, Qt.CheckState.Checked if is_standard else Qt.CheckState.Unchecked)
            item.setDisabled(name not in table.optional_columns)
        problems = [f"Not in this project, {row}" for row in table.unmatched]
        problems += [f"No row for {patient_id}" for patient_id in table.without_row]
        self.problems = QPlainTextEdit("\n".join(problems), readOnly=True)
        summary = make_label(
            f"{len(table.rows)} rows match a patient, and {len(table.unmatched)} do not. "
            "Tick the columns to store under the pseudonyms.",
            wrap=True,
        )
        self.setLayout(make_column(summary, column_list, self.problems, self.buttons, margin=14))
        self.problems.setVisible(bool(problems))
        self.resize(600, 460)

    def get_checked_columns(self) -> list[str]:
        return [name for name, item in self.items.items() if item.checkState(0) == Qt.CheckState.Checked]
