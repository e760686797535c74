"""The plot base class, the layer histogram and the line profile."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, Signal

from gbmviewer.analysis.segmentation.profile import Profile
from gbmviewer.core.visit import Scan
from gbmviewer.gui.theme import ACCENT_COLOUR, BASE_COLOUR, MUTED_COLOUR, WARNING_COLOUR
from gbmviewer.workspace.display import get_colour_table, get_intensity_levels
from gbmviewer.workspace.slicing import Layer
from gbmviewer.workspace.tools.tool import ADD_COLOUR

_BIN_COUNT = 96
_COLOUR_BAR_HEIGHT = 0.14


class Plot(pg.PlotWidget):
    def __init__(self, height: int) -> None:
        super().__init__(background=BASE_COLOUR, enableMenu=False)
        self.setFixedHeight(height)
        self.setMouseEnabled(False, False)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setAcceptDrops(False)
        self.hideButtons()
        self.getPlotItem().layout.setContentsMargins(1, 7, 4, 1)
        for axis_name in ("left", "bottom"):
            self.getAxis(axis_name).setTextPen(MUTED_COLOUR)
            self.getAxis(axis_name).setStyle(maxTickLevel=0)
            self.getAxis(axis_name).enableAutoSIPrefix(False)

    def _add_handle(self, angle: int, cursor: Qt.CursorShape) -> pg.InfiniteLine:
        line = pg.InfiniteLine(
            angle=angle, movable=True, pen=pg.mkPen(WARNING_COLOUR, width=2), hoverPen=pg.mkPen("w", width=3)
        )
        line.addMarker("o", 0.95, 9)
        line.setCursor(cursor)
        line.setZValue(20)
        self.addItem(line, ignoreBounds=True)
        return line


class LayerHistogram(Plot):
    """A histogram with the display window as a draggable band, above the colour bar."""

    window_dragged = Signal(float, float)
    threshold_dragged = Signal(float)

    def __init__(self) -> None:
        super().__init__(124)
        self.hideAxis("left")
        self._scan: Scan | None = None
        self._is_updating = False
        self._histogram_curve = pg.PlotCurveItem(
            [0, 1], [0], pen=None, fillLevel=0, brush="#5a6572", stepMode="center"
        )
        self._colour_bar = pg.ImageItem(axisOrder="row-major")
        self.band = pg.LinearRegionItem(
            brush=(77, 155, 224, 35),
            hoverBrush=(77, 155, 224, 55),
            pen=pg.mkPen(ACCENT_COLOUR, width=2),
            hoverPen=pg.mkPen("w", width=3),
        )
        for item in (self._histogram_curve, self._colour_bar, self.band):
            self.addItem(item)
        self.threshold = self._add_handle(90, Qt.CursorShape.SizeHorCursor)
        self.band.sigRegionChanged.connect(self._emit_window)
        self.threshold.sigDragged.connect(lambda: self.threshold_dragged.emit(self.threshold.value()))
        self._value_range = (0.0, 1.0)

    def show_layer(self, layer: Layer) -> None:
        display = layer.display
        if layer.scan is not self._scan:
            self._scan = layer.scan
            low, _, high = get_intensity_levels(layer.scan)
            low, high = min(low, display.low), max(high, display.high)
            self._value_range = (low - 0.06 * (high - low), high + 0.15 * (high - low))
            values, bin_width = layer.scan.volume.sample.astype(float), np.ptp(self._value_range) / _BIN_COUNT
            if np.array_equal(values, values.round()):
                bin_width = np.ceil(
                    bin_width
                )  # otherwise the bins would span unequal numbers of integer levels
            counts, edges = np.histogram(
                values, np.arange(self._value_range[0], self._value_range[1] + bin_width, bin_width)
            )
            # Scaled to the third-highest bin, since the background's count would dominate.
            heights = np.sqrt(counts / max(1, np.sort(counts)[-3:][0])).clip(0, 1)
            self._histogram_curve.setData(edges, heights)
        if not (self.band.moving or any(line.moving for line in (*self.band.lines, self.threshold))):
            x_range = (min(self._value_range[0], display.low), max(self._value_range[1], display.high))
            self.setRange(xRange=x_range, yRange=(-_COLOUR_BAR_HEIGHT, 1.05), padding=0.01)
            self._is_updating = True
            self.band.setRegion((display.low, display.high))
            self._is_updating = False
            self.threshold.setValue(display.threshold or 0)
        self.threshold.setVisible(display.threshold is not None)
        self._colour_bar.setImage(get_colour_table(display)[None], autoLevels=False)
        self._colour_bar.setRect(
            QRectF(display.low, -_COLOUR_BAR_HEIGHT, display.high - display.low, 0.85 * _COLOUR_BAR_HEIGHT)
        )

    def _emit_window(self) -> None:
        low, high = self.band.getRegion()
        if not self._is_updating and high > low:
            self.window_dragged.emit(low, high)


class ProfilePlot(Plot):
    threshold_dragged = Signal(float)

    def __init__(self) -> None:
        super().__init__(130)
        self._profile: Profile | None = None
        self._curve = pg.PlotCurveItem(pen=pg.mkPen(ADD_COLOUR, width=1.5), antialias=True)
        self.addItem(self._curve)
        self.threshold = self._add_handle(0, Qt.CursorShape.SizeVerCursor)
        self.threshold.sigDragged.connect(lambda: self.threshold_dragged.emit(self.threshold.value()))

    def show_profile(self, profile: Profile, threshold: float | None) -> None:
        if profile is not self._profile:
            self._profile = profile
            self._curve.setData(profile.distance_mm, profile.values)
        self.threshold.setVisible(threshold is not None)
        if not self.threshold.moving:
            values = [profile.values.min(), profile.values.max(), *([] if threshold is None else [threshold])]
            self.setRange(
                xRange=(0, profile.distance_mm[-1]), yRange=(min(values), max(values)), padding=0.08
            )
            self.threshold.setValue(threshold or 0)
