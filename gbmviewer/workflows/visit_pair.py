"""Storing two T1CEs that were opened together as the two visits of one patient."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, scale_progress
from gbmviewer.core.series_names import infer_image_role
from gbmviewer.core.visit import Roi, create_roi, get_contoured_roles
from gbmviewer.io.files import get_user_directory
from gbmviewer.io.images import get_image_stem
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.opening import StandaloneFiles, read_standalone_files, remember_dicom_sources

VISIT_NAMES = ("baseline", "followup")


def find_t1ce_pair(files: StandaloneFiles) -> list[Path]:
    """Return the paths of the two different T1CEs among `files`, or [] if there are not exactly two."""
    paths = [path for path in files.paths.values() if infer_image_role(get_image_stem(path)) == "t1ce"]
    return paths if len(paths) == len(VISIT_NAMES) else []


def store_visit_pair(
    t1ce_paths: Sequence[Path], paths: Sequence[Path], progress: Progress
) -> tuple[Path, list[str]]:
    """Store `paths` as a patient whose visits have the `t1ce_paths`, the earlier first.

    Each other file goes to the visit with whose T1CE its path shares more words. The same pair always gives
    the same patient, so earlier work on it is kept.

    Returns
    -------
    directory : Path
        The patient's directory, in a project of the user's data directory.
    notes : list of str
        The files that belong to neither visit more than to the other, and were left out.
    """
    groups, notes = [[path] for path in t1ce_paths], []
    for path in paths:
        if path not in t1ce_paths:
            overlaps = [len(_get_words(path) & _get_words(t1ce_path)) for t1ce_path in t1ce_paths]
            if overlaps[0] == overlaps[1]:
                notes.append(f"{path.name} fits both visits. Add it to one with File > Add to this visit.")
            else:
                groups[overlaps.index(max(overlaps))].append(path)
    visits = [
        read_standalone_files(group, None, scale_progress(progress, index / 2, (index + 1) / 2))
        for index, group in enumerate(groups)
    ]
    if len({files.scans[0].stored.synthetic for files in visits}) > 1:
        raise InputError("Real and synthetic images cannot share a patient.")
    patient_id = "-".join(["case", *(files.scans[0].stored.hash[:6] for files in visits)])
    patient = Patient.open_or_create(get_user_directory() / "projects" / "Opened visits" / patient_id)
    with patient.commit() as transaction:
        transaction.record.synthetic = visits[0].scans[0].stored.synthetic
        for name, files in zip(VISIT_NAMES, visits, strict=True):
            visit = transaction.visit(name)
            for scan in files.scans:
                if not visit.get_image(scan.role):
                    transaction.put_scan(visit, scan)
            for roi in [] if visit.rois else _create_rois(files):
                transaction.put_roi(visit, roi)
    for files in visits:
        remember_dicom_sources(files.paths)
    return patient.folder, notes


def _get_words(path: Path) -> set[tuple[int, str]]:
    """Return the words of `path` with their depth, so that a number in a name matches no directory."""
    parts = (*path.resolve().parent.parts, get_image_stem(path))
    return {
        (depth, word) for depth, part in enumerate(parts) for word in re.findall(r"[^\W_]+", part.casefold())
    }


def _create_rois(files: StandaloneFiles) -> list[Roi]:
    """Return the ROIs of `files`. The labels of a file that has several and names none get no role."""
    rois: list[Roi] = []
    for source in files.rois:
        contoured_roles = get_contoured_roles(rois)
        for roi in source.file.rois:
            role = roi.role if source.file.has_names else source.role if len(source.file.rois) == 1 else None
            role = None if role in contoured_roles else role
            new_roi = create_roi(roi.mask, rois, role=role, number=roi.number, status="imported")
            rois.append(
                replace(new_roi, name=roi.name, colour=roi.colour) if source.file.has_names else new_roi
            )
    return rois
