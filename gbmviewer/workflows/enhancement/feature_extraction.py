"""Extracting a visit's features, after any pending map computation, registration and tissue segmentation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import xxhash
from scipy import ndimage

from gbmviewer.analysis.enhancement.feature_definitions import Feature
from gbmviewer.analysis.enhancement.features import Anatomy, Features, sample_features
from gbmviewer.analysis.tissue import is_foreground
from gbmviewer.core.diagnostics import Diagnostic, raise_on_error
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.provenance import is_subtraction
from gbmviewer.core.roles import IMAGE_ROLES, get_image_role
from gbmviewer.core.visit import Visit
from gbmviewer.workflows.maps.visit import (
    MAP_KINDS,
    SHORT_ECHO,
    SOURCE_ROLES,
)
from gbmviewer.workflows.preprocessing import prepare_visit
from gbmviewer.workflows.registration.images import (
    get_reference_scan,
)
from gbmviewer.workflows.registration.policy import MIN_HEAD_ML
from gbmviewer.workflows.tissue import Tissue, compute_pure_tissue_values, find_brain, find_tissue

ANATOMY_ROLES = tuple(role for role, info in IMAGE_ROLES.items() if info.kind == "anatomy")
NO_BRAIN = Diagnostic(
    "no_brain_mask",
    "warning",
    "No brain mask could be computed, so all foreground voxels were used. Add a brain mask.",
)


def get_source_roles(features: Sequence[Feature]) -> list[str]:
    """Return the roles of the images that `features` may depend on."""
    roles = [role for feature in features for role in feature.maps]
    kinds = [kind for kind in MAP_KINDS if any(get_image_role(role).kind == kind for role in roles)]
    related = [role for role, info in IMAGE_ROLES.items() if info.kind in kinds]
    raw_roles = [SOURCE_ROLES[kind] for kind in kinds]
    if "perfusion" in kinds:
        raw_roles.append(SHORT_ECHO)
    return list(dict.fromkeys([*ANATOMY_ROLES, *roles, *related, *raw_roles]))


def compute_fingerprint(visit: Visit) -> str:
    """Return a hash that identifies a training patient's images under any ID."""
    return xxhash.xxh3_64_hexdigest(get_reference_scan(visit).stored.hash.encode())


def extract_visit_features(
    visit: Visit, features: Sequence[Feature], header_only: bool = False, progress: Progress = ignore_progress
) -> tuple[Visit, Features, list[Diagnostic]]:
    """Return the visit with its images registered, its features, and their diagnostics. Nothing is stored."""
    roles = list(dict.fromkeys(role for feature in features for role in feature.maps))
    if subtraction_titles := [
        scan.title for scan in visit.scans if scan.role in roles and is_subtraction(scan.provenance)
    ]:
        raise InputError(f"{subtraction_titles[0]} was made from another visit, so it cannot be a feature.")
    prepared = prepare_visit(visit, roles, header_only=header_only, progress=scale_progress(progress, 0, 0.6))
    raise_on_error(prepared.diagnostics)
    # The reference of the brain outline and of the fingerprint must not depend on unrelated maps.
    scans = tuple(scan for scan in prepared.visit.scans if scan.role in get_source_roles(features))
    visit, diagnostics = replace(prepared.visit, scans=scans), list(prepared.diagnostics)
    if missing_roles := [role for role in roles if not visit.scan(role)]:
        raise InputError(
            f"the visit {visit.name} has no {missing_roles[0]} map. Add one, or train without it."
        )
    step = scale_progress(progress, 0.6, 1)
    anatomy = _create_anatomy(visit, diagnostics, lambda _, message: step(0, message))
    return visit, sample_features(visit, features, anatomy, step), diagnostics


def _create_anatomy(visit: Visit, diagnostics: list[Diagnostic], progress: Progress) -> Anatomy:
    reference = get_reference_scan(visit)
    covers_head = reference.role in ANATOMY_ROLES and reference.grid.size_mm.prod() / 1000 >= MIN_HEAD_ML

    @cache
    def try_find_tissue() -> Tissue | InputError:
        if not covers_head:
            return InputError("The visit has no anatomical image of a head.")
        try:
            return find_tissue(visit, progress)
        except InputError as error:
            return error

    def get_tissue() -> Tissue:
        if isinstance(result := try_find_tissue(), InputError):
            raise InputError(
                f"normal white matter could not be segmented. {str(result)[0].upper()}{str(result)[1:]}"
            )
        return result

    @cache
    def get_brain_mask() -> Mask | None:
        if stored_mask := visit.mask("brain"):
            return stored_mask
        with suppress(InputError):
            if covers_head:
                result = try_find_tissue()
                brain_mask = result.brain if isinstance(result, Tissue) else find_brain(visit, progress).mask
                if brain_mask.volume_ml >= MIN_HEAD_ML:
                    return brain_mask
        if visit.mask("region") is None:
            diagnostics.append(NO_BRAIN)
        if reference.role not in (*ANATOMY_ROLES, "adc"):
            return None
        volume = reference.volume.get_frame(0)
        return Mask.of(volume.grid, ndimage.binary_fill_holes(is_foreground(volume.data, volume)))

    return Anatomy(
        get_brain_mask,
        lambda: visit.mask("nawm") or get_tissue().white_matter,
        lambda role: compute_pure_tissue_values(visit, role, get_tissue()),
    )
