"""Operations on a whole label. They import SciPy inside their job, since that is too slow for the GUI."""

from collections.abc import Callable
from typing import Literal

from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.workspace.state import Workspace

Correction = Literal["fill_holes", "keep_largest", "interpolate", "dilate", "erode", "smooth"]


def start_correction(workspace: Workspace, correction: Correction, distance_mm: float) -> None:
    """Apply `correction` to the active ROI. Slice-wise corrections use the active pane's slices."""
    axis = workspace.get_slice_axis(workspace.editor.require_active().mask.grid)

    def correct_mask(mask: Mask) -> Mask:
        from gbmviewer.analysis.editing import operations

        functions: dict[Correction, Callable[[], Mask]] = {
            "fill_holes": lambda: operations.fill_holes(mask, axis),
            "keep_largest": lambda: operations.keep_largest_island(mask),
            "interpolate": lambda: operations.interpolate_slices(mask, axis),
            "dilate": lambda: operations.dilate_mask(mask, distance_mm),
            "erode": lambda: operations.erode_mask(mask, distance_mm),
            "smooth": lambda: operations.smooth_mask(mask, distance_mm),
        }
        return functions[correction]()

    workspace.start_mask_operation(correct_mask)


def start_necrosis_from_rim(workspace: Workspace) -> None:
    """Add the region that the active ROI encloses to the necrosis ROI."""
    editor = workspace.editor
    rim = editor.require_active()

    def find_core(mask: Mask) -> Mask:
        from gbmviewer.analysis.editing.operations import find_enclosed_core

        return find_enclosed_core(mask)

    def add_necrosis(core: Mask) -> None:
        if not core:
            raise InputError(f"{rim.name} encloses no region. Close the large gaps in its rim first.")
        with editor.transaction():
            necrosis = next((roi for roi in editor.rois if roi.role == "necrosis"), None)
            editor.select_roi((necrosis or editor.add_empty_roi(core.grid, "necrosis")).key)
            editor.add_voxels(core)
            editor.select_roi(rim.key)

    workspace.start_mask_operation(find_core, add_necrosis)
