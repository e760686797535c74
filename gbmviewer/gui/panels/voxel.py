"""Plots of the spectrum and the perfusion curve at the crosshair, with their fits."""

import pyqtgraph as pg

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.panels.plots import Plot
from gbmviewer.gui.theme import MUTED_COLOUR, WARNING_COLOUR
from gbmviewer.gui.widgets import make_column, make_label
from gbmviewer.workflows.maps.voxel import VoxelPlot, get_voxel_curve, get_voxel_spectrum

_SIGNALS = {"mrsi": ("Spectrum", get_voxel_spectrum), "dsc": ("Perfusion curve", get_voxel_curve)}


class SignalPlot(Plot):
    def __init__(self) -> None:
        super().__init__(165)
        self.signal: VoxelPlot | None = None
        self._measured_curve = pg.PlotCurveItem(pen=pg.mkPen(MUTED_COLOUR), antialias=True, connect="finite")
        self._fit_curve = pg.PlotCurveItem(pen=pg.mkPen(WARNING_COLOUR), antialias=True, connect="finite")
        self._markers: dict[str, pg.InfiniteLine] = {}
        for item in (self._measured_curve, self._fit_curve):
            self.addItem(item)

    def show_signal(self, signal: VoxelPlot | None) -> None:
        self.signal = signal
        self._measured_curve.setVisible(signal is not None)
        self._fit_curve.setVisible(signal is not None and signal.fit is not None)
        for name, line in self._markers.items():
            line.setVisible(signal is not None and name in signal.marks)
        if signal is None:
            return
        self._measured_curve.setData(signal.x, signal.measured)
        if signal.fit is not None:
            self._fit_curve.setData(signal.x, signal.fit)
        for index, (name, x) in enumerate(signal.marks.items()):
            if name not in self._markers:
                # The labels alternate in height, since the choline and creatine peaks are close.
                label_options = {
                    "position": 0.94 - 0.1 * (index % 2),
                    "color": MUTED_COLOUR,
                    "anchors": [(0.5, 0.5)] * 2,
                }
                self._markers[name] = pg.InfiniteLine(pen="#2f3640", label=name, labelOpts=label_options)
                self.addItem(self._markers[name], ignoreBounds=True)
            self._markers[name].setValue(x)
        self.invertX(signal.is_x_reversed)
        self.setLabel("bottom", signal.x_label, color=MUTED_COLOUR)
        low, high = self._measured_curve.dataBounds(1)
        self.setRange(xRange=(signal.x.min(), signal.x.max()), yRange=(low, high + 0.25 * (high - low)))


class VoxelSignal(AnalysisPanel):
    def __init__(self, analyses: AnalysisRunner, banner: Banner) -> None:
        super().__init__(analyses, banner)
        self.plots = {role: SignalPlot() for role in _SIGNALS}
        self.captions = {role: make_label(variant="muted", wrap=True) for role in _SIGNALS}
        self.setLayout(
            make_column(*(widgets[role] for role in _SIGNALS for widgets in (self.captions, self.plots)))
        )
        self._last_requests: dict[str, object] = {}
        self.refresh_on(self.workspace.cursor_moved, self.workspace.scans_changed)
        self.state.visit_changed.connect(self._reset_plots)

    def refresh(self) -> None:
        for role in _SIGNALS:
            layer = self.workspace.get_layer(role)
            for widget in (self.plots[role], self.captions[role]):
                widget.setVisible(layer is not None)
            request = (layer.scan, self.workspace.cursor_mm.tolist()) if layer else None
            # The first query fits the whole series, so a crosshair move does not restart it.
            if request and request != self._last_requests.get(role) and not self.jobs.is_running(role):
                self._last_requests[role] = request
                self._query_signal(role)

    def _query_signal(self, role: str) -> None:
        (title, get_signal), point_mm = _SIGNALS[role], self.workspace.cursor_mm

        def show_result(signal: VoxelPlot | None, message: str = "no data at the crosshair") -> None:
            self.plots[role].show_signal(signal)
            if signal:
                fit_text = "fit in yellow" if signal.fit is not None else "the fit failed quality control"
                message = f"{signal.y_label}; {fit_text}"
            self.captions[role].setText(f"{title}: {message}")
            self.schedule_refresh()

        self.analyses.start_query(
            role,
            lambda visit, progress: get_signal(visit, point_mm, progress),
            show_result,
            lambda message: show_result(None, message),
        )

    def _reset_plots(self) -> None:
        self._last_requests = {}
        for role, plot in self.plots.items():
            self.captions[role].setText(_SIGNALS[role][0])
            plot.show_signal(None)
