"""QPainter routines for a slice and its overlays. They do not use OpenGL."""

from collections.abc import Sequence

import numpy as np
from pyqtgraph.Qt.internals import PrimitiveArray
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen, QPolygonF, QTransform

from gbmviewer.core.plane import Plane
from gbmviewer.core.visit import Display
from gbmviewer.gui.theme import MUTED_COLOUR, TEXT_COLOUR
from gbmviewer.workspace.display import format_number, get_colour_table, parse_rgb
from gbmviewer.workspace.planes import choose_scale_bar_mm
from gbmviewer.workspace.slicing import Extent, MaskSection, SliceImage
from gbmviewer.workspace.tools.tool import Polyline

Align = Qt.AlignmentFlag
MARGIN = 8
_CROSSHAIR = QColor(110, 190, 255, 130)
_CROSSHAIR_GAP = 12
_BAR_WIDTH = 130
_UNCLIPPED = int(Qt.TextFlag.TextDontClip)


def to_qimage(pixels: np.ndarray, image_format: QImage.Format) -> QImage:
    """Wrap contiguous (rows, columns, channels) bytes without copying. `pixels` must outlive the image."""
    return QImage(pixels.data, pixels.shape[1], pixels.shape[0], pixels.strides[0], image_format)


def _draw_pixels(
    painter: QPainter, to_screen: QTransform, image: QImage, extent: Extent, smooth: bool
) -> None:
    left, right, bottom, top = extent
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, smooth)
    painter.setTransform(to_screen)
    painter.drawImage(QRectF(left, bottom, right - left, top - bottom), image)
    painter.restore()


def draw_slice_image(painter: QPainter, to_screen: QTransform, slice_image: SliceImage, smooth: bool) -> None:
    # Qt scales RGB32 much faster than other formats.
    image = to_qimage(slice_image.rgba, QImage.Format.Format_RGBX8888).convertToFormat(
        QImage.Format.Format_RGB32
    )
    _draw_pixels(painter, to_screen, image, slice_image.extent, smooth)


def draw_section(
    painter: QPainter, to_screen: QTransform, section: MaskSection, colour: str, opacity: float, bold: bool
) -> None:
    if opacity:
        red, green, blue, alpha = (round(opacity * channel) for channel in (*parse_rgb(colour), 255))
        fill_pixels = np.ascontiguousarray(
            section.inside * np.uint32(alpha << 24 | red << 16 | green << 8 | blue)
        )
        _draw_pixels(
            painter,
            to_screen,
            to_qimage(fill_pixels, QImage.Format.Format_ARGB32_Premultiplied),
            section.extent,
            False,
        )
    draw_segments(painter, to_screen, section.edges, colour, bold)


def draw_segments(
    painter: QPainter, to_screen: QTransform, segments_mm: np.ndarray, colour: str, bold: bool
) -> None:
    if not len(segments_mm):
        return
    endpoints = segments_mm * (to_screen.m11(), to_screen.m22()) + (to_screen.dx(), to_screen.dy())
    # Qt draws 1-pixel lines much faster than wide ones, so a bold line is two offset lines.
    endpoints = np.concatenate([endpoints - 0.5, endpoints + 0.5]) if bold else endpoints
    lines = PrimitiveArray(QLineF, 4)
    lines.resize(len(endpoints))
    lines.ndarray()[:] = endpoints.reshape(-1, 4)
    painter.setPen(QPen(QColor(colour), 1))
    painter.drawLines(*lines.drawargs())


def draw_text(
    painter: QPainter, area: QRectF, align: Qt.AlignmentFlag, text: str, colour: str = TEXT_COLOUR
) -> None:
    """Draw `text` with a shadow, which keeps it readable over bright tissue."""
    flags = int(align) | _UNCLIPPED
    for offset, pen_colour in ((1, "black"), (0, colour)):
        painter.setPen(QColor(pen_colour))
        painter.drawText(area.translated(offset, offset), flags, text)


def draw_polyline(painter: QPainter, to_screen: QTransform, plane: Plane, polyline: Polyline) -> None:
    points = [to_screen.map(QPointF(x, y)) for x, y in plane.to_plane(polyline.points_mm).tolist()]
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(QColor(0, 0, 0, 160), 1))
    painter.drawPolyline(QPolygonF(points).translated(1, 1))
    painter.setPen(
        QPen(QColor(polyline.colour), 1, Qt.PenStyle.DashLine if polyline.dashed else Qt.PenStyle.SolidLine)
    )
    painter.drawPolyline(QPolygonF(points))
    painter.setBrush(QColor(polyline.colour))
    for point in points if polyline.handles else ():
        painter.drawEllipse(point, 2.5, 2.5)
    painter.restore()
    if polyline.label:
        label_line = QLineF(points[0], points[-1])
        label_line.setLength(label_line.length() + 6)
        align = (Align.AlignLeft if label_line.dx() >= 0 else Align.AlignRight) | (
            Align.AlignTop if label_line.dy() > 0 else Align.AlignBottom
        )
        draw_text(painter, QRectF(label_line.p2(), label_line.p2()), align, polyline.label, polyline.colour)


def draw_crosshair(painter: QPainter, area: QRectF, centre: QPointF) -> None:
    """Draw a crosshair with a central gap, which leaves the voxel visible."""
    x, y, gap = centre.x(), centre.y(), _CROSSHAIR_GAP
    painter.setPen(QPen(_CROSSHAIR, 1))
    segments = [
        (area.left(), y, x - gap, y),
        (x + gap, y, area.right(), y),
        (x, area.top(), x, y - gap),
        (x, y + gap, x, area.bottom()),
    ]
    painter.drawLines(
        [QLineF(*segment) for segment in segments if segment[0] <= segment[2] and segment[1] <= segment[3]]
    )


def draw_orientation_labels(painter: QPainter, area: QRectF, letters: Sequence[str]) -> None:
    """`letters` are for the left, right, top and bottom edges."""
    alignments = (
        Align.AlignLeft | Align.AlignVCenter,
        Align.AlignRight | Align.AlignVCenter,
        Align.AlignTop | Align.AlignHCenter,
        Align.AlignBottom | Align.AlignHCenter,
    )
    for letter, alignment in zip(letters, alignments, strict=True):
        draw_text(painter, area, alignment, letter)


def draw_scale_bar(painter: QPainter, area: QRectF, pixel_mm: float) -> None:
    length_mm = choose_scale_bar_mm(min(120, area.width() / 4) * pixel_mm)
    left, right, y = area.left(), area.left() + length_mm / pixel_mm, area.bottom()
    painter.setPen(QPen(QColor(MUTED_COLOUR), 1))
    painter.drawLines(
        [QLineF(left, y, right, y), QLineF(left, y, left, y - 4), QLineF(right, y, right, y - 4)]
    )
    draw_text(
        painter,
        area.adjusted(0, 0, 0, -5),
        Align.AlignLeft | Align.AlignBottom,
        f"{length_mm:g} mm",
        MUTED_COLOUR,
    )


def draw_legend(painter: QPainter, area: QRectF, entries: Sequence[tuple[str, str]]) -> None:
    """Draw (name, colour) `entries` above the scale bar."""
    line_height = painter.fontMetrics().height()
    for index, (name, colour) in enumerate(reversed(entries), start=2):
        text_area = area.adjusted(0, 0, 0, -index * line_height)
        draw_text(painter, text_area, Align.AlignLeft | Align.AlignBottom, f"■ {name}", colour)


def draw_colour_bars(painter: QPainter, area: QRectF, bars: Sequence[tuple[str, Display]]) -> None:
    """Stack (title, display) `bars` from the lower right corner, each with its window bounds."""
    line_height = painter.fontMetrics().height()
    for index, (title, display) in enumerate(bars):
        bar = QRectF(
            area.right() - _BAR_WIDTH,
            area.bottom() - line_height - 7 - index * (2 * line_height + 16),
            _BAR_WIDTH,
            6,
        )
        painter.drawImage(
            bar, to_qimage(np.ascontiguousarray(get_colour_table(display)[None]), QImage.Format.Format_RGB888)
        )
        draw_text(painter, bar.translated(0, -8), Align.AlignRight | Align.AlignBottom, title)
        for value, side in ((display.low, Align.AlignLeft), (display.high, Align.AlignRight)):
            draw_text(
                painter, bar.translated(0, 7), side | Align.AlignTop, format_number(value), MUTED_COLOUR
            )
