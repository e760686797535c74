"""Tissue analysis of files outside a project, for the commands."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from gbmviewer.analysis.tissue.white_matter import PureValues
from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.visit import Visit, create_roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import report_read_errors, write_atomically
from gbmviewer.io.nifti import write_nifti
from gbmviewer.io.rois.formats import RoiFormat
from gbmviewer.workflows.exporting import write_on_image
from gbmviewer.workflows.output_paths import check_not_an_input
from gbmviewer.workflows.preprocessing import register_to_reference
from gbmviewer.workflows.reading import get_scan_notes, read_image, read_named_image, read_roi_for_images
from gbmviewer.workflows.tissue import Tissue, find_brain, find_tissue, measure_pure_values

FRACTION_FILES = {name: f"{name}.nii.gz" for name in ("wm", "gm", "csf", "brain", "nawm")}


def write_brain_mask(
    image: Path, output: Path, format: RoiFormat, progress: Progress
) -> tuple[float, list[str]]:
    """Write the brain mask on the grid of `image`. Returns its volume in ml, and notes."""
    scan = read_image(image)
    with report_read_errors(image):
        roi = find_brain(Visit("", (scan,)), progress)
    notes = [f"{output}: {note}" for note in write_on_image(output, [roi], scan.stored, image, format)]
    return roi.mask.volume_ml, notes + [f"{image}: {note}" for note in scan.notes]


def write_tissue_fractions(
    t1: Path,
    output_directory: Path,
    lesion: Path | None = None,
    label: int | None = None,
    flair: Path | None = None,
    header_only: bool = False,
    progress: Progress = ignore_progress,
) -> tuple[dict[str, float], list[str]]:
    """Write `FRACTION_FILES` on the grid of `t1`. Returns each one's volume in ml, and notes."""
    for file_name in FRACTION_FILES.values():
        check_not_an_input(output_directory / file_name, [t1, lesion, flair])
    visit = _read_visit(t1, lesion, label)
    reference, notes = visit.scans[0], [f"{t1}: {note}" for note in visit.scans[0].notes]
    if flair:
        scan = read_image(flair, "flair")
        scan, diagnostics = register_to_reference(
            reference, scan, flair, scale_progress(progress, 0, 0.2), header_only
        )
        visit = replace(visit, scans=(reference, scan))
        notes += [f"{flair}: {message}" for message in get_messages(diagnostics)]
    tissue = _find_tissue(t1, visit, progress)
    fractions, grid, volumes_ml = tissue.fractions, reference.grid, {}
    arrays = [resample(volume, grid) for volume in (fractions.white, fractions.grey, fractions.fluid)]
    arrays += [resample_mask(mask, grid).full() for mask in (tissue.brain, tissue.white_matter)]
    with ExitStack() as outputs:
        for (name, file_name), values in zip(FRACTION_FILES.items(), arrays, strict=True):
            partial_path = outputs.enter_context(write_atomically(output_directory / file_name))
            write_nifti(partial_path, Volume(values, grid, synthetic=fractions.white.synthetic))
            volumes_ml[f"{name}_ml"] = float(np.sum(values, dtype=float, where=values > 0)) * grid.voxel_ml
    if fractions.is_from_template:
        notes.append(f"{t1}: Grey and white matter look alike, so a template was used to separate them.")
    return volumes_ml, notes


def measure_pure_file(
    image: Path,
    t1: Path,
    lesion: Path | None = None,
    label: int | None = None,
    header_only: bool = False,
    progress: Progress = ignore_progress,
) -> tuple[PureValues, list[str]]:
    """Return the partial-volume-corrected values of `image`, once registered to `t1`, and notes."""
    visit, scan = _read_visit(t1, lesion, label), read_named_image(image)
    scan, diagnostics = register_to_reference(
        visit.scans[0], scan, image, scale_progress(progress, 0, 0.2), header_only
    )
    tissue = _find_tissue(t1, visit, progress)
    with report_read_errors(image):
        values = measure_pure_values(scan, tissue)
    return values, [f"{image}: {note}" for note in (*get_scan_notes(scan), *get_messages(diagnostics))]


def _read_visit(t1: Path, lesion: Path | None, label: int | None) -> Visit:
    scan = read_image(t1, "t1")
    if lesion is None:
        return Visit("", (scan,))
    mask = read_roi_for_images(lesion, label, scan.grid, [t1])[0].mask
    if not scan.grid.overlaps(mask.grid):
        raise InputError(f"{lesion}: the mask does not overlap {t1}. Check that both are of one visit.")
    return Visit("", (scan,), (create_roi(mask, (), role="enhancing"),))


def _find_tissue(t1: Path, visit: Visit, progress: Progress) -> Tissue:
    with report_read_errors(t1):
        return find_tissue(visit, scale_progress(progress, 0.2, 1))
