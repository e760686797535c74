"""The arrangement of the panes."""

from functools import partial
from typing import Literal

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QGridLayout, QWidget

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.views.pane import Pane
from gbmviewer.gui.views.pane3d import Pane3D
from gbmviewer.gui.widgets import set_properties
from gbmviewer.workspace.gallery import get_gallery_layers
from gbmviewer.workspace.planes import ORIENTATIONS, Orientation
from gbmviewer.workspace.tools.toolbox import Toolbox

Layout = Literal["planes", "grid", "single", "gallery"]
LAYOUTS: dict[Layout, tuple[str, str, str, str]] = {
    "planes": ("Three planes", "view-split-vertical", "The acquired plane, beside the other two", "F2"),
    "grid": ("2×2 with 3D", "view-grid-outline", "The three planes and the labels in 3D", "F3"),
    "single": ("One large pane", "square-outline", "The active plane only", "F4"),
    "gallery": ("Images side by side", "view-column-outline", "One slice of each image, linked", "F5"),
}
"""Each layout's title, icon name, description and shortcut."""
Cells = dict[QWidget, tuple[int, int, int, int]]
"""Each widget's row, column, row span and column span."""

_FLICKER_INTERVAL_MS = 450


class PaneGrid(QWidget):
    """Arranges the panes by one of `LAYOUTS`. During a visit comparison, each plane has a second pane."""

    layout_changed = Signal()
    hovered = Signal(object)
    """The point under the pointer in any plane, or None."""

    def __init__(self, tools: Toolbox, banner: Banner) -> None:
        super().__init__()
        self._tools, self._banner, self._workspace = tools, banner, tools.workspace
        self.panes = {orientation: Pane(orientation, tools, banner) for orientation in ORIENTATIONS}
        self.comparison_panes: dict[Orientation, Pane] = {}
        self.gallery_panes: dict[tuple[Orientation, int], Pane] = {}
        self.pane3d = Pane3D(tools.workspace)
        self.current_layout: Layout = "planes"
        self._previous_layout: Layout = "planes"
        self._single_pane: Pane | Pane3D = self.panes["axial"]
        self._cells: Cells = {}
        self._grid = set_properties(QGridLayout(self), spacing=2)
        self._grid.setContentsMargins(0, 0, 0, 0)
        for pane in self._list_panes():
            self._attach_pane(pane, pane)
        self._flicker_timer = QTimer(self, interval=_FLICKER_INTERVAL_MS)
        self._flicker_timer.timeout.connect(self._workspace.comparison.toggle_flicker)
        tools.tool_selected.connect(self._update_mouse_cursor)
        workspace = self._workspace
        for signal in (
            workspace.loaded,
            workspace.frame_changed,
            workspace.scans_changed,
            workspace.display_changed,
        ):
            signal.connect(self._update_layout)
        self._workspace.comparison.changed.connect(self._update_comparison)
        self._update_layout()

    def set_layout(self, layout: Layout, single_pane: Pane | Pane3D | None = None) -> None:
        self.current_layout, self._single_pane = (
            layout,
            single_pane or self.panes[self._workspace.orientation],
        )
        self._previous_layout = self._previous_layout if layout == "single" else layout
        self._update_layout()
        self.layout_changed.emit()

    def fit_view(self) -> None:
        for pane in self._list_panes():
            pane.fit_view()

    def _list_panes(self) -> list[Pane | Pane3D]:
        return [
            *self.panes.values(),
            *self.comparison_panes.values(),
            *self.gallery_panes.values(),
            self.pane3d,
        ]

    def _attach_pane(self, pane: Pane | Pane3D, maximised_pane: Pane | Pane3D) -> None:
        pane.setParent(self)
        pane.double_clicked.connect(partial(self._toggle_maximised, maximised_pane))
        if isinstance(pane, Pane):
            pane.hovered.connect(self.hovered)

    def _get_gallery_pane(self, gallery_index: int) -> Pane:
        orientation = self._workspace.orientation
        if (orientation, gallery_index) not in self.gallery_panes:
            pane = Pane(orientation, self._tools, self._banner, gallery_index=gallery_index)
            self._attach_pane(pane, self.panes[orientation])
            for other in self.gallery_panes.values():
                if other.orientation == orientation:
                    _link_panes(pane, other)
            self.gallery_panes[orientation, gallery_index] = pane
            self._update_mouse_cursor()
        return self.gallery_panes[orientation, gallery_index]

    def _compute_cells(self) -> Cells:
        single_pane, has_comparison = self._single_pane, self._workspace.comparison.other is not None
        if self.current_layout == "single":
            comparison_pane = (
                self.comparison_panes[single_pane.orientation]
                if has_comparison and isinstance(single_pane, Pane)
                else None
            )
            return {single_pane: (0, 0, 1, 1)} | ({comparison_pane: (0, 1, 1, 1)} if comparison_pane else {})
        if has_comparison:
            rows = enumerate((self.panes, self.comparison_panes))
            return {
                pane: (row, index, 1, 1) for row, panes in rows for index, pane in enumerate(panes.values())
            }
        if self.current_layout == "gallery":
            pane_count = len(get_gallery_layers(self._workspace.layers))
            column_count = 2 if pane_count == 4 else 3
            return {
                self._get_gallery_pane(gallery_index): (*divmod(gallery_index, column_count), 1, 1)
                for gallery_index in range(pane_count)
            }
        if self.current_layout == "grid":
            axial, coronal, sagittal = self.panes.values()
            order: list[QWidget] = [axial, self.pane3d, coronal, sagittal]
            return {pane: (*divmod(index, 2), 1, 1) for index, pane in enumerate(order)}
        main_pane = self.panes[self._workspace.frame.native_orientation]
        upper, lower = (pane for pane in self.panes.values() if pane is not main_pane)
        return {main_pane: (0, 0, 2, 1), upper: (0, 1, 1, 1), lower: (1, 1, 1, 1)}

    def _update_layout(self) -> None:
        cells = self._compute_cells()
        if cells == self._cells:
            return
        self._cells = cells
        for pane in self._list_panes():
            self._grid.removeWidget(pane)
            if pane in cells:
                self._grid.addWidget(pane, *cells[pane])
            pane.setVisible(pane in cells)
        for panes in (self.panes, self.comparison_panes):
            for orientation, pane in panes.items():
                pane.shows_legend = self.panes[orientation] is next(iter(cells), None)
        for index in range(3):
            row_spans = [rows for _, column, rows, _ in cells.values() if column == index]
            self._grid.setColumnStretch(index, 1 + max(row_spans, default=-1))
            self._grid.setRowStretch(index, int(any(row == index for row, *_ in cells.values())))

    def _update_comparison(self) -> None:
        comparison = self._workspace.comparison
        if comparison.other and not self.comparison_panes:
            for orientation, pane in self.panes.items():
                comparison_pane = self.comparison_panes[orientation] = Pane(
                    orientation, self._tools, self._banner, is_comparison=True
                )
                self._attach_pane(comparison_pane, pane)
                _link_panes(pane, comparison_pane)
        if bool(comparison.other) != any(
            comparison_pane in self._cells for comparison_pane in self.comparison_panes.values()
        ):
            self._update_layout()
            for pane in (*self.panes.values(), *self.comparison_panes.values()):
                pane.fit_view()
        if not (comparison.fusion and comparison.fusion.style == "flicker"):
            self._flicker_timer.stop()
        elif not self._flicker_timer.isActive():
            self._flicker_timer.start()

    def _toggle_maximised(self, pane: Pane | Pane3D) -> None:
        self.set_layout(self._previous_layout if self.current_layout == "single" else "single", pane)

    def _update_mouse_cursor(self) -> None:
        is_viewing_tool = self._tools.current in (self._tools.crosshair, self._tools.window_level)
        for pane in (*self.panes.values(), *self.gallery_panes.values()):
            pane.viewport().setCursor(
                Qt.CursorShape.ArrowCursor if is_viewing_tool else Qt.CursorShape.CrossCursor
            )


def _link_panes(first: Pane, second: Pane) -> None:
    """Synchronise the zoom and pan of two panes."""
    first.view_changed.connect(partial(second.sync_view, first))
    second.view_changed.connect(partial(first.sync_view, second))
