"""The status bar: values under the pointer, job progress, ROI volume and save state."""

import numpy as np
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar, QToolButton

from gbmviewer.core.roles import get_image_role
from gbmviewer.gui.controllers.saving import SaveController
from gbmviewer.gui.jobs import JobRunner
from gbmviewer.gui.theme import get_icon
from gbmviewer.gui.widgets import (
    ElidedLabel,
    format_tooltip,
    make_container,
    make_label,
    make_row,
    set_properties,
    set_variant,
)
from gbmviewer.workspace.slicing import format_voxel_value
from gbmviewer.workspace.state import Workspace

_REFRESH_DELAY_MS = 25
_PROGRESS_DELAY_MS = 150
"""Shorter jobs show no progress bar."""


class StatusBar(QStatusBar):
    def __init__(self, workspace: Workspace, saver: SaveController, jobs: JobRunner) -> None:
        super().__init__(sizeGripEnabled=False)
        self._workspace, self._saver, self._jobs = workspace, saver, jobs
        self._pointer_mm: np.ndarray | None = None
        self.readout, self.volume = ElidedLabel(), make_label(variant="strong")
        self.job_message, self.save_state = make_label(variant="muted"), make_label(variant="muted")
        self.progress_bar = QProgressBar(maximum=1000, textVisible=False)
        self.progress_bar.setFixedWidth(110)
        self.cancel = set_properties(QToolButton(), icon=get_icon("close-circle-outline"), toolTip="Cancel")
        self.cancel.clicked.connect(self._cancel_job)
        self._job_widget = make_container(make_row(self.job_message, self.progress_bar, self.cancel))
        self.setFixedHeight(self._job_widget.sizeHint().height() + 6)
        self.setContentsMargins(8, 0, 8, 0)
        self.save_state.setMinimumWidth(self.fontMetrics().horizontalAdvance("NOT SAVED") + 14)
        self.save_state.setIndent(10)
        self.volume.setIndent(18)
        self.addWidget(self.readout, 1)
        for widget in (self._job_widget, self.volume, self.save_state):
            self.addPermanentWidget(widget)
        self._job_widget.hide()
        self._refresh_timer = QTimer(self, singleShot=True, interval=_REFRESH_DELAY_MS)
        self._refresh_timer.timeout.connect(self.refresh)
        self._progress_timer = QTimer(self, singleShot=True, interval=_PROGRESS_DELAY_MS)
        self._progress_timer.timeout.connect(self._show_progress)
        for signal in (
            workspace.loaded,
            workspace.cursor_moved,
            workspace.display_changed,
            workspace.scans_changed,
            workspace.editor.changed,
        ):
            signal.connect(self._schedule_refresh)
        saver.state_changed.connect(self._schedule_refresh)
        jobs.changed.connect(self._schedule_progress)

    def set_pointer(self, point_mm: np.ndarray | None) -> None:
        self._pointer_mm = point_mm
        self._schedule_refresh()

    def refresh(self) -> None:
        workspace, autosave = self._workspace, self._saver.autosave
        self.readout.setText(self._format_readout() if workspace.layers else "")
        if roi := workspace.editor.active:
            name = self.fontMetrics().elidedText(roi.name, Qt.TextElideMode.ElideRight, 180)
            self.volume.setText(f"{name}  {roi.mask.volume_ml:.2f} ml")
        else:
            self.volume.setText("No contour  0.00 ml" if workspace.layers else "")
        text, tooltip, variant = "", "", "muted"
        if autosave and autosave.error:
            text, tooltip, variant = "NOT SAVED", str(autosave.error), "warning"
        elif autosave:
            text, tooltip = (
                "Saving…" if autosave.has_unsaved_work else "Saved",
                f"In {autosave.current.directory}",
            )
        self.save_state.setText(text)
        self.save_state.setToolTip(format_tooltip(tooltip))
        set_variant(self.save_state, variant)

    def _schedule_refresh(self) -> None:
        if not self._refresh_timer.isActive():
            self._refresh_timer.start()

    def _format_readout(self) -> str:
        """Describe the pointer's position, or the crosshair's. Hidden layers are last, and elided first."""
        point_mm = self._workspace.cursor_mm if self._pointer_mm is None else self._pointer_mm
        axes = zip(point_mm, ("RL", "AP", "SI"), strict=True)
        position = "  ".join(f"{letters[1] if x < 0 else letters[0]} {abs(x):.1f}" for x, letters in axes)
        layers = sorted(
            self._workspace.layers,
            key=lambda layer: (not layer.display.visible, get_image_role(layer.scan.role).kind == "raw"),
        )
        return "   ·   ".join([f"{position} mm", *(format_voxel_value(layer, point_mm) for layer in layers)])

    def _schedule_progress(self) -> None:
        if self._job_widget.isVisible():
            self._show_progress()
        elif not self._progress_timer.isActive():
            self._progress_timer.start()

    def _show_progress(self) -> None:
        progress = self._jobs.get_visible_progress()
        self._job_widget.setVisible(progress is not None)
        if progress:
            self.progress_bar.setValue(round(1000 * progress.fraction))
            self.job_message.setText(progress.message)

    def _cancel_job(self) -> None:
        if progress := self._jobs.get_visible_progress():
            self._jobs.cancel_and_notify(progress.channel)
