"""Marking the open visit's contours as reviewed."""

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.controllers.navigation import NavigationController
from gbmviewer.gui.dialogs import prompts
from gbmviewer.workspace.tools.toolbox import Toolbox


class ReviewController:
    def __init__(self, navigation: NavigationController, tools: Toolbox, banner: Banner) -> None:
        self._navigation, self._tools, self._banner = navigation, tools, banner

    def mark_reviewed(self) -> bool:
        """Return False if the user cancels."""
        self._tools.require_no_preview()
        workspace = self._tools.workspace
        tumour_rois = [roi for roi in workspace.editor.rois if roi.role == "enhancing"]
        if not any(roi.mask or roi.status != "draft" for roi in tumour_rois):
            text = "Nothing is contoured as enhancing tumour. Record that this visit has none?"
            if prompts.ask_choice(self._banner.window(), "Mark reviewed", text, ["No tumour"]) is None:
                return False
        workspace.editor.mark_reviewed(workspace.base.scan.grid)
        return True

    def mark_reviewed_and_advance(self) -> None:
        if not self.mark_reviewed():
            return
        if location := self._navigation.find_next_visit() or self._navigation.find_adjacent_patient(1):
            self._navigation.open_visit(*location)
        else:
            self._banner.show_message("Marked reviewed. That was the last visit.")
