"""A 2D pane, which shows one plane of the workspace and forwards mouse events to the tools."""

import time

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QEnterEvent, QKeyEvent, QMouseEvent, QPainter, QPixmap, QTransform, QWheelEvent
from PySide6.QtWidgets import QApplication, QFrame, QLineEdit

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.views import painting
from gbmviewer.gui.views.content import SliceContent
from gbmviewer.gui.views.slice_bar import SliceBar
from gbmviewer.workspace.display import get_head_corners_mm
from gbmviewer.workspace.planes import Orientation
from gbmviewer.workspace.tools.brush import BrushTool
from gbmviewer.workspace.tools.tool import Pointer, Tool
from gbmviewer.workspace.tools.toolbox import Toolbox

Button, Modifier = Qt.MouseButton, Qt.KeyboardModifier
WHEEL_NOTCH = 120
_FAST_SCROLL_MS = 60
_ZOOM_PER_NOTCH = 1.15
_ZOOM_PIXELS_TO_DOUBLE = 150
_PIXEL_MM_LIMITS = (0.01, 10.0)
_SLICE_KEYS = {
    Qt.Key.Key_Up: 1,
    Qt.Key.Key_Right: 1,
    Qt.Key.Key_Down: -1,
    Qt.Key.Key_Left: -1,
    Qt.Key.Key_PageUp: 5,
    Qt.Key.Key_PageDown: -5,
}


class Pane(pg.GraphicsView):
    """The view box's coordinates are millimetres in the plane."""

    hovered = Signal(object)
    """The point under the pointer, or None."""
    double_clicked = Signal()
    view_changed = Signal()
    """The user zoomed or panned."""

    def __init__(
        self,
        orientation: Orientation,
        tools: Toolbox,
        banner: Banner,
        is_comparison: bool = False,
        gallery_index: int | None = None,
    ) -> None:
        """`gallery_index` is the pane's position in the gallery layout."""
        super().__init__(background="k")
        self.orientation, self.tools, self.workspace, self._banner = (
            orientation,
            tools,
            tools.workspace,
            banner,
        )
        self.shows_legend = gallery_index is not None
        self.is_comparison = is_comparison
        """Whether it shows the comparison visit, which is read-only."""
        self._content = SliceContent(orientation, tools, is_comparison, gallery_index)
        self._view_box = pg.ViewBox(lockAspect=True, enableMouse=False, enableMenu=False, defaultPadding=0)
        self.setCentralItem(self._view_box)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self.setAcceptDrops(False)
        self.setMinimumSize(120, 100)
        self._background = QPixmap()
        self._background_key: object = None
        self._depth_mm = self._last_scroll_time = 0.0
        self._refine_timer = QTimer(self, singleShot=True, interval=_FAST_SCROLL_MS)
        self._refine_timer.timeout.connect(self.redraw)
        self._is_fitted = True
        self._gesture: Tool | str | None = None
        self._button = Button.NoButton
        self._press_position = self._last_position = QPointF()
        self._wheel_delta = 0
        workspace = self.workspace
        for signal in (workspace.loaded, workspace.frame_changed):
            signal.connect(self.fit_view)
        for signal in (
            workspace.scans_changed,
            workspace.display_changed,
            workspace.editor.changed,
            workspace.comparison.changed,
        ):
            signal.connect(self.redraw)
        for signal in (workspace.cursor_moved, workspace.drawings_changed):
            signal.connect(self._update_viewport)
        self._has_tool_graphics = False
        tools.changed.connect(self._redraw_tools)

    def redraw(self) -> None:
        self._background_key = None
        self._update_viewport()

    def _update_viewport(self) -> None:
        self.viewport().update()

    def fit_view(self) -> None:
        self._is_fitted = True
        workspace = self.workspace
        corners_mm = (
            get_head_corners_mm(workspace.base.scan) if workspace.layers else workspace.frame.grid.corners_mm
        )
        corners = workspace.get_plane(self.orientation).to_plane(corners_mm)
        (left, bottom), (right, top) = corners.min(axis=0), corners.max(axis=0)
        self._view_box.setRange(xRange=(left, right), yRange=(bottom, top), padding=0.01)
        if not self.workspace.layers:
            self._content.release_cache()
        self.redraw()

    def sync_view(self, other: "Pane") -> None:
        """Copy the zoom and pan of `other`."""
        self._is_fitted = other._is_fitted
        self._view_box.setRange(other._view_box.viewRect(), padding=0)
        (self.fit_view if self._is_fitted else self.redraw)()

    def get_screen_transform(self) -> QTransform:
        """Return the transform from millimetres in the plane to this widget's pixels."""
        return self._view_box.childTransform() * self._view_box.sceneTransform() * self.viewportTransform()

    def map_to_pane(self, point_mm: np.ndarray) -> QPointF:
        return self.get_screen_transform().map(
            QPointF(*self.workspace.get_plane(self.orientation).to_plane(point_mm))
        )

    def _make_pointer(self, position: QPointF) -> Pointer:
        plane, to_screen = self.workspace.get_plane(self.orientation), self.get_screen_transform()
        point = to_screen.inverted()[0].map(position)
        return Pointer(
            plane.to_world((point.x(), point.y())),
            plane,
            1 / to_screen.m11(),
            self._button == Button.RightButton,
            scan.role if (scan := self._content.gallery_scan) else "",
        )

    def _redraw_tools(self) -> None:
        """Repaint only if this pane has or had tool graphics, so that a brush move repaints one pane."""
        has_tool_graphics = bool(
            self.tools.line.result or self.tools.get_polylines(self.workspace.get_plane(self.orientation))
        )
        if has_tool_graphics or self._has_tool_graphics:
            self._update_viewport()

    def drawForeground(self, painter: QPainter, exposed: QRectF) -> None:
        workspace = self.workspace
        if not workspace.layers:
            return
        to_screen, plane = self.get_screen_transform(), workspace.get_plane(self.orientation)
        painter.resetTransform()
        viewport = QRectF(self.viewport().rect())
        view_key = (round(plane.depth_mm, 4), to_screen, viewport, self.devicePixelRatioF())
        if (background_key := (view_key, self.tools.line.result, self.shows_legend)) != self._background_key:
            self._draw_background(to_screen, viewport, self._is_scrolling_fast(view_key[0]))
            self._background_key = background_key
        painter.drawPixmap(0, 0, self._background)
        if not workspace.crosshair_hidden:
            painting.draw_crosshair(
                painter, viewport.adjusted(22, 24, -22, -24), self.map_to_pane(workspace.cursor_mm)
            )
        polylines = [] if self.is_comparison else self.tools.get_polylines(plane)
        self._has_tool_graphics = bool(polylines or self.tools.line.result)
        for polyline in polylines:
            painting.draw_polyline(painter, to_screen, plane, polyline)

    def _is_scrolling_fast(self, depth_mm: float) -> bool:
        """Return whether slices are changing rapidly. The final one is redrawn at full resolution."""
        has_moved, self._depth_mm = depth_mm != self._depth_mm, depth_mm
        is_fast = has_moved and time.monotonic() - self._last_scroll_time < _FAST_SCROLL_MS / 1000
        if has_moved:
            self._last_scroll_time = time.monotonic()
        if is_fast:
            self._refine_timer.start()
        return is_fast

    def _draw_background(self, to_screen: QTransform, viewport: QRectF, low_resolution: bool) -> None:
        """Cache everything but the crosshair and the tool graphics, which can then move cheaply."""
        ratio = self.devicePixelRatioF()
        if self._background.size() != (size := (viewport.size() * ratio).toSize()):
            self._background = QPixmap(size)
        self._background.setDevicePixelRatio(ratio)
        self._background.fill("black")
        with QPainter(self._background) as painter:
            painter.setFont(self.font())
            self._content.draw(painter, to_screen, viewport, self.shows_legend, low_resolution)

    def resizeEvent(self, event: QEvent | None) -> None:
        super().resizeEvent(event)
        if getattr(self, "_is_fitted", False):  # the base class resizes before __init__ has finished
            self.fit_view()

    def enterEvent(self, event: QEnterEvent) -> None:
        """Keyboard focus follows the pointer, unless a text field is being edited."""
        focus_widget = QApplication.focusWidget()
        if not (isinstance(focus_widget, QLineEdit) and focus_widget.isModified()):
            self.setFocus()

    def leaveEvent(self, event: QEvent) -> None:
        self.tools.current.hover(None)
        self.hovered.emit(None)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if steps := _SLICE_KEYS.get(Qt.Key(event.key())):
            self.workspace.step_slice(self.orientation, steps)
        else:
            event.ignore()

    def wheelEvent(self, event: QWheelEvent) -> None:
        # With Shift, some platforms report the wheel as horizontal.
        delta, tool = event.angleDelta().y() or event.angleDelta().x(), self.tools.current
        if event.modifiers() & Modifier.ControlModifier:
            self._zoom_view(_ZOOM_PER_NOTCH ** (delta / WHEEL_NOTCH), event.position())
            return
        self._wheel_delta += delta
        steps = int(self._wheel_delta / WHEEL_NOTCH)  # a touchpad sends fractions of a notch
        self._wheel_delta -= steps * WHEEL_NOTCH
        if event.modifiers() & Modifier.ShiftModifier and isinstance(tool, BrushTool):
            tool.resize(steps)
        elif steps:
            self.workspace.step_slice(self.orientation, steps)
            self.hovered.emit(self._make_pointer(event.position()).point_mm)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self._gesture is not None or not self.workspace.layers:
            return
        self.setFocus()
        self.workspace.orientation = self.orientation
        self._button, self._press_position, self._last_position = (
            event.button(),
            event.position(),
            event.position(),
        )
        self._gesture = self._choose_gesture(event)
        if self._gesture == "slices":
            self._make_slice_bar().move_cursor_to(event.position())
        elif scan := self._content.gallery_scan:
            self.workspace.select_layer(scan.role)
        self._dispatch_event("press", event)

    @property
    def _tool(self) -> Tool:
        return self.tools.crosshair if self.is_comparison else self.tools.current

    def _make_slice_bar(self) -> SliceBar:
        return SliceBar(self.workspace, self.orientation, QRectF(self.viewport().rect()))

    def _choose_gesture(self, event: QMouseEvent) -> Tool | str:
        tool = self._tool
        if self._make_slice_bar().contains(event.position()):
            return "slices"
        if event.button() == Button.RightButton:
            return tool if tool.uses_secondary_button else "zoom"
        if event.button() != Button.LeftButton or event.modifiers() & Modifier.ShiftModifier:
            return "pan"
        return self.tools.window_level if event.modifiers() & Modifier.ControlModifier else tool

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not self.workspace.layers:
            return
        if self._gesture is not None and not event.buttons() & self._button:
            self._finish_gesture(
                self._last_position
            )  # a dialog or another program received the release event
        position = event.position()
        delta, self._last_position = position - self._last_position, position
        pointer = self._make_pointer(position)
        if self._gesture == "pan":
            self._is_fitted = False
            self._view_box.translateBy(x=-delta.x() * pointer.pixel_mm, y=delta.y() * pointer.pixel_mm)
            self.view_changed.emit()
            self.redraw()
        elif self._gesture == "slices":
            self._make_slice_bar().move_cursor_to(position)
        elif self._gesture == "zoom":
            self._zoom_view(2 ** (-delta.y() / _ZOOM_PIXELS_TO_DOUBLE), self._press_position)
        elif self._gesture is not None:
            self._dispatch_event("drag", event)
        else:
            if event.modifiers() & Modifier.ShiftModifier:
                self.workspace.move_cursor(pointer.point_mm)
            self._tool.hover(pointer)
        self.hovered.emit(pointer.point_mm)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == self._button:
            self._finish_gesture(event.position())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        tool = self._tool
        with self._banner.catch_errors():
            if not self.workspace.layers or tool.double_click(self._make_pointer(event.position())):
                return
            # For an editing tool, a double-click is two clicks.
            if tool.edits_rois or event.button() != Button.LeftButton:
                self.mousePressEvent(event)
            else:
                self.double_clicked.emit()

    def _dispatch_event(self, method_name: str, event: QMouseEvent) -> None:
        tool = self._gesture
        if isinstance(tool, Tool):
            try:
                getattr(tool, method_name)(self._make_pointer(event.position()))
            except Exception as error:
                tool.cancel()
                self._banner.report_error(error)

    def _finish_gesture(self, position: QPointF) -> None:
        tool, pointer = self._gesture, self._make_pointer(position)
        self._gesture, self._button = None, Button.NoButton
        if isinstance(tool, Tool):
            with self._banner.catch_errors():
                tool.release(pointer)

    def _zoom_view(self, factor: float, centre: QPointF) -> None:
        to_screen = self.get_screen_transform()
        pixel_mm = 1 / to_screen.m11()
        scale = float(np.clip(pixel_mm / factor, *_PIXEL_MM_LIMITS)) / pixel_mm
        self._is_fitted = False
        self._view_box.scaleBy((scale, scale), center=to_screen.inverted()[0].map(centre))
        self.view_changed.emit()
        self.redraw()
