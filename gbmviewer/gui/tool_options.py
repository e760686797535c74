"""The bar above the panes, with the current tool's settings and usage hint."""

from functools import partial

import numpy as np
from PySide6.QtWidgets import QComboBox, QWidget

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.widgets import (
    ElidedLabel,
    NumberField,
    make_checkbox,
    make_combo,
    make_container,
    make_label,
    make_mm_spinbox,
    make_row,
)
from gbmviewer.workspace.display import get_intensity_levels
from gbmviewer.workspace.tools.brush import MAX_DIAMETER_MM, MIN_DIAMETER_MM
from gbmviewer.workspace.tools.tool import Tool
from gbmviewer.workspace.tools.toolbox import Toolbox


class ToolOptions(QWidget):
    def __init__(self, tools: Toolbox, banner: Banner) -> None:
        super().__init__()
        self._tools, self._brush = tools, tools.brush_settings
        self._title, self._hint = make_label(variant="strong"), ElidedLabel(variant="muted")
        tooltip = "Auto is the trained network. Otsu is the paper's method, and can leak."
        self.method = make_combo(tooltip, [("Auto", "auto"), ("Otsu", "otsu")])
        self.method.activated.connect(
            banner.make_slot(lambda: tools.line.set_method(self.method.currentData()))
        )
        tools.line.changed.connect(
            lambda: self.method.setCurrentIndex(self.method.findData(tools.line.method))
        )
        self.diameter = make_mm_spinbox(self._brush.diameter_mm, MIN_DIAMETER_MM, MAX_DIAMETER_MM, "Diameter")
        self.spherical = make_checkbox("3D", "A spherical brush, which extends into the adjacent slices")
        self.intensity_limited = make_checkbox(
            "Intensity range", "Edit only voxels within a range of the base"
        )
        self.low, self.high = NumberField("Lowest intensity"), NumberField("Highest intensity")
        self.diameter.valueChanged.connect(self._set_diameter)
        self.spherical.toggled.connect(self._set_spherical)
        self.intensity_limited.clicked.connect(self._toggle_limits)
        self.low.entered.connect(partial(self._set_limit, 0))
        self.high.entered.connect(partial(self._set_limit, 1))
        brush_row = make_row(self.diameter, self.spherical, self.intensity_limited, self.low, self.high)
        self._widgets: dict[Tool, QWidget] = {
            tools.line: self.method,
            **dict.fromkeys((tools.brush, tools.eraser), make_container(brush_row)),
            tools.outline: _make_mode_combo(tools.outline, "Add", "Subtract"),
            tools.scissors: _make_mode_combo(tools.scissors, "Erase inside", "Keep inside"),
            tools.islands: _make_mode_combo(tools.islands, "Remove", "Keep only"),
        }
        layout = make_row(self._title, *dict.fromkeys(self._widgets.values()), self._hint)
        layout.setContentsMargins(10, 0, 8, 2)
        layout.setSpacing(10)
        layout.setStretchFactor(self._hint, 1)
        self.setLayout(layout)
        self.setFixedHeight(self.diameter.sizeHint().height() + 8)
        tools.tool_selected.connect(self.refresh)
        for tool in (tools.brush, tools.eraser):
            tool.changed.connect(self._show_diameter)
        self.refresh()

    def refresh(self) -> None:
        tool, limits = self._tools.current, self._brush.limits
        self._title.setText(tool.title)
        self._hint.setText(tool.hint)
        for widget in self._widgets.values():
            widget.setVisible(widget is self._widgets.get(tool))
        self.intensity_limited.setChecked(limits is not None)
        for field, value in zip((self.low, self.high), limits or (0, 0), strict=True):
            field.setVisible(limits is not None)
            field.show_value(value)

    def _set_diameter(self, diameter_mm: float) -> None:
        self._brush.diameter_mm = diameter_mm

    def _set_spherical(self, is_spherical: bool) -> None:
        self._brush.is_spherical = is_spherical

    def _show_diameter(self) -> None:
        if self.diameter.value() != self._brush.diameter_mm:
            self.diameter.setValue(self._brush.diameter_mm)

    def _toggle_limits(self, is_enabled: bool) -> None:
        """The default range starts well above normal tissue, to select enhancement."""
        scan = self._tools.workspace.base.scan
        _, tissue, high = get_intensity_levels(scan)
        maximum = max(high, float(np.fmax.reduce(scan.volume.data, axis=None)))
        self._brush.limits = (tissue + (high - tissue) / 4, maximum) if is_enabled else None
        self.refresh()

    def _set_limit(self, index: int, value: float) -> None:
        if limits := self._brush.limits:
            other_limit = limits[1 - index]
            self._brush.limits = (min(value, other_limit), max(value, other_limit))
            self.refresh()


def _make_mode_combo(tool: Tool, default_title: str, inverted_title: str) -> QComboBox:
    widget = make_combo("The action of the left button", [(default_title, False), (inverted_title, True)])
    widget.activated.connect(lambda: tool.set_inverted(widget.currentData()))
    return widget
