"""Drawing of a 2D pane's content: the slice, ROIs and annotations."""

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter, QTransform

from gbmviewer.core.roles import PREDICTION_ROLE
from gbmviewer.core.visit import Display, Roi, Scan
from gbmviewer.gui.theme import MUTED_COLOUR, TEXT_COLOUR, WARNING_COLOUR
from gbmviewer.gui.views import painting
from gbmviewer.gui.views.painting import MARGIN, Align
from gbmviewer.gui.views.slice_bar import SliceBar
from gbmviewer.workflows.maps.voxel import get_excited_box_mm
from gbmviewer.workspace.display import format_title_with_unit
from gbmviewer.workspace.gallery import get_gallery_layers
from gbmviewer.workspace.grid_lines import compute_grid_lines, make_box_grid
from gbmviewer.workspace.planes import Orientation, get_orientation_labels
from gbmviewer.workspace.slicing import FILL_OPACITY, Layer, Slicer
from gbmviewer.workspace.tools.tool import ADD_COLOUR
from gbmviewer.workspace.tools.toolbox import Toolbox

_HIGHLIGHT_OPACITY = 0.7
_MIN_LEGEND_WIDTH = 230
"""In narrower panes, colour bars would cover the tumour."""
_GRID_COLOUR, _EXCITED_BOX_COLOUR = "#60ffffff", "#e0ffffff"


class SliceContent:
    def __init__(
        self, orientation: Orientation, tools: Toolbox, is_comparison: bool, gallery_index: int | None
    ) -> None:
        self._orientation, self._tools, self._is_comparison, self._gallery_index = (
            orientation,
            tools,
            is_comparison,
            gallery_index,
        )
        self._workspace = tools.workspace
        self._slicer = Slicer(orientation)

    def release_cache(self) -> None:
        """Drop the cached slices, and with them the references to the images."""
        self._slicer = Slicer(self._orientation)

    @property
    def gallery_scan(self) -> Scan | None:
        """This pane's image in the gallery layout, or None in other layouts."""
        return (
            None
            if self._gallery_index is None
            else next((layer.scan for layer in self._get_layers()[-1:]), None)
        )

    def _get_layers(self) -> Sequence[Layer]:
        layers, comparison = self._workspace.layers, self._workspace.comparison
        if self._is_comparison:
            return comparison.get_other_layers(layers)
        if self._gallery_index is None or (comparison.fusion and not self._gallery_index):
            return comparison.get_layers(layers)
        return next(iter(get_gallery_layers(layers)[self._gallery_index :]), [])

    def draw(
        self,
        painter: QPainter,
        to_screen: QTransform,
        viewport: QRectF,
        show_legend: bool,
        low_resolution: bool,
    ) -> None:
        workspace, comparison = self._workspace, self._workspace.comparison
        layers = self._get_layers()
        if not layers:
            return
        self._slicer.move_to(
            workspace.frame, workspace.cursor_mm, [*workspace.layers, *layers], low_resolution
        )
        painting.draw_slice_image(
            painter, to_screen, self._slicer.render_layers(layers), workspace.base.display.smooth
        )
        if workspace.mrsi_grid_visible and not self._is_comparison:
            self._draw_mrsi_grid(painter, to_screen)
        highlights, active = () if self._is_comparison else comparison.highlights, workspace.editor.active
        rois = [*self._get_scored_outline(), *self._get_rois(), *highlights]
        for roi, section in zip(rois, self._slicer.get_sections([roi.mask for roi in rois]), strict=True):
            if section:
                opacity = _HIGHLIGHT_OPACITY if roi in highlights else FILL_OPACITY if roi.filled else 0
                painting.draw_section(painter, to_screen, section, roi.colour, opacity, roi is active)
        area = viewport.adjusted(MARGIN, MARGIN, -MARGIN - 4, -MARGIN)
        SliceBar(workspace, self._orientation, viewport).draw(painter)
        self._draw_annotations(painter, area, 1 / to_screen.m11())
        if show_legend and not comparison.fusion:
            painting.draw_colour_bars(
                painter, area, self._get_colour_bars(layers) if area.width() > _MIN_LEGEND_WIDTH else []
            )
            painting.draw_legend(painter, area, [(roi.name, roi.colour) for roi in highlights])

    def _get_scored_outline(self) -> list[Roi]:
        """Return the outline of the scored region, which separates unscored voxels from negative ones."""
        layer = self._workspace.get_layer(PREDICTION_ROLE)
        if self._is_comparison or layer is None or not layer.display.visible:
            return []
        return [Roi(layer.scan.measured, "Scored", colour="#c8c8c8", filled=False)]

    def _get_rois(self) -> list[Roi]:
        """Return the ROIs in drawing order: the active one above the others, and the preview on top."""
        workspace, preview = self._workspace, self._tools.line.result
        if workspace.rois_hidden:
            return []
        if self._is_comparison:
            other = workspace.comparison.other
            return [roi for roi in other.rois if roi.visible] if other else []
        active = workspace.editor.active
        rois = sorted((roi for roi in workspace.editor.rois if roi.visible), key=lambda roi: roi is active)
        if workspace.comparison.highlights:
            rois = [replace(roi, filled=False) for roi in rois]
        return rois + ([Roi(preview.mask, "Preview", colour=ADD_COLOUR)] if preview else [])

    def _draw_mrsi_grid(self, painter: QPainter, to_screen: QTransform) -> None:
        scan, plane = self._workspace.spectroscopy_scan, self._workspace.get_plane(self._orientation)
        if scan is None:
            return
        painting.draw_segments(painter, to_screen, compute_grid_lines(scan.grid, plane), _GRID_COLOUR, False)
        if (corners_mm := get_excited_box_mm(scan)) is not None:
            painting.draw_segments(
                painter,
                to_screen,
                compute_grid_lines(make_box_grid(corners_mm), plane),
                _EXCITED_BOX_COLOUR,
                True,
            )

    def _draw_annotations(self, painter: QPainter, area: QRectF, pixel_mm: float) -> None:
        workspace, comparison = self._workspace, self._workspace.comparison
        painting.draw_orientation_labels(painter, area, get_orientation_labels(self._orientation))
        painting.draw_scale_bar(painter, area, pixel_mm)
        number, slice_count = workspace.frame.get_slice_number(self._orientation, workspace.cursor_mm)
        title = f"{workspace.frame.get_title(self._orientation)}\n{number} / {slice_count}"
        name = scan.title if (scan := self.gallery_scan) else ""
        if comparison.other:
            name = comparison.other.name if self._is_comparison else workspace.visit_name
        if name:
            painting.draw_text(painter, area, Align.AlignTop | Align.AlignLeft, name, TEXT_COLOUR)
            title = f"\n{title}"
        painting.draw_text(painter, area, Align.AlignTop | Align.AlignLeft, title, MUTED_COLOUR)
        flags = {
            "SYNTHETIC": workspace.synthetic,
            "Labels hidden (S)": workspace.rois_hidden,
            comparison.warning: self._is_comparison,
            "Fusion (Esc)": comparison.fusion and not self._is_comparison,
        }
        text = "\n".join(flag for flag, is_set in flags.items() if flag and is_set)
        painting.draw_text(painter, area, Align.AlignTop | Align.AlignRight, text, WARNING_COLOUR)

    def _get_colour_bars(self, layers: Sequence[Layer]) -> list[tuple[str, Display]]:
        bars = []
        for layer in layers:
            if layer.display.visible:
                flag = ""
                if not self._is_comparison and layer.scan.role in self._workspace.get_stale_roles():
                    flag = ", stale"
                elif layer.scan.alignment and layer.scan.alignment.status == "failed":
                    flag = ", not registered"
                bars.append((format_title_with_unit(layer.scan) + flag, layer.display))
        return bars
