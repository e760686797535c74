"""The one way for an analysis to get a visit's inputs: reviewed ROIs, and registered, current images."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from gbmviewer.core.alignment import IDENTITY_ALIGNMENT
from gbmviewer.core.diagnostics import Diagnostic, raise_on_error
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress, split_progress
from gbmviewer.core.provenance import Mapped, compute_registered_hash, is_stale
from gbmviewer.core.roles import CUSTOM_MAP_PREFIX, IMAGE_ROLES, MASK_ROLES, UNNAMED_ROLE
from gbmviewer.core.visit import Reader, Roi, Scan, Visit
from gbmviewer.io.manifest import VisitRecord
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.maps.visit import (
    MAP_KINDS,
    SOURCE_ROLES,
    compute_maps,
    compute_pending_maps,
    get_map_kind,
    map_status,
    with_maps,
)
from gbmviewer.workflows.registration.images import (
    get_reference_scan,
    get_scan,
    is_on_own_voxels,
    with_alignments,
)
from gbmviewer.workflows.registration.policy import (
    describe_alignment,
    find_pending_alignments,
    get_registration_diagnostic,
    is_registration_target,
    plan_registration,
    register_scan,
)

MAPS_FROM_SPECTRA = Diagnostic(
    "maps_from_spectra",
    "warning",
    "The imported metabolite maps are incomplete, so all were computed from the raw spectra.",
)


@dataclass(frozen=True)
class PreparedVisit:
    """A visit without unreviewed ROIs, whose requested images are registered and current."""

    visit: Visit
    diagnostics: tuple[Diagnostic, ...]

    def get_scan(self, role: str, mask: Mask | None = None, mapped: Mapped | None = None) -> Scan:
        """Return a requested image, or raise `InputError` if its values inside `mask` would be wrong."""
        raise_on_error(self.get_diagnostics(role, mask, mapped))
        return get_scan(self.visit, role)

    def get_mask(self, role: str) -> Mask:
        """Return all ROIs of `role` as one mask, or raise `InputError` with the reason that there is none."""
        if (mask := self.visit.mask(role)) is not None:
            return mask
        for diagnostic in self.get_diagnostics(role):
            raise InputError(diagnostic.message)
        raise InputError(
            f"The visit {self.visit.name} has no {MASK_ROLES[role].lower()} contour. Draw it first."
        )

    def get_diagnostics(
        self, role: str, mask: Mask | None = None, mapped: Mapped | None = None
    ) -> tuple[Diagnostic, ...]:
        """Return those of one role. Registration does not matter to a `mask` on the image's own voxels."""
        scan = self.visit.scan(role)
        is_native = scan is not None and mask is not None and is_on_own_voxels(self.visit, scan, mask, mapped)
        return tuple(
            diagnostic
            for diagnostic in self.diagnostics
            if diagnostic.role == role and not (is_native and diagnostic.code.startswith("registration_"))
        )


def prepare_visit(
    visit: Visit,
    roles: Collection[str] | None = None,
    *,
    header_only: bool = False,
    update_maps: bool = True,
    progress: Progress = ignore_progress,
) -> PreparedVisit:
    """Drop unreviewed ROIs, compute missing or stale maps, and register images. Nothing is stored.

    It is quick when nothing is pending, and gives the same result whether or not that was stored before.

    Parameters
    ----------
    visit : Visit
        A whole visit, or the part that `load_inputs` gives.
    roles : collection of str, optional
        The images that are needed; by default all that the visit has. The others are left as they are.
    header_only : bool
        Take images that have no registration as registered.
    update_maps : bool
        If False, a stale map gets an error diagnostic and is not computed again.
    progress : callable

    Returns
    -------
    PreparedVisit
        Its `get_scan(role)` raises `InputError` for an image that is missing, stale or misregistered.
    """
    roles = [scan.role for scan in visit.scans] if roles is None else list(roles)
    visit, diagnostics = drop_unreviewed_rois(visit)
    if update_maps:
        visit = _update_maps(visit, roles, diagnostics, scale_progress(progress, 0, 0.4))
    scans = [scan for scan in visit.scans if scan.role in roles]
    # A result is stale if registration moves one of its inputs, whether or not that is stored yet.
    required_roles = {*roles, *(role for scan in scans if scan.provenance for role in scan.provenance.inputs)}
    # An ROI moves with the image that it was drawn on.
    required_roles.update(
        scan.role
        for scan in visit.scans
        for roi in visit.rois
        if is_on_own_voxels(visit, scan, roi.mask, roi.mapped)
    )
    if header_only:
        visit = _keep_header_positions(visit)
    elif alignments := find_pending_alignments(
        visit, required_roles, progress=scale_progress(progress, 0.4, 1)
    ):
        visit = with_alignments(visit, alignments)
    stale_roles = get_stale_roles(visit) if scans else set()
    for scan in scans:
        if scan.role in stale_roles:
            message = f"The {scan.title} is stale: an input has changed or is missing. Compute it again."
            diagnostics.append(Diagnostic("stale_map", "error", message, scan.role))
        if diagnostic := get_registration_diagnostic(visit, scan.role):
            diagnostics.append(diagnostic)
    return PreparedVisit(visit, tuple(diagnostics))


def load_inputs(
    patient: Patient,
    name: str,
    roles: Collection[str | None],
    reader: Reader = "first",
    progress: Progress = ignore_progress,
) -> Visit:
    """Read the images and ROIs of `roles` from a stored visit, and what `prepare_visit` needs besides."""
    record, required_roles = patient.get_visit(name), set(roles)
    for image in record.images:
        if image.role in roles and image.provenance:
            required_roles.update(image.provenance.inputs)
        elif image.role in roles and image.role.startswith(CUSTOM_MAP_PREFIX):
            # Which image it moves with shows only in their grids.
            required_roles.update(other.role for other in record.images)
    # A map is computed from its raw series, registered through it, and stale together with its siblings.
    kinds = {get_map_kind(role) for role in required_roles if role and not _is_final(record, role)} - {None}
    required_roles.update(role for role in IMAGE_ROLES if get_map_kind(role) in kinds)
    if record.images:
        required_roles.add(record.get_reference_role())
    if any(roi.mapped and roi.mapped.image in required_roles for roi in record.rois):
        required_roles.add(None)
    visit = patient.load(name, required_roles, reader, progress)
    if all(any(roi.mask.grid.matches(scan.grid) for scan in visit.scans) for roi in visit.rois):
        return visit
    # An ROI may have been drawn on an image that was not read, and moves with it.
    required_roles.update(image.role for image in record.images)
    return patient.load(name, required_roles, reader, known=[scan.stored for scan in visit.scans])


def register_to_reference(
    reference: Scan, scan: Scan, path: Path, progress: Progress = ignore_progress, header_only: bool = False
) -> tuple[Scan, tuple[Diagnostic, ...]]:
    """Register an image that was read from `path` to another file's image, as within a visit.

    With `header_only`, the two are taken as registered.

    Returns
    -------
    scan : Scan
        Its `volume` keeps its own voxels, in the space of `reference.volume`. One in place is unchanged.
    diagnostics : tuple of Diagnostic
        A warning if the position cannot be verified.

    Raises
    ------
    InputError
        If the two do not overlap, or the registration fails.
    """
    if not reference.grid.overlaps(scan.grid):
        raise InputError(
            f"{path}: the image does not overlap the reference. Check that both are of one visit."
        )
    if header_only:
        return replace(
            scan,
            alignment=replace(
                IDENTITY_ALIGNMENT, status="rejected", reference_hash=reference.registered_hash
            ),
        ), ()
    # The caller has chosen the reference, whatever its name says and however the two roles rank.
    reference = reference if is_registration_target(reference.role) else replace(reference, role=UNNAMED_ROLE)
    scan = replace(scan, alignment=register_scan(reference, scan, progress=progress))
    assert scan.alignment
    if scan.alignment.status == "failed":
        raise InputError(f"{path}: registration to the reference image failed: {scan.alignment.problem}")
    diagnostic = describe_alignment(scan)
    return scan, (diagnostic,) if diagnostic else ()


def drop_unreviewed_rois(visit: Visit) -> tuple[Visit, list[Diagnostic]]:
    """Return `visit` without the network's unreviewed drafts, and a diagnostic for each."""
    diagnostics = [describe_unreviewed(roi, visit) for roi in visit.rois if roi.is_unreviewed]
    return replace(visit, rois=tuple(roi for roi in visit.rois if not roi.is_unreviewed)), diagnostics


def describe_unreviewed(roi: Roi, visit: Visit) -> Diagnostic:
    message = (
        f"{roi.name} at the visit {visit.name} is an automatic draft, and is not used. Mark it reviewed."
    )
    return Diagnostic("unreviewed_roi", "warning", message, roi.role or "")


def get_stale_roles(visit: Visit) -> set[str]:
    """Return the computed images of which an input, or a setting of the raw series, has changed."""
    computed = [scan for scan in visit.scans if scan.provenance]
    hashes = visit.get_input_hashes() if computed else {}
    kinds = {kind for scan in computed if (kind := get_map_kind(scan.role))}
    stale_kinds = {kind for kind in kinds if map_status(visit, kind).state == "stale"}
    return {
        scan.role
        for scan in computed
        if is_stale(scan.provenance, hashes) or get_map_kind(scan.role) in stale_kinds
    }


def _is_final(record: VisitRecord, role: str) -> bool:
    """Return whether `role` is an imported image with a current registration, which needs no other image."""
    image = record.get_image(role)
    if image is None or image.provenance or image.alignment is None:
        return False
    return any(
        image.alignment.reference_hash == compute_registered_hash(other.role, other.hash, other.alignment)
        for other in record.images
        if other.role == record.get_reference_role()
    )


def _update_maps(
    visit: Visit, roles: Collection[str], diagnostics: list[Diagnostic], progress: Progress
) -> Visit:
    for kind, step in split_progress(MAP_KINDS, progress):
        requested_roles = [role for role in roles if get_map_kind(role) == kind]
        if not requested_roles:
            continue
        status = map_status(visit, kind)
        pending_roles = {role for role in status.roles if status.state == "stale" or not visit.scan(role)}
        is_incomplete = any(not visit.scan(role) and role not in pending_roles for role in requested_roles)
        try:
            # Imported heights are never mixed with computed ones, whose scale is another.
            if kind == "spectroscopy" and is_incomplete and visit.scan(SOURCE_ROLES[kind]):
                visit = with_maps(visit, compute_maps(visit, kind, step, replace_imported=True))
                diagnostics.append(MAPS_FROM_SPECTRA)
            elif pending_roles.intersection(requested_roles):
                visit = with_maps(visit, compute_pending_maps(visit, kind, step))
        except InputError as error:
            failed_roles = [role for role in requested_roles if role in pending_roles or not visit.scan(role)]
            diagnostics += [Diagnostic("map_failed", "error", str(error), role) for role in failed_roles]
    return visit


def _keep_header_positions(visit: Visit) -> Visit:
    """Mark unregistered images as rejected, so that no later step registers them either."""
    tasks = plan_registration(visit)
    if not tasks:
        return visit
    reference = get_reference_scan(visit)
    alignments = {
        scan.role: replace(
            task.shared or scan.alignment or replace(IDENTITY_ALIGNMENT, status="rejected"),
            reference_hash=reference.registered_hash,
        )
        for task in tasks
        for scan in task.scans
    }
    return with_alignments(visit, alignments)
