"""Mapping a contour to another image's voxels, to correct and measure it without interpolation."""

from dataclasses import replace

import numpy as np

from gbmviewer.analysis.registration.resampling import TransformedMask, transform_mask
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.provenance import Mapped, is_stale
from gbmviewer.core.roles import MASK_ROLES
from gbmviewer.core.visit import Roi, Visit, create_roi
from gbmviewer.workflows.preprocessing import PreparedVisit, prepare_visit
from gbmviewer.workflows.registration.images import get_scan


def map_mask_to_image(
    visit: Visit, role: str = "enhancing", image: str = "adc", header_only: bool = False
) -> TransformedMask:
    """Return the mask of `role` on the voxels of `image`, as registered or by the header geometry."""
    scan, mask = get_scan(visit, image), PreparedVisit(visit, ()).get_mask(role)
    to_stored = scan.stored.grid.affine @ scan.grid.inverse
    transformed = transform_mask(mask, scan.stored.grid, np.eye(4) if header_only else to_stored)
    if not transformed.coverage:
        raise InputError(
            f"The contour lies wholly outside the {scan.title}. Check that it covers the tumour."
        )
    return replace(transformed, mask=replace(transformed.mask, grid=scan.grid))


def map_roi(visit: Visit, role: str = "enhancing", image: str = "adc") -> tuple[Roi, TransformedMask]:
    """Map a contour to the voxels of another, registered image of the visit.

    Parameters
    ----------
    visit : Visit
    role : str
        The role of the contour.
    image : str
        The role of the target image.

    Returns
    -------
    roi : Roi
        A new draft, to add to the visit. Earlier mapped ROIs are unchanged.
    transformed : TransformedMask
        With the mean `motion_mm`, and as `coverage` the fraction of the contour inside the image.
    """
    prepared, hashes = prepare_visit(visit, [image], update_maps=False), visit.get_input_hashes()
    scan = prepared.get_scan(image, prepared.get_mask(role))
    if scan.registered_hash != get_scan(visit, image).registered_hash:
        raise InputError(f"The {scan.title} of the visit {visit.name} is not registered. Register it first.")
    transformed = map_mask_to_image(prepared.visit, role, image)
    name = f"{MASK_ROLES[role]} on {scan.title}"
    mapped = Mapped(role, image, {key: hashes[key] for key in (role, image)})
    return replace(
        create_roi(transformed.mask, visit.rois, name=name), mapped=mapped, filled=False
    ), transformed


def is_stale_roi(visit: Visit, roi: Roi) -> bool:
    """Return whether the contour, the image or its registration changed after `roi` was mapped."""
    return is_stale(roi.mapped, visit.get_input_hashes())


def get_measurement_mask(visit: Visit, role: str = "enhancing", image: str = "adc") -> Mask:
    """Return the mapped ROI's mask with its corrections, or else map the contour now."""
    roi = visit.get_mapped_roi(role, image)
    if roi is None:
        return map_mask_to_image(visit, role, image).mask
    if is_stale_roi(visit, roi):
        raise InputError(
            f"{roi.name} is stale: its contour or image changed since. Map it again, or delete it."
        )
    return roi.mask
