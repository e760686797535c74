"""The Measure panel: the selected label's lesions, layer statistics, and agreement with another label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QTreeWidgetItem

from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress
from gbmviewer.core.roles import get_image_role
from gbmviewer.core.visit import Roi
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.preconditions import apply_preconditions
from gbmviewer.gui.widgets import (
    STRETCH,
    ListTable,
    MessageLabel,
    format_tooltip,
    make_button,
    make_column,
    make_combo,
    make_label,
    make_row,
    set_choices,
)
from gbmviewer.workspace.display import format_number, format_title_with_unit
from gbmviewer.workspace.statistics import LayerStatistics, measure_layers
from gbmviewer.workspace.tools.ruler import RulerTool


class MeasurePanel(AnalysisPanel):
    def __init__(self, analyses: AnalysisRunner, banner: Banner, ruler: RulerTool) -> None:
        super().__init__(analyses, banner)
        workspace = self.workspace
        self._ruler, self._editor = ruler, workspace.editor
        self._last_request: object = None
        self.label = make_combo("The label to measure")
        self.label.activated.connect(lambda: self._editor.select_roi(self.label.currentData()))
        self.lesions = ListTable(("Lesion", "ml", "Diameters, mm"))
        tooltip = (
            "The longest axial diameter and its longest perpendicular, inside the label. "
            "Click one to go to its slice, and adjust it with the ruler (8)."
        )
        self.lesions.setToolTip(format_tooltip(tooltip))
        self.lesions.itemClicked.connect(self._move_to_lesion)
        self.small_lesions, self.diagnostics = MessageLabel("muted"), MessageLabel()
        self.values = ListTable(("Layer", "Mean", "SD", "Median", "Voxels"))
        self.other = make_combo("The label to compare with the measured one")
        self.agreement = make_label(wrap=True)
        self.clear = make_button(
            "Clear rulers", "ruler", "Remove all rulers of this visit", self._clear_rulers
        )
        self.setLayout(
            make_column(
                self.label,
                self.lesions,
                self.small_lesions,
                make_label("ROI statistics", "heading"),
                self.values,
                self.diagnostics,
                make_label("Agreement", "heading"),
                self.other,
                self.agreement,
                make_row(self.clear),
                STRETCH,
                margin=10,
            )
        )
        self.refresh_on(self._editor.changed, ruler.lesions_changed, self.other.activated)
        self.refresh_on(workspace.drawings_changed, workspace.scans_changed)

    def showEvent(self, event: QEvent) -> None:
        self._ruler.set_measuring(True)
        super().showEvent(event)

    def hideEvent(self, event: QEvent) -> None:
        self._ruler.set_measuring(False)

    def refresh(self) -> None:
        rois, active = self._editor.committed_rois, self._editor.active
        active = next((roi for roi in rois if active and roi.key == active.key), None)
        choices = [(roi.name, roi.key) for roi in rois]
        set_choices(self.label, choices or [("No labels yet", "")], active and active.key)
        choices = [(roi.name, roi.key) for roi in rois if roi is not active]
        set_choices(self.other, [("Choose another label", ""), *choices], self.other.currentData())
        apply_preconditions({"a ruler (8) drawn on the image": self.workspace.drawings.rulers}, self.clear)
        self.lesions.set_rows(
            [
                (
                    f"{number} (adjusted)" if lesion.adjusted else str(number),
                    f"{lesion.mask.volume_ml:.2f}",
                    f"{lesion.diameters.longest_mm:.1f} × {lesion.diameters.perpendicular_mm:.1f}",
                )
                for number, lesion in enumerate(self._ruler.lesions, start=1)
            ]
        )
        self.lesions.fit_rows(2, 6)
        volumes_ml = [lesion.mask.volume_ml for lesion in self._ruler.small_lesions]
        summary = f"Smaller components: {len(volumes_ml)}, {sum(volumes_ml):.3f} ml in total"
        self.small_lesions.set_messages(summary if volumes_ml else "")
        other = self._editor.find_roi(self.other.currentData())
        self._start_measurement(active, other.mask if other else None)

    def _start_measurement(self, roi: Roi | None, other_mask: Mask | None) -> None:
        frame_indices = {layer.scan: layer.display.frame for layer in self.workspace.layers}
        # Quantitative maps are registered before anatomy, since their values matter most.
        roles = sorted(
            (scan.role for scan in frame_indices), key=lambda role: get_image_role(role).kind == "anatomy"
        )
        pending_roles = self.analyses.request_registration(roles) if roi and roi.mask else set()
        request = (roi and roi.mask, other_mask, list(frame_indices.items()))
        if self._last_request == request:
            return
        self._last_request, visit = request, self.workspace.get_snapshot()
        self._show_results([], "")

        def measure_roi(progress: Progress) -> tuple[list[LayerStatistics], str]:
            if roi is None:
                return [], ""
            agreement = "" if other_mask is None else _format_agreement(roi.mask, other_mask)
            return measure_layers(visit, roi, frame_indices, pending_roles), agreement

        self.jobs.start("statistics", measure_roi, lambda result: self._show_results(*result), quiet=True)

    def _show_results(self, results: Sequence[LayerStatistics], agreement: str) -> None:
        items = self.values.set_rows([(result.scan.title,) for result in results])
        for item, result in zip(items, results, strict=True):
            if values := result.statistics:
                cells = [*map(format_number, (values.mean, values.sd, values.median)), str(values.voxels)]
                low, p25, p75, high = map(
                    format_number, (values.minimum, values.p25, values.p75, values.maximum)
                )
                tooltip = f"{format_title_with_unit(result.scan)}: range {low} to {high}, IQR {p25} to {p75}"
            else:
                cells = ["—" if result.diagnostics else "…", "", "", ""]
                tooltip = " ".join(get_messages(result.diagnostics)) or "Registration is in progress."
            for column, text in enumerate([result.scan.title, *cells]):
                item.setText(column, text)
                item.setToolTip(column, format_tooltip(tooltip))
        self.values.fit_rows(len(self.workspace.layers), 9)
        diagnostics = (diagnostic for result in results for diagnostic in result.diagnostics)
        self.diagnostics.set_messages(*get_messages(diagnostics))
        self.agreement.setText(agreement)

    def _clear_rulers(self) -> None:
        self.workspace.set_drawings(replace(self.workspace.drawings, rulers=()))

    def _move_to_lesion(self, item: QTreeWidgetItem) -> None:
        lesions, index = self._ruler.lesions, self.lesions.indexOfTopLevelItem(item)
        if index < len(lesions):
            self.workspace.move_cursor(np.mean(lesions[index].diameters.longest, axis=0))


def _format_agreement(mask: Mask, other_mask: Mask) -> str:
    from gbmviewer.analysis.measuring.agreement import compare_masks

    agreement = compare_masks(mask, other_mask)
    return (
        f"Dice {agreement.dice:.3f}\n95% Hausdorff distance {format_number(agreement.hausdorff95_mm)} mm\n"
        f"Volume difference {agreement.volume_difference_ml:+.2f} ml"
    )
