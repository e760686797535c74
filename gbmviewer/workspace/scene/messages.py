"""Messages between the GUI process and the rendering process."""

from dataclasses import dataclass

import numpy as np

from gbmviewer.core.mask import Mask


@dataclass(frozen=True)
class Camera:
    """An orbit camera. At 0° it views from anterior, and a sphere of `radius_mm` fills the view."""

    centre_mm: tuple[float, ...] = (0.0, 0.0, 0.0)
    radius_mm: float = 100.0
    azimuth_degrees: float = 35.0
    elevation_degrees: float = 25.0

    def get_axes(self) -> np.ndarray:
        """Return unit vectors that point right on screen, up, and towards the viewer."""
        azimuth, elevation = np.radians((self.azimuth_degrees, self.elevation_degrees))
        view_normal = np.array(
            [np.sin(azimuth) * np.cos(elevation), np.cos(azimuth) * np.cos(elevation), np.sin(elevation)]
        )
        right = np.array([-np.cos(azimuth), np.sin(azimuth), 0])
        return np.array([right, np.cross(view_normal, right), view_normal])


@dataclass(frozen=True, eq=False)
class Surface:
    mask: Mask
    colour: tuple[int, ...]
    opacity: float
    pickable: bool = True


@dataclass(frozen=True, eq=False)
class Slice:
    rgba: np.ndarray
    corners_mm: np.ndarray
    """Lower left, lower right and upper left."""


@dataclass(frozen=True, eq=False)
class RenderRequest:
    size: tuple[int, int]
    camera: Camera
    parts: dict[str, Surface | Slice | None]
    """By a key that changes with the content. None means that the part was sent earlier."""
    pick: tuple[int, int] | None = None
    """The pixel to pick, from the lower left."""


@dataclass(frozen=True, eq=False)
class RenderResponse:
    rgb: np.ndarray
    """(rows, columns, 3) bytes; the first row is the top one."""
    picked_mm: np.ndarray | None
