"""The Response panel's plots."""

import html
from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor

from gbmviewer.analysis.response.criteria import Assessment
from gbmviewer.analysis.response.histogram import Histogram, compute_shared_edges
from gbmviewer.core.roles import ADC_UNIT
from gbmviewer.gui.panels.plots import Plot
from gbmviewer.gui.theme import DISABLED_COLOUR, HIGHLIGHT_COLOUR, MUTED_COLOUR, SUCCESS_COLOUR, TEXT_COLOUR
from gbmviewer.workflows.response.adc import DiffusionMap

_EARLIER_COLOUR, _LATER_COLOUR, _INCREASE_COLOUR = "#56b4e9", "#e69f00", "#f07820"
FDM_CLASSES = {
    1: ("ADC increased", _INCREASE_COLOUR),
    0: ("Unchanged", "#7d9a86"),
    -1: ("ADC decreased", "#1e8ce0"),
}
_MAX_POINT_COUNT = 1500
_DASHED = Qt.PenStyle.DashLine


class HistogramPlot(Plot):
    range_dragged = Signal()

    def __init__(self) -> None:
        super().__init__(175)
        self.hideAxis("left")
        self.setLabel("bottom", f"ADC ({ADC_UNIT})", color=MUTED_COLOUR)
        self._curves: list[pg.PlotCurveItem] = []
        band_colour = QColor(HIGHLIGHT_COLOUR)
        band_colour.setAlpha(35)
        self.band = pg.LinearRegionItem(
            (700, 1000), brush=band_colour, pen=pg.mkPen(HIGHLIGHT_COLOUR, width=2)
        )
        self.addItem(self.band, ignoreBounds=True)
        self.band.hide()
        self.band.sigRegionChanged.connect(self.range_dragged)

    def show_histograms(self, histograms: dict[str, Histogram]) -> None:
        """Plot each visit's histogram, mixture components (dashed) and their sum, in chronological order."""
        while self._curves:
            self.removeItem(self._curves.pop())
        colours = dict(zip(histograms, (_EARLIER_COLOUR, _LATER_COLOUR), strict=False))
        self.setTitle(
            " ".join(
                f'<font color="{colour}">■ {html.escape(name)}</font>' for name, colour in colours.items()
            ),
            size="9pt",
        )
        if not histograms:
            return
        edges = compute_shared_edges(*histograms.values())
        values, max_density = np.linspace(edges[0], edges[-1], 200), 0.0
        for colour, histogram in zip(colours.values(), histograms.values(), strict=True):
            fill_colour, densities = QColor(colour), histogram.compute_density(edges)
            fill_colour.setAlpha(70)
            peaks = [
                peak.compute_density(values) for peak in (histogram.mixture.lower, histogram.mixture.higher)
            ]
            self._curves += [
                pg.PlotCurveItem(
                    edges, densities, stepMode="center", pen=None, fillLevel=0, brush=fill_colour
                ),
                pg.PlotCurveItem(values, sum(peaks), pen=colour, antialias=True),
                *(
                    pg.PlotCurveItem(values, density, pen=pg.mkPen(colour, style=_DASHED))
                    for density in peaks
                ),
            ]
            max_density = max(max_density, densities.max())
        for curve in self._curves:
            self.addItem(curve)
        self.setRange(xRange=(edges[0], edges[-1]), yRange=(0, 1.05 * max_density), padding=0)


class ScatterPlot(Plot):
    def __init__(self) -> None:
        super().__init__(190)
        self.setLabel("bottom", "ADC before", color=MUTED_COLOUR)
        self.setLabel("left", "ADC after", color=MUTED_COLOUR)
        self._scatter_items = {
            sign: pg.ScatterPlotItem(size=2, pen=None, brush=colour)
            for sign, (_, colour) in FDM_CLASSES.items()
        }
        self._threshold_lines = [
            pg.InfiniteLine(angle=45, pen=pg.mkPen(DISABLED_COLOUR, style=_DASHED)) for _ in range(2)
        ]
        for item in (*self._scatter_items.values(), *self._threshold_lines):
            self.addItem(item)

    def show_map(self, diffusion_map: DiffusionMap) -> None:
        step = 1 + len(diffusion_map.before) // _MAX_POINT_COUNT
        before, after = diffusion_map.before[::step], diffusion_map.after[::step]
        classes = np.sign(after - before) * (np.abs(after - before) > diffusion_map.threshold)
        for sign, scatter_item in self._scatter_items.items():
            scatter_item.setData(before[classes == sign], after[classes == sign])
        for sign, line in zip((-1, 1), self._threshold_lines, strict=True):
            line.setPos((0, sign * diffusion_map.threshold))
        axis_range = (min(before.min(), after.min()), max(before.max(), after.max()))
        self.setRange(xRange=axis_range, yRange=axis_range)


class LongitudinalPlot(Plot):
    def __init__(self) -> None:
        super().__init__(170)

    def show_assessments(self, assessments: Sequence[Assessment], unit: str) -> None:
        """Plot the tumour size at each visit, with the thresholds for response and progression."""
        self.clear()
        has_days = all(assessment.day is not None for assessment in assessments)
        x_values = [
            assessment.day or 0 if has_days else index + 1 for index, assessment in enumerate(assessments)
        ]
        sizes = [assessment.size for assessment in assessments]
        self.plot(
            x_values,
            sizes,
            pen=TEXT_COLOUR,
            symbol="o",
            symbolSize=7,
            symbolBrush=TEXT_COLOUR,
            antialias=True,
        )
        for name, colour, symbol in (
            ("response_at", SUCCESS_COLOUR, "t"),
            ("progression_at", _INCREASE_COLOUR, "t1"),
        ):
            thresholds = [
                (x, y)
                for x, assessment in zip(x_values, assessments, strict=True)
                if (y := getattr(assessment, name))
            ]
            self.addItem(
                pg.ScatterPlotItem(
                    pos=np.reshape(thresholds, (-1, 2)), symbol=symbol, size=8, pen=None, brush=colour
                )
            )
            sizes += [y for _, y in thresholds]
        self.setLabel("bottom", "Day" if has_days else "Visit", color=MUTED_COLOUR)
        self.setLabel("left", unit, color=MUTED_COLOUR)
        self.getAxis("bottom").setTicks([[(x, str(x)) for x in x_values]])
        if x_values:
            self.setRange(xRange=(x_values[0], x_values[-1]), yRange=(0, max(sizes) or 1), padding=0.08)
