"""RTSTRUCT reader. A voxel is in an ROI if its centre lies in an odd number of its slice's contours."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from pydicom.dataset import Dataset

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.io.rois.annotation import apply_annotation
from gbmviewer.io.rois.frames import (
    LATTICE_TOLERANCE_VOXELS,
    LPS_SIGNS,
    create_lattice_grid,
    reorder_to_frames,
)
from gbmviewer.io.rois.labels import Label, RoiFile, check_roi_count, create_roi_file, format_hex_colour
from gbmviewer.io.rois.polygons import fill_polygons

MAX_POINTS = 5_000_000
MAX_LENGTH_VOXELS = 50_000_000

_CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_SAME_PLANE_MM = 0.1
_PLANARITY_TOLERANCE_MM = 0.5
_MAX_COORDINATE_MM = 100_000
_SNAP_VOXELS = 0.002


def read_rtstruct(dataset: Dataset, reference: Grid | None) -> RoiFile:
    if reference is None:
        raise InputError(
            "an RTSTRUCT holds contours and no voxels. Open it with the image that it was drawn on."
        )
    notes: list[str] = []
    return create_roi_file(_read_labels(dataset, reference, notes), reference, notes)


def list_rois(dataset: Dataset, placeholder_mask: Mask) -> list[Label]:
    return [label for _, label, _ in _iterate_rois(dataset, placeholder_mask, [])]


def _iterate_rois(
    dataset: Dataset, placeholder_mask: Mask, notes: list[str]
) -> Iterator[tuple[int, Label, list[Dataset]]]:
    """Yield each ROI's number, label and closed contours. Skip an ROI of only points or open lines."""
    check_roi_count(len(dataset.StructureSetROISequence))
    roi_contours = defaultdict(list)
    for roi_contour in dataset.ROIContourSequence:
        roi_contours[int(roi_contour.ReferencedROINumber)].append(roi_contour)
    for roi in dataset.StructureSetROISequence:
        number = int(roi.ROINumber)
        own_items = roi_contours.pop(number, [])
        contours = [
            contour for roi_contour in own_items for contour in roi_contour.get("ContourSequence") or ()
        ]
        closed = [contour for contour in contours if contour.ContourGeometricType in _CLOSED_TYPES]
        if len(closed) < len(contours):
            notes.append(f"The points and open lines of ROI {number} enclose nothing, and were left out.")
            if not closed:
                continue
        colour = (
            format_hex_colour(np.ravel(own_items[0].get("ROIDisplayColor") or ()).tolist())
            if own_items
            else ""
        )
        label = Label(placeholder_mask, number, str(roi.get("ROIName") or ""), colour)
        yield number, apply_annotation(label, str(roi.get("ROIDescription") or "")), closed


def _read_labels(dataset: Dataset, reference: Grid, notes: list[str]) -> Iterator[Label]:
    _check_point_count(dataset)
    length_mm = 0.0
    for number, label, contours in _iterate_rois(dataset, Mask.empty(reference), notes):
        closed = list(map(_parse_points_mm, contours))
        length_mm += sum(
            np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1).sum() for points in closed
        )
        if length_mm > MAX_LENGTH_VOXELS * reference.spacing_mm.min():
            raise InputError(
                f"the contours are too long to fill; the limit is {MAX_LENGTH_VOXELS:,} voxels. "
                "Export only the ROIs that you need."
            )
        mask, note = _rasterize_contours([points for points in closed if len(points) > 2], reference)
        if note:
            notes.append(f"The contours of ROI {number} {note}.")
        yield replace(label, mask=mask)


def _get_contour_bytes(contour: Dataset) -> bytes:
    # The raw bytes: pydicom would make an object of each number.
    element = contour.get_item("ContourData")
    return (element.value if element is not None else None) or b""


def _check_point_count(dataset: Dataset) -> None:
    contours = (contour for roi in dataset.ROIContourSequence for contour in roi.get("ContourSequence") or ())
    if sum(_get_contour_bytes(contour).count(b"\\") for contour in contours) > 3 * MAX_POINTS:
        raise InputError(
            f"the file holds more than {MAX_POINTS:,} points. Export only the ROIs that you need."
        )


def _parse_points_mm(contour: Dataset) -> np.ndarray:
    points = np.fromstring(_get_contour_bytes(contour).strip(b"\0 ").decode(), sep="\\").reshape(-1, 3)
    if (
        len(points) < int(contour.get("NumberOfContourPoints") or 0) - 1
        or not (np.abs(points) < _MAX_COORDINATE_MM).all()
    ):
        raise InputError("the points of a contour are missing or damaged. Export it again.")
    return points * LPS_SIGNS


def _rasterize_contours(contours: Sequence[np.ndarray], reference: Grid) -> tuple[Mask, str]:
    """Return the mask of the filled `contours`, and a note for the user or ""."""
    if not contours:
        return Mask.empty(reference), ""
    stack = _find_slice_grid(contours, reference)
    if stack is None:
        note = "are not in this image's slices, so they were filled in their own planes"
        return _fill_in_own_planes(contours, reference), note
    by_slice = defaultdict(list)
    for contour in contours:
        by_slice[int(stack.to_nearest_index(contour[0])[2])].append(contour)
    mask = _fill_slices(by_slice, stack)
    if len(by_slice) > 2 and np.diff(sorted(by_slice)).min() > 1:
        return mask, "skip slices, which were left empty. It may have been drawn on thicker slices"
    return mask, "" if mask else "enclose no voxel's centre"


def _find_slice_grid(contours: Sequence[np.ndarray], reference: Grid) -> Grid | None:
    """Return `reference` reordered so that `contours` lie in its slices, or None if they do not."""
    indices = [reference.to_index(contour) for contour in contours]
    offsets = np.max([np.abs(index - np.rint(index[0])).max(axis=0) for index in indices], axis=0)
    axis = int(offsets.argmin())
    depths = np.sort([index[:, axis].mean() for index in indices])
    # Two planes of a finer series may both lie close to one thick slice, and would cancel each other.
    shares_slice = (np.diff(np.rint(depths)) == 0) & (
        np.diff(depths) * reference.spacing_mm[axis] > _SAME_PLANE_MM
    )
    if offsets[axis] > LATTICE_TOLERANCE_VOXELS or shares_slice.any():
        return None
    return reorder_to_frames(reference, _get_in_plane_steps(reference, axis))


def _get_in_plane_steps(reference: Grid, axis: int) -> np.ndarray:
    """Return the two voxel axes other than `axis`, independent of `reference`'s axis order and signs."""
    steps = [
        (reference.affine[:3, other], world)
        for world, other in enumerate(reference.anatomical_axes)
        if other != axis
    ]
    return np.array([step * np.copysign(1, step[world] * LPS_SIGNS[world]) for step, world in steps])


def _fill_in_own_planes(contours: Sequence[np.ndarray], reference: Grid) -> Mask:
    """Fill `contours` of another series on a grid of their own planes and `reference`'s finest spacing."""
    centred = np.concatenate([contour - contour.mean(axis=0) for contour in contours])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    if np.abs(centred @ normal).max() > _PLANARITY_TOLERANCE_MM:
        raise InputError("the contours of an ROI are not in parallel planes. Export it as SEG or NIfTI.")
    depths = np.array([contour.mean(axis=0) @ normal for contour in contours])
    order = np.argsort(depths)
    planes = np.split(order, np.flatnonzero(np.diff(depths[order]) > _SAME_PLANE_MM) + 1)
    plane_depths = np.array([depths[plane].mean() for plane in planes])
    axis = int(np.abs(normal @ reference.affine[:3, :3] / reference.spacing_mm).argmax())
    step_mm = (
        np.quantile(np.diff(plane_depths), 0.5, method="lower")
        if len(planes) > 1
        else reference.spacing_mm[axis]
    )
    # Project the reference's in-plane axes onto the plane, so that centres agree if slices are parallel.
    steps = _get_in_plane_steps(reference, axis)
    steps -= np.outer(steps @ normal, normal)
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    steps /= np.maximum(1, np.rint(lengths / reference.spacing_mm.min()))
    origin = reference.affine[:3, 3]
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [*steps, normal * step_mm, origin + normal * (plane_depths[0] - origin @ normal)]
    )
    # Each slice takes the plane nearest to it, so that uneven gaps neither double nor drop a slice.
    positions = (plane_depths - plane_depths[0]) / step_mm
    slices = np.unique(np.rint(np.concatenate([positions - 0.25, positions + 0.25])))
    nearest = np.searchsorted((positions[:-1] + positions[1:]) / 2, slices)
    by_slice = {
        int(index): [contours[i] for i in planes[plane]] for index, plane in zip(slices, nearest, strict=True)
    }
    return _fill_slices(by_slice, Grid((1, 1, 1), affine))


def _fill_slices(by_slice: dict[int, list[np.ndarray]], lattice: Grid) -> Mask:
    """Fill the contours on `lattice`, extended to their bounding box."""
    polygons = {
        index: [_snap_to_half_voxels(lattice.to_index(contour)[:, :2]) for contour in contours]
        for index, contours in by_slice.items()
    }
    points = np.concatenate([polygon for slice_polygons in polygons.values() for polygon in slice_polygons])
    start = np.append(np.floor(points.min(axis=0)), min(polygons))
    grid = create_lattice_grid(
        lattice.affine, start, np.append(np.ceil(points.max(axis=0)), max(polygons)) + 1
    )
    voxels = np.zeros(grid.shape, bool, order="F")
    for index, slice_polygons in polygons.items():
        voxels[..., index - int(start[2])] = fill_polygons(
            [polygon - start[:2] for polygon in slice_polygons], grid.shape
        )
    return Mask.of(grid, voxels)


def _snap_to_half_voxels(polygon: np.ndarray) -> np.ndarray:
    """Round `polygon` to half voxels if it is that close, so that noise cannot move a centre across it."""
    snapped = np.rint(polygon * 2) / 2
    return snapped if np.abs(polygon - snapped).max() < _SNAP_VOXELS else polygon
