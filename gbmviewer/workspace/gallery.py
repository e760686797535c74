"""Selection of the layers for the gallery layout, which has one pane per image."""

from collections.abc import Sequence
from dataclasses import replace

from gbmviewer.core.roles import get_image_role
from gbmviewer.workspace.slicing import Layer

_DEFAULT_PANE_COUNT, _MAX_PANE_COUNT = 4, 6
_PREFERRED_ROLES = ("t1ce", "adc", "cni", "flair", "cbv", "t2", "t1")
_OVERLAY_KINDS = ("spectroscopy", "quality", "result")


def get_gallery_layers(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Return each pane's layers: the base, the visible overlays, and defaults up to four panes."""
    if not layers:
        return []
    base, *overlays = layers
    visible = [layer for layer in overlays if layer.display.visible][: _MAX_PANE_COUNT - 1]
    rank = {role: index for index, role in enumerate(_PREFERRED_ROLES)}
    hidden = sorted(
        (
            layer
            for layer in overlays
            if layer not in visible and get_image_role(layer.scan.role).kind != "raw"
        ),
        key=lambda layer: rank.get(layer.scan.role, len(rank)),
    )
    selected = visible + hidden[: max(0, _DEFAULT_PANE_COUNT - 1 - len(visible))]
    return [[_make_opaque(base)]] + [
        [_make_opaque(base), replace(layer, display=replace(layer.display, visible=True))]
        if get_image_role(layer.scan.role).kind in _OVERLAY_KINDS
        else [_make_opaque(layer)]
        for layer in overlays
        if layer in selected
    ]


def _make_opaque(layer: Layer) -> Layer:
    return replace(layer, display=replace(layer.display, visible=True, opacity=1))
