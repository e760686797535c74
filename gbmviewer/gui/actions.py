"""A registry of the actions that the menus, the toolbar, buttons and shortcuts share."""

from collections.abc import Callable

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.preconditions import Preconditions, apply_preconditions, get_disabled_reason
from gbmviewer.gui.theme import get_icon
from gbmviewer.gui.widgets import format_tooltip


class ActionRegistry:
    def __init__(self, banner: Banner) -> None:
        self._banner = banner
        self.by_title: dict[str, QAction] = {}
        self._precondition_getters: dict[QAction, Callable[[], Preconditions]] = {}
        self._check_state_getters: dict[QAction, Callable[[], object]] = {}

    def add_action(
        self,
        menu: QMenu,
        title: str,
        icon_name: str,
        description: str,
        handler: Callable[[], object],
        shortcuts: str = "",
        get_preconditions: Callable[[], Preconditions] | None = None,
        is_checked: Callable[[], object] | None = None,
    ) -> QAction:
        """`shortcuts` is a space-separated list, whose first entry is the one displayed."""
        action = self.by_title[title] = menu.addAction(get_icon(icon_name), title)
        menu.setToolTipsVisible(True)
        action.setShortcuts([QKeySequence(shortcut) for shortcut in shortcuts.split()])
        heading = title.rstrip("…") + (f" ({format_shortcut(action)})" if shortcuts else "")
        action.setToolTip(format_tooltip(heading) + format_tooltip(description))
        action.triggered.connect(self._banner.make_slot(handler))
        if get_preconditions:
            self._precondition_getters[action] = get_preconditions
        if is_checked:
            action.setCheckable(True)
            action.triggered.connect(self.refresh)
            self._check_state_getters[action] = is_checked
        return action

    def refresh(self) -> None:
        for action, get_preconditions in self._precondition_getters.items():
            apply_preconditions(get_preconditions(), action)
        for action, is_checked in self._check_state_getters.items():
            action.setChecked(bool(is_checked()))

    def get_shortcut_disabled_reason(self, shortcut: QKeySequence) -> str:
        """Return why the action with `shortcut` is disabled, or "" if there is no such action."""
        actions = (action for action in self._precondition_getters if shortcut in action.shortcuts())
        return next(map(get_disabled_reason, actions), "")


def format_shortcut(action: QAction) -> str:
    return action.shortcut().toString(QKeySequence.SequenceFormat.NativeText).replace("Return", "Enter")
