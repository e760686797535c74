"""The tool base class, and the values that tools receive and return."""

from dataclasses import dataclass

import numpy as np
from psygnal import Signal

from gbmviewer.core.plane import Plane
from gbmviewer.workspace.state import Workspace

ADD_COLOUR = "#7fe0ff"
REMOVE_COLOUR = "#ff7a8a"
RULER_COLOUR = "#f5f0a0"
HIT_RADIUS_PIXELS = 8


@dataclass(frozen=True, eq=False)
class Pointer:
    point_mm: np.ndarray
    plane: Plane
    pixel_mm: float = 0.25
    """The size of a pixel on screen."""
    is_secondary: bool = False
    """Whether the right button is pressed."""
    role: str = ""
    """In the gallery layout, the role of the pane's image."""

    def is_near(self, point_mm: np.ndarray | tuple[float, ...]) -> bool:
        """Return whether `point_mm` is in this slice and within the hit radius."""
        distance_mm = np.linalg.norm(self.plane.to_plane(self.point_mm - point_mm))
        return self.plane.contains(point_mm) and bool(distance_mm <= HIT_RADIUS_PIXELS * self.pixel_mm)


@dataclass(frozen=True, eq=False)
class Polyline:
    """A line through (n, 3) points, drawn over a slice, with `label` at its end."""

    points_mm: np.ndarray
    colour: str
    label: str = ""
    handles: bool = False
    dashed: bool = False


class Tool:
    changed = Signal()
    """Its polylines, preview or settings changed."""

    title = ""
    hint = ""
    edits_rois = False
    """Whether it changes ROIs directly."""
    uses_secondary_button = False
    """If False, the right button zooms."""

    inverted = False
    """If True, the actions of the left and right buttons are swapped."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def set_inverted(self, inverted: bool) -> None:
        self.inverted = inverted
        self.changed.emit()

    def press(self, pointer: Pointer) -> None: ...

    def drag(self, pointer: Pointer) -> None: ...

    def release(self, pointer: Pointer) -> None: ...

    def hover(self, pointer: Pointer | None) -> None:
        """Handle a move with no button pressed. `pointer` is None when it leaves the pane."""

    def double_click(self, pointer: Pointer) -> bool:
        """Return True if the event was handled, in which case the pane is not maximised."""
        return False

    def accept(self) -> None: ...

    def cancel(self) -> None:
        """Discard the gesture in progress."""

    def get_polylines(self, plane: Plane) -> list[Polyline]:
        return []
