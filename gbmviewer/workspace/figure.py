"""Headless rendering of the three planes as a figure."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gbmviewer.core.errors import InputError
from gbmviewer.core.visit import Roi, Scan
from gbmviewer.io.files import write_atomically
from gbmviewer.workspace.display import (
    format_title_with_unit,
    get_colour_table,
    get_default_display,
    parse_rgb,
)
from gbmviewer.workspace.planes import (
    ORIENTATIONS,
    Orientation,
    ViewFrame,
    choose_scale_bar_mm,
    get_orientation_labels,
)
from gbmviewer.workspace.slicing import FILL_OPACITY, Layer, Slicer

_TEXT_COLOUR = "#d8dee6"
_PANE_INCHES = 4.2
_COLOUR_BAR_INCHES = 0.85


def render_figure(
    path: str | Path, scans: Sequence[Scan], rois: Sequence[Roi] = (), at_mm: Sequence[float] | None = None
) -> None:
    """Write the axial, coronal and sagittal planes through one point as a figure.

    Parameters
    ----------
    path : str or Path
        The output file, ending in .png, .svg or .pdf.
    scans : sequence of Scan
        The base image, followed by its overlays.
    rois : sequence of Roi
        Drawn over the images, and listed with their volumes in ml.
    at_mm : sequence of float, optional
        The point, in RAS mm. The default is the centre of the first non-empty ROI, or else of the base.

    Returns
    -------
    None

    Raises
    ------
    InputError
        If the suffix is not supported, or `at_mm` is outside the base image.
    """
    path = Path(path)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: the file name must end in .png, .svg or .pdf.")
    base = scans[0].grid
    if at_mm is not None and not base.contains(at_mm):
        raise InputError(
            f"The point {','.join(f'{x:g}' for x in at_mm)} is outside the image. Points are RAS mm."
        )
    frame = ViewFrame.from_grid(base)
    centres = [np.array(at_mm)] if at_mm is not None else [roi.mask.centre_mm() for roi in rois if roi.mask]
    cursor_mm = frame.snap_to_voxel(centres[0] if centres else base.centre_mm)
    layers = [Layer(scan, get_default_display(scan, base=index == 0)) for index, scan in enumerate(scans)]
    width = 3 * _PANE_INCHES + _COLOUR_BAR_INCHES * len(layers) + 0.2
    figure = Figure((width, _PANE_INCHES + 0.6), dpi=130, facecolor="black")
    for index, orientation in enumerate(ORIENTATIONS):
        axes = figure.add_axes(
            ((index + 0.02) * _PANE_INCHES / width, 0.08, 0.96 * _PANE_INCHES / width, 0.84)
        )
        _draw_plane(axes, frame, orientation, cursor_mm, layers, rois)
    for index, layer in enumerate(layers):
        left = (3 * _PANE_INCHES + 0.3 + index * _COLOUR_BAR_INCHES) / width
        _draw_colour_bar(figure, figure.add_axes((left, 0.2, 0.12 / width, 0.6)), layer)
    position = "RAS " + ", ".join(f"{x:.1f}" for x in cursor_mm) + " mm"
    synthetic = any(scan.stored.synthetic for scan in scans)
    figure.text(0.005, 0.025, ("SYNTHETIC    " if synthetic else "") + position, color=_TEXT_COLOUR, size=9)
    if rois:
        handles = [Patch(color=roi.colour, label=f"{roi.name}, {roi.mask.volume_ml:.2f} ml") for roi in rois]
        legend = figure.legend(
            handles=handles, loc="lower center", ncols=5, frameon=False, labelcolor=_TEXT_COLOUR, fontsize=9
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)


def _draw_plane(
    axes: Axes,
    frame: ViewFrame,
    orientation: Orientation,
    cursor_mm: np.ndarray,
    layers: Sequence[Layer],
    rois: Sequence[Roi],
) -> None:
    slicer = Slicer(orientation)
    slicer.move_to(frame, cursor_mm, layers)
    slice_image = slicer.render_layers(layers)
    axes.imshow(slice_image.rgba, origin="lower", extent=slice_image.extent, interpolation="bilinear")
    for roi, section in zip(rois, slicer.get_sections([roi.mask for roi in rois]), strict=True):
        if section:
            fill_rgba = np.array([*parse_rgb(roi.colour), 255 * FILL_OPACITY if roi.filled else 0], np.uint8)
            axes.imshow(
                section.inside[..., None] * fill_rgba,
                origin="lower",
                extent=section.extent,
                interpolation="none",
            )
            axes.add_collection(LineCollection(list(section.edges), colors=roi.colour, linewidths=0.9))
    left, right, bottom, top = slice_image.extent
    half_size_mm = 0.53 * float(frame.grid.size_mm.max())
    x, y = (left + right) / 2, (bottom + top) / 2
    axes.set(xlim=(x - half_size_mm, x + half_size_mm), ylim=(y - half_size_mm, y + half_size_mm))
    axes.set_axis_off()
    axes.set_title(frame.get_title(orientation), color=_TEXT_COLOUR, size=10)
    positions = ((0.02, 0.5), (0.98, 0.5), (0.5, 0.97), (0.5, 0.03))
    for letter, position in zip(get_orientation_labels(orientation), positions, strict=True):
        axes.text(*position, letter, color=_TEXT_COLOUR, ha="center", va="center", transform=axes.transAxes)
    length_mm, x, y = choose_scale_bar_mm(half_size_mm / 2), x - 0.93 * half_size_mm, y - 0.95 * half_size_mm
    axes.plot((x, x + length_mm), (y, y), color=_TEXT_COLOUR, linewidth=1.5)
    axes.text(x, y + 0.02 * half_size_mm, f"{length_mm:g} mm", color=_TEXT_COLOUR, size=8, va="bottom")


def _draw_colour_bar(figure: Figure, axes: Axes, layer: Layer) -> None:
    display = layer.display
    mappable = ScalarMappable(
        Normalize(display.low, display.high), ListedColormap(get_colour_table(display) / 255)
    )
    figure.colorbar(mappable, cax=axes)
    axes.tick_params(colors=_TEXT_COLOUR, labelsize=8)
    axes.yaxis.set_label_position("left")
    axes.set_ylabel(format_title_with_unit(layer.scan), color=_TEXT_COLOUR, size=9, parse_math=False)
