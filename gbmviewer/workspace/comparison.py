"""Fusion views for reviewing a registration, and the display of a comparison visit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from psygnal import Signal

from gbmviewer.core.alignment import IDENTITY_ALIGNMENT, Alignment, to_matrix, transform_grid
from gbmviewer.core.roles import get_base_rank, get_image_role
from gbmviewer.core.visit import Display, Roi, Scan, Visit
from gbmviewer.workspace.display import get_default_display, prepare_for_display
from gbmviewer.workspace.slicing import Layer

FusionStyle = Literal["checkerboard", "flicker", "edges"]


@dataclass(frozen=True)
class FusionMode:
    """`role` is the image to fuse with the base; None selects the comparison visit."""

    role: str | None
    style: FusionStyle


class Comparison:
    """Transient display state. It changes what the panes show, but not the layers, and is not saved."""

    changed = Signal()

    def __init__(self) -> None:
        self.fusion: FusionMode | None = None
        self.other: Visit | None = None
        """The comparison visit, transformed into the open visit's space."""
        self.warning = ""
        """Shown over the comparison visit if it is not registered."""
        self.highlights: tuple[Roi, ...] = ()
        self._is_flicker_swapped = False

    def set_fusion(self, fusion: FusionMode | None) -> None:
        self.fusion, self._is_flicker_swapped = fusion, False
        self.changed.emit()

    def set_other(self, other: Visit | None, warning: str = "") -> None:
        self.other, self.warning = other, warning
        if other is None and self.fusion and self.fusion.role is None:
            self.fusion = None
        self.changed.emit()

    def set_highlights(self, rois: Sequence[Roi] = ()) -> None:
        """Show `rois` instead of the overlays. The calling panel keeps them up to date."""
        if rois or self.highlights:
            self.highlights = tuple(rois)
            self.changed.emit()

    def toggle_flicker(self) -> None:
        self._is_flicker_swapped = not self._is_flicker_swapped
        self.changed.emit()

    def clear(self) -> None:
        self.fusion, self.highlights = None, ()
        self.set_other(None)

    def get_layers(self, layers: Sequence[Layer]) -> Sequence[Layer]:
        """Return the layers that the open visit's panes show."""
        fused_scan = self._get_fused_scan(layers)
        if self.fusion is None or fused_scan is None:
            return layers[:1] if self.highlights else layers
        base = Layer(layers[0].scan, replace(layers[0].display, visible=True, opacity=1))
        display = get_default_display(fused_scan, base=True)
        if self.fusion.style == "flicker":
            return [Layer(fused_scan, display) if self._is_flicker_swapped else base]
        return [base, Layer(fused_scan, display, self.fusion.style)]

    def get_other_layers(self, layers: Sequence[Layer]) -> list[Layer]:
        """Return the comparison visit's layers for the same roles. Physical units share a window."""
        if self.other is None:
            return []
        base = self.other.scan(layers[0].scan.role) or min(
            self.other.scans, key=lambda scan: get_base_rank(scan.role)
        )
        other_layers = []
        for index, layer in enumerate(layers):
            scan = self.other.scan(layer.scan.role) if index else base
            if scan and (not index or scan is not base):
                display = get_default_display(scan, base=not index)
                if scan.role == layer.scan.role:
                    has_arbitrary_unit = get_image_role(scan.role).unit == "a.u."
                    display = (
                        _rescale_display(layer, display, not index) if has_arbitrary_unit else layer.display
                    )
                other_layers.append(
                    Layer(scan, replace(display, frame=min(display.frame, scan.stored.frame_count - 1)))
                )
        return other_layers

    def _get_fused_scan(self, layers: Sequence[Layer]) -> Scan | None:
        if self.fusion is None:
            return None
        if self.fusion.role is None:
            return self.get_other_layers(layers)[0].scan if self.other else None
        return next((layer.scan for layer in layers[1:] if layer.scan.role == self.fusion.role), None)


def _rescale_display(layer: Layer, target_default: Display, is_base: bool) -> Display:
    """Map the layer's display settings to the intensity scale of a scan with `target_default`."""
    source_default, display = get_default_display(layer.scan, base=is_base), layer.display

    def rescale_value(value: float) -> float:
        return target_default.low + (value - source_default.low) * (
            target_default.high - target_default.low
        ) / (source_default.high - source_default.low)

    threshold = None if display.threshold is None else rescale_value(display.threshold)
    return replace(
        display, low=rescale_value(display.low), high=rescale_value(display.high), threshold=threshold
    )


def transform_visit(visit: Visit, transform: Alignment) -> Visit:
    """Return `visit` under the rigid part of `transform`, for display only. An unusable one is ignored."""
    rigid = np.array(transform.rigid) if transform.is_usable else np.eye(4)
    scans = []
    for scan in visit.scans:
        alignment = scan.alignment if scan.alignment and scan.alignment.is_usable else IDENTITY_ALIGNMENT
        scans.append(replace(scan, alignment=replace(alignment, rigid=to_matrix(rigid @ alignment.rigid))))
    prepare_for_display(scans)
    rois = (
        replace(roi, mask=replace(roi.mask, grid=transform_grid(roi.mask.grid, rigid))) for roi in visit.rois
    )
    return replace(visit, scans=tuple(scans), rois=tuple(rois))
