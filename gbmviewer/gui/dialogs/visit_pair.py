"""The offer to open two T1CEs as two visits. It is modeless, so the images can be compared first."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialogButtonBox, QFormLayout, QWidget

from gbmviewer.gui.dialogs.prompts import ModalDialog
from gbmviewer.gui.widgets import make_column, make_combo, make_label


class VisitPairDialog(ModalDialog):
    def __init__(
        self, parent: QWidget, paths: Sequence[Path], on_accepted: Callable[[list[Path]], None]
    ) -> None:
        """`on_accepted` receives the two `paths`, the earlier visit's first."""
        super().__init__(parent, "Two T1CE images", "Open as two visits")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.buttons.button(QDialogButtonBox.StandardButton.Cancel).setText("Keep as one visit")
        first, second = (path.absolute().parts for path in paths)
        start = next(index for index, part in enumerate(first) if second[index : index + 1] != (part,))
        names = [str(Path(*parts[start:])) for parts in (first, second)]
        choices = [("Choose…", -1), *((name, index) for index, name in enumerate(names))]
        self.earlier = make_combo("The T1CE of the baseline visit", choices)
        self.ok.setEnabled(False)
        self.earlier.currentIndexChanged.connect(lambda index: self.ok.setEnabled(index > 0))
        self.accepted.connect(lambda: on_accepted(list(paths[::-1] if self.earlier.currentData() else paths)))
        form = QFormLayout()
        form.addRow("Earlier scan", self.earlier)
        text = (
            "Are these two visits of one patient? Each then has its own contours, and they can be compared."
        )
        self.setLayout(make_column(make_label(text, wrap=True), form, self.buttons, margin=14))
        self.setMinimumWidth(460)
