"""The tool that keeps or removes one connected component of an ROI."""

from gbmviewer.core.mask import Mask
from gbmviewer.workspace.tools.tool import Pointer, Tool


class IslandTool(Tool):
    title = "Islands"
    hint = "Click a connected component of the selected label. The right button does the opposite."
    edits_rois = uses_secondary_button = True

    def press(self, pointer: Pointer) -> None:
        keeps_island = self.inverted != pointer.is_secondary

        def filter_island(mask: Mask) -> Mask:
            from gbmviewer.analysis.editing.operations import get_island_at

            island = get_island_at(mask, pointer.point_mm)
            return island if keeps_island else mask - island

        self.workspace.start_mask_operation(filter_island)
