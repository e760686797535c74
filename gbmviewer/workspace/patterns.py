"""Fusion patterns for assessing the registration of two slices."""

import numpy as np

_SQUARE_MM = 24
_EDGE_COLOUR = (255, 120, 40, 255)
_EDGE_PERCENTILE = 72


def apply_checkerboard(rgba: np.ndarray, pixel_mm: np.ndarray) -> np.ndarray:
    """Make alternate squares transparent. `pixel_mm` is the (horizontal, vertical) pixel size."""
    rows, columns = np.arange(rgba.shape[0])[:, None], np.arange(rgba.shape[1])
    squares = (rows * pixel_mm[1] // _SQUARE_MM + columns * pixel_mm[0] // _SQUARE_MM) % 2
    return rgba * squares.astype(np.uint8)[..., None]


def detect_edges(rgba: np.ndarray) -> np.ndarray:
    """Return the gradient ridges of a greyscale RGBA image, on a transparent background."""
    grey = np.pad(rgba[..., 0] * (rgba[..., 3] > 0).astype(np.float32), 3, "edge")
    for axis in (0, 1, 0, 1):
        grey = (np.roll(grey, 1, axis) + 2 * grey + np.roll(grey, -1, axis)) / 4
    gradients = np.abs(np.gradient(grey))
    magnitude = np.hypot(*gradients)
    ridges = [
        (magnitude > np.roll(magnitude, 1, axis)) & (magnitude >= np.roll(magnitude, -1, axis))
        for axis in (0, 1)
    ]
    nonzero_magnitudes = magnitude[magnitude > 1]
    is_strong = magnitude > (
        np.percentile(nonzero_magnitudes, _EDGE_PERCENTILE) if nonzero_magnitudes.size else np.inf
    )
    is_edge = (is_strong & np.where(gradients[0] > gradients[1], *ridges))[3:-3, 3:-3]
    return is_edge[..., None] * np.array(_EDGE_COLOUR, np.uint8)
