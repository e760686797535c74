"""Starting auto-contouring, prefetching its result, and reporting its warnings."""

from PySide6.QtCore import QTimer

from gbmviewer.gui.banner import Banner
from gbmviewer.gui.dialogs import prompts
from gbmviewer.workspace.tools.toolbox import Toolbox

# The first image is drawn before inference occupies the cores, and skipped visits are not segmented.
_PREFETCH_DELAY_MS = 500


class AutoContourController:
    def __init__(self, tools: Toolbox, banner: Banner) -> None:
        self._tools, self._banner = tools, banner
        self._prefetch_timer = QTimer(banner, singleShot=True, interval=_PREFETCH_DELAY_MS)
        self._prefetch_timer.timeout.connect(self._prefetch_result)
        tools.workspace.loaded.connect(lambda: self._prefetch_timer.start())
        tools.review.contoured.connect(self._show_warning)
        tools.line.network_failed.connect(self._prompt_for_otsu)

    def start_auto_contour(self) -> None:
        self._tools.require_no_preview()
        self._tools.current.cancel()
        self._tools.review.start_auto_contour()

    def _prefetch_result(self) -> None:
        is_contoured = any(roi.role == "enhancing" for roi in self._tools.workspace.editor.rois)
        if not is_contoured and not self._tools.line.has_preview:
            self._tools.segmenters.prefetch_compartments()

    def _show_warning(self, message: str) -> None:
        if message:
            self._banner.show_message(message)

    def _prompt_for_otsu(self, message: str) -> None:
        if prompts.ask_choice(self._banner.window(), "Line", message, ["Use Otsu"]) is None:
            self._tools.line.discard()
        else:
            self._tools.line.set_method("otsu")
