"""The Layers panel: the list of images, and the display settings of the selected one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QColor, QIcon, QImage, QPixmap
from PySide6.QtWidgets import QFormLayout, QInputDialog, QSlider, QTreeWidgetItem

from gbmviewer.core.adc import ADC_SCALES
from gbmviewer.core.roles import CUSTOM_MAP_PREFIX, IMAGE_ROLES
from gbmviewer.core.visit import Scan
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.dialogs import prompts
from gbmviewer.gui.glossary import get_role_description
from gbmviewer.gui.panels.panel import Panel
from gbmviewer.gui.panels.plots import LayerHistogram
from gbmviewer.gui.preconditions import apply_preconditions
from gbmviewer.gui.theme import MUTED_COLOUR, get_visibility_icon
from gbmviewer.gui.views.painting import to_qimage
from gbmviewer.gui.widgets import (
    STRETCH,
    ListTable,
    MessageLabel,
    NumberField,
    format_tooltip,
    make_button,
    make_checkbox,
    make_column,
    make_combo,
    make_form,
    make_label,
    make_row,
    set_choices,
)
from gbmviewer.workspace.display import format_title_with_unit, load_colormaps
from gbmviewer.workspace.slicing import Layer
from gbmviewer.workspace.state import Workspace

_CONTROLS_HEIGHT = 510
"""Pixels of the window that the list leaves for the other controls."""
_CUSTOM_ROLE_CHOICE = "custom name"
_STALE_MESSAGE = "Stale: an input image, contour or setting has changed. Compute it again."


class LayersPanel(Panel):
    def __init__(self, workspace: Workspace, banner: Banner, on_add_files: Callable[[], None]) -> None:
        super().__init__(workspace, banner)
        self.list = ListTable(("", "", ""), stretch_column=1)
        self.list.itemClicked.connect(self._handle_click)
        self.histogram, self.notes = LayerHistogram(), MessageLabel()
        self.heading, self.details = make_label(variant="heading"), make_label(variant="muted", wrap=True)
        tooltip = "Make it the bottom layer, and slice along its axes. The line tool works on the base."
        self.make_base = self.make_button("Make base", "arrange-send-to-back", tooltip, self._set_base)
        self.remove = self.make_button(
            "Remove", "delete-outline", "Remove it from the visit", self._remove_layer
        )
        add = self.make_button(
            "Add…", "plus", "Add images or ROIs to this visit (Ctrl+Shift+A)", on_add_files
        )
        self.form, buttons = self._build_form(), make_row(add, self.make_base, self.remove)
        settings = (self.heading, self.histogram, self.form, self.details, self.notes)
        self.setLayout(make_column(self.list, buttons, *settings, STRETCH, margin=10))
        self.histogram.window_dragged.connect(lambda low, high: self._set_display(low=low, high=high))
        self.histogram.threshold_dragged.connect(lambda value: self._set_display(threshold=value))
        self.refresh_on(workspace.scans_changed, workspace.display_changed, workspace.editor.committed)

    def _build_form(self) -> QFormLayout:
        self.window_width, self.window_level = NumberField("Window width"), NumberField("Window level")
        self.threshold = NumberField("Lower values are transparent")
        self.use_threshold = make_checkbox("Threshold", "Make lower values transparent")
        self.interpolate = make_checkbox("Interpolate", "Interpolate linearly between voxels")
        self.opacity, self.frame = QSlider(Qt.Orientation.Horizontal), QSlider(Qt.Orientation.Horizontal)
        self.opacity.setMaximum(100)
        self.colormap = make_combo("All colour maps are suitable for colour vision deficiency")
        self.role = make_combo("The image's type, by which display defaults and analyses select it")
        tooltip = "The unit in the file, as inferred from tissue values. Correct it if it is wrong."
        self.unit = make_combo(tooltip, ADC_SCALES.items())
        self.colormap.setIconSize(QSize(56, 10))
        for name, colours in load_colormaps().items():
            pixels = np.ascontiguousarray(colours[None])
            image = to_qimage(pixels, QImage.Format.Format_RGB888).scaled(56, 10)
            self.colormap.addItem(QIcon(QPixmap(image)), name, name)
        self.window_width.entered.connect(lambda width: self._set_window(width, self._get_window()[1]))
        self.window_level.entered.connect(lambda level: self._set_window(self._get_window()[0], level))
        self.threshold.entered.connect(lambda value: self._set_display(threshold=value))
        self.use_threshold.clicked.connect(self._toggle_threshold)
        self.interpolate.clicked.connect(lambda is_checked: self._set_display(smooth=is_checked))
        self.opacity.actionTriggered.connect(
            lambda: self._set_display(opacity=self.opacity.sliderPosition() / 100)
        )
        self.frame.actionTriggered.connect(lambda: self._set_display(frame=self.frame.sliderPosition()))
        self.colormap.activated.connect(lambda: self._set_display(colormap=self.colormap.currentData()))
        self.role.activated.connect(self.banner.make_slot(self._change_role))
        self.unit.activated.connect(self.banner.make_slot(self._change_unit))
        reset = make_button("", "brightness-auto", "Automatic window (A)", self.workspace.reset_window)
        form = make_form(
            {
                "Opacity": self.opacity,
                "Frame": self.frame,
                "Colour map": self.colormap,
                "Role": self.role,
                "Stored unit": self.unit,
            }
        )
        form.insertRow(0, "Width", make_row(self.window_width, make_label("Level"), self.window_level, reset))
        form.insertRow(1, make_row(self.use_threshold, self.threshold, STRETCH, self.interpolate))
        return form

    @property
    def _layer(self) -> Layer:
        return self.workspace.selected_layer

    def _set_display(self, **settings: Any) -> None:
        self.workspace.set_display(self._layer.scan.role, **settings)

    def _get_window(self) -> tuple[float, float]:
        """Return the selected layer's window width and level."""
        display = self._layer.display
        return display.high - display.low, (display.low + display.high) / 2

    def _set_window(self, width: float, level: float) -> None:
        low, high = level - width / 2, level + width / 2
        if low < high:
            self._set_display(low=low, high=high)
        self.schedule_refresh()

    def refresh(self) -> None:
        workspace, selected = self.workspace, self._layer
        layers, stale_roles = workspace.layers[::-1], workspace.get_stale_roles()
        items = self.list.set_rows([("", self._format_name(layer.scan)) for layer in layers])
        for item, layer in zip(items, layers, strict=True):
            role = layer.scan.role
            item.setIcon(0, get_visibility_icon(layer.display.visible))
            item.setToolTip(0, "Show or hide")
            item.setToolTip(1, format_tooltip(get_role_description(role) or item.text(1)))
            item.setData(0, Qt.ItemDataRole.UserRole, role)
            item.setText(2, "base" if layer is workspace.base else "stale" if role in stale_roles else "")
            item.setForeground(2, QColor(MUTED_COLOUR))
        self.list.setCurrentItem(items[layers.index(selected)])
        self.list.fit_rows(
            3, max(6, (self.window().height() - _CONTROLS_HEIGHT) // self.list.sizeHintForRow(0))
        )
        apply_preconditions({"a selected overlay": selected is not workspace.base}, self.make_base)
        apply_preconditions({"a second image in the visit": len(layers) > 1}, self.remove)
        self._show_settings(selected)
        self.notes.set_messages(
            *selected.scan.notes, _STALE_MESSAGE if selected.scan.role in stale_roles else ""
        )

    def _format_name(self, scan: Scan) -> str:
        """Return the title, with the file name if the image has no standard role and its file is known."""
        path = scan.role.startswith(CUSTOM_MAP_PREFIX) and self.workspace.source_paths.get(scan.stored.hash)
        return f"{scan.title} ({path.name})" if path else scan.title

    def _show_settings(self, layer: Layer) -> None:
        scan, display = layer.scan, layer.display
        self.heading.setText(format_title_with_unit(scan))
        self.histogram.show_layer(layer)
        for field, value in zip((self.window_width, self.window_level), self._get_window(), strict=True):
            field.show_value(value)
        self.threshold.show_value(display.low if display.threshold is None else display.threshold)
        self.use_threshold.setChecked(display.threshold is not None)
        apply_preconditions({"Threshold to be ticked": display.threshold is not None}, self.threshold)
        self.interpolate.setChecked(display.smooth)
        self.opacity.setValue(round(100 * display.opacity))
        self.frame.setMaximum(scan.stored.frame_count - 1)
        self.frame.setValue(display.frame)
        self.colormap.setCurrentIndex(self.colormap.findData(display.colormap))
        choices = [] if scan.role in IMAGE_ROLES else [(scan.title, scan.role)]
        choices += [(definition.title, role) for role, definition in IMAGE_ROLES.items()]
        set_choices(self.role, [*choices, ("Custom…", _CUSTOM_ROLE_CHOICE)], scan.role)
        self.unit.setCurrentIndex(self.unit.findData(scan.scale))
        self.form.setRowVisible(self.frame, scan.stored.frame_count > 1)
        self.form.setRowVisible(self.unit, scan.role == "adc")
        self.form.setRowVisible(self.role, not scan.provenance)
        shape = "×".join(map(str, scan.stored.data.shape))
        spacing = "×".join(f"{size_mm:.3g}" for size_mm in scan.stored.grid.spacing_mm)
        self.details.setText(f"{get_role_description(scan.role)}\n{shape} voxels of {spacing} mm".strip())

    def _handle_click(self, item: QTreeWidgetItem, column: int) -> None:
        role = item.data(0, Qt.ItemDataRole.UserRole)
        if column == 0 and (layer := self.workspace.get_layer(role)):
            self.workspace.set_display(role, visible=not layer.display.visible)
        self.workspace.select_layer(role)

    def _toggle_threshold(self, is_enabled: bool) -> None:
        display = self._layer.display
        self._set_display(threshold=display.low + 0.1 * (display.high - display.low) if is_enabled else None)

    def _set_base(self) -> None:
        self.workspace.set_base(self._layer.scan.role)

    def _remove_layer(self) -> None:
        scan = self._layer.scan
        text = f"Remove {scan.title} from this visit? Its source file is not modified."
        if prompts.ask_choice(self, "Remove image", text, ["Remove"]) is not None:
            self.workspace.remove_scan(scan.role)

    def _change_role(self) -> None:
        scan, role = self._layer.scan, self.role.currentData()
        self.schedule_refresh()
        if role == _CUSTOM_ROLE_CHOICE:
            name = QInputDialog.getText(self, "Custom map", "Name (stored in the project as typed):")[
                0
            ].strip()
            role = CUSTOM_MAP_PREFIX + name if name else scan.role
        if role != scan.role:
            self.workspace.change_scan(scan.role, scan.with_role(role))

    def _change_unit(self) -> None:
        scan = self._layer.scan
        self.workspace.change_scan(scan.role, replace(scan, scale=self.unit.currentData()))
