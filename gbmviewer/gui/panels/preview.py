"""The line tool's preview controls: the intensity profile, the threshold, Accept and Cancel."""

from PySide6.QtWidgets import QFrame

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.panels.plots import ProfilePlot
from gbmviewer.gui.preconditions import JOB_FINISHED, apply_preconditions
from gbmviewer.gui.widgets import (
    STRETCH,
    MessageLabel,
    NumberField,
    make_button,
    make_column,
    make_label,
    make_row,
)
from gbmviewer.workspace.tools.line import LineTool


class PreviewCard(QFrame):
    def __init__(self, tool: LineTool, banner: Banner) -> None:
        super().__init__()
        self.setObjectName("card")
        self._tool = tool
        self.plot, self.threshold = ProfilePlot(), NumberField("Brighter voxels are included in the tumour")
        self.plot.setToolTip("Intensity against distance along the line, in mm. Drag the yellow threshold.")
        self.summary, self.warnings = make_label(variant="strong"), MessageLabel()
        self.accept = make_button(
            "Accept (Enter)",
            "check",
            "Add the preview to the selected label",
            banner.make_slot(tool.accept),
            primary=True,
        )
        self.cancel = make_button("Cancel (Esc)", "close", "Discard the preview and its lines", tool.discard)
        heading = make_row(self.summary, STRETCH, make_label("Threshold", "muted"), self.threshold)
        self.setLayout(
            make_column(heading, self.plot, self.warnings, make_row(self.accept, self.cancel), margin=8)
        )
        self.plot.threshold_dragged.connect(tool.set_threshold)
        self.threshold.entered.connect(tool.set_threshold)
        tool.changed.connect(self.refresh)
        self.hide()

    def refresh(self) -> None:
        tool, result = self._tool, self._tool.result
        self.setVisible(tool.has_preview)
        if tool.profile is None:
            return
        self.plot.show_profile(tool.profile, result.threshold if result else None)
        self.summary.setText(f"Preview {result.mask.volume_ml:.2f} ml" if result else "Working…")
        apply_preconditions({JOB_FINISHED: result}, self.threshold)
        self.threshold.show_value(result.threshold if result else 0)
        self.warnings.set_messages(*(result.warnings if result else ()))
