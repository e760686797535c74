"""Live plots of the genetic search's costs and population."""

from typing import TYPE_CHECKING

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from gbmviewer.gui.panels.plots import Plot
from gbmviewer.gui.theme import ACCENT_COLOUR, DISABLED_COLOUR, MUTED_COLOUR, WARNING_COLOUR
from gbmviewer.gui.widgets import make_column, make_label

if TYPE_CHECKING:
    from gbmviewer.analysis.enhancement.search import Generation


class SearchPlots(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.costs: list[tuple[int, float, float, float]] = []
        """Rows of (generation, mean cost, best cost, validation cost)."""
        self._cost_plot, self._population_plot = Plot(110), Plot(70)
        self._curves = [
            self._cost_plot.plot(pen=colour, connect="finite")
            for colour in (DISABLED_COLOUR, ACCENT_COLOUR, WARNING_COLOUR)
        ]
        self._image = pg.ImageItem(axisOrder="row-major")
        self._population_plot.addItem(self._image)
        self._population_plot.invertY()
        for axis_name in ("left", "bottom"):
            self._population_plot.hideAxis(axis_name)
        self._cost_plot.setLabel("bottom", "Generation", color=MUTED_COLOUR)
        captions = ("Cost: best, mean (grey), validation (yellow)", "Population: chromosomes by features")
        cost_caption, population_caption = (make_label(text, "muted", wrap=True) for text in captions)
        self.setLayout(make_column(cost_caption, self._cost_plot, population_caption, self._population_plot))

    def add_generations(self, generations: "list[Generation]") -> None:
        for generation in generations:
            if generation.number == 0:
                self.costs = []
            self.costs.append(
                (generation.number, generation.mean_cost, generation.best_cost, generation.validation_cost)
            )
        numbers, *series = np.array(self.costs).T
        for curve, values in zip(self._curves, series, strict=True):
            curve.setData(numbers, values)
        latest = generations[-1]
        self._image.setImage(latest.population, levels=(0, 2**latest.bits - 1))
        self._population_plot.autoRange(padding=0)
