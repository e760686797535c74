"""Sampling of a visit's registered maps into one row of features per voxel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash
from numpy.typing import ArrayLike
from scipy import ndimage

from gbmviewer.analysis.enhancement.feature_definitions import GRID_KINDS, Feature
from gbmviewer.analysis.enhancement.normalization import References, compute_offset_and_scale
from gbmviewer.analysis.tissue.white_matter import PureValues
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid, create_box, get_box_start, merge_boxes
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.roles import get_base_rank, get_image_role
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume

LESION_ROLES = ("enhancing", "necrosis", "cavity")
"""Excluded from the region, since prediction is for tissue that does not enhance yet."""
MASK_INPUTS = (*LESION_ROLES, "region", "brain", "nawm")

_MAX_FOURIER_VOXELS = 100_000


@dataclass(frozen=True)
class Anatomy:
    """Lazy getters of a visit's tissue masks and values. Each raises `InputError` if unavailable."""

    get_brain: Callable[[], Mask | None]
    get_white_matter: Callable[[], Mask]
    get_pure_values: Callable[[str], PureValues]


@dataclass(frozen=True, eq=False)
class Features:
    """`values` has a row for each voxel of `region`, in the order in which a boolean index gives them."""

    region: Mask
    names: list[str]
    values: np.ndarray
    distance_mm: np.ndarray | None
    """The distance from the tumour and its cavity, if they are contoured."""
    grid_role: str
    """The role of the map that defines the grid."""
    missing: dict[str, str] = field(default_factory=dict)
    """The features that could not be computed, each with its reason."""
    extents: dict[str, int] = field(default_factory=dict)
    """For each map that restricts the region, a hash of its measured voxels."""

    def get_rows_in_mask(self, mask: Mask) -> np.ndarray:
        """Return whether each row's voxel is in `mask`, which may be on any grid."""
        return resample_mask(mask, self.region.grid).crop(self.region.box)[self.region.voxels]

    def to_image(self, column: np.ndarray) -> np.ndarray:
        """Return `column`, one value per row, as an image on the grid; NaN outside the region."""
        image = np.full(self.region.grid.shape, np.nan, np.float32, order="F")
        image[self.region.box][self.region.voxels] = column
        return image

    def get_row_index(self, point_mm: ArrayLike) -> int | None:
        if not self.region.contains(point_mm):
            return None
        voxels = self.region.voxels
        index = self.region.grid.to_nearest_index(point_mm) - get_box_start(self.region.box)
        return int(np.count_nonzero(voxels.ravel()[: np.ravel_multi_index(tuple(index), voxels.shape)]))

    def restrict_to(self, mask: Mask) -> Features:
        """Return only the rows in `mask`, which must be on the same grid."""
        rows = self.get_rows_in_mask(mask)
        distance_mm = None if self.distance_mm is None else self.distance_mm[rows]
        return replace(self, region=self.region & mask, values=self.values[rows], distance_mm=distance_mm)


def sample_features(
    visit: Visit, features: Sequence[Feature], anatomy: Anatomy, progress: Progress = ignore_progress
) -> Features:
    """Sample `features` where all their maps were measured, inside the brain and outside the lesion."""
    scans = {
        role: _get_feature_scan(visit, role) for role in dict.fromkeys(feature.role for feature in features)
    }
    grid_role = min(
        scans, key=lambda role: (GRID_KINDS.index(get_image_role(role).kind), get_base_rank(role), role)
    )
    grid = scans[grid_role].grid
    masks = {role: mask for role in MASK_INPUTS if (mask := visit.mask(role)) is not None}
    resampled_masks = {role: resample_mask(mask, grid).full() for role, mask in masks.items()}
    outside_lesion = ~np.logical_or.reduce(
        [
            np.zeros(grid.shape, bool),
            *(resampled_masks[role] for role in LESION_ROLES if role in resampled_masks),
        ]
    )

    def get_brain() -> np.ndarray:
        brain_mask = anatomy.get_brain()
        return (
            outside_lesion if brain_mask is None else outside_lesion & resample_mask(brain_mask, grid).full()
        )

    inside = (
        outside_lesion & resampled_masks["region"] & resampled_masks.get("brain", True)
        if "region" in resampled_masks
        else get_brain()
    )
    columns, missing, extents, measured = {}, {}, {}, np.ones(np.count_nonzero(inside), bool)
    for scan_index, (role, scan) in enumerate(scans.items()):
        progress(scan_index / len(scans), f"Sampling {scan.title}")
        image = _resample_scan(scan, grid)
        values = image[inside]
        references = _create_references(visit, scan, image, grid, anatomy, get_brain, resampled_masks)
        is_finite = np.isfinite(values)
        if is_finite.any() and not is_finite.all():
            measured &= is_finite
            extents[role] = xxhash.xxh3_64_intdigest(is_finite.tobytes())
        for feature in (feature for feature in features if feature.role == role):
            try:
                if not is_finite.any():
                    raise InputError(f"the {role} map was measured nowhere in the region to predict.")
                offset, scale = compute_offset_and_scale(feature, references)
                columns[feature.name] = ((values - offset) / scale).astype(np.float32)
            except InputError as error:
                missing[feature.name] = str(error)
    if not measured.any():
        raise InputError(
            f"the maps {', '.join(scans)} share no voxel in the region to predict. "
            "Check that they cover the same anatomy."
        )
    inside = inside.copy()
    inside[inside.copy()] = measured
    region, names = Mask.of(grid, inside), [feature.name for feature in features if feature.name in columns]
    table = np.empty((region.count, len(names)), np.float32)
    for column_index, name in enumerate(names):
        table[:, column_index] = columns.pop(name)[measured]
    lesion = [masks[role] for role in LESION_ROLES if masks.get(role)]
    return Features(region, names, table, _compute_distance_mm(lesion, region), grid_role, missing, extents)


def _get_feature_scan(visit: Visit, role: str) -> Scan:
    scan = visit.scan(role)
    if scan is None:
        raise InputError(f"the visit {visit.name} has no {role} map. Add one, or train without it.")
    if scan.stored.frame_count > 1:
        raise InputError(f"the {scan.title} has {scan.stored.frame_count} frames, and a feature needs one.")
    return scan


def _resample_scan(scan: Scan, grid: Grid) -> np.ndarray:
    coarse = scan.grid.voxel_ml > 2 * grid.voxel_ml and scan.stored.data.size <= _MAX_FOURIER_VOXELS
    if coarse and get_image_role(scan.role).kind == "spectroscopy":
        from gbmviewer.analysis.registration.fourier import resample_fourier

        return resample_fourier(scan.volume.get_frame(0), grid)
    return resample(scan.volume.get_frame(0), grid)


def _create_references(
    visit: Visit,
    scan: Scan,
    image: np.ndarray,
    grid: Grid,
    anatomy: Anatomy,
    get_brain: Callable[[], np.ndarray],
    resampled_masks: Mapping[str, np.ndarray],
) -> References:
    def get_normal_brain() -> np.ndarray:
        tissue = get_brain() & np.isfinite(image)
        outside = tissue & ~resampled_masks.get("region", np.False_)
        # Exclude the suspect `region`, unless it covers most of the measured tissue.
        return image[outside if 2 * outside.sum() > tissue.sum() else tissue]

    def get_white_matter() -> np.ndarray:
        return image[resample_mask(anatomy.get_white_matter(), grid).full() & np.isfinite(image)]

    def get_noise() -> float | None:
        levels = noise_scan.volume.sample if (noise_scan := visit.scan("noise")) else np.empty(0)
        return float(np.median(levels[levels > 0])) if (levels > 0).any() else None

    fraction = min(1, grid.voxel_ml / scan.grid.voxel_ml)
    return References(
        get_normal_brain, get_white_matter, fraction, get_noise, lambda: anatomy.get_pure_values(scan.role)
    )


def _compute_distance_mm(lesion: Sequence[Mask], region: Mask) -> np.ndarray | None:
    """Return each region voxel's distance from `lesion`, computed on the lesion's own, finer grid."""
    if not lesion:
        return None
    grid, target = lesion[0].grid, region.grid.crop(region.box)
    corners = grid.to_index(target.corners_mm)
    box = create_box(np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0)) + 1)
    union = lesion[0]
    for mask in lesion[1:]:
        union |= resample_mask(mask, grid)
    box = merge_boxes(box, union.box)
    distance_mm = ndimage.distance_transform_edt(~union.crop(box), sampling=grid.spacing_mm)
    return resample(Volume(distance_mm.astype(np.float32), grid.crop(box)), target)[region.voxels]
