"""Reading images of any supported format, and writing NIfTI."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.roles import UNNAMED_ROLE
from gbmviewer.core.visit import Scan
from gbmviewer.io.files import report_read_errors, write_atomically
from gbmviewer.io.mrs_vendors import find_spectroscopy_files, read_vendor_spectroscopy
from gbmviewer.io.nifti import MGH_SUFFIXES, NIFTI_SUFFIXES, check_nifti_name, read_nifti, write_nifti
from gbmviewer.io.plausibility import check_voxel_size
from gbmviewer.io.sidecar import find_gradient_files, format_sidecar, read_gradient_table, read_sidecar

_NIBABEL_SUFFIXES = (*NIFTI_SUFFIXES, *MGH_SUFFIXES, ".hdr", ".img", ".hdr.gz", ".img.gz")
ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
IMAGE_SUFFIXES = _NIBABEL_SUFFIXES + ITK_SUFFIXES


def is_image_file(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES)


def get_image_stem(path: Path) -> str:
    """Return the name of `path` without an image suffix such as .nii.gz."""
    suffix = next((suffix for suffix in IMAGE_SUFFIXES if path.name.lower().endswith(suffix)), "")
    return path.name[: len(path.name) - len(suffix)]


def read_scan(path: Path, progress: Progress = ignore_progress, role: str | None = None) -> Scan:
    """Read an image file, a DICOM series or spectroscopy as a scan without a role.

    `role` only selects among the images of one DICOM series.
    """
    with report_read_errors(path):
        scan = _read_any_format(path, progress, role)
        check_voxel_size(scan.stored.grid, bool(scan.stored.fids))
        return scan


def _read_any_format(path: Path, progress: Progress, role: str | None) -> Scan:
    path.stat()
    if path.is_dir() or not is_image_file(path):
        if spectroscopy_paths := find_spectroscopy_files(path):
            volume, notes = read_vendor_spectroscopy(spectroscopy_paths)
            return Scan(UNNAMED_ROLE, volume, notes=tuple(notes))
        from gbmviewer.io.dicom.series import read_single_series

        return read_single_series(path, progress, role)
    if path.name.lower().endswith(ITK_SUFFIXES):
        from gbmviewer.io.itk import read_itk

        volume, notes = read_itk(path), []
    else:
        volume, notes = read_nifti(path)
    # NIfTI-MRS states its timing in its own header.
    tags = {} if volume.fids else read_sidecar(_get_sidecar_path(path, ".json"))
    diffusion = None
    if volume.frame_count > 1:
        bval_path, bvec_path = find_gradient_files(path.parent, get_image_stem(path))
        diffusion = read_gradient_table(bval_path, bvec_path, volume.frame_count)
    return Scan(UNNAMED_ROLE, volume, diffusion=diffusion, tags=tags, notes=tuple(notes))


def write_scan(path: str | Path, scan: Scan) -> None:
    """Write `scan` as NIfTI, in its role's unit and at its registered position.

    Parameters
    ----------
    path : str or Path
        The output file, ending in .nii or .nii.gz.
    scan : Scan
        For diffusion, .bval and .bvec are also written; for another 4D series with an echo time, a BIDS
        sidecar with its timing.
    """
    path = Path(path)
    check_nifti_name(path)
    with ExitStack() as outputs:
        if scan.diffusion:
            tables = (np.array([scan.diffusion.bvals]), np.transpose(scan.diffusion.bvecs))
            for suffix, table in zip((".bval", ".bvec"), tables, strict=True):
                np.savetxt(
                    outputs.enter_context(write_atomically(_get_sidecar_path(path, suffix))), table, fmt="%g"
                )
        elif scan.stored.frame_count > 1 and "EchoTime" in scan.tags:
            outputs.enter_context(write_atomically(_get_sidecar_path(path, ".json"))).write_text(
                format_sidecar(scan.tags)
            )
        write_nifti(path, scan.volume)


def _get_sidecar_path(path: Path, suffix: str) -> Path:
    return path.with_name(get_image_stem(path) + suffix)
