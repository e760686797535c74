"""Opening a stored visit, or standalone files, which get a patient directory outside any project."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.roles import (
    CUSTOM_MAP_PREFIX,
    MASK_ROLES,
    get_base_rank,
    get_image_role,
    split_name_words,
)
from gbmviewer.core.series_names import infer_image_role
from gbmviewer.core.visit import Drawings, Reader, Scan, Visit
from gbmviewer.io.files import get_user_directory, report_read_errors
from gbmviewer.io.images import get_image_stem, is_image_file, read_scan
from gbmviewer.io.patient import MANIFEST, Patient
from gbmviewer.io.project import check_distinct_ids, check_patient_id, list_patient_directories
from gbmviewer.io.pseudonym_store import record_source_files
from gbmviewer.io.rois.formats import RoiFile, is_roi_file
from gbmviewer.io.rois.labelmap import extract_rois, get_label_values
from gbmviewer.io.transaction import get_roi_state, get_scan_state
from gbmviewer.workflows.reading import (
    NEGATION_WORDS,
    apply_image_registration,
    assign_role_from_name,
    check_roi_file_header,
    find_dicom_files,
    infer_mask_role,
    read_rois_for_images,
)
from gbmviewer.workflows.registration.images import get_reference_scan

STANDALONE_VISIT = "baseline"
MAX_UNEDITED_COPIES = 20

_MASK_WORDS = {
    "seg",
    "segmentation",
    "mask",
    "label",
    "labels",
    "roi",
    "lesion",
    "contour",
    "gtv",
    "brainmask",
}
_TUMOUR_WORDS = {"seg", "segmentation", "label", "roi", "lesion", "contour", "tumour", "tumor", "gtv"}
_MAX_LABEL_COUNT = 16


@dataclass(frozen=True)
class OpenVisit:
    """A visit that is ready to show. `stored` is the part of it that is already on disk."""

    directory: Path
    visit: Visit
    stored: Visit
    reader: Reader = "first"
    synthetic: bool = False

    @property
    def project(self) -> Path | None:
        """The project directory, or None for standalone files."""
        return None if self.directory.parent == get_standalone_directory() else self.directory.parent


@dataclass(frozen=True)
class StandaloneRois:
    file: RoiFile
    file_name: str
    role: str | None
    """The role that the file's name suggests, if the file has one label."""


@dataclass
class StandaloneFiles:
    scans: list[Scan] = field(default_factory=list)
    rois: list[StandaloneRois] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)
    """The source path of each image hash. It is shown in the window, and never stored in a project."""


def get_standalone_directory() -> Path:
    return get_user_directory().resolve() / "unfiled"


def open_visit(
    directory: Path, name: str | None = None, reader: Reader = "first", progress: Progress = ignore_progress
) -> OpenVisit:
    """Load the visit `name` of the patient in `directory`; by default the first that has an image."""
    patient = Patient.open(directory)
    visit = (
        patient.get_visit(name)
        if name
        else next((item for item in patient.record.visits if item.images), None)
    )
    loaded = patient.load(visit.name, reader=reader, progress=progress) if visit else None
    if loaded is None or not loaded.scans:
        raise InputError(
            f"{patient.id} has no image to show{f' at the visit {name}' if name else ''}. Import one."
        )
    return OpenVisit(patient.folder, loaded, loaded, reader, patient.record.synthetic)


def reload_visit(current: OpenVisit, saved: Visit) -> Visit | None:
    """Return the stored visit if it differs from `saved`, whose unchanged images and ROIs it shares."""
    patient = Patient.open(current.directory)
    record = patient.get_visit(saved.name)
    images = [image for image in record.images if current.reader == "first" or not image.provenance]
    changed_roles = {
        image.role for image in images if get_scan_state(image) not in map(get_scan_state, saved.scans)
    }
    saved_rois = {roi.key: get_roi_state(roi) for roi in saved.rois}
    stored_rois = {roi.key: get_roi_state(roi) for roi in record.rois if roi.reader == current.reader}
    same_images = not changed_roles and len(images) == len(saved.scans)
    if (
        same_images
        and saved_rois == stored_rois
        and saved.drawings == record.drawings.get(current.reader, Drawings())
    ):
        return None
    stored = patient.load(saved.name, reader=current.reader, known=[scan.stored for scan in saved.scans])
    unchanged_rois = {roi.key: roi for roi in saved.rois if saved_rois[roi.key] == stored_rois.get(roi.key)}
    return replace(
        stored,
        scans=tuple(
            scan if scan.role in changed_roles else saved.scan(scan.role) or scan for scan in stored.scans
        ),
        rois=tuple(unchanged_rois.get(roi.key, roi) for roi in stored.rois),
    )


def get_unused_role(role: str, used_roles: Iterable[str]) -> str:
    """Return `role`, or a numbered custom role if it is among `used_roles`."""
    used_roles = set(used_roles)
    numbered_roles = (f"{CUSTOM_MAP_PREFIX}{get_image_role(role).title} {number}" for number in count(2))
    return role if role not in used_roles else next(name for name in numbered_roles if name not in used_roles)


def read_standalone_files(
    paths: Sequence[Path], reference: Grid | None = None, progress: Progress = ignore_progress
) -> StandaloneFiles:
    """Read `paths` as images and masks. Masks go on `reference`, or else on the base image's grid."""
    files = StandaloneFiles()
    masks: dict[Path, Scan | None] = {}
    images: dict[Path, Scan] = {}
    for index, path in enumerate(paths):
        step = scale_progress(progress, index / len(paths), (index + 1) / len(paths))
        step(0, "Reading images")
        scan = None if is_roi_file(path) else read_scan(path, step)
        if scan is None or _is_mask(path, scan):
            masks[path] = scan
        else:
            images[path] = scan
    if reference is None and not images:
        # Without an image, a label map is shown as one.
        images = dict([(path, scan) for path, scan in masks.items() if scan][:1])
        if not images:
            raise InputError(f"{paths[0]}: the file has ROIs only. Open it together with its image.")
    for path, scan in images.items():
        scan = assign_role_from_name(path, scan)
        if scan.stored.hash not in files.paths:
            files.scans.append(
                replace(scan, role=get_unused_role(scan.role, (other.role for other in files.scans)))
            )
            files.paths[scan.stored.hash] = path
    grid = reference or min(files.scans, key=lambda scan: get_base_rank(scan.role)).stored.grid
    for path, mask in masks.items():
        if path not in images:
            files.rois.append(
                _read_standalone_rois(path, mask, grid, [] if reference else list(images), files.scans)
            )
    return files


def read_additions(
    paths: Sequence[Path], visit: Visit, progress: Progress = ignore_progress
) -> StandaloneFiles:
    """Read `paths` for `visit`, and move each mask with the registered image on whose grid it lies."""
    files = read_standalone_files(paths, get_reference_scan(visit).stored.grid, progress)
    for index, roi_file in enumerate(files.rois):
        rois = tuple(
            replace(roi, mask=apply_image_registration(roi.mask, visit.scans)) for roi in roi_file.file.rois
        )
        files.rois[index] = replace(roi_file, file=replace(roi_file.file, rois=rois))
    return files


def _is_mask(path: Path, scan: Scan) -> bool:
    words = set(split_name_words(get_image_stem(path)))
    is_named_as_mask = bool(words & (_MASK_WORDS | {*MASK_ROLES, "oedema"} - {"brain"}))
    if (scan.tags and not is_image_file(path)) or (
        not is_named_as_mask and infer_image_role(get_image_stem(path))
    ):
        return False
    values = get_label_values(scan.stored)
    return values is not None and (
        is_named_as_mask or (0 < len(values) <= _MAX_LABEL_COUNT and scan.stored.data.min() == 0)
    )


def _read_standalone_rois(
    path: Path, scan: Scan | None, grid: Grid, images: Sequence[Path], scans: Sequence[Scan]
) -> StandaloneRois:
    grids = [grid, *(image.stored.grid for image in scans)]
    if scan is None:
        file = read_rois_for_images(path, grid, images, grids)
    else:
        with report_read_errors(path):
            file = extract_rois(scan.stored, grid, scan.notes)
        check_roi_file_header(path, file, grids)
    words = set(split_name_words(get_image_stem(path)))
    default_role = (
        "enhancing" if words & _TUMOUR_WORDS and not words & {*NEGATION_WORDS, "edema", "oedema"} else None
    )
    return StandaloneRois(file, path.name, infer_mask_role(get_image_stem(path)) or default_role)


def remember_dicom_sources(paths: dict[str, Path]) -> None:
    """Record the DICOM files of each image in the private key, for a later SEG or RTSTRUCT export."""
    for image_hash, path in paths.items():
        if files := find_dicom_files(path):
            record_source_files(image_hash, files)


def add_scans(visit: Visit, scans: Sequence[Scan]) -> Visit:
    """Return `visit` with the `scans` that it lacks. No image is replaced."""
    merged = list(visit.scans)
    for scan in scans:
        if all(old.stored.hash != scan.stored.hash for old in merged):
            merged.append(replace(scan, role=get_unused_role(scan.role, (old.role for old in merged))))
    return replace(visit, scans=tuple(merged))


def open_standalone_scans(scans: Sequence[Scan]) -> OpenVisit:
    """Return `scans` as a visit, with any work that was saved for their base image."""
    digest = min(scans, key=lambda scan: get_base_rank(scan.role)).stored.hash
    synthetic = any(scan.stored.synthetic for scan in scans)
    directories = list_patient_directories(get_standalone_directory())
    matching_directories = [
        directory for directory in directories if (directory / f"image-{digest}.nii.gz").exists()
    ]
    for directory in sorted(matching_directories, key=_get_modification_time, reverse=True):
        patient = Patient.open(directory)
        record = patient.get_visit(STANDALONE_VISIT)
        # Only if it was the base image there too: two visits that were once overlaid share no contours.
        if min(record.images, key=lambda image: get_base_rank(image.role)).hash == digest:
            stored = patient.load(STANDALONE_VISIT, known=[scan.stored for scan in scans])
            return OpenVisit(directory, add_scans(stored, scans), stored, synthetic=synthetic)
    names = (f"case-{digest[:6]}{f'-{number}' if number else ''}" for number in count())
    directory = next(
        directory for name in names if (directory := get_standalone_directory() / name) not in directories
    )
    return OpenVisit(
        directory, Visit(STANDALONE_VISIT, tuple(scans)), Visit(STANDALONE_VISIT), synthetic=synthetic
    )


def _get_modification_time(directory: Path) -> float:
    return (directory / MANIFEST).stat().st_mtime


def list_standalone_patients() -> list[Path]:
    """Return the patient directories of standalone files, the most recently used first."""
    return sorted(
        list_patient_directories(get_standalone_directory()), key=_get_modification_time, reverse=True
    )


def remove_unused_copies(open_directory: Path) -> None:
    """Delete the older copies of standalone files that have no ROI, drawing or computed image."""
    for directory in list_standalone_patients()[MAX_UNEDITED_COPIES:]:
        with suppress(InputError, OSError):
            visits = Patient.open(directory).record.visits
            has_work = any(
                visit.rois or visit.drawings or any(image.provenance for image in visit.images)
                for visit in visits
            )
            if not has_work and directory != open_directory:
                (directory / MANIFEST).unlink()
                shutil.rmtree(directory)


def copy_to_project(
    directory: Path, project: Path, patient_id: str, visit: str, day: int | None = None
) -> Path:
    """Copy the standalone visit in `directory` into `project`, as the new visit `visit` of `patient_id`."""
    check_patient_id(patient_id)
    check_distinct_ids([patient_id, *(item.name for item in list_patient_directories(project))])
    source = Patient.open(directory)
    renamed = source.get_visit(STANDALONE_VISIT).model_copy(update={"name": visit, "day": day})
    target = Patient.open_or_create(project / patient_id)
    with target.commit() as transaction:
        if transaction.record.get_visit(visit):
            raise InputError(f"{patient_id} already has a visit named {visit}. Choose another name.")
        transaction.merge_patient(source.folder, source.record.model_copy(update={"visits": [renamed]}))
    return target.folder
