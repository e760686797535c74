"""Checks for headers that are well-formed but cannot describe a head, or a mask of their image."""

from collections.abc import Iterable

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.roles import get_image_role

_MAX_SPACING_MM = 100
_MAX_WIDTH_MM = 1000  # of the second-longest side, since a whole-body scan is longer
_MIN_SPACING_MM = 0.05
# An image of this many voxels across is not a crop, so it must be wider than this.
_FULL_MATRIX, _MIN_FULL_WIDTH_MM = 96, 32

_SAME_FIELD_TOLERANCE_MM = 2
# Series of one session with one matrix are planned within these distances of each other.
_MAX_CENTRE_OFFSET_MM, _MAX_DEFAULT_ORIGIN_OFFSET_MM = 30, 10
_MAX_CROP_OFFSET_MM = 50
_MIN_INSIDE_FRACTION = 0.5
_SAMPLE_VOXELS = 5000


def check_voxel_size(grid: Grid, is_spectroscopy: bool = False) -> None:
    """Raise InputError if the voxels of `grid` are too large or too small for a human head."""
    if is_spectroscopy and max(grid.shape) == 1:  # an unlocalised spectrum has a nominal size of 10 m
        return
    spacing_mm, size_mm = grid.spacing_mm, np.sort(grid.size_mm)
    if (
        spacing_mm.max() > _MAX_SPACING_MM
        or size_mm[1] > _MAX_WIDTH_MM
        or spacing_mm.min() < _MIN_SPACING_MM
        or (sorted(grid.shape)[1] >= _FULL_MATRIX and size_mm[2] < _MIN_FULL_WIDTH_MM)
    ):
        raise InputError(
            f"the voxel size, {_format_mm(spacing_mm)}, gives a field of view of {_format_mm(grid.size_mm)}, "
            "which is not that of a head. Correct the header's voxel size or unit of length."
        )


def check_mask_header(mask_grid: Grid, image_grids: Iterable[Grid]) -> None:
    """Raise InputError if the header of a label map has lost the geometry of the image that it was drawn on.

    `image_grids` is consumed only until one has the field of view of `mask_grid`.
    """
    mismatched = None
    for image_grid in image_grids:
        corner_distances = np.linalg.norm(mask_grid.corners_mm[:, None] - image_grid.corners_mm, axis=2)
        if corner_distances.min(axis=1).max() < _SAME_FIELD_TOLERANCE_MM:
            return
        if mismatched is None and _has_lost_geometry(mask_grid, image_grid):
            mismatched = image_grid
    if mismatched is not None:
        raise InputError(
            f"the mask does not lie on its image: its header gives {_describe_grid(mask_grid)}, and the "
            f"image's {_describe_grid(mismatched)}. Save the mask with the affine of the image that it was "
            "drawn on."
        )


def check_mask_coverage(mask: Mask, grids_by_role: Iterable[tuple[str, Grid]]) -> None:
    """Raise InputError if no image of a visit contains half of `mask`, unless none is anatomical."""
    points_mm, best_fraction, has_anatomy = None, 0.0, False
    for role, grid in grids_by_role:
        if not mask or grid.matches(mask.grid):
            return
        if points_mm is None:
            points_mm = mask.get_points_mm()[:: 1 + mask.count // _SAMPLE_VOXELS]
        best_fraction = max(best_fraction, float(grid.contains(points_mm).mean()))
        if best_fraction >= _MIN_INSIDE_FRACTION:
            return
        has_anatomy |= get_image_role(role).kind == "anatomy"
    if has_anatomy:
        raise InputError(
            f"the mask does not lie on its image: {1 - best_fraction:.0%} of it is outside every image of "
            "the visit. Import the image that it was drawn on, or correct the mask's header."
        )


def _has_lost_geometry(mask_grid: Grid, image_grid: Grid) -> bool:
    offset_mm = float(np.linalg.norm(mask_grid.centre_mm - image_grid.centre_mm))
    has_unit_spacing, has_zero_origin = (
        np.allclose(mask_grid.spacing_mm, 1),
        not mask_grid.affine[:3, 3].any(),
    )
    if sorted(mask_grid.shape) != sorted(image_grid.shape):
        is_identity = has_unit_spacing and has_zero_origin
        return is_identity and bool(image_grid.affine[:3, 3].any()) and offset_mm > _MAX_CROP_OFFSET_MM
    if has_unit_spacing and not np.allclose(image_grid.spacing_mm, 1, atol=0.01):
        return True
    return offset_mm > (_MAX_DEFAULT_ORIGIN_OFFSET_MM if has_zero_origin else _MAX_CENTRE_OFFSET_MM)


def _describe_grid(grid: Grid) -> str:
    centre = ", ".join(f"{value:.0f}" for value in grid.centre_mm.round() + 0.0)
    return f"voxels of {_format_mm(grid.spacing_mm)} centred on ({centre})"


def _format_mm(lengths_mm: np.ndarray) -> str:
    return "×".join(f"{float(f'{length:.3g}'):g}" for length in lengths_mm) + " mm"
