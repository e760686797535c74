"""The images of one visit relative to its reference: acquisitions, and applying registrations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gbmviewer.core.alignment import (
    IDENTITY_ALIGNMENT,
    Alignment,
    AlignmentStatus,
    create_rigid_transform,
    to_matrix,
    transform_points,
)
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.provenance import Mapped
from gbmviewer.core.roles import get_base_rank, get_image_role
from gbmviewer.core.visit import Diameters, Drawings, Roi, Scan, Visit, create_segment
from gbmviewer.core.volume import Volume

AlignmentState = Literal["reference", "header", "stale"] | AlignmentStatus

_FAMILIES = {
    "dwi": "diffusion",
    "dsc": "perfusion",
    "dsc_short": "perfusion",
    "mrsi": "spectroscopy",
    "perfusion_quality": "perfusion",
    "spectral_quality": "spectroscopy",
}


@dataclass(frozen=True)
class MotionParameters:
    """Translation along and rotation about the R, A and S axes, at the image's centre."""

    shift_mm: tuple[float, ...]
    degrees: tuple[float, ...]
    distortion_mm: float
    """The maximum displacement, or 0 without distortion correction."""


def get_scan(visit: Visit, role: str) -> Scan:
    if scan := visit.scan(role):
        return scan
    raise InputError(f"The visit {visit.name} has no {get_image_role(role).title}. Add one first.")


def get_reference_scan(visit: Visit) -> Scan:
    """Return the image that the visit's other images are registered to, regardless of the display."""
    if not visit.scans:
        raise InputError(f"The visit {visit.name} has no image. Import one.")
    return min(visit.scans, key=lambda scan: (get_base_rank(scan.role), scan.role))


def get_family(role: str) -> str:
    """Return the kind of acquisition: the same for a raw series and its maps."""
    return _FAMILIES.get(role, get_image_role(role).kind)


def get_acquisition(visit: Visit, role: str) -> list[Scan]:
    """Return the images that move together with `role`, the one to register first.

    These are a raw series and the maps on its grid, and the user's own maps on an image's voxels.
    """
    scan, reference = get_scan(visit, role), get_reference_scan(visit)
    on_grid = [other for other in visit.scans if other.stored.grid.matches(scan.stored.grid)]
    on_grid.sort(key=lambda other: get_base_rank(other.role))
    native = [other for other in on_grid if get_family(other.role) not in ("custom", "result")]
    # On the reference's grid, a shared grid says nothing about which image a map was made from.
    own_maps = [
        other
        for other in on_grid
        if native
        and reference not in on_grid
        and get_family(other.role) == "custom"
        and not other.provenance
        and other.alignment in (None, native[0].alignment)
    ]
    scan = native[0] if scan in own_maps else scan
    is_series = get_family(scan.role) in _FAMILIES.values()
    group = (
        [other for other in native if get_family(other.role) == get_family(scan.role)]
        if is_series
        else [scan]
    )
    return group + own_maps if own_maps and native[0] in group else group


def get_alignment_state(visit: Visit, role: str) -> AlignmentState:
    """Return the status, or "header" if never registered, or "stale" if the reference has changed."""
    scan, reference = get_scan(visit, role), get_reference_scan(visit)
    if scan in get_acquisition(visit, reference.role):
        return "reference"
    if scan.alignment is None:
        return "header"
    return scan.alignment.status if scan.alignment.reference_hash == reference.registered_hash else "stale"


def get_anatomical_frame(scan: Scan, volume: Volume) -> Volume:
    """Return the least diffusion-weighted frame of `volume`, or else the first."""
    return volume.get_frame(int(np.argmin(scan.diffusion.bvals)) if scan.diffusion else 0)


def with_alignments(visit: Visit, alignments: Mapping[str, Alignment | None]) -> Visit:
    """Return a copy of `visit` with its images registered.

    An ROI on an image's own voxels moves with that image, unless those are the reference's voxels too. So
    do its manually adjusted diameters.

    Parameters
    ----------
    visit : Visit
    alignments : mapping of str to Alignment or None
        By role, as from `find_alignments`. None restores the header position.

    Returns
    -------
    Visit
    """
    scans = tuple(
        replace(scan, alignment=alignments[scan.role])
        if alignments.get(scan.role, scan.alignment) != scan.alignment
        else scan
        for scan in visit.scans
    )
    moved = replace(visit, scans=scans)
    masks = (move_mask(roi, roi.mask, visit, moved) for roi in visit.rois)
    rois = (
        roi if mask is roi.mask else replace(roi, mask=mask)
        for roi, mask in zip(visit.rois, masks, strict=True)
    )
    return replace(moved, rois=tuple(rois), drawings=move_drawings(visit, moved))


def move_mask(roi: Roi, mask: Mask, before: Visit, after: Visit) -> Mask:
    """Return `mask`, which is all or part of `roi`, on the same image voxels once `before` became `after`."""
    for old in before.scans:
        new = after.scan(old.role)
        if new is None or new.stored is not old.stored or not is_on_own_voxels(before, old, mask, roi.mapped):
            continue
        old_alignment, new_alignment = (
            s.alignment if s.alignment and s.alignment.is_usable else IDENTITY_ALIGNMENT for s in (old, new)
        )
        if old_alignment.warp != new_alignment.warp:
            return new.transform_mask(old.inverse_transform_mask(mask))
        if old_alignment.rigid != new_alignment.rigid:
            return replace(mask, grid=new.grid)
    return mask


def move_drawings(before: Visit, after: Visit) -> Drawings:
    """Return the drawings of `before`, with adjusted diameters following their lesions to `after`.

    Diameters are keyed by their lesion's hash, which includes its grid. They move rigidly, so their lengths
    stay as adjusted.
    """
    adjusted = before.drawings.diameters
    if not adjusted:
        return before.drawings
    from gbmviewer.analysis.editing.operations import find_islands

    # Response criteria measure the union of the enhancing ROIs, and the other tools each ROI.
    union = before.mask("enhancing")
    rois = [*before.rois, Roi(union, "")] if union else before.rois
    diameters = dict(adjusted)
    for roi in rois:
        moved_mask = move_mask(roi, roi.mask, before, after)
        if moved_mask is roi.mask:
            continue
        matrix, moved_lesions = moved_mask.grid.affine @ roi.mask.grid.inverse, find_islands(moved_mask)
        for lesion in find_islands(roi.mask):
            if (old := adjusted.get(lesion.hash)) and (voxels := move_mask(roi, lesion, before, after)):
                # Distortion correction may split or join lesions.
                moved_lesion = max(moved_lesions, key=lambda other: (other & voxels).count)
                diameters.pop(lesion.hash, None)
                diameters[moved_lesion.hash] = Diameters(
                    *(
                        create_segment(*transform_points(ends, matrix))
                        for ends in (old.longest, old.perpendicular)
                    )
                )
    return replace(before.drawings, diameters=diameters)


def is_on_own_voxels(visit: Visit, scan: Scan, mask: Mask, mapped: Mapped | None = None) -> bool:
    """Return whether `mask` was drawn on `scan` or mapped to it, so that no registration separates them."""
    if not mask.grid.matches(scan.grid):
        return False
    return mapped.image == scan.role if mapped else not mask.grid.matches(get_reference_scan(visit).grid)


def get_movable_acquisition(visit: Visit, role: str) -> list[Scan]:
    """Return `get_acquisition`, unless that is the reference's."""
    if get_alignment_state(visit, role) == "reference":
        title = get_image_role(role).title
        raise InputError(f"The {title} is the reference image, and cannot be moved. Choose another.")
    return get_acquisition(visit, role)


def nudge_alignment(
    alignment: Alignment, shift_mm: ArrayLike, degrees: ArrayLike, centre_mm: ArrayLike
) -> Alignment:
    """Compose a manual motion with `alignment`, or with the header position if `alignment` is not in use."""
    if not np.isfinite(np.r_[shift_mm, degrees]).all():
        raise InputError(f"shift_mm and degrees must be finite; got {shift_mm!r} and {degrees!r}.")
    start = (
        alignment
        if alignment.is_usable
        else replace(alignment, rigid=IDENTITY_ALIGNMENT.rigid, warp=None, quality=0)
    )
    rigid = to_matrix(create_rigid_transform(shift_mm, degrees, centre_mm) @ np.array(start.rigid))
    return replace(start, rigid=rigid, status="proposed", by_hand=True, problem="")


def nudge_scan(
    visit: Visit, role: str, shift_mm: ArrayLike = (0, 0, 0), degrees: ArrayLike = (0, 0, 0)
) -> Visit:
    """Rotate an image about the R, A and S axes through its centre, and translate it along them."""
    group, scan, reference = (
        get_movable_acquisition(visit, role),
        get_scan(visit, role),
        get_reference_scan(visit),
    )
    alignment = nudge_alignment(scan.alignment or IDENTITY_ALIGNMENT, shift_mm, degrees, scan.grid.centre_mm)
    alignment = replace(alignment, reference=reference.role, reference_hash=reference.registered_hash)
    return with_alignments(visit, {member.role: alignment for member in group})


def set_alignment_status(visit: Visit, role: str, status: AlignmentStatus) -> Visit:
    """Accept or reject a registration. "proposed" applies a rejected or failed one again."""
    group, scan, reference = (
        get_movable_acquisition(visit, role),
        get_scan(visit, role),
        get_reference_scan(visit),
    )
    if scan.alignment is None:
        raise InputError(f"The {scan.title} is not registered. Register it first.")
    if status == "accepted" and not scan.alignment.is_usable:
        raise InputError(f"The {scan.title}'s registration is not in use. Apply or nudge it, and check it.")
    alignment = replace(
        scan.alignment, status=status, reference=reference.role, reference_hash=reference.registered_hash
    )
    return with_alignments(visit, {member.role: alignment for member in group})


def decompose_alignment(alignment: Alignment, volume: Volume) -> MotionParameters:
    """Return the motion parameters that `alignment` applies to `volume`."""
    from scipy.spatial.transform import Rotation

    centre_mm = volume.grid.centre_mm
    degrees = Rotation.from_matrix(np.array(alignment.rigid)[:3, :3]).as_euler("xyz", degrees=True)
    shifts_mm = alignment.warp.compute_shifts_mm(volume.grid) if alignment.warp else np.zeros((1, 1))
    return MotionParameters(
        tuple((transform_points(centre_mm, alignment.rigid) - centre_mm).tolist()),
        tuple(degrees.tolist()),
        float(np.linalg.norm(shifts_mm, axis=0).max()),
    )
