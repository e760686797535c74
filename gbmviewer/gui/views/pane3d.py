"""The 3D pane, which displays frames from the rendering process asynchronously."""

from dataclasses import replace

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QImage, QMouseEvent, QPainter, QWheelEvent
from PySide6.QtWidgets import QWidget

from gbmviewer.core.errors import GbmError
from gbmviewer.core.progress import Progress
from gbmviewer.gui.theme import MUTED_COLOUR, WARNING_COLOUR
from gbmviewer.gui.views.painting import MARGIN, Align, draw_text, to_qimage
from gbmviewer.gui.views.pane import WHEEL_NOTCH
from gbmviewer.gui.widgets import STRETCH, make_checkbox, make_column, make_row
from gbmviewer.workspace.scene.content import SceneContent, SceneState
from gbmviewer.workspace.scene.messages import Camera, RenderRequest, RenderResponse
from gbmviewer.workspace.scene.process import SceneProcess
from gbmviewer.workspace.state import Workspace

_DEGREES_PER_PIXEL = 0.45
_DRAG_THRESHOLD_PIXELS = 4
_DRAG_PIXEL_COUNT = 120_000
"""The frame's pixel count during a drag. Without a GPU, rendering time is proportional to it."""


class Pane3D(QWidget):
    double_clicked = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.camera = Camera()
        self.response: RenderResponse | None = None
        self.error_message = ""
        self.slices = make_checkbox("Slices", "Show the three planes", checked=True)
        self.setLayout(make_column(STRETCH, make_row(STRETCH, self.slices), margin=MARGIN))
        self.setMinimumSize(120, 100)
        self._process: SceneProcess | None = None
        self._content = SceneContent()
        self._is_rendering = self._is_dirty = self._is_dragging = False
        self._pick_position: QPointF | None = None
        self._press_position = self._last_position = QPointF()
        self.slices.toggled.connect(self.refresh)
        for signal in (workspace.loaded, workspace.frame_changed):
            signal.connect(self.fit_view)
        for signal in (
            workspace.scans_changed,
            workspace.display_changed,
            workspace.cursor_moved,
            workspace.editor.committed,
        ):
            signal.connect(self.refresh)

    def fit_view(self) -> None:
        grid = self.workspace.frame.grid
        # View from anterior, on the side of the crosshair, which starts in the tumour.
        azimuth_sign = 1 if self.workspace.cursor_mm[0] >= grid.centre_mm[0] else -1
        self.camera = Camera(tuple(grid.centre_mm), 0.42 * float(grid.size_mm.max()), 50.0 * azimuth_sign)
        # Clear the frame, so that the previous patient is not shown meanwhile.
        self.response, self._content, self._pick_position = None, SceneContent(), None
        self.update()
        self.refresh()

    def refresh(self) -> None:
        """Render one frame at a time, and one more if the scene changed meanwhile."""
        self._is_dirty = True
        workspace = self.workspace
        if self._is_rendering or self.error_message or not self.isVisible() or not workspace.layers:
            return
        self._is_rendering, self._is_dirty = True, False
        process = self._process = self._process or SceneProcess()
        content, camera = self._content, self.camera
        rois = () if workspace.rois_hidden else workspace.editor.committed_rois
        scene_state = SceneState(
            tuple(workspace.layers), rois, workspace.frame, workspace.cursor_mm, self.slices.isChecked()
        )
        scale = (
            min(1, (_DRAG_PIXEL_COUNT / (self.width() * self.height())) ** 0.5)
            if self._is_dragging
            else self.devicePixelRatioF()
        )
        size = (round(self.width() * scale), round(self.height() * scale))
        pick = (
            None
            if self._pick_position is None
            else (
                round(self._pick_position.x() * scale),
                round((self.height() - self._pick_position.y()) * scale),
            )
        )
        self._pick_position = None

        def render_frame(progress: Progress) -> RenderResponse:
            return process.draw(RenderRequest(size, camera, content.get_parts(scene_state), pick))

        workspace.runner.start(
            "3D",
            render_frame,
            lambda response: self._show_frame(response, content),
            on_error=self._handle_error,
            quiet=True,
        )

    def stop(self) -> None:
        if self._process:
            self._process.stop()

    def _show_frame(self, response: RenderResponse, content: SceneContent) -> None:
        self._is_rendering = False
        if content is self._content:
            self.response = response
            self.update()
            if response.picked_mm is not None:
                # Offset by 0.5 mm, so that the cursor is inside the label instead of on its surface.
                self.workspace.move_cursor(response.picked_mm - 0.5 * self.camera.get_axes()[2])
        if self._is_dirty:
            self.refresh()

    def _handle_error(self, error: Exception) -> None:
        self._is_rendering = False
        if not isinstance(error, GbmError):
            raise error
        self.error_message, self.response = str(error), None
        self.slices.hide()
        self.update()

    def showEvent(self, event: QEvent) -> None:
        (self.refresh if self.response else self.fit_view)()

    def resizeEvent(self, event: QEvent) -> None:
        self.refresh()

    def paintEvent(self, event: QEvent) -> None:
        area = QRectF(self.rect()).adjusted(MARGIN, MARGIN, -MARGIN, -MARGIN)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), "black")
            if self.response:
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
                painter.drawImage(self.rect(), to_qimage(self.response.rgb, QImage.Format.Format_RGB888))
                self._draw_axes(painter, area.bottomLeft() + QPointF(30, -30))
            else:
                painter.setPen(MUTED_COLOUR)
                painter.drawText(
                    area.adjusted(20, 0, -20, 0),
                    Align.AlignCenter | Qt.TextFlag.TextWordWrap,
                    self.error_message or "Rendering…",
                )
            draw_text(painter, area, Align.AlignTop | Align.AlignLeft, "3D", MUTED_COLOUR)
            draw_text(
                painter,
                area,
                Align.AlignTop | Align.AlignRight,
                "SYNTHETIC" if self.workspace.synthetic else "",
                WARNING_COLOUR,
            )

    def _draw_axes(self, painter: QPainter, origin: QPointF) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for letter, (right, up, _) in zip("RAS", self.camera.get_axes().T, strict=True):
            painter.setPen(MUTED_COLOUR)
            painter.drawLine(origin, origin + QPointF(right, -up) * 20)
            label_position = origin + QPointF(right, -up) * 29
            draw_text(painter, QRectF(label_position, label_position), Align.AlignCenter, letter)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._press_position = self._last_position = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._is_dragging |= (
            event.position() - self._press_position
        ).manhattanLength() > _DRAG_THRESHOLD_PIXELS
        if not self._is_dragging:
            return
        delta, self._last_position, camera = (
            event.position() - self._last_position,
            event.position(),
            self.camera,
        )
        if event.buttons() & Qt.MouseButton.RightButton:
            self._zoom_camera(2 ** (delta.y() / 150))
            return
        if (
            event.buttons() & Qt.MouseButton.MiddleButton
            or event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        ):
            shift_mm = (
                np.array([-delta.x(), delta.y(), 0])
                @ camera.get_axes()
                * 2
                * camera.radius_mm
                / min(self.width(), self.height())
            )
            self.camera = replace(camera, centre_mm=tuple(camera.centre_mm + shift_mm))
        else:
            elevation = float(np.clip(camera.elevation_degrees + delta.y() * _DEGREES_PER_PIXEL, -90, 90))
            azimuth = camera.azimuth_degrees + delta.x() * _DEGREES_PER_PIXEL
            self.camera = replace(camera, azimuth_degrees=azimuth, elevation_degrees=elevation)
        self.refresh()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if not self._is_dragging and event.button() == Qt.MouseButton.LeftButton:
            self._pick_position = event.position()
        self._is_dragging = False
        self.refresh()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._is_dragging = True  # prevents a pick on release, when the pane has been resized
        self.double_clicked.emit()

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._zoom_camera(1.15 ** (-event.angleDelta().y() / WHEEL_NOTCH))

    def _zoom_camera(self, factor: float) -> None:
        self.camera = replace(self.camera, radius_mm=float(np.clip(self.camera.radius_mm * factor, 5, 1000)))
        self.refresh()
