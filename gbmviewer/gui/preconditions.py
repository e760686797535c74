"""Disabled controls name their unmet precondition, in the tooltip and when clicked."""

from collections.abc import Callable, Mapping

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QAction, QMouseEvent
from PySide6.QtWidgets import QToolButton, QWidget

Preconditions = Mapping[str, object]
"""Maps each description, which completes "This needs", to a value that is truthy if it is met."""

JOB_FINISHED = "the running job to finish"


def apply_preconditions(preconditions: Preconditions, *controls: QWidget | QAction) -> None:
    """Enable `controls` if all `preconditions` are met, or disable them and name the first unmet one."""
    reason = next((f"This needs {text}." for text, is_met in preconditions.items() if not is_met), "")
    for control in controls:
        if control.property("disabled_reason") is None:
            control.setProperty("base_tooltip", control.toolTip())
        if control.property("disabled_reason") != reason:
            control.setProperty("disabled_reason", reason)
            suffix = f"<p><b>{reason}</b></p>" if reason else ""
            control.setToolTip(control.property("base_tooltip") + suffix)
            control.setEnabled(not reason)


def get_disabled_reason(control: QWidget | QAction) -> str:
    """Return "" if `control` is enabled."""
    if isinstance(control, QToolButton):
        control = control.defaultAction() or control
    return control.property("disabled_reason") or ""


class DisabledClickFilter(QObject):
    """Reports clicks on disabled controls. It filters the window's events, since they receive none."""

    def __init__(self, window: QWidget, show_message: Callable[[str], None]) -> None:
        super().__init__(window)
        self._window, self._show_message = window, show_message

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QMouseEvent) and event.type() == QEvent.Type.MouseButtonPress:
            control = self._window.childAt(event.position())
            if control and (reason := get_disabled_reason(control)):
                self._show_message(reason)
        return False
