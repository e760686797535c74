"""The ADC page: the tumour's ADC at the open visit and one other, updated with the contour."""

import math
from functools import partial

from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QSpinBox

from gbmviewer.analysis.response.histogram import CHANGE_TITLES, SHAPE_FEATURES
from gbmviewer.core.mask import Mask
from gbmviewer.core.roles import ADC_UNIT
from gbmviewer.core.visit import Roi
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.panels.response.plots import FDM_CLASSES, HistogramPlot, ScatterPlot
from gbmviewer.gui.preconditions import apply_preconditions
from gbmviewer.gui.theme import HIGHLIGHT_COLOUR
from gbmviewer.gui.widgets import (
    STRETCH,
    ListTable,
    MessageLabel,
    format_tooltip,
    make_checkbox,
    make_column,
    make_combo,
    make_label,
    make_row,
    set_choices,
)
from gbmviewer.workflows.response.adc import FDM_THRESHOLD
from gbmviewer.workspace.adc_comparison import (
    AdcResult,
    ComparisonVisit,
    list_comparison_visits,
    load_comparison_visit,
    measure_open_visit,
)
from gbmviewer.workspace.display import format_number

_LOAD_CHANNEL, _MEASURE_CHANNEL = "comparison ADC", "ADC"
_SHORT_TITLES = {
    "sd": "SD",
    "kurtosis": "Kurtosis",
    "iqr": "IQR",
    "p25": "25th centile",
    "p75": "75th centile",
    "lpm": "ADC-L",
    "lpv": "   variance",
    "lpp": "   proportion",
    "hpm": "ADC-H",
    "hpv": "   variance",
    "hpp": "   proportion",
    "emd": "Earth mover's",
}


class AdcPage(AnalysisPanel):
    def __init__(self, analyses: AnalysisRunner, banner: Banner) -> None:
        super().__init__(analyses, banner)
        self.result = AdcResult()
        self._other: ComparisonVisit | None = None
        self._other_name: str | None = None
        self._load_error = ""
        self._last_request: object = None
        self.visit = make_combo("The visit to compare with")
        self.plot, self.scatter = HistogramPlot(), ScatterPlot()
        self.highlight = make_checkbox(
            "Highlight range", "Drag the band over the histogram to see those voxels"
        )
        self.warnings, self.lower_peak = MessageLabel(), make_label(variant="muted", wrap=True)
        self.range_summary, self.fdm_summary = make_label(variant="muted"), MessageLabel("")
        self.table = ListTable(("Feature", "", "", "Change"))
        self.overlay = make_checkbox("Functional diffusion map", "Overlay where ADC increased and decreased")
        self.threshold = QSpinBox(
            minimum=10, maximum=2000, singleStep=50, prefix="±", value=int(FDM_THRESHOLD)
        )
        self.threshold.setToolTip(format_tooltip(f"Smaller changes, in {ADC_UNIT}, are classed as unchanged"))
        self.setLayout(
            make_column(
                make_row(make_label("Compare with"), self.visit),
                self.plot,
                make_row(self.highlight, STRETCH, self.range_summary),
                self.warnings,
                make_row(self.overlay, STRETCH, self.threshold),
                self.fdm_summary,
                self.scatter,
                self.table,
                self.lower_peak,
                STRETCH,
            )
        )
        self.refresh_on(self.visit.activated, self.threshold.valueChanged)
        self.refresh_on(self.workspace.editor.committed, self.workspace.scans_changed)
        for signal in (self.highlight.clicked, self.overlay.clicked, self.plot.range_dragged):
            signal.connect(self._update_highlights)
        self.state.visit_changed.connect(self._reset_page)
        self._reset_page()

    def hideEvent(self, event: QEvent) -> None:
        """Remove the highlights, which a hidden page would not update with the contour."""
        self.workspace.comparison.set_highlights()
        self._last_request = self._other_name = None

    def _reset_page(self) -> None:
        self._last_request = self._other_name = self._other = None
        self._show_result(AdcResult())
        if self.state.current:
            names, default = list_comparison_visits(self.state.current)
            set_choices(self.visit, [("No other visit", ""), *((name, name) for name in names)], default)

    def refresh(self) -> None:
        visit = self.workspace.get_snapshot()
        if self.visit.currentData() != self._other_name:
            self._load_other(self.visit.currentData())
        if visit.mask("enhancing") and self.analyses.request_registration(["adc"]):
            return
        other, threshold = self._other, self.threshold.value()
        request = (visit.scans, visit.rois, id(other), self._load_error, threshold)
        if request != self._last_request:
            self._last_request = request
            self.analyses.start_query(
                _MEASURE_CHANNEL,
                lambda visit, progress: measure_open_visit(visit, other, threshold),
                self._show_result,
                lambda message: self._show_result(AdcResult(messages=(message,))),
            )

    def _load_other(self, visit_name: str) -> None:
        self._other_name, self._other, self._load_error = visit_name, None, ""
        self.jobs.cancel(_LOAD_CHANNEL)
        if self.state.current and visit_name:
            task = partial(load_comparison_visit, self.state.current, visit_name)
            self.analyses.start_query(_LOAD_CHANNEL, task, self._set_other, partial(self._set_other, None))

    def _set_other(self, other: ComparisonVisit | None, error_message: str = "") -> None:
        self._other, self._load_error = other, error_message
        self.schedule_refresh()

    def _show_result(self, result: AdcResult) -> None:
        self.result, fdm = result, result.diffusion_map
        histograms = {name: tumour.histogram for name, tumour in result.tumours.items()}
        self.plot.show_histograms(histograms)
        self.warnings.set_messages(self._load_error, *result.messages)
        texts = (f"{name}: {histogram.lower_peak_text}" for name, histogram in histograms.items())
        self.lower_peak.setText(next(texts, ""))
        self._fill_table(result)
        apply_preconditions({"an ADC and a contour at two visits": fdm}, self.overlay, self.threshold)
        self.fdm_summary.set_messages(
            f"Of {fdm.volume_ml:.1f} ml of overlap, {fdm.rose:.1%} increased and {fdm.fell:.1%} decreased."
            if fdm
            else ""
        )
        self._update_highlights()

    def _fill_table(self, result: AdcResult) -> None:
        histograms = [*(tumour.histogram for tumour in result.tumours.values()), None, None][:2]
        self.table.setHeaderLabels(
            ["Feature", *(name[:8] for name in [*result.tumours, "", ""][:2]), "Change"]
        )
        rows = [
            ("Voxels", *(str(histogram.voxel_count) if histogram else "" for histogram in histograms), "")
        ]
        features_by_visit = [histogram.features if histogram else {} for histogram in histograms]
        for name, title in CHANGE_TITLES.items():
            cells = (
                format_number(features[name]) if name in features else "" for features in features_by_visit
            )
            rows.append(
                (_SHORT_TITLES.get(name, title), *cells, _format_change(name, result.changes.get(name)))
            )
        for item, title in zip(self.table.set_rows(rows), ("", *CHANGE_TITLES.values()), strict=True):
            item.setToolTip(0, format_tooltip(title))
        self.table.fit_rows(len(rows), len(rows))
        self.table.setVisible(bool(result.tumours))

    def _update_highlights(self) -> None:
        rois = []
        fdm = self.result.diffusion_map if self.overlay.isChecked() else None
        self.scatter.setVisible(fdm is not None)
        if fdm:
            self.scatter.show_map(fdm)
            classes = fdm.scan.volume
            if self._other and self._other.is_earlier:
                classes = self._other.transform.invert().transform_volume(classes)
            for sign, (name, colour) in FDM_CLASSES.items():
                rois.append(Roi(Mask.of(classes.grid, classes.data == sign), name, colour=colour))
        self.plot.band.setVisible(self.highlight.isChecked())
        self.range_summary.clear()
        if self.highlight.isChecked() and (tumour := self.result.tumours.get(self.workspace.visit_name)):
            mask = tumour.select_voxels_in_range(*self.plot.band.getRegion())
            self.range_summary.setText(f"{mask.count / tumour.mask.count:.0%} of the voxels")
            if mask:
                rois.append(Roi(mask, "ADC in range", colour=HIGHLIGHT_COLOUR))
        if self.isVisible():
            self.workspace.comparison.set_highlights(rois)


def _format_change(feature_name: str, change: float | None) -> str:
    if change is None:
        return ""
    if feature_name == "emd" or math.isnan(change):
        return format_number(change)
    return f"{change:+.2f}" if feature_name in SHAPE_FEATURES else f"{change:+.1%}"
