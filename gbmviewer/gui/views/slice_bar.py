"""The bar at a pane's right edge, which shows the slice position and the active ROI's extent."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPainter

from gbmviewer.gui.theme import TEXT_COLOUR
from gbmviewer.workspace.planes import Orientation
from gbmviewer.workspace.state import Workspace

_WIDTH, _HIT_WIDTH, _END_MARGIN, _THUMB_HEIGHT = 3, 9, 8, 10
_TRACK_COLOUR = QColor(255, 255, 255, 40)


class SliceBar:
    def __init__(self, workspace: Workspace, orientation: Orientation, viewport: QRectF) -> None:
        self._workspace, self._viewport = workspace, viewport
        self._plane = workspace.get_plane(orientation)
        depths_mm = workspace.frame.grid.corners_mm @ self._plane.normal
        self._depths_mm = (depths_mm.min(), depths_mm.max())
        self._y_range = (viewport.bottom() - _END_MARGIN, viewport.top() + _END_MARGIN)

    def contains(self, position: QPointF) -> bool:
        return position.x() > self._viewport.right() - _HIT_WIDTH

    def move_cursor_to(self, position: QPointF) -> None:
        depth_mm = np.interp(position.y(), self._y_range[::-1], self._depths_mm[::-1])
        self._workspace.move_cursor(
            self._workspace.cursor_mm + (depth_mm - self._plane.depth_mm) * self._plane.normal
        )

    def draw(self, painter: QPainter) -> None:
        self._fill_range(painter, *self._y_range, _TRACK_COLOUR)
        if (roi := self._workspace.editor.active) and roi.mask:
            corners_mm = roi.mask.grid.crop(roi.mask.box).corners_mm
            y_values = np.interp(corners_mm @ self._plane.normal, self._depths_mm, self._y_range)
            self._fill_range(painter, y_values.max(), y_values.min(), QColor(roi.colour))
        thumb_y = float(np.interp(self._plane.depth_mm, self._depths_mm, self._y_range))
        self._fill_range(
            painter, thumb_y + _THUMB_HEIGHT / 2, thumb_y - _THUMB_HEIGHT / 2, QColor(TEXT_COLOUR), _WIDTH + 2
        )

    def _fill_range(
        self, painter: QPainter, bottom: float, top: float, colour: QColor, width: int = _WIDTH
    ) -> None:
        painter.fillRect(QRectF(self._viewport.right() - 3.5 - width / 2, top, width, bottom - top), colour)
