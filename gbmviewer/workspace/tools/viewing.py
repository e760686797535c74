"""Tools that only change the view."""

import numpy as np

from gbmviewer.workspace.slicing import Layer
from gbmviewer.workspace.tools.tool import Pointer, Tool

_PIXELS_TO_DOUBLE = 200
_PIXELS_PER_WINDOW = 300


class CrosshairTool(Tool):
    title = "Crosshair"
    hint = "Click to move the crosshair. The wheel changes slice, right-drag zooms, middle-drag pans."

    def press(self, pointer: Pointer) -> None:
        self.workspace.move_cursor(pointer.point_mm)

    def drag(self, pointer: Pointer) -> None:
        self.press(pointer)


class WindowLevelTool(Tool):
    title = "Window/level"
    hint = "Drag sideways for the selected layer's window width, vertically for its level. A resets it."
    _press_state: tuple[Pointer, Layer] | None = None

    def press(self, pointer: Pointer) -> None:
        selected = self.workspace.selected_layer
        default_layer = selected if selected.display.visible else self.workspace.base
        self._press_state = pointer, self.workspace.get_layer(pointer.role) or default_layer

    def drag(self, pointer: Pointer) -> None:
        if self._press_state is None:
            return
        start, layer = self._press_state
        right, up = pointer.plane.to_plane(pointer.point_mm - start.point_mm) / pointer.pixel_mm
        low, high = layer.display.low, layer.display.high
        width = (high - low) * 2 ** np.clip(right / _PIXELS_TO_DOUBLE, -8, 8)
        level = (low + high) / 2 + (high - low) * up / _PIXELS_PER_WINDOW
        self.workspace.set_display(
            layer.scan.role, low=float(level - width / 2), high=float(level + width / 2)
        )

    def cancel(self) -> None:
        self._press_state = None
