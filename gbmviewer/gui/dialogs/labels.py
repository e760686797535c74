"""The dialog that assigns a role to each value of a label map."""

from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from gbmviewer.core.roles import MASK_ROLES
from gbmviewer.core.visit import Roi
from gbmviewer.gui.dialogs.prompts import ModalDialog
from gbmviewer.gui.widgets import (
    make_column,
    make_combo,
    make_container,
    make_form,
    make_label,
    make_scroll_area,
)

SKIP_LABEL = "skip"
ROLE_CHOICES: list[tuple[str, str | None]] = [
    ("Custom", None),
    *((title, role) for role, title in MASK_ROLES.items()),
]


class LabelRolesDialog(ModalDialog):
    def __init__(self, parent: QWidget, file_name: str, rois: Sequence[Roi]) -> None:
        super().__init__(parent, "Assign label types", "Add")
        self.choices = [
            make_combo("Analyses select labels by type", [*ROLE_CHOICES, ("Skip", SKIP_LABEL)]) for _ in rois
        ]
        titles = (f"Value {roi.number}, {roi.mask.volume_ml:.2f} ml" for roi in rois)
        form = make_form(dict(zip(titles, self.choices, strict=True)))
        text = make_label(
            f"{file_name} has {len(rois)} unnamed values. Each becomes a separate label.", wrap=True
        )
        self.setLayout(make_column(text, make_scroll_area(make_container(form)), self.buttons, margin=14))
        self.resize(430, min(520, 140 + 34 * len(rois)))

    def get_roles(self) -> list[str | None]:
        return [choice.currentData() for choice in self.choices]
