"""Applying registered images, and other processes' commits, to the open visit."""

from collections.abc import Sequence
from dataclasses import replace

from gbmviewer.core.visit import Scan, Visit
from gbmviewer.workflows.registration.images import move_drawings, move_mask
from gbmviewer.workspace.tools.toolbox import Toolbox

REGISTRATION_CHANNEL = "registration"
"""The job channel of registrations that the user requests."""


def apply_scans(tools: Toolbox, scans: Sequence[Scan]) -> None:
    """Replace images by role, and transform the ROIs that were drawn on them accordingly."""
    workspace = tools.workspace
    before = workspace.get_snapshot()
    after = replace(before, scans=tuple(scans))
    if _changes_base_grid(tools, scans):
        tools.current.cancel()
    workspace.editor.transform_masks(lambda roi, mask: move_mask(roi, mask, before, after))
    workspace.update_scans(scans)
    if (drawings := move_drawings(before, after)) != before.drawings:
        workspace.set_drawings(drawings)


def can_apply_scans(tools: Toolbox, scans: Sequence[Scan]) -> bool:
    """Return False if applying `scans` now would interrupt a stroke, a preview or a manual registration."""
    return not (
        tools.workspace.editor.is_in_transaction
        or tools.workspace.runner.is_running(REGISTRATION_CHANNEL)
        or (tools.line.has_preview and _changes_base_grid(tools, scans))
    )


def apply_stored_visit(tools: Toolbox, saved: Visit, stored: Visit) -> bool:
    """Apply the difference between `saved` and the newer `stored`. Return False if it must be deferred."""
    workspace = tools.workspace
    scans = [scan for scan in stored.scans if scan not in saved.scans]
    if not (stored.scans and can_apply_scans(tools, scans)):
        return False
    if scans:
        apply_scans(tools, scans)
    for scan in saved.scans:
        if not stored.scan(scan.role):
            workspace.remove_scan(scan.role)
    workspace.editor.merge_rois(stored.rois)
    workspace.set_drawings(stored.drawings)
    workspace.editor.committed.emit()
    return True


def _changes_base_grid(tools: Toolbox, scans: Sequence[Scan]) -> bool:
    base = tools.workspace.base.scan
    return any(scan.role == base.role and not scan.grid.matches(base.grid) for scan in scans)
