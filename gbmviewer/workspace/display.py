"""Colour mapping, and the default display settings of each role."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from gbmviewer.core.grid import Grid, get_box_shape, get_box_start, get_box_stop
from gbmviewer.core.mask import Mask, find_bounding_box
from gbmviewer.core.provenance import is_subtraction
from gbmviewer.core.resources import get_resource_path
from gbmviewer.core.roles import PREDICTION_ROLE, get_image_role
from gbmviewer.core.sampling import resample
from gbmviewer.core.visit import Display, Scan

COLOUR_COUNT = 255
"""Entries per colour map. The lookup table has one more, transparent entry at index 0."""

_COARSE_SPACING_MM = 5.0
_STRIDE, _HEAD_MARGIN_MM = 3, 14.0
_HEAD_CORNER_CACHE: WeakKeyDictionary[Scan, np.ndarray] = WeakKeyDictionary()
_TISSUE_BRIGHTNESS = 0.55
_INTENSITY_LEVEL_CACHE: WeakKeyDictionary[Scan, tuple[float, float, float]] = WeakKeyDictionary()


@cache
def load_colormaps() -> dict[str, np.ndarray]:
    """Return each colour map as a (COLOUR_COUNT, 3) uint8 array."""
    tables = {}
    for name, stops in json.loads(get_resource_path("colormaps.json").read_text(encoding="utf-8")).items():
        channels = np.array([parse_rgb(stop) for stop in stops]).T
        positions = np.linspace(0, len(stops) - 1, COLOUR_COUNT)
        tables[name] = (
            np.array([np.interp(positions, range(len(stops)), channel) for channel in channels])
            .T.round()
            .astype(np.uint8)
        )
    return tables


def parse_rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour.removeprefix("#")))


def get_colour_table(display: Display) -> np.ndarray:
    return load_colormaps().get(display.colormap, load_colormaps()["grey"])


def apply_colormap(values: np.ndarray, display: Display) -> np.ndarray:
    """Return uint8 RGBA of shape (*values.shape, 4). NaN and sub-threshold values are transparent."""
    table = np.zeros((COLOUR_COUNT + 1, 4), np.uint8)
    table[1:, :3], table[1:, 3] = get_colour_table(display), round(255 * display.opacity)
    with np.errstate(over="ignore", invalid="ignore"):
        levels = values - np.float32(display.low)
        levels *= np.float32(COLOUR_COUNT / max(display.high - display.low, 1e-30))
        indices = levels.clip(0, COLOUR_COUNT - 1, out=levels).astype(np.uint8)
    indices += 1
    indices *= values >= (-np.inf if display.threshold is None else np.float32(display.threshold))
    return table.view(np.uint32).ravel().take(indices).view(np.uint8).reshape(*values.shape, 4)


def get_intensity_levels(scan: Scan) -> tuple[float, float, float]:
    """Return the robust minimum, median tissue intensity and robust maximum, ignoring background."""
    if scan not in _INTENSITY_LEVEL_CACHE:
        _INTENSITY_LEVEL_CACHE[scan] = _compute_intensity_levels(scan)
    return _INTENSITY_LEVEL_CACHE[scan]


def get_head_corners_mm(scan: Scan) -> np.ndarray:
    """Return the corners of the region to fit on screen: for anatomy, the head's bounding box."""
    if get_image_role(scan.role).kind != "anatomy":
        return scan.grid.corners_mm
    if scan not in _HEAD_CORNER_CACHE:
        (low, tissue, _), grid = get_intensity_levels(scan), scan.grid
        box = find_bounding_box(
            scan.volume.get_frame(0).data[::_STRIDE, ::_STRIDE, ::_STRIDE] > (low + tissue) / 2
        )
        if 0 not in get_box_shape(box):
            corners_mm = grid.to_world([_STRIDE * get_box_start(box), _STRIDE * get_box_stop(box)])
            grid = grid.crop(grid.get_bounding_box(corners_mm, _HEAD_MARGIN_MM))
        _HEAD_CORNER_CACHE[scan] = grid.corners_mm
    return _HEAD_CORNER_CACHE[scan]


def prepare_for_display(scans: Iterable[Scan]) -> None:
    """Fill, from a job, the caches that the first paint would otherwise fill on the GUI thread."""
    for scan in scans:
        get_intensity_levels(scan)
        get_head_corners_mm(scan)
        resample(scan.volume.get_frame(0), Grid((1, 1, 1), scan.grid.affine))  # the first call loads VTK
        _ = scan.volume.has_gaps, scan.stored.hash


def _compute_intensity_levels(scan: Scan) -> tuple[float, float, float]:
    values = scan.volume.sample
    if not values.size:
        return 0.0, 0.5, 1.0
    low, upper = np.percentile(values, (0.5, 99)).tolist()
    foreground = values[values > low + 0.1 * (upper - low)]
    tissue, high = (
        np.percentile(foreground, (50, 99.5)).tolist() if foreground.size else (low, float(values.max()))
    )
    if get_image_role(scan.role).kind == "anatomy":
        # Without bright fat or vessels to set the maximum, the brain would be nearly white.
        high = max(high, low + (tissue - low) / _TISSUE_BRIGHTNESS)
    return low, tissue, high if high > low else low + max(1.0, abs(low))


def get_default_display(scan: Scan, *, base: bool) -> Display:
    kind = get_image_role(scan.role).kind
    # Coarse voxels are drawn without interpolation.
    smooth = bool(
        kind not in ("spectroscopy", "result") and scan.stored.grid.spacing_mm.min() < _COARSE_SPACING_MM
    )
    if scan.role == PREDICTION_ROLE:
        return Display("magenta", 0, 1, 0.6, 0.5, smooth=False)
    if scan.role == "adc":
        return Display("grey", 0, 3000) if base else Display("viridis", 400, 2400, 0.4, 100)
    low, _, high = get_intensity_levels(scan)
    if is_subtraction(scan.provenance):
        limit = max(abs(low), abs(high))
        return Display("change", -limit, limit, 1 if base else 0.8, smooth=smooth)
    if kind == "quality":
        return Display("cividis", 0, 1, 1 if base else 0.4, smooth=False)
    if base:
        return Display("grey", low, high, smooth=smooth)
    if get_image_role(scan.role).unit == "z-score":
        return Display("ice", 2, max(6.0, round(high)), 0.45, 2, smooth=False)
    if scan.role == "fa":
        low, high = 0.0, 1.0
    # Without a threshold, zero padding would colour the whole slice.
    is_padded = scan.volume.sample.size and np.mean(scan.volume.sample <= low) > 0.1
    display = Display(
        "plasma", low, high, 0.5, low + 0.01 * (high - low) if is_padded else None, smooth=smooth
    )
    return replace(display, colormap="grey") if kind in ("anatomy", "raw") else display


def get_thresholded_mask(scan: Scan, display: Display) -> Mask:
    """Return the voxels of a 3D image at or above its display threshold."""
    return scan.measured if display.threshold is None else scan.get_threshold_mask(display.threshold)


def format_number(value: float) -> str:
    """Format with three significant digits, or as an integer from 100 upwards."""
    if np.isnan(value):
        return "–"
    return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def format_title_with_unit(scan: Scan) -> str:
    return f"{scan.title} ({scan.volume.unit})" if scan.volume.unit else scan.title
