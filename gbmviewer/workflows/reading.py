"""Reading images and masks from files, and assigning their roles."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gbmviewer.core.adc import get_adc_unit_name
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.roles import (
    ADC_UNIT,
    MASK_ROLES,
    UNNAMED_ROLE,
    get_base_rank,
    split_name_words,
)
from gbmviewer.core.series_names import infer_image_role
from gbmviewer.core.visit import Roi, Scan
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.images import get_image_stem, is_image_file, read_scan
from gbmviewer.io.mrs_vendors import find_spectroscopy_files
from gbmviewer.io.plausibility import check_mask_header
from gbmviewer.io.rois.formats import RoiFile, read_rois

NEGATION_WORDS = {"non", "not", "no", "nonenhancing"}


def read_image(path: str | Path, role: str | None = None, progress: Progress = ignore_progress) -> Scan:
    """Read an image file or one DICOM series.

    Parameters
    ----------
    path : str or Path
        A NIfTI, MGZ, NRRD, MHA or spectroscopy file; or a file, directory or zip of one DICOM series.
    role : str, optional
        Such as "t1ce" or "adc". For "adc", the storage unit is inferred from the tissue.
    progress : callable, optional
        Called with a fraction from 0 to 1 and a message.

    Returns
    -------
    Scan
        `volume` is in RAS millimetres and in the role's unit, which is 10⁻⁶ mm²/s for "adc".

    Raises
    ------
    InputError
        If the file is unreadable, or its geometry is incomplete.
    """
    path = Path(path)
    scan = read_scan(path, progress, role)
    with report_read_errors(path):
        return scan.with_role(role) if role else scan


def assign_role_from_name(path: Path, scan: Scan) -> Scan:
    """Return `scan` with the role that the file name `path` states, if any."""
    if scan.stored.fids:
        return scan.with_role("mrsi")
    try:
        return scan.with_role(
            infer_image_role(get_image_stem(path)) or ("dwi" if scan.diffusion else UNNAMED_ROLE)
        )
    except InputError as error:
        return replace(scan, notes=(*scan.notes, f"The file name says ADC, but {error}"))


def read_named_image(path: Path) -> Scan:
    return assign_role_from_name(path, read_scan(path))


def read_figure_inputs(
    paths: Sequence[Path], roi: Path | None, label: int | None
) -> tuple[list[Scan], list[Roi]]:
    """Return the base image and its overlays, and the ROI `label` of the file `roi`, or all its ROIs."""
    scans = [read_named_image(path) for path in paths]
    grid = scans[0].stored.grid
    for path, scan in zip(paths, scans, strict=True):
        if not grid.overlaps(scan.stored.grid):
            raise InputError(
                f"{path}: the image lies wholly outside {paths[0].name}. Choose images of one visit."
            )
    if roi is None:
        return scans, []
    file = read_rois_for_images(roi, grid, paths[:1], [scan.stored.grid for scan in scans])
    with report_read_errors(roi):
        return scans, list(file.rois) if label is None else [select_label(file, label)]


def find_dicom_files(source: Path) -> list[Path]:
    """Return the files of the DICOM series at `source`; [] for other formats."""
    if source.is_file() and is_image_file(source):
        return []
    from gbmviewer.io.dicom.series import find_single_series
    from gbmviewer.io.dicom.stack import select_usable_files

    with report_read_errors(source):
        return (
            []
            if find_spectroscopy_files(source)
            else [file.path for file in select_usable_files(find_single_series(source))]
        )


def check_roi_file_header(path: Path, file: RoiFile, image_grids: Iterable[Grid]) -> None:
    """Raise InputError if `file`, read from `path`, is a label map that has lost its image's geometry."""
    if file.grid and is_image_file(path) and any(roi.mask for roi in file.rois):
        with report_read_errors(path):
            check_mask_header(file.grid, image_grids)


def read_rois_for_images(
    path: Path, grid: Grid | None, images: Sequence[Path], other_grids: Iterable[Grid] = ()
) -> RoiFile:
    """Read ROIs drawn on one of `images`, which has `grid` or one of `other_grids`.

    If all files are DICOM, their references are verified.
    """
    file = read_rois(path, grid)
    check_roi_file_header(path, file, chain([grid] if grid else [], other_grids))
    if images and not is_image_file(path) and all(series := list(map(find_dicom_files, images))):
        from gbmviewer.io.rois.contents import check_frame_of_reference

        with report_read_errors(path):
            check_frame_of_reference(path, series)
    return file


def read_roi_for_images(
    path: Path, label: int | None, grid: Grid | None, images: Sequence[Path]
) -> tuple[Roi, list[str]]:
    """Return one label of `read_rois_for_images`, and notes on how the file was interpreted."""
    roi_file = read_rois_for_images(path, grid, images)
    with report_read_errors(path):
        return select_label(roi_file, label), [f"{path}: {note}" for note in roi_file.notes]


def infer_mask_role(name: str) -> str | None:
    """Return the mask role that the file name `name` states, or None if it states none or several."""
    words = set(split_name_words(name.lower().replace("brainmask", "brain").replace("oedema", "edema")))
    roles = words & set(MASK_ROLES)
    roles -= {"brain"} if len(roles) > 1 or words & {"tumor", "tumour", "lesion"} else set()
    return roles.pop() if len(roles) == 1 and not words & NEGATION_WORDS else None


def get_scan_notes(scan: Scan) -> tuple[str, ...]:
    """Return the notes of `scan`, and for an ADC map its inferred unit."""
    if scan.role != "adc":
        return scan.notes
    display_unit = "" if scan.scale == 1 else f", and is shown in {ADC_UNIT}"
    return (
        *scan.notes,
        f"Judged by its tissue, the ADC is stored in {get_adc_unit_name(scan.scale)}{display_unit}.",
    )


def apply_image_registration(mask: Mask, scans: Sequence[Scan]) -> Mask:
    """Return `mask` with the registration of the first of `scans` that has its grid, if any."""
    ranked_scans = sorted(scans, key=lambda scan: get_base_rank(scan.role))
    return next(
        (scan.transform_mask(mask) for scan in ranked_scans if scan.stored.grid.matches(mask.grid)), mask
    )


def format_labels(rois: Sequence[Roi], named: bool) -> str:
    return ", ".join(f"{roi.number} ({roi.name})" if named else str(roi.number) for roi in rois)


def select_label(file: RoiFile, label: int | None) -> Roi:
    """Return the ROI numbered `label`, or the only ROI if `label` is None. Labels are never merged."""
    if label is None:
        if len(file.rois) > 1:
            raise InputError(
                f"the file contains the labels {format_labels(file.rois, file.has_names)}. "
                "Choose one with --label N, or with a label column in a table."
            )
        return file.rois[0]
    if selected := next((roi for roi in file.rois if roi.number == label), None):
        return selected
    if not any(roi.mask for roi in file.rois):
        return replace(file.rois[0], number=label)
    raise InputError(
        f"the file has no label {label}. Choose one of {format_labels(file.rois, file.has_names)}."
    )


def read_mask(path: str | Path, label: int | None = None, reference: Grid | None = None) -> Mask:
    """Read one ROI from a file in any ROI format.

    Parameters
    ----------
    path : str or Path
        A label map, .seg.nrrd, DICOM SEG or RTSTRUCT.
    label : int, optional
        The label value or ROI number. Required if the file has several.
    reference : Grid, optional
        The grid of the image that the ROI was drawn on. Required for RTSTRUCT.

    Returns
    -------
    Mask
        On `reference` if that changes no voxel, and otherwise on the file's grid, in RAS millimetres.
    """
    path = Path(path)
    file = read_rois_for_images(path, reference, [])
    with report_read_errors(path):
        return select_label(file, label).mask
