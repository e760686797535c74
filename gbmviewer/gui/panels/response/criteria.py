"""The Criteria page: the imaging response at every visit, updated with the contour."""

from dataclasses import replace

from PySide6.QtCore import QEvent

from gbmviewer.analysis.response.criteria import RULES
from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Visit
from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.analysis import AnalysisRunner
from gbmviewer.gui.panels.panel import AnalysisPanel
from gbmviewer.gui.panels.response.plots import LongitudinalPlot
from gbmviewer.gui.preconditions import apply_preconditions
from gbmviewer.gui.widgets import (
    STRETCH,
    MessageLabel,
    make_column,
    make_combo,
    make_day_field,
    make_form,
    make_label,
    parse_day,
    set_choices,
)
from gbmviewer.workflows.response.longitudinal import (
    Course,
    ImagingResponse,
    imaging_response,
    load_course,
    store_timeline,
)


class CriteriaPage(AnalysisPanel):
    def __init__(self, analyses: AnalysisRunner, banner: Banner) -> None:
        super().__init__(analyses, banner)
        self.response: ImagingResponse | None = None
        self._course: Course | None = None
        self._last_request: object = None
        tooltip = "The response criteria. RANO is Response Assessment in Neuro-Oncology."
        self.rule = make_combo(tooltip, ((rule.title, key) for key, rule in RULES.items()))
        self.rule.setCurrentIndex(self.rule.findData("rano"))
        self.baseline = make_combo(
            "By default the baseline time point; for RANO, the first after radiotherapy"
        )
        self.radiotherapy = make_day_field("day, if known", "On the same scale as the visits' days")
        self.plot, self.notes, self.reasons = LongitudinalPlot(), MessageLabel(), make_label(wrap=True)
        form = make_form({"Baseline": self.baseline, "End of radiotherapy": self.radiotherapy})
        legend = make_label(
            "Thresholds of response (▼) and progression (▲), by imaging alone.", "muted", wrap=True
        )
        self.setLayout(make_column(self.rule, form, self.plot, legend, self.notes, self.reasons, STRETCH))
        self.rule.activated.connect(self._show_assessments)
        for signal in (self.baseline.activated, self.radiotherapy.editingFinished):
            signal.connect(banner.make_slot(self._store_timeline))
        self.refresh_on(self.workspace.editor.committed, self.workspace.drawings_changed)
        self.state.visit_changed.connect(self._reset_page)

    def hideEvent(self, event: QEvent) -> None:
        """Drop the cached course, since another panel may change the visits' registration."""
        self._course = self._last_request = None

    def refresh(self) -> None:
        current, visit = self.state.current, self.workspace.get_snapshot()
        if current is None or self._last_request == (visit.rois, visit.drawings):
            return
        self._last_request = (visit.rois, visit.drawings)
        if current.reader == "second":
            self._show_error("Response criteria use the first reader's contours.")
            return
        # An unreviewed automatic draft excludes the visit from the course, so the cache cannot be used.
        is_contoured = visit.mask("enhancing") is not None and not any(roi.auto_contour for roi in visit.rois)
        is_cached = self._course and is_contoured and visit.name not in self._course.uncontoured
        cached = self._course if is_cached else None

        def assess_course(visit: Visit, progress: Progress) -> tuple[Course, ImagingResponse]:
            course = cached.with_visit(visit) if cached else load_course(current.directory, visit, progress)
            return course, imaging_response(course)

        self.analyses.start_query("criteria", assess_course, self._show_result, self._show_error)

    def _reset_page(self) -> None:
        self._last_request = None
        self._show_error("")

    def _show_error(self, message: str) -> None:
        self._course = self.response = None
        self._show_assessments()
        self.notes.set_messages(message)

    def _show_result(self, result: tuple[Course, ImagingResponse]) -> None:
        course, self.response = result
        if self._course is None:
            choices = [(timepoint.visit.name, timepoint.visit.name) for timepoint in course.timepoints]
            set_choices(self.baseline, [("Automatic", ""), *choices], course.baseline)
            end_day = course.radiotherapy_end_day
            self.radiotherapy.setText("" if end_day is None else str(end_day))
        self._course = course
        self._show_assessments()

    def _show_assessments(self) -> None:
        rule_key, response = self.rule.currentData(), self.response
        assessments = response.assessments.get(rule_key, []) if response else []
        self.plot.show_assessments(assessments, RULES[rule_key].unit)
        self.reasons.setText("\n\n".join(f"{item.visit}: {item.text}\n{item.reason}" for item in assessments))
        self.notes.set_messages(*((response.problems.get(rule_key), *response.notes) if response else ()))
        apply_preconditions({"a contoured visit": response}, self.baseline, self.radiotherapy)

    def _store_timeline(self) -> None:
        baseline, end_day = self.baseline.currentData() or None, parse_day(self.radiotherapy)
        if self._course and (baseline, end_day) != (self._course.baseline, self._course.radiotherapy_end_day):
            store_timeline(self.state.require_visit().directory, baseline, end_day)
            self._course = replace(self._course, baseline=baseline, radiotherapy_end_day=end_day)
            self._last_request = None
            self.schedule_refresh()
