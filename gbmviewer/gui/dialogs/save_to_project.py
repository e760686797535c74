"""The dialog that names the patient and visit under which standalone files enter a project."""

from PySide6.QtWidgets import QLineEdit, QWidget

from gbmviewer.gui.dialogs.prompts import ModalDialog
from gbmviewer.gui.widgets import make_column, make_day_field, make_form, make_label


class SaveToProjectDialog(ModalDialog):
    def __init__(self, parent: QWidget, patient_id: str, visit_name: str) -> None:
        super().__init__(parent, "Save into a project", "Save")
        self.patient, self.visit = QLineEdit(patient_id), QLineEdit(visit_name)
        self.day = make_day_field("Days since the first scan, if known")
        form = make_form({"Patient": self.patient, "Visit": self.visit, "Day": self.day})
        hint = make_label(
            "These are stored as typed. Use a pseudonym, not a name or a hospital ID.", "muted", wrap=True
        )
        self.setLayout(make_column(form, hint, self.buttons, margin=14))
        self.setMinimumWidth(400)
