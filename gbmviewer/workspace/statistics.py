"""Statistics of each layer inside an ROI."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from gbmviewer.analysis.measuring.statistics import Statistics, statistics_inside
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.visit import Roi, Scan, Visit
from gbmviewer.workflows.preprocessing import prepare_visit
from gbmviewer.workflows.registration.images import get_scan


@dataclass(frozen=True)
class LayerStatistics:
    scan: Scan
    statistics: Statistics | None
    """None while the layer's registration is pending, or if a diagnostic is an error."""
    diagnostics: tuple[Diagnostic, ...]


def measure_layers(
    visit: Visit, roi: Roi, frame_indices: Mapping[Scan, int], pending_roles: Collection[str]
) -> list[LayerStatistics]:
    """Measure one frame of each scan inside `roi`. Scans of `pending_roles` are listed without values."""
    ready_roles = [scan.role for scan in frame_indices if roi.mask and scan.role not in pending_roles]
    # As a custom label, `roi` is transformed with its image, and is kept even if it is an automatic draft.
    visit = replace(visit, rois=(*visit.rois, replace(roi, role=None, auto_contour=None)))
    prepared = prepare_visit(visit, ready_roles, update_maps=False)
    mask, results = prepared.visit.rois[-1].mask, []
    for scan, frame_index in frame_indices.items():
        diagnostics = prepared.get_diagnostics(scan.role, mask, roi.mapped)
        is_valid = scan.role not in pending_roles and all(item.severity != "error" for item in diagnostics)
        volume = get_scan(prepared.visit, scan.role).volume.get_frame(frame_index)
        results.append(
            LayerStatistics(scan, statistics_inside(volume, mask) if is_valid else None, diagnostics)
        )
    return results
