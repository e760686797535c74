"""The one rule for whether an image is registered, verified as registered, or left to the user."""

import threading
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from gbmviewer.core.alignment import IDENTITY_ALIGNMENT, Alignment, transform_points
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress, split_progress
from gbmviewer.core.roles import UNNAMED_ROLE, get_image_role
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.workflows.registration.images import (
    get_acquisition,
    get_alignment_state,
    get_anatomical_frame,
    get_family,
    get_movable_acquisition,
    get_reference_scan,
    get_scan,
)

MIN_HEAD_ML = 200.0

_ECHO_PLANAR = ("diffusion", "perfusion")
# dcm2niix keeps a slice's rows and columns as the first two voxel axes.
_PHASE_AXES = {"ROW": 0, "COL": 1, "COLUMN": 1}
# Public scans that their publishers registered score 0.97 or more as they are, and about 0.5 if 2 mm off.
_IN_PLACE_QUALITY = 0.97
# On those scans a search still finds up to 0.4 mm of motion.
_MIN_CORRECTION_MM = 1.0
_MAX_SPACING_MM = 7.0
_CACHE_SIZE = 256

_cache: OrderedDict[tuple[object, ...], Alignment] = OrderedDict()
_cache_lock = threading.Lock()


@dataclass(frozen=True)
class RegistrationTask:
    """Images that move together, of which some have a missing or stale registration."""

    scans: tuple[Scan, ...]
    shared: Alignment | None = None
    """The current registration of one of them, which the others take without a search."""
    blocker: str | None = None
    """The reason that they must not be registered automatically."""


def is_registration_target(role: str) -> bool:
    """Return whether other images, or other visits, can be registered to an image of this role."""
    return get_image_role(role).kind == "anatomy" or role in ("dwi", "dsc", "adc", UNNAMED_ROLE)


def get_phase_axis(scan: Scan) -> int | None:
    """Return the voxel axis along which an EPI image is distorted, if its header states it."""
    return _PHASE_AXES.get(scan.tags.get("InPlanePhaseEncodingDirection", ""))


def is_in_place(grid: Grid, alignment: Alignment) -> bool:
    """Return whether `alignment` moves the central half of `grid` by under half a voxel, or under 1 mm."""
    points_mm = (grid.corners_mm + grid.centre_mm) / 2
    shift_mm = np.linalg.norm(transform_points(points_mm, alignment.rigid) - points_mm, axis=1).max()
    return alignment.warp is None and bool(shift_mm < max(grid.spacing_mm.min() / 2, _MIN_CORRECTION_MM))


def plan_registration(visit: Visit, roles: Collection[str] | None = None) -> list[RegistrationTask]:
    """Return what is pending for the images of `roles`, by default all. No voxel is compared.

    Anatomy, diffusion and perfusion are registered. MRSI and the user's own maps keep their header position,
    unless they move with an image that is registered.
    """
    tasks = {}
    for scan in visit.scans:
        if (roles is None or scan.role in roles) and _is_pending(visit, scan):
            group = get_acquisition(visit, scan.role)
            shared = next((other.alignment for other in group if not _is_pending(visit, other)), None)
            if shared or get_family(group[0].role) in ("anatomy", *_ECHO_PLANAR):
                tasks[group[0].role] = RegistrationTask(tuple(group), shared, _get_blocker(visit, group))
    return list(tasks.values())


def get_pending_roles(visit: Visit, roles: Collection[str] | None = None) -> set[str]:
    """Return the roles that `find_pending_alignments` would register."""
    tasks = plan_registration(visit, roles)
    return {
        scan.role for task in tasks if not task.blocker for scan in task.scans if _is_pending(visit, scan)
    }


def find_pending_alignments(
    visit: Visit,
    roles: Collection[str] | None = None,
    undistort: bool = True,
    progress: Progress = ignore_progress,
) -> dict[str, Alignment]:
    """Execute `plan_registration`, and return the registrations by role. Blocked images get none."""
    tasks = [task for task in plan_registration(visit, roles) if not task.blocker]
    return _run_tasks(visit, tasks, undistort, progress)


def find_alignments(
    visit: Visit,
    roles: Collection[str] | None = None,
    undistort: bool = True,
    progress: Progress = ignore_progress,
) -> dict[str, Alignment]:
    """Register images to the visit's reference image.

    Parameters
    ----------
    visit : Visit
    roles : collection of str, optional
        Images to register afresh. By default, those whose registration is missing or stale.
    undistort : bool
        Also correct the distortion of echo-planar images.
    progress : callable

    Returns
    -------
    dict of str to Alignment
        By role, for `with_alignments`. The status is "proposed" or "failed"; or, for an image that was
        supplied as registered and is left where it is, "verified" or "unverified".
    """
    if roles is None:
        return find_pending_alignments(visit, None, undistort, progress)
    groups = dict.fromkeys(tuple(get_movable_acquisition(visit, role)) for role in roles)
    return _run_tasks(visit, [RegistrationTask(group) for group in groups], undistort, progress)


def get_registration_diagnostic(visit: Visit, role: str) -> Diagnostic | None:
    """Return what is wrong or unknown about an image's position, once pending registrations have run."""
    scan = get_scan(visit, role)
    for task in plan_registration(visit, [role]):
        if task.blocker:
            message = f"The {scan.title} was not registered, since {task.blocker}. Register it in the window."
            return Diagnostic("registration_blocked", "error", message, role)
    return describe_alignment(scan)


def describe_alignment(scan: Scan) -> Diagnostic | None:
    """Return the diagnostic of a registration that failed or could not be verified."""
    alignment, role = scan.alignment, scan.role
    if alignment and alignment.status == "failed":
        message = (
            f"The {scan.title} could not be registered: {alignment.problem} "
            "Nudge it by hand, or reject the registration to use the header position."
        )
        return Diagnostic("registration_failed", "error", message, role)
    if alignment and alignment.status == "unverified":
        message = f"The {scan.title} keeps its header position, which is unverified: {alignment.problem}"
        return Diagnostic("registration_unverified", "warning", message, role)
    return None


def register_scan(
    reference: Scan, scan: Scan, undistort: bool = True, progress: Progress = ignore_progress
) -> Alignment:
    """Return the registration of `scan` to `reference`. It is deterministic, so recent results are cached."""
    images = ((image.role, image.stored.hash, image.diffusion) for image in (reference, scan))
    key = (*images, reference.registered_hash, get_phase_axis(scan), undistort)
    with _cache_lock:
        alignment = _cache.get(key)
    if alignment is None:
        alignment = _register(reference, scan, undistort, progress)
        alignment = replace(alignment, reference=reference.role, reference_hash=reference.registered_hash)
        with _cache_lock:
            _cache[key] = alignment
            if len(_cache) > _CACHE_SIZE:
                _cache.popitem(last=False)
    return alignment


def _is_pending(visit: Visit, scan: Scan) -> bool:
    return get_alignment_state(visit, scan.role) in ("header", "stale")


def _get_blocker(visit: Visit, group: list[Scan]) -> str | None:
    mapped_roles = {roi.mapped.image for roi in visit.rois if roi.mapped}
    for scan in group:
        if not _is_pending(visit, scan):
            continue
        if scan.alignment and scan.alignment.is_manual:
            return "the reference image changed after the registration was reviewed"
        # On the reference's lattice an image moves only if it is off, and then the mapped ROI is wrong too.
        if scan.role in mapped_roles and not get_reference_scan(visit).grid.shares_lattice(scan.stored.grid):
            return "that would make the ROI mapped onto it stale"
    return None


def _run_tasks(
    visit: Visit, tasks: list[RegistrationTask], undistort: bool, progress: Progress
) -> dict[str, Alignment]:
    alignments: dict[str, Alignment] = {}
    for task, step in split_progress(tasks, progress):
        alignment = task.shared or register_scan(get_reference_scan(visit), task.scans[0], undistort, step)
        alignments |= {
            scan.role: alignment for scan in task.scans if not task.shared or _is_pending(visit, scan)
        }
    return alignments


def _register(reference: Scan, scan: Scan, undistort: bool, progress: Progress) -> Alignment:
    fixed, moving = get_anatomical_frame(reference, reference.volume), get_anatomical_frame(scan, scan.stored)
    names = f"the {reference.title}", f"the {scan.title}"
    overlaps = fixed.grid.overlaps(moving.grid)
    if overlaps and not is_registration_target(reference.role):
        return replace(IDENTITY_ALIGNMENT, status="unverified", problem="the visit has no anatomical image.")
    if overlaps and min(fixed.grid.size_mm.prod(), moving.grid.size_mm.prod()) / 1000 < MIN_HEAD_ML:
        return replace(
            IDENTITY_ALIGNMENT, status="unverified", problem="the field of view is smaller than a head."
        )
    if overlaps and np.median(moving.grid.spacing_mm) > _MAX_SPACING_MM:
        return replace(
            IDENTITY_ALIGNMENT, status="unverified", problem="the voxels are too coarse to show anatomy."
        )

    # An image on the reference's lattice was supplied as registered: it moves only if it is shown to be off.
    is_supplied = overlaps and fixed.grid.shares_lattice(moving.grid)
    phase_axis, header_quality = get_phase_axis(scan), 0.0
    deformable = undistort and get_family(scan.role) in _ECHO_PLANAR and phase_axis is not None
    try:
        if is_supplied:
            progress(0, f"{scan.title}: verifying")
            header_quality = _compute_header_quality(fixed, moving, names)
            if header_quality >= _IN_PLACE_QUALITY:
                return replace(IDENTITY_ALIGNMENT, status="verified", quality=header_quality)
        from gbmviewer.analysis.registration.pipeline import register_images  # SimpleITK is slow to import

        alignment = register_images(
            fixed,
            moving,
            deformable=deformable,
            phase_axis=phase_axis,
            names=names,
            progress=lambda fraction, message: progress(fraction, f"{scan.title}: {message.lower()}"),
        )
    except InputError as error:
        alignment = replace(IDENTITY_ALIGNMENT, status="failed", problem=str(error))
    if not is_supplied or alignment.is_mirrored:
        return alignment
    if not alignment.is_usable:
        from gbmviewer.workflows.atlas import contains_brain

        # Two brains that match in no position are another patient's, or have a flipped axis. An image
        # without anatomy proves nothing.
        step = scale_progress(progress, 1, 1)
        if contains_brain(moving, step) and contains_brain(fixed, step):
            return alignment
        return replace(IDENTITY_ALIGNMENT, status="unverified", problem=alignment.problem)
    if is_in_place(moving.grid, alignment) or header_quality >= alignment.quality:
        return replace(IDENTITY_ALIGNMENT, status="verified", quality=header_quality)
    return alignment


def _compute_header_quality(fixed: Volume, moving: Volume, names: tuple[str, str]) -> float:
    from gbmviewer.analysis.registration.preprocessing import preprocess_image
    from gbmviewer.analysis.registration.quality import compute_registration_quality

    return compute_registration_quality(
        preprocess_image(fixed, 2, names[0]), preprocess_image(moving, 2, names[1]), np.eye(4)
    )
