"""Contouring from lines, or with none, on loose images and on a visit."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.methods import LineSegmenter, Method
from gbmviewer.analysis.segmentation.network import load_network
from gbmviewer.analysis.segmentation.proposal import Line, SegmentationResult
from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.roles import COMPARTMENT_LABELS, TISSUE_ROLES, get_image_role
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import AutoContourRecord, Roi, Scan, Visit, create_roi
from gbmviewer.core.volume import Volume

if TYPE_CHECKING:
    from gbmviewer.analysis.segmentation.compartments import Compartments

COMPANION_ROLES = ("flair", "t1")


def segment_tumour(
    image: Volume,
    lines: Sequence[Line],
    *,
    exclusions: Sequence[Line] = (),
    flair: Volume | None = None,
    precontrast: Volume | None = None,
    method: Method = "auto",
    threshold: float | None = None,
    progress: Progress = ignore_progress,
) -> SegmentationResult:
    """Contour the enhancing tumour of the lesions that lines indicate.

    Parameters
    ----------
    image : Volume
        A 3D contrast-enhanced T1, on any grid and intensity scale.
    lines : sequence of Line
        Each runs from inside a lesion, across its bright edge, to outside it. Each can only add voxels.
    exclusions : sequence of Line
        Each lies on tissue that is not tumour, and may be a single point. They win over `lines`.
    flair, precontrast : Volume, optional
        The visit's FLAIR, and its T1 before contrast, on any grid. `auto` registers them to `image`, and
        leaves out what is already bright in `precontrast`.
    method : {"auto", "otsu"}
        The network, or region growing above the line's Otsu threshold.
    threshold : float, optional
        An intensity of `image` that replaces the method's own threshold.
    progress : callable

    Returns
    -------
    SegmentationResult
        `mask` on the grid of `image`, the `threshold` used, and `warnings`.

    Raises
    ------
    InputError
        If a line is too short, has no contrast or leaves the image, or the result is empty.
    """
    companions = (flair, precontrast) if method == "auto" else (None, None)
    inputs = _register_inputs(image, *companions, threshold, scale_progress(progress, 0, 0.4))
    return _segment_lines(inputs, lines, exclusions, method, threshold, scale_progress(progress, 0.4, 1))


def segment_compartments(
    image: Volume,
    lines: Sequence[Line] = (),
    *,
    exclusions: Sequence[Line] = (),
    flair: Volume | None = None,
    precontrast: Volume | None = None,
    threshold: float | None = None,
    progress: Progress = ignore_progress,
) -> "Compartments":
    """Contour enhancing tumour, necrosis, resection cavity and, with `flair`, oedema.

    Parameters
    ----------
    image : Volume
        A 3D contrast-enhanced T1, on any grid and intensity scale.
    lines : sequence of Line
        If any are given, only the lesions that they indicate are contoured.
    exclusions, flair, precontrast, threshold, progress
        As for `segment_tumour`.

    Returns
    -------
    Compartments
        `masks` by role on the grid of `image`, all empty for a brain without enhancement or a cavity;
        `uncertainty` from 0 to 1; `model_version`; `warnings`.
    """
    from gbmviewer.analysis.segmentation.compartments import find_compartments

    load_network()
    inputs = _register_inputs(image, flair, precontrast, threshold, scale_progress(progress, 0, 0.3))
    if lines:
        tumour = _segment_lines(
            inputs, lines, exclusions, "auto", threshold, scale_progress(progress, 0.3, 0.5)
        )
        result = find_compartments(inputs, scale_progress(progress, 0.5, 1), lines, exclusions, tumour.mask)
        return replace(result, warnings=tumour.warnings, threshold=tumour.threshold)
    result = find_compartments(inputs, scale_progress(progress, 0.3, 1), exclusions=exclusions)
    if threshold is None:
        return result
    enhancing = result.masks["enhancing"]
    enhancing &= Mask.of(image.grid, inputs.image.data[enhancing.box] > threshold, enhancing.box)
    return replace(result, masks={**result.masks, "enhancing": enhancing}, threshold=threshold)


def _check_frame_count(volume: Volume, role: str) -> None:
    if volume.frame_count > 1:
        raise InputError(
            f"The {get_image_role(role).title} has {volume.frame_count} frames. Contouring needs a 3D image."
        )


def _register_inputs(
    image: Volume,
    flair: Volume | None,
    precontrast: Volume | None,
    threshold: float | None,
    progress: Progress,
) -> NetworkInputs:
    _check_frame_count(image, "t1ce")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"threshold must be a finite intensity; got {threshold}.")
    volumes, warnings = {}, list[str]()
    for index, (role, volume) in enumerate(zip(COMPANION_ROLES, (flair, precontrast), strict=True)):
        if volume is not None:
            from gbmviewer.workflows.preprocessing import register_to_reference

            _check_frame_count(volume, role)
            name, step = (
                Path(get_image_role(role).title),
                scale_progress(progress, index / 2, (index + 1) / 2),
            )
            scan, diagnostics = register_to_reference(Scan("t1ce", image), Scan(role, volume), name, step)
            volumes[role] = scan.volume.get_frame(0)
            warnings += get_messages(diagnostics)
    return NetworkInputs(image.get_frame(0), volumes.get("flair"), volumes.get("t1"), tuple(warnings))


def _segment_lines(
    inputs: NetworkInputs,
    lines: Sequence[Line],
    exclusions: Sequence[Line],
    method: Method,
    threshold: float | None,
    progress: Progress,
) -> SegmentationResult:
    proposal = LineSegmenter(inputs).propose(lines, exclusions, method, progress)
    result = proposal.apply_threshold(proposal.threshold if threshold is None else threshold)
    if not result.mask:
        remedy = "Lower the threshold, or remove an exclusion." if exclusions else "Lower the threshold."
        raise InputError(f"Nothing on the line is brighter than {result.threshold:g}. {remedy}")
    return result


def prepare_network_inputs(visit: Visit, progress: Progress = ignore_progress) -> NetworkInputs:
    """Return a visit's T1CE with its registered FLAIR and T1. One that cannot be registered is omitted."""
    t1ce = visit.scan("t1ce")
    if t1ce is None:
        raise InputError(f"The visit {visit.name} has no T1CE image.")
    _check_frame_count(t1ce.stored, "t1ce")
    volumes, warnings = {}, list[str]()
    if roles := [role for role in COMPANION_ROLES if visit.scan(role)]:
        from gbmviewer.workflows.preprocessing import prepare_visit

        prepared = prepare_visit(visit, roles, progress=progress)
        for role in roles:
            try:
                volume = prepared.get_scan(role).volume
                _check_frame_count(volume, role)
            except InputError as error:
                warnings.append(f"The {get_image_role(role).title} was not used. {error}")
            else:
                volumes[role] = volume.get_frame(0)
                warnings += get_messages(prepared.get_diagnostics(role))
    return NetworkInputs(t1ce.volume.get_frame(0), volumes.get("flair"), volumes.get("t1"), tuple(warnings))


def create_draft_rois(compartments: "Compartments", existing_rois: Sequence[Roi] = ()) -> list[Roi]:
    """Return one draft for each compartment, with nothing that `existing_rois` already cover.

    A lesion that already has a contour of a role gets no draft of that role. If there is no enhancing ROI at
    all, an empty one stands for "no tumour" until it is reviewed.
    """
    from gbmviewer.analysis.segmentation.lesions import remove_touched_components

    record = AutoContourRecord(compartments.model_version, compartments.uncertainty)
    drafts: list[Roi] = []
    for role, number in COMPARTMENT_LABELS.items():
        if (mask := compartments.masks.get(role)) is None:
            continue
        for roi in existing_rois:
            if roi.role == role:
                mask = remove_touched_components(mask, resample_mask(roi.mask, mask.grid))
            elif roi.role in TISSUE_ROLES:
                mask -= resample_mask(roi.mask, mask.grid)
        if mask or (role == "enhancing" and not any(roi.role == role for roi in existing_rois)):
            draft = create_roi(mask, [*existing_rois, *drafts], role=role, number=number)
            drafts.append(replace(draft, auto_contour=record, filled=role != "edema"))
    return drafts
