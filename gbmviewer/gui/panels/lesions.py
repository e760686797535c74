"""The list of an automatic draft's lesions, which are accepted or rejected individually."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QTreeWidgetItem

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.preconditions import apply_preconditions
from gbmviewer.gui.theme import DISABLED_COLOUR, SUCCESS_COLOUR, get_icon
from gbmviewer.gui.widgets import ListTable, make_button, make_column, make_label, make_row
from gbmviewer.workspace.tools.toolbox import Toolbox


class LesionCard(QFrame):
    def __init__(self, tools: Toolbox, banner: Banner) -> None:
        super().__init__()
        self.setObjectName("card")
        self._review = review = tools.review
        self._line, make_slot = tools.line, banner.make_slot
        self.summary = make_label(variant="strong", wrap=True)
        self.list = ListTable(["Lesion", "Enhancing", "Total"])
        self.list.headerItem().setToolTip(2, "Enhancing tumour with its necrosis, or the cavity")
        self.list.itemClicked.connect(self._select_lesion)
        self.accept = make_button(
            "Accept (Y)", "check", "Keep this lesion, and go to the next", make_slot(review.accept_current)
        )
        self.reject = make_button(
            "Reject (Del)",
            "close",
            "Erase this lesion from the drafts. Ctrl+Z restores it.",
            make_slot(review.reject_current),
        )
        self.setLayout(make_column(self.summary, self.list, make_row(self.accept, self.reject), margin=8))
        review.changed.connect(self.refresh)
        self._line.changed.connect(self._update_visibility)
        self.hide()

    def refresh(self) -> None:
        review = self._review
        self._update_visibility()
        rows = [
            (
                f"{number}. {'Cavity' if lesion.is_cavity else 'Tumour'}",
                "" if lesion.is_cavity else f"{lesion.enhancing_ml:.2f} ml",
                f"{lesion.core.volume_ml:.2f} ml",
            )
            for number, lesion in enumerate(review.lesions, start=1)
        ]
        accepted_flags = [review.is_accepted(lesion) for lesion in review.lesions]
        for item, lesion, is_accepted in zip(
            self.list.set_rows(rows), review.lesions, accepted_flags, strict=True
        ):
            item.setIcon(
                0,
                get_icon("check-circle", SUCCESS_COLOUR)
                if is_accepted
                else get_icon("help-circle-outline", DISABLED_COLOUR),
            )
            for column in (1, 2):
                item.setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            item.setSelected(lesion is review.current)
            if lesion is review.current:
                self.list.scrollToItem(item)
        self.list.fit_rows(1, 4)
        pending_count = accepted_flags.count(False)
        self.summary.setText(
            f"Auto-contour: {pending_count} of {len(rows)} unreviewed"
            if pending_count
            else "All accepted. Correct them, then mark reviewed."
        )
        apply_preconditions({"a selected lesion": review.current}, self.accept, self.reject)

    def _update_visibility(self) -> None:
        self.setVisible(bool(self._review.lesions) and not self._line.has_preview)

    def _select_lesion(self, item: QTreeWidgetItem) -> None:
        self._review.select(self._review.lesions[self.list.indexOfTopLevelItem(item)])
