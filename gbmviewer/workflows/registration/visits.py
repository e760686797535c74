"""Registration between two visits. Each transform maps the registered `other` visit onto `visit`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gbmviewer.analysis.registration.resampling import transform_mask
from gbmviewer.core.alignment import IDENTITY_ALIGNMENT, Alignment
from gbmviewer.core.errors import InputError, StorageError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.roles import CUSTOM_MAP_PREFIX, get_base_rank, get_image_role
from gbmviewer.core.versions import get_library_versions
from gbmviewer.core.visit import Roi, Scan, Visit, create_roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.preprocessing import prepare_visit
from gbmviewer.workflows.registration.images import (
    get_anatomical_frame,
    get_reference_scan,
    get_scan,
)
from gbmviewer.workflows.registration.policy import is_in_place


def register_visits(visit: Visit, other: Visit, progress: Progress = ignore_progress) -> Alignment:
    """Register two visits rigidly by their reference images, whatever their header positions.

    Parameters
    ----------
    visit, other : Visit
        The fixed and the moving visit.
    progress : callable

    Returns
    -------
    Alignment
        Maps RAS mm of `other` to `visit`. Its status may be "failed".
    """
    from gbmviewer.analysis.registration.pipeline import register_images

    fixed, moving = get_reference_scan(visit), get_reference_scan(other)
    alignment = register_images(
        get_anatomical_frame(fixed, fixed.volume),
        get_anatomical_frame(moving, moving.volume),
        anywhere=True,
        names=(f"the {fixed.title} of {visit.name}", f"the {moving.title} of {other.name}"),
        progress=progress,
    )
    if alignment.is_usable and moving.grid.matches(fixed.grid) and is_in_place(moving.grid, alignment):
        alignment = replace(alignment, rigid=IDENTITY_ALIGNMENT.rigid)
    return replace(alignment, reference=fixed.role, reference_hash=fixed.registered_hash)


def get_visit_transform(patient: Patient, visit: Visit, other: Visit) -> Alignment | None:
    """Return the stored transform, inverted if necessary, or None if a reference image has changed."""
    fixed, moving = get_reference_scan(visit), get_reference_scan(other)
    for record in patient.record.visits:
        for stored in record.alignments.get(moving.registered_hash, ()):
            if stored.reference_hash == fixed.registered_hash:
                return stored
        for stored in record.alignments.get(fixed.registered_hash, ()):
            if stored.reference_hash == moving.registered_hash:
                return replace(stored.invert(), reference=fixed.role, reference_hash=fixed.registered_hash)
    return None


def store_visit_transform(directory: Path, other: Visit, alignment: Alignment) -> None:
    """Store the transform of `other`, replacing any between the same two images."""
    with Patient.open(directory).commit() as transaction:
        transaction.put_visit_transform(
            transaction.visit(other.name), get_reference_scan(other).registered_hash, alignment
        )


def ensure_visit_transform(
    directory: Path, visit: Visit, other: Visit, progress: Progress = ignore_progress
) -> Alignment:
    """Return the stored transform, or compute one and store it if the project is writable."""
    patient = Patient.open(directory)
    if stored := get_visit_transform(patient, visit, other):
        return stored
    # Always the later visit onto the earlier, so that the result does not depend on which is open.
    names = [record.name for record in patient.record.visits]
    if other.name in names and visit.name in names[names.index(other.name) + 1 :]:
        fixed = get_reference_scan(visit)
        inverse = ensure_visit_transform(directory, other, visit, progress).invert()
        return replace(inverse, reference=fixed.role, reference_hash=fixed.registered_hash)
    alignment = register_visits(visit, other, progress)
    with suppress(StorageError):  # a read-only project can still be compared, and the search is repeatable
        store_visit_transform(directory, other, alignment)
    return alignment


def _require_rigid(alignment: Alignment) -> np.ndarray:
    # Header positions are unrelated between visits, so there is no fallback.
    if not alignment.is_usable:
        reason = alignment.problem or "the registration was rejected."
        raise InputError(f"The visits are not registered: {reason}")
    return np.array(alignment.rigid)


def transform_roi(roi: Roi, visit: Visit, alignment: Alignment) -> Roi:
    """Transform another visit's ROI to the grid of this visit's reference image.

    Parameters
    ----------
    roi : Roi
    visit : Visit
        The target visit.
    alignment : Alignment
        From `register_visits(visit, other)`.

    Returns
    -------
    Roi
        A new draft.
    """
    transformed = transform_mask(roi.mask, get_reference_scan(visit).grid, _require_rigid(alignment))
    if not transformed.mask:
        raise InputError(f"{roi.name} is empty, or lies outside the images of {visit.name}.")
    draft = create_roi(transformed.mask, visit.rois, role=roi.role, name=roi.name, number=roi.number)
    return replace(draft, filled=roi.filled, auto_contour=roi.auto_contour if roi.is_unreviewed else None)


def get_subtractable_roles(visit: Visit, other: Visit) -> list[str]:
    """Return the roles of the 3D images that both visits have, highest-ranked first."""
    shared = [scan.role for scan in visit.scans if other.scan(scan.role)]
    return sorted(
        (role for role in shared if get_image_role(role).kind not in ("raw", "quality")), key=get_base_rank
    )


def compute_subtraction_map(
    visit: Visit,
    other: Visit,
    alignment: Alignment,
    role: str | None = None,
    progress: Progress = ignore_progress,
) -> Scan:
    """Subtract another visit's image from this visit's, after any pending registration within each.

    Parameters
    ----------
    visit, other : Visit
    alignment : Alignment
        From `register_visits(visit, other)`.
    role : str, optional
        By default the highest-ranked image that both have.
    progress : callable

    Returns
    -------
    Scan
        On the grid of `visit`, in the image's unit; for arbitrary units, in percent of the median tissue
        value.
    """
    from gbmviewer.analysis.registration.subtraction import subtract_images

    role = role or next(iter(get_subtractable_roles(visit, other)), None)
    if role is None:
        raise InputError(f"The visits {visit.name} and {other.name} have no image of the same kind.")
    _require_rigid(alignment)
    later = prepare_visit(visit, [role], progress=scale_progress(progress, 0, 0.5)).get_scan(role)
    earlier = prepare_visit(other, [role], progress=scale_progress(progress, 0.5, 1)).get_scan(role)
    unit = get_image_role(role).unit
    normalise = unit == "a.u." or role.startswith(CUSTOM_MAP_PREFIX)
    change = subtract_images(
        later.volume.get_frame(0), alignment.transform_volume(earlier.volume.get_frame(0)), normalise
    )
    unit = "% of the median tissue" if normalise else unit
    parameters: dict[str, str | float | bool] = {
        "unit": unit,
        "less": get_scan(other, role).registered_hash,
        "alignment": alignment.hash,
    }
    return Scan(
        f"{CUSTOM_MAP_PREFIX}{later.title} change",
        Volume(change, later.grid, synthetic=later.stored.synthetic or earlier.stored.synthetic),
        notes=(f"The change in {later.title} since {other.name}{f', in {unit}' if unit else ''}.",),
        provenance=Provenance({role: visit.get_input_hashes()[role]}, parameters, get_library_versions()),
    )
