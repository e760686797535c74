"""Measuring and comparing mask files, and measuring images inside them."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from gbmviewer.analysis.measuring.agreement import Agreement, compare_masks
from gbmviewer.analysis.measuring.statistics import statistics_inside
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.roles import get_image_role
from gbmviewer.core.visit import Scan
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.images import is_image_file
from gbmviewer.io.plausibility import check_mask_header
from gbmviewer.workflows.lesions import measure_lesions
from gbmviewer.workflows.preprocessing import register_to_reference
from gbmviewer.workflows.reading import get_scan_notes, read_image, read_named_image, read_roi_for_images
from gbmviewer.workflows.registration.policy import is_registration_target
from gbmviewer.workflows.response.adc import measure_adc_in_mask


def measure_mask_file(
    mask_path: Path,
    label: int | None = None,
    reference_path: Path | None = None,
    image_path: Path | None = None,
    adc_path: Path | None = None,
    header_only: bool = False,
    progress: Progress = ignore_progress,
) -> tuple[dict[str, object], list[str]]:
    """Return the metrics of `roi measure`, and notes.

    The image and the ADC are registered to the image that the mask was drawn on. That is the reference, or
    else the first of the two that shows anatomy on the mask's lattice. The metrics' `diagnostics` list
    every position that could not be verified.
    """
    reference = read_image(reference_path) if reference_path else None
    # A DICOM mask must share the frame of reference of each DICOM image.
    for images in [[path] for path in (reference_path, image_path, adc_path) if path] or [[]]:
        roi, notes = read_roi_for_images(
            mask_path, label, reference.stored.grid if reference else None, images
        )
    mask, metrics, diagnostics = roi.mask, _measure_size(roi.mask), list[Diagnostic]()
    image, adc = image_path and read_named_image(image_path), adc_path and read_image(adc_path, "adc")
    if mask and reference is None and is_image_file(mask_path):
        with report_read_errors(mask_path):
            grids = [scan.grid for scan in (image, adc) if scan and scan.grid.overlaps(mask.grid)]
            check_mask_header(mask.grid, grids)
    for scan, path in ((image, image_path), (adc, adc_path)):
        if scan and path:
            notes += [f"{path}: {note}" for note in get_scan_notes(scan)]
            _check_measurable(scan, path, mask, mask_path)
            if (
                reference is None
                and is_registration_target(scan.role)
                and scan.grid.shares_lattice(mask.grid)
            ):
                reference = scan

    def register(scan: Scan, path: Path) -> tuple[Scan, tuple[Diagnostic, ...]]:
        if header_only or get_image_role(scan.role).kind == "spectroscopy":
            return scan, ()
        is_on_lattice = scan.grid.shares_lattice(mask.grid)
        if reference is None or reference is scan:
            return scan, (_describe_unverified(scan, is_on_lattice),)
        if is_on_lattice and not reference.grid.shares_lattice(mask.grid):
            return scan, ()  # the mask was drawn on this image
        return register_to_reference(reference, scan, path, progress)

    if image and image_path:
        image, image_diagnostics = register(image, image_path)
        diagnostics += image_diagnostics
        notes += [f"{image_path}: {message}" for message in _get_warnings(image_diagnostics)]
        metrics["image"] = asdict(statistics_inside(image.volume, mask))
    if adc and adc_path:
        adc, adc_diagnostics = register(adc, adc_path)
        try:
            tumour = measure_adc_in_mask(adc, mask, adc_diagnostics)
        except InputError as error:
            raise InputError(f"{mask_path} on {adc_path}: {error}") from error
        diagnostics += tumour.diagnostics
        flags = _get_warnings(tumour.diagnostics)
        notes += [f"{mask_path}: {flag}" for flag in flags]
        metrics |= {"adc": tumour.histogram.features, "adc_voxels": tumour.histogram.voxel_count}
        metrics |= {"adc_coverage": tumour.coverage, "adc_flags": flags}
    if image or adc:
        metrics["diagnostics"] = [asdict(diagnostic) for diagnostic in diagnostics]
    return metrics, notes


def compare_mask_files(
    first_path: Path,
    second_path: Path,
    label: int | None = None,
    second_label: int | None = None,
    reference_path: Path | None = None,
) -> tuple[Agreement, list[str]]:
    """Return the agreement of two masks, and notes. `second_label` defaults to `label`."""
    grid, images = (
        (read_image(reference_path).stored.grid, [reference_path]) if reference_path else (None, [])
    )
    first, first_notes = read_roi_for_images(first_path, label, grid, images)
    second, second_notes = read_roi_for_images(
        second_path, label if second_label is None else second_label, grid, images
    )
    return compare_masks(first.mask, second.mask), first_notes + second_notes


def _check_measurable(scan: Scan, path: Path, mask: Mask, mask_path: Path) -> None:
    if scan.stored.frame_count > 1:
        raise InputError(f"{path}: the image has {scan.stored.frame_count} frames. Give a 3D image.")
    if not scan.grid.overlaps(mask.grid):
        raise InputError(
            f"{path}: the image lies wholly outside {mask_path.name}. Choose an image of the same visit."
        )


def _describe_unverified(scan: Scan, is_on_lattice: bool) -> Diagnostic:
    """Return the diagnostic of an image that has no other image to be registered to."""
    if is_on_lattice:
        message = f"The mask is assumed to be drawn on the {scan.title}. If not, give --reference IMAGE."
        return Diagnostic("registration_unverified", "info", message, scan.role)
    message = (
        f"The {scan.title} keeps its header position, so head motion may misplace the mask. "
        "Give --reference IMAGE."
    )
    return Diagnostic("registration_unverified", "warning", message, scan.role)


def _get_warnings(diagnostics: Iterable[Diagnostic]) -> list[str]:
    return [diagnostic.message for diagnostic in diagnostics if diagnostic.severity != "info"]


def _measure_size(mask: Mask) -> dict[str, object]:
    lesions = [
        {
            "volume_ml": lesion.mask.volume_ml,
            "longest_mm": lesion.diameters.longest_mm,
            "perpendicular_mm": lesion.diameters.perpendicular_mm,
        }
        for lesion in measure_lesions(mask)
    ]
    no_lesion = {"longest_mm": 0.0, "perpendicular_mm": 0.0}
    longest = max(lesions, key=lambda lesion: lesion["longest_mm"], default=no_lesion)
    return {"volume_ml": mask.volume_ml, **{name: longest[name] for name in no_lesion}, "lesions": lesions}
