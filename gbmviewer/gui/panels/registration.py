"""The Registration panel: registering images and visits, and reviewing the result."""

from functools import partial

import numpy as np
from PySide6.QtCore import QEvent
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QTreeWidgetItem

from gbmviewer.core.alignment import Alignment, AlignmentStatus, transform_points
from gbmviewer.core.grid import Grid
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.controllers.comparison import ComparisonController
from gbmviewer.gui.controllers.registration import RegistrationController
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.preconditions import JOB_FINISHED, apply_preconditions
from gbmviewer.gui.theme import MUTED_COLOUR, SUCCESS_COLOUR, WARNING_COLOUR
from gbmviewer.gui.widgets import (
    STRETCH,
    ListTable,
    make_button,
    make_checkbox,
    make_column,
    make_combo,
    make_label,
    make_row,
    set_choices,
    set_properties,
    set_variant,
)
from gbmviewer.workflows.registration.images import get_acquisition, get_alignment_state
from gbmviewer.workspace.comparison import FusionMode, FusionStyle
from gbmviewer.workspace.updates import REGISTRATION_CHANNEL

_STATE_STYLES = {
    "header": ("header only", MUTED_COLOUR),
    "stale": ("stale", WARNING_COLOUR),
    "proposed": ("unreviewed", WARNING_COLOUR),
    "accepted": ("accepted", SUCCESS_COLOUR),
    "rejected": ("rejected", MUTED_COLOUR),
    "verified": ("verified", SUCCESS_COLOUR),
    "unverified": ("unverified", WARNING_COLOUR),
    "failed": ("FAILED", WARNING_COLOUR),
}
_FUSION_BUTTONS: dict[FusionStyle, tuple[str, str, str]] = {
    "checkerboard": ("Checkerboard", "checkerboard", "Tile it with the base. Edges should be continuous."),
    "flicker": ("Flicker", "swap-horizontal", "Alternate it with the base. Anatomy should not move."),
    "edges": ("Edges", "vector-curve", "Overlay its edges on the base"),
}
_NUDGE_DIRECTIONS = {
    "arrow-left": (-1, 0, 0),
    "arrow-right": (1, 0, 0),
    "arrow-up": (0, 1, 0),
    "arrow-down": (0, -1, 0),
    "rotate-left": (0, 0, 1),
    "rotate-right": (0, 0, -1),
}
"""By icon name: the signs of the rightward, upward and anticlockwise steps."""


class RegistrationPanel(AnalysisPanel):
    def __init__(
        self,
        analyses: AnalysisRunner,
        banner: Banner,
        comparison: ComparisonController,
        registration: RegistrationController,
    ) -> None:
        super().__init__(analyses, banner)
        self._comparison, self._registration = comparison, registration
        self._roles: list[str | None] = []
        self._selected_role: str | None = ""
        """None selects the comparison visit."""
        self.heading, self.details = make_label(variant="heading"), make_label(wrap=True)
        self.list = ListTable(("", ""))
        self.list.itemClicked.connect(self._select_row)
        tooltip = "Also correct susceptibility distortion of echo-planar diffusion and perfusion images"
        self.undistort = make_checkbox("Correct EPI distortion", tooltip, checked=True)
        self.register_all = self.make_button(
            "Register all", "vector-combine", "Every unregistered image", self._register_all, primary=True
        )
        self.register_selected = self.make_button(
            "Register selected", "refresh", "Repeat its registration", self._register_selected
        )
        self.fusion_buttons = {
            style: set_properties(make_button(*texts, partial(self._toggle_fusion, style)), checkable=True)
            for style, texts in _FUSION_BUTTONS.items()
        }
        self.step = make_combo(
            "Step size, in mm or degrees", [(f"{size:g} mm", size) for size in (1, 0.5, 5)]
        )
        self.step.setMinimumContentsLength(4)
        tooltip = "Adjust manually, in the plane of the active pane"
        self.nudge_buttons = {
            icon_name: self.make_button("", icon_name, tooltip, partial(self._nudge_selected, direction))
            for icon_name, direction in _NUDGE_DIRECTIONS.items()
        }
        for button in self.nudge_buttons.values():
            button.setFixedWidth(28)
        self.accept = self.make_button(
            "Accept", "check", "Mark it reviewed", partial(self._set_status, "accepted")
        )
        self.reject = self.make_button(
            "Reject", "close", "Use the header geometry", partial(self._set_status, "rejected")
        )
        self.visit = make_combo("Show another visit of this patient, registered and with a linked cursor (C)")
        self.visit.activated.connect(banner.make_slot(self._change_comparison))
        tooltip = "Subtract the other visit's image from the selected layer"
        self.subtract = self.make_button("Subtract", "minus-box-outline", tooltip, comparison.subtract_layer)
        tooltip = "Copy the other visit's tumour contour to this visit, as a draft"
        self.propagate = self.make_button(
            "Propagate contour", "content-duplicate", tooltip, comparison.propagate_contours
        )
        nudge_row = make_row(*self.nudge_buttons.values(), self.step)
        fusion_row = make_row(*self.fusion_buttons.values())
        for row in (nudge_row, fusion_row):
            row.setSpacing(3)
        self.setLayout(
            make_column(
                self.heading,
                self.list,
                self.undistort,
                make_row(self.register_all, self.register_selected),
                make_label("Review the selected image", "heading"),
                self.details,
                fusion_row,
                nudge_row,
                make_row(self.accept, self.reject),
                make_label("Comparison visit", "heading"),
                self.visit,
                make_row(self.subtract, self.propagate),
                STRETCH,
                margin=10,
            )
        )
        workspace = self.workspace
        self.refresh_on(workspace.scans_changed, workspace.comparison.changed, workspace.editor.committed)
        self.refresh_on(comparison.changed, self.jobs.changed)
        self.state.visit_changed.connect(self._list_visits)
        self._list_visits()

    def hideEvent(self, event: QEvent) -> None:
        self.workspace.comparison.set_fusion(None)

    def refresh(self) -> None:
        visit, other, transform = (
            self.workspace.get_snapshot(),
            self._comparison.other,
            self._comparison.transform,
        )
        rows: dict[str | None, tuple[str, str]] = {}
        for scan in visit.scans:
            acquisition, state = get_acquisition(visit, scan.role), get_alignment_state(visit, scan.role)
            if state == "reference":
                self.heading.setText(f"Reference: {acquisition[0].title}")
            elif scan is acquisition[0]:
                rows[scan.role] = (", ".join(member.title for member in acquisition), state)
        if other and transform:
            rows[None] = (f"Visit {other.name}", transform.status)
        self._roles = list(rows)
        if self._selected_role not in rows:
            self._selected_role = next(iter(rows), "")
        items = self.list.set_rows([(title, _STATE_STYLES[state][0]) for title, state in rows.values()])
        for item, role in zip(items, rows, strict=True):
            item.setForeground(1, QColor(_STATE_STYLES[rows[role][1]][1]))
            item.setSelected(role == self._selected_role)
        self.list.fit_rows(2, 6)
        alignment, grid = transform if self._selected_role is None else None, self.workspace.frame.grid
        if self._selected_role and (selected_scan := visit.scan(self._selected_role)):
            alignment, grid = selected_scan.alignment, selected_scan.stored.grid
        self.details.setText(
            _describe_alignment(alignment, grid) if rows else "This visit has no other image."
        )
        set_variant(self.details, "warning" if alignment and alignment.status == "failed" else "muted")
        self._update_controls(alignment)
        self.visit.setCurrentIndex(max(0, self.visit.findData(self._comparison.requested_name)))

    def _update_controls(self, alignment: Alignment | None) -> None:
        fusion, transform = self.workspace.comparison.fusion, self._comparison.transform
        for style, button in self.fusion_buttons.items():
            button.setChecked(fusion is not None and fusion.style == style)
        preconditions: dict[str, object] = {"a second image, or a comparison visit": self._roles}
        apply_preconditions(preconditions, *self.fusion_buttons.values(), *self.nudge_buttons.values())
        preconditions[JOB_FINISHED] = not self.jobs.is_running(REGISTRATION_CHANNEL)
        apply_preconditions(preconditions, self.register_all, self.register_selected)
        status = alignment.status if alignment else "rejected"
        apply_preconditions({"an unreviewed registration": status == "proposed"}, self.accept)
        apply_preconditions({"a registration. Press Register all": status != "rejected"}, self.reject)
        preconditions = {
            "a comparison visit": transform,
            "registered visits": transform and transform.is_usable,
        }
        apply_preconditions(preconditions, self.subtract, self.propagate)

    def _list_visits(self) -> None:
        names = [name for name in self.state.list_visit_names() if name != self.workspace.visit_name]
        set_choices(
            self.visit, [("None" if names else "No other visit", ""), *((name, name) for name in names)]
        )
        apply_preconditions({"a patient with two visits": names}, self.visit)

    def _change_comparison(self) -> None:
        if visit_name := self.visit.currentData():
            self._comparison.open_comparison(visit_name)
        else:
            self._comparison.close_comparison()

    def _select_row(self, item: QTreeWidgetItem) -> None:
        self._selected_role = self._roles[self.list.indexOfTopLevelItem(item)]
        if fusion := self.workspace.comparison.fusion:
            self.workspace.comparison.set_fusion(FusionMode(self._selected_role, fusion.style))
        self.schedule_refresh()

    def _toggle_fusion(self, style: FusionStyle) -> None:
        is_enabled = self.fusion_buttons[style].isChecked()
        self.workspace.comparison.set_fusion(FusionMode(self._selected_role, style) if is_enabled else None)

    def _register_all(self) -> None:
        self._registration.register(None, self.undistort.isChecked())

    def _register_selected(self) -> None:
        if self._selected_role is None:
            self._comparison.register_again()
        else:
            self._registration.register([self._selected_role], self.undistort.isChecked())

    def _set_status(self, status: AlignmentStatus) -> None:
        self._registration.set_status(self._selected_role, status)

    def _nudge_selected(self, direction: tuple[int, int, int]) -> None:
        if self.workspace.comparison.fusion is None:
            self.workspace.comparison.set_fusion(FusionMode(self._selected_role, "edges"))
        self._registration.nudge(self._selected_role, *(self.step.currentData() * sign for sign in direction))


def _describe_alignment(alignment: Alignment | None, grid: Grid) -> str:
    if alignment is None or alignment.status == "rejected":
        return "Positioned by its header geometry."
    if alignment.status == "verified":
        return "Supplied as registered, and verified."
    if alignment.status == "unverified":
        return f"Positioned by its header geometry, which is unverified: {alignment.problem}"
    if alignment.status == "failed":
        return alignment.problem
    shift_mm = np.linalg.norm(transform_points(grid.centre_mm, alignment.rigid) - grid.centre_mm)
    degrees = np.degrees(np.arccos(np.clip((np.trace(alignment.rigid) - 2) / 2, -1, 1)))
    text = f"Translation {shift_mm:.1f} mm, rotation {degrees:.1f}°"
    if alignment.by_hand:
        text += ", manually adjusted"
    return f"{text}, distortion corrected." if alignment.warp else f"{text}."
