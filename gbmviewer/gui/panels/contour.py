"""The Contour panel: the list of labels, and operations on the selected one."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QColorDialog, QInputDialog, QMenu, QTreeWidgetItem

from gbmviewer.core.provenance import is_stale
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.dialogs.labels import ROLE_CHOICES
from gbmviewer.gui.panels.lesions import LesionCard
from gbmviewer.gui.panels.panel import Panel
from gbmviewer.gui.panels.preview import PreviewCard
from gbmviewer.gui.preconditions import apply_preconditions
from gbmviewer.gui.theme import DISABLED_COLOUR, WARNING_COLOUR, get_icon, get_visibility_icon
from gbmviewer.gui.widgets import (
    STRETCH,
    ListTable,
    format_tooltip,
    make_button,
    make_button_grid,
    make_column,
    make_combo,
    make_container,
    make_label,
    make_mm_spinbox,
    make_row,
)
from gbmviewer.workspace.corrections import Correction, start_correction, start_necrosis_from_rim
from gbmviewer.workspace.tools.toolbox import Toolbox

VISIBILITY_COLUMN, COLOUR_COLUMN, NAME_COLUMN, VOLUME_COLUMN, FILL_COLUMN, LOCK_COLUMN = range(6)
_COLUMN_TOOLTIPS = {
    VISIBILITY_COLUMN: "Show or hide",
    COLOUR_COLUMN: "Change the colour",
    FILL_COLUMN: "Filled or outlined",
    LOCK_COLUMN: "Lock against edits",
}
_TOGGLED_FIELDS = {VISIBILITY_COLUMN: "visible", FILL_COLUMN: "filled", LOCK_COLUMN: "locked"}
_CORRECTIONS: dict[str, tuple[Correction, str, str]] = {
    "Fill holes": ("fill_holes", "format-color-fill", "Fill enclosed regions in the active pane's slices"),
    "Keep largest": ("keep_largest", "circle-multiple-outline", "Keep only the largest connected component"),
    "Interpolate": ("interpolate", "layers-triple-outline", "Fill the empty slices between contoured ones"),
    "Grow": ("dilate", "arrow-expand-all", "Dilate by the distance, in 3D"),
    "Shrink": ("erode", "arrow-collapse-all", "Erode by the distance, in 3D"),
    "Smooth": ("smooth", "blur", "Smooth over the distance, preserving the volume"),
}


class ContourPanel(Panel):
    def __init__(
        self,
        tools: Toolbox,
        banner: Banner,
        on_export: Callable[[], None],
        on_review: Callable[[], object],
        on_map_to_adc: Callable[[], None],
    ) -> None:
        super().__init__(tools.workspace, banner)
        self._tools, self._editor = tools, self.workspace.editor
        self.preview, self.lesions = PreviewCard(tools.line, banner), LesionCard(tools, banner)
        self.list = ListTable([""] * 6, stretch_column=NAME_COLUMN)
        self.list.itemClicked.connect(self._handle_click)
        self.list.itemDoubleClicked.connect(self._handle_double_click)
        self.placeholder = make_label(
            "No labels yet. Press T to auto-contour, or choose the line tool (2) and drag from inside "
            "the tumour to outside it.",
            "muted",
            wrap=True,
        )
        self.role = make_combo("Analyses select labels by type, not by name", ROLE_CHOICES)
        self.role.activated.connect(banner.make_slot(self._change_role))
        self.add = make_button("New", "plus", "Add a label, or another lesion")
        self.add.setMenu(menu := QMenu(self))
        for title, role in [*ROLE_CHOICES[1:], ROLE_CHOICES[0]]:
            menu.addAction(title, banner.make_slot(partial(self._create_roi, role)))
        self.rename = self.make_button(
            "Rename", "pencil-outline", "Or double-click its name", self._rename_roi
        )
        self.delete = self.make_button("Delete", "delete-outline", "Undo restores it", self._delete_roi)
        self.distance = make_mm_spinbox(1, 0.1, 30, "The distance for Grow, Shrink and Smooth")
        self.corrections = {
            title: self.make_button(title, icon_name, tooltip, partial(self._apply_correction, correction))
            for title, (correction, icon_name, tooltip) in _CORRECTIONS.items()
        }
        tooltip = "Label the region that the selected rim encloses as necrosis"
        self.necrosis = self.make_button("Necrosis from rim", "circle-double", tooltip, self._derive_necrosis)
        self.status = make_label(variant="muted")
        tooltip = "Cohort analyses exclude drafts. Ctrl+Enter also opens the next visit."
        self.review = self.make_button("Mark reviewed", "check", tooltip, on_review, primary=True)
        tooltip = "Register the ADC, and make an editable copy of the tumour on its grid"
        self.map_to_adc = self.make_button("Map to ADC", "transfer-right", tooltip, on_map_to_adc)
        self.export = self.make_button("Export…", "export-variant", "The selected label (Ctrl+E)", on_export)
        buttons = list(self.corrections.values())
        distance_row = make_container(make_row(make_label("by"), self.distance, STRETCH))
        self.setLayout(
            make_column(
                self.preview,
                self.lesions,
                self.list,
                self.placeholder,
                make_row(self.add, self.rename, self.delete),
                make_row(make_label("Type"), self.role),
                make_label("Label operations", "heading"),
                make_button_grid(*buttons[:3], self.necrosis, *buttons[3:], distance_row),
                make_row(make_label("Review", "heading"), STRETCH, self.status),
                self.review,
                make_button_grid(self.map_to_adc, self.export),
                STRETCH,
                margin=10,
            )
        )
        self.refresh_on(self._editor.changed, self.workspace.scans_changed, tools.line.changed)

    def refresh(self) -> None:
        rois, active, has_preview = self._editor.rois, self._editor.active, self._tools.line.has_preview
        self._fill_list()
        self.list.setVisible(bool(rois))
        self.placeholder.setVisible(not rois and not has_preview)
        self.role.setCurrentIndex(max(0, self.role.findData(active.role if active else "enhancing")))
        if any(roi.status == "draft" for roi in rois):
            status = "Draft"
        elif not any(roi.role == "enhancing" for roi in rois):
            status = "Not contoured"
        else:
            status = "Imported" if all(roi.status == "imported" for roi in rois) else "Reviewed"
        self.status.setText(status)

        selection = {"a selected label": active}
        apply_preconditions(selection, self.rename, self.delete, self.export)
        is_mapped = active and active.mapped
        apply_preconditions(selection | {"a label that is not a mapped copy": not is_mapped}, self.role)
        has_voxels = active and active.mask
        apply_preconditions(
            {"a selected, non-empty label": has_voxels}, *self.corrections.values(), self.necrosis
        )
        mapping_inputs = {
            "an ADC image in this visit": self.workspace.get_layer("adc"),
            "a contour of enhancing tumour": any(roi.role == "enhancing" and roi.mask for roi in rois),
        }
        apply_preconditions(mapping_inputs, self.map_to_adc)
        review_inputs = {
            "the preview to be accepted or cancelled": not has_preview,
            "a draft. This visit is finished": status in ("Draft", "Not contoured"),
        }
        apply_preconditions(review_inputs, self.review)

    def _fill_list(self) -> None:
        rois = self._editor.rois
        hashes = self.workspace.get_snapshot().get_input_hashes() if any(roi.mapped for roi in rois) else {}
        items = self.list.set_rows([("", "", roi.name, f"{roi.mask.volume_ml:.2f} ml") for roi in rois])
        for item, roi in zip(items, rois, strict=True):
            if is_stale(roi.mapped, hashes):
                item.setText(NAME_COLUMN, f"Stale: {roi.name}")
            item.setData(0, Qt.ItemDataRole.UserRole, roi.key)
            item.setTextAlignment(VOLUME_COLUMN, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            item.setIcon(VISIBILITY_COLUMN, get_visibility_icon(roi.visible))
            item.setIcon(COLOUR_COLUMN, get_icon("square-rounded", roi.colour))
            item.setIcon(FILL_COLUMN, get_icon("circle" if roi.filled else "circle-outline", DISABLED_COLOUR))
            lock = ("lock", WARNING_COLOUR) if roi.locked else ("lock-open-variant-outline", DISABLED_COLOUR)
            item.setIcon(LOCK_COLUMN, get_icon(*lock))
            description = f"{roi.name}: number {roi.number}, {roi.status}"
            if roi.auto_contour:
                description += f", auto-contoured by model {roi.auto_contour.model_version}"
            for column, tooltip in (_COLUMN_TOOLTIPS | {NAME_COLUMN: description}).items():
                item.setToolTip(column, format_tooltip(tooltip))
            item.setSelected(roi is self._editor.active)
        self.list.fit_rows(2, 7)

    def _handle_click(self, item: QTreeWidgetItem, column: int) -> None:
        roi = self._editor.find_roi(item.data(0, Qt.ItemDataRole.UserRole))
        if roi is None:
            return
        if field_name := _TOGGLED_FIELDS.get(column):
            self._editor.set_properties(roi.key, **{field_name: not getattr(roi, field_name)})
        elif column != COLOUR_COLUMN:
            self._editor.select_roi(roi.key)
        elif (colour := QColorDialog.getColor(QColor(roi.colour), self)).isValid():
            self._editor.set_properties(roi.key, colour=colour.name())

    def _handle_double_click(self, item: QTreeWidgetItem, column: int) -> None:
        if column == NAME_COLUMN:
            with self.banner.catch_errors():
                self._rename_roi()

    def _create_roi(self, role: str | None) -> None:
        self._editor.add_empty_roi(self.workspace.base.scan.grid, role)

    def _change_role(self) -> None:
        self._editor.set_properties(self._editor.require_active().key, role=self.role.currentData())

    def _rename_roi(self) -> None:
        roi = self._editor.require_active()
        name, _ = QInputDialog.getText(self, "Rename label", "Name (stored as typed):", text=roi.name)
        if name.strip():
            self._editor.set_properties(roi.key, name=name.strip())

    def _delete_roi(self) -> None:
        self._editor.delete_roi(self._editor.require_active().key)

    def _apply_correction(self, correction: Correction) -> None:
        self._tools.require_no_preview()
        start_correction(self.workspace, correction, self.distance.value())

    def _derive_necrosis(self) -> None:
        self._tools.require_no_preview()
        start_necrosis_from_rim(self.workspace)
