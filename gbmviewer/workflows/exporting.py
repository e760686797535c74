"""Exporting the ROIs of a file, a visit or a project."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, split_progress
from gbmviewer.core.roles import get_base_rank
from gbmviewer.core.visit import Reader, Roi, Scan
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.images import read_scan
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import require_patient_directories
from gbmviewer.io.pseudonym_store import get_source_files
from gbmviewer.io.rois.formats import SUFFIXES, RoiFormat, infer_format_from_name, write_rois
from gbmviewer.workflows.preprocessing import drop_unreviewed_rois
from gbmviewer.workflows.reading import find_dicom_files, read_rois_for_images, select_label

DICOM_FORMATS = ("seg", "rtstruct")
IDENTITY_NOTICE = (
    "DICOM SEG and RTSTRUCT carry the name, ID and dates of their source series, "
    "so that they are filed with it. "
    "To share ROIs without them, export NIfTI or NRRD."
)


@dataclass
class ProjectExport:
    files: list[Path] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """About ROIs that were cropped or emptied by resampling to their file's grid."""
    draft_count: int = 0
    """The number of unreviewed automatic drafts that were omitted. `skipped` names them."""


def build_file_name(*parts: str) -> str:
    """Join user-supplied IDs and labels into a name that is valid on every file system."""
    return "_".join(re.sub(r"[^\w-]+", "-", part).strip("-") for part in parts)


def check_outside_project(path: Path, project: Path | None) -> None:
    """Raise `InputError` if `path`, a file that identifies the patient, is inside `project`."""
    if project and path.resolve().is_relative_to(project.resolve()):
        raise InputError(
            f"{path}: the output is inside the project, which must hold no identity. Choose another path."
        )


def find_source_scan(roi: Roi, scans: Sequence[Scan]) -> Scan:
    """Return the scan on whose grid `roi` lies, or else the highest-ranked scan."""
    return min(scans, key=lambda scan: (not scan.grid.matches(roi.mask.grid), get_base_rank(scan.role)))


def export_rois(
    path: Path,
    rois: Sequence[Roi],
    scans: Sequence[Scan],
    format: RoiFormat | None = None,
    synthetic: bool = False,
) -> tuple[str, ...]:
    """Write a visit's ROIs on the grid of the first. Returns notes on those that resampling changed."""
    format = format or infer_format_from_name(path)
    scan = find_source_scan(rois[0], scans) if scans else None
    if scan and (format in DICOM_FORMATS or scan.grid.matches(rois[0].mask.grid)):
        rois = [replace(roi, mask=scan.inverse_transform_mask(roi.mask)) for roi in rois]
    if format not in DICOM_FORMATS or scan is None:
        return write_rois(path, rois, rois[0].mask.grid, format, synthetic=synthetic)
    image = scan.stored
    return write_rois(
        path, rois, image.grid, format, source=get_source_files(image.hash), synthetic=synthetic
    )


def write_on_image(
    path: Path, rois: Sequence[Roi], image: Volume, image_path: Path, format: RoiFormat
) -> tuple[str, ...]:
    """Write ROIs on the grid of an image that was read from `image_path`. Returns notes."""
    files = find_dicom_files(image_path) if format in DICOM_FORMATS else ()
    return write_rois(path, rois, image.grid, format, source=files, synthetic=image.synthetic)


def convert_rois(
    source: str | Path,
    reference: str | Path,
    output: str | Path,
    format: RoiFormat | None = None,
    label: int | None = None,
) -> tuple[str, ...]:
    """Convert an ROI file to another format, on the grid of a reference image.

    Parameters
    ----------
    source, reference, output : str or Path
        The ROI file, the image that it was drawn on, and the file to write.
    format : {"nifti", "nrrd", "seg", "rtstruct", "stl"}, optional
        By default inferred from the name of `output`.
    label : int, optional
        The only label to convert; by default all.

    Returns
    -------
    tuple of str
        Notes, such as on an ROI that was cropped or resampled.
    """
    source, reference, output = Path(source), Path(reference), Path(output)
    format = format or infer_format_from_name(output)
    image = read_scan(reference).stored
    roi_file = read_rois_for_images(source, image.grid, [reference])
    with report_read_errors(source):
        rois = list(roi_file.rois) if label is None else [select_label(roi_file, label)]
    return roi_file.notes + write_on_image(output, rois, image, reference, format)


def export_project_rois(
    project: str | Path,
    output_directory: str | Path,
    format: RoiFormat = "nifti",
    reader: Reader = "first",
    progress: Progress = ignore_progress,
    include_drafts: bool = False,
) -> ProjectExport:
    """Write one ROI file per contoured visit. A visit that cannot be exported is skipped.

    Parameters
    ----------
    project, output_directory : str or Path
    format : {"nifti", "nrrd", "seg", "rtstruct", "stl"}
    reader : {"first", "second"}
    progress : callable
    include_drafts : bool
        Also export unreviewed automatic contours.

    Returns
    -------
    ProjectExport
        The written `files`, the reason for each `skipped` visit, and `notes`.
    """
    project, output_directory = Path(project), Path(output_directory)
    if format in DICOM_FORMATS:
        check_outside_project(output_directory, project)
    export, directories = ProjectExport(), require_patient_directories(project)
    used_names: set[str] = set()
    for directory, step in split_progress(directories, progress):
        step(0, f"Exporting {directory.name}")
        try:
            _export_patient(
                Patient.open(directory), output_directory, format, reader, include_drafts, export, used_names
            )
        except InputError as error:
            export.skipped[directory.name] = str(error)
    if not export.files:
        raise InputError(next(iter(export.skipped.values()), f"{project}: no visit has ROIs yet."))
    return export


def _export_patient(
    patient: Patient,
    output_directory: Path,
    format: RoiFormat,
    reader: Reader,
    include_drafts: bool,
    export: ProjectExport,
    used_names: set[str],
) -> None:
    for record in patient.record.visits:
        if not any(roi.reader == reader for roi in record.rois):
            continue
        images = [image.role for image in record.images if format in DICOM_FORMATS or image.alignment]
        visit = patient.load(record.name, [*images, *(roi.role for roi in record.rois)], reader)
        if not include_drafts:
            visit, diagnostics = drop_unreviewed_rois(visit)
            export.draft_count += len(diagnostics)
            if diagnostics:
                export.skipped[f"{patient.id}, {visit.name}"] = " ".join(get_messages(diagnostics))
        # A contour mapped to another image belongs on that image's grid, so it gets a file of its own.
        for image in dict.fromkeys(_get_mapped_role(roi) for roi in visit.rois):
            rois = [roi for roi in visit.rois if _get_mapped_role(roi) == image]
            rois.sort(key=lambda roi: roi.role != "enhancing")
            parts = filter(
                None, (patient.id, visit.name, image, "second-reader" if reader == "second" else "")
            )
            path = output_directory / (build_file_name(*parts) + SUFFIXES[format])
            try:
                # File names are case-insensitive on Windows and macOS.
                if path.name.casefold() in used_names:
                    raise InputError(f"another visit was already written to {path.name}.")
                notes = export_rois(path, rois, visit.scans, format, patient.record.synthetic)
                export.files.append(path)
                used_names.add(path.name.casefold())
                export.notes += [f"{patient.id}, {visit.name}: {note}" for note in notes]
            except InputError as error:
                export.skipped[f"{patient.id}, {visit.name}"] = str(error)


def _get_mapped_role(roi: Roi) -> str:
    return roi.mapped.image if roi.mapped else ""
