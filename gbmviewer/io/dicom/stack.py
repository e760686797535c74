"""Validation that the slices of a series form one complete, evenly spaced stack."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.io.dicom.index import DicomFile, Plane

_SAME_POSITION_TOLERANCE_MM = 0.01
_SPACING_TOLERANCE_FRACTION = 0.05
_SPACING_TOLERANCE_MM = 0.11  # some scanners round positions to a tenth of a millimetre
_MIN_SHEAR_MM = 0.2  # from the first slice to the last
_COLLINEARITY_TOLERANCE_MM = 0.5

LPS_SIGNS = np.array([-1.0, -1.0, 1.0])
"""The factors that convert points and directions between DICOM's LPS and RAS."""


def select_usable_files(files: Sequence[DicomFile]) -> list[DicomFile]:
    """Return `files` without duplicates. Raise InputError for a damaged file or an irregular stack."""
    # The key includes the position and the attributes, because some anonymisers give all images one UID.
    intact_files: dict[object, DicomFile] = {}
    for file in files:
        if not file.problem:
            intact_files.setdefault((file.instance_uid or file.path, file.position, file.images), file)
    instance_uids = {file.instance_uid for file in intact_files.values()} - {""}
    located_uids = {(file.instance_uid or file.path, file.position) for file in intact_files.values()}
    for file in files:
        has_intact_copy = (
            (file.instance_uid, file.position) in located_uids
            if file.position
            else file.instance_uid in instance_uids
        )
        if file.problem and not has_intact_copy:
            raise InputError(f"the file {file.path.name} is {file.problem}. Export the series again.")
    unique_files = list(intact_files.values())
    count_positions(unique_files)
    return unique_files


def count_positions(files: Sequence[DicomFile]) -> int:
    """Return the number of slice positions.

    Raise InputError unless they are parallel and evenly spaced, and have equal image counts.
    """
    planes = _get_located_planes(files)
    if len(planes) < 2:
        return 1
    orientations = np.array([plane.orientation for plane in planes])
    if np.abs(orientations - orientations[0]).max() > 1e-2:
        raise InputError("the slices are not parallel, as in a localiser. Choose a single stack.")
    depths = np.array([plane.position for plane in planes]) @ _get_normal(planes[0])
    gaps = np.diff(np.sort(depths))
    is_new_position = gaps > _SAME_POSITION_TOLERANCE_MM
    steps = gaps[is_new_position]
    if steps.size and np.ptp(steps) > max(_SPACING_TOLERANCE_MM, _SPACING_TOLERANCE_FRACTION * steps.min()):
        raise InputError(
            f"a slice is missing or the spacing is uneven: gaps run from {steps.min():.3g} to "
            f"{steps.max():.3g} mm. Export the whole series again."
        )
    image_counts = set(Counter(np.cumsum([False, *is_new_position]).tolist()).values())
    if len(image_counts) > 1:
        raise InputError(
            f"a slice is missing or doubled: positions have from {min(image_counts)} to "
            f"{max(image_counts)} images. Export the whole series again."
        )
    return steps.size + 1


def get_slice_indices(files: Sequence[DicomFile]) -> list[int]:
    """Return the index along the slice normal of each image of the regular stack `files`."""
    planes = [plane for file in files for plane in file.planes]
    if len(_get_located_planes(files)) < len(planes):
        return [0] * len(planes)
    depths = np.array([plane.position for plane in planes]) @ _get_normal(planes[0])
    order, indices = np.argsort(depths), np.empty(len(planes), int)
    indices[order] = np.cumsum([False, *(np.diff(depths[order]) > _SAME_POSITION_TOLERANCE_MM)])
    return indices.tolist()


def get_slice_view(data: np.ndarray, grid: Grid, files: Sequence[DicomFile]) -> np.ndarray:
    """Return a view of the 3D or 4D `data` as (x, y, slice, frame), in the order of `get_slice_indices`."""
    data = data if data.ndim == 4 else data[..., None]
    if not (planes := _get_located_planes(files)):
        return data
    cosines = (_get_normal(planes[0]) * LPS_SIGNS) @ grid.affine[:3, :3] / grid.spacing_mm
    axis = int(np.abs(cosines).argmax())
    return np.moveaxis(data, axis, 2)[:, :, :: 1 if cosines[axis] > 0 else -1]


def check_pixel_spacing(files: Sequence[DicomFile]) -> None:
    """Raise InputError if PixelSpacing is absent or varies: dcm2niix would use 1 mm or the first value."""
    spacings = [file.spacing_mm for file in files if not file.frames]
    if not all(spacings):
        raise InputError("the headers give no pixel spacing. Export the series with PixelSpacing.")
    if spacings and not np.allclose(spacings, spacings[0], rtol=1e-3):
        raise InputError("the slices differ in pixel spacing. Choose a single stack.")


def fit_grid_to_positions(grid: Grid, files: Sequence[DicomFile]) -> Grid:
    """Return `grid` moved and sheared to the slice positions of `files`; dcm2niix stacks orthogonally."""
    planes = _get_located_planes(files)
    cosines = np.reshape(planes[0].orientation, (2, 3)) * LPS_SIGNS
    normal = np.cross(*cosines) / np.linalg.norm(np.cross(*cosines))
    positions = np.array([plane.position for plane in planes]) * LPS_SIGNS
    depths = positions @ normal
    first_position, span = positions[depths.argmin()], positions[depths.argmax()] - positions[depths.argmin()]
    collinear_positions = first_position + np.outer((depths - depths.min()) / np.ptp(depths), span)
    if np.linalg.norm(positions - collinear_positions, axis=1).max() > _COLLINEARITY_TOLERANCE_MM:
        raise InputError("the slices are shifted against each other. Export the series as it was acquired.")
    end_indices = grid.to_index([first_position, first_position + span])
    is_at_corners = np.minimum(abs(end_indices), abs(end_indices + 1 - grid.shape)).max() < 0.5
    if is_at_corners and np.linalg.norm(np.cross(span, normal)) < _MIN_SHEAR_MM:
        return grid
    # dcm2niix may have permuted and flipped the axes, so locate the first slice's first pixel.
    axis_cosines = np.array([*cosines, normal]) @ (grid.affine[:3, :3] / grid.spacing_mm)
    signs = np.sign(axis_cosines[np.abs(axis_cosines).argmax(axis=0), range(3)])
    slice_axis = np.abs(axis_cosines[2]).argmax()
    affine = grid.affine.copy()
    affine[:3, slice_axis] = signs[slice_axis] * span / (grid.shape[slice_axis] - 1)
    affine[:3, 3] = first_position - affine[:3, :3] @ np.where(signs < 0, np.array(grid.shape) - 1, 0)
    return Grid(grid.shape, affine)


def find_voxel_axis(grid: Grid, files: Sequence[DicomFile], image_axis: int) -> int:
    """Return the axis of `grid` along the DICOM rows (`image_axis` 0) or columns (1) of `files`."""
    planes = _get_located_planes(files)
    if not planes:
        return image_axis
    direction = np.reshape(planes[0].orientation, (2, 3))[image_axis] * LPS_SIGNS
    return int(np.abs(direction @ grid.affine[:3, :3] / grid.spacing_mm).argmax())


def _get_normal(plane: Plane) -> np.ndarray:
    return np.cross(plane.orientation[:3], plane.orientation[3:])


def _get_located_planes(files: Sequence[DicomFile]) -> list[Plane]:
    return [plane for file in files for plane in file.planes if plane.position and plane.orientation]
