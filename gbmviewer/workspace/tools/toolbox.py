"""The set of tools, and the current one."""

from psygnal import Signal

from gbmviewer.core.errors import InputError
from gbmviewer.core.plane import Plane
from gbmviewer.workspace.review import LesionReview
from gbmviewer.workspace.segmentation import SegmenterCache
from gbmviewer.workspace.state import Workspace
from gbmviewer.workspace.tools.brush import BrushSettings, BrushTool
from gbmviewer.workspace.tools.islands import IslandTool
from gbmviewer.workspace.tools.line import LineTool
from gbmviewer.workspace.tools.outline import OutlineTool, ScissorsTool
from gbmviewer.workspace.tools.ruler import RulerTool
from gbmviewer.workspace.tools.tool import Polyline, Tool
from gbmviewer.workspace.tools.viewing import CrosshairTool, WindowLevelTool


class Toolbox:
    tool_selected = Signal()
    changed = Signal()
    """Any tool's graphics changed."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.brush_settings = BrushSettings()
        self.crosshair, self.window_level = CrosshairTool(workspace), WindowLevelTool(workspace)
        self.segmenters = SegmenterCache(workspace)
        self.review = LesionReview(workspace, self.segmenters)
        self.line, self.ruler = LineTool(workspace, self.segmenters), RulerTool(workspace)
        self.brush, self.eraser = (
            BrushTool(workspace, self.brush_settings, erases) for erases in (False, True)
        )
        self.outline, self.scissors = OutlineTool(workspace), ScissorsTool(workspace)
        self.islands = IslandTool(workspace)
        self.all = (
            self.crosshair,
            self.line,
            self.brush,
            self.eraser,
            self.outline,
            self.scissors,
            self.islands,
            self.ruler,
            self.window_level,
        )
        self.current: Tool = self.crosshair
        for tool in self.all:
            tool.changed.connect(lambda: self.changed.emit())  # psygnal is slow to inspect `emit` itself
        workspace.frame_changed.connect(self._clear_intensity_limits)
        workspace.loaded.connect(self._clear_intensity_limits)

    def select_tool(self, tool: Tool) -> None:
        try:
            if tool.edits_rois:
                self.require_no_preview()
            if tool is not self.current:
                if self.current is not self.line:
                    self.current.cancel()
                self.current.hover(None)
                self.current = tool
                if tool is self.line:
                    self.segmenters.prefetch_inputs()
        finally:
            self.tool_selected.emit()

    def require_no_preview(self) -> None:
        """Raise if there is a preview. It resembles a contour, so it is never resolved implicitly."""
        if self.line.has_preview:
            raise InputError(
                "The line's preview is still open. Press Enter to accept it, or Esc to cancel it."
            )

    def accept(self) -> None:
        (self.line if self.line.has_preview else self.current).accept()

    def cancel(self) -> None:
        (self.line if self.line.has_preview else self.current).cancel()

    def undo(self) -> None:
        if self.line.has_preview:
            self.line.remove_last_line()
        else:
            self.workspace.editor.undo()

    def discard_pending(self) -> None:
        """Discard the gesture and the preview in progress, before another visit is loaded."""
        self.current.cancel()
        self.line.discard()

    def get_polylines(self, plane: Plane) -> list[Polyline]:
        return [
            polyline
            for tool in dict.fromkeys((self.ruler, self.line, self.current))
            for polyline in tool.get_polylines(plane)
        ]

    def _clear_intensity_limits(self) -> None:
        """Intensity limits are specific to the base image."""
        self.brush_settings.limits = None
        self.tool_selected.emit()
