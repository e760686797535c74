"""Reading and writing every ROI format. A format's libraries are imported on first use."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.roles import split_name_words
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import Roi
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.images import ITK_SUFFIXES, is_image_file
from gbmviewer.io.nifti import NIFTI_SUFFIXES
from gbmviewer.io.rois.labels import MAX_ROIS, RoiFile, deduplicate_numbers, sanitize_name
from gbmviewer.io.rois.nifti import has_names, read_label_map, write_label_map

__all__ = [
    "SUFFIXES",
    "RoiFile",
    "RoiFormat",
    "infer_format_from_name",
    "is_roi_file",
    "read_rois",
    "write_rois",
]

RoiFormat = Literal["nifti", "nrrd", "seg", "rtstruct", "stl"]

SUFFIXES: dict[RoiFormat, str] = {
    "nifti": ".nii.gz",
    "nrrd": ".seg.nrrd",
    "seg": ".seg.dcm",
    "rtstruct": ".rtstruct.dcm",
    "stl": ".stl",
}

_UNAMBIGUOUS_SUFFIXES: dict[RoiFormat, tuple[str, ...]] = {
    "nifti": NIFTI_SUFFIXES,
    "nrrd": (".nrrd",),
    "stl": (".stl",),
}
_DICOM_WORDS: dict[str, RoiFormat] = {"seg": "seg", "rtstruct": "rtstruct", "rtss": "rtstruct"}

# Resampling moves a mask's edge, so its volume is seldom kept exactly.
_MAX_UNREPORTED_CHANGE = 0.05


def infer_format_from_name(path: Path) -> RoiFormat:
    """Return the format that an output's name states."""
    name = path.name.lower()
    for format, suffixes in _UNAMBIGUOUS_SUFFIXES.items():
        if name.endswith(suffixes):
            return format
    if name.endswith(".dcm"):
        named_formats = [_DICOM_WORDS[word] for word in split_name_words(name) if word in _DICOM_WORDS]
        # In "seg.rtstruct.dcm" the suffix decides.
        if len(set(named_formats)) == 1 or (named_formats and name.endswith(SUFFIXES[named_formats[-1]])):
            return named_formats[-1]
    raise InputError(
        f"{path}: the file name does not state the format to write. "
        f"End it in {', '.join(SUFFIXES.values())}, or give 'roi convert' a --format."
    )


def is_roi_file(path: Path) -> bool:
    """Return whether `path` can only hold ROIs. False for a plain label map, which could be an image."""
    if is_image_file(path):
        return path.name.lower().endswith(SUFFIXES["nrrd"]) or has_names(path)
    from gbmviewer.io.rois.dicom import detect_dicom_format

    try:
        return detect_dicom_format(path) is not None
    except OSError:
        return False


def read_rois(path: str | Path, reference: Grid | None = None) -> RoiFile:
    """Read a NIfTI, NRRD or MHA label map, a .seg.nrrd, a DICOM SEG or an RTSTRUCT.

    Parameters
    ----------
    path : str or pathlib.Path
        The file to read.
    reference : Grid, optional
        The grid of the image that the ROIs were drawn on; required for RTSTRUCT. A mask is put on it if
        that changes no voxel, and otherwise keeps its own grid.

    Returns
    -------
    RoiFile
        `rois`, a tuple of `Roi`; `has_names`, false if the file gave only label numbers; and `notes`.

    Raises
    ------
    InputError
        If the file is unsupported or damaged, or an ROI lies wholly outside `reference`.
    """
    path = Path(path)
    with report_read_errors(path):
        path.stat()
        if path.is_file() and path.name.lower().endswith(ITK_SUFFIXES):
            from gbmviewer.io.rois.slicer import read_segmentation

            return read_segmentation(path, reference)
        if path.is_file() and is_image_file(path):
            return read_label_map(path, reference)
        return _read_dicom(path, reference)


def _read_dicom(path: Path, reference: Grid | None) -> RoiFile:
    from gbmviewer.io.rois.dicom import detect_dicom_format, read_dataset, report_parse_errors

    format = detect_dicom_format(path)
    if format is None:
        raise InputError(
            "the path is not a supported ROI file. Choose NIfTI, NRRD, MHA, DICOM SEG or RTSTRUCT."
        )
    if format == "seg":
        from gbmviewer.io.rois.seg_reader import read_seg as read
    else:
        from gbmviewer.io.rois.rtstruct_reader import read_rtstruct as read
    with report_parse_errors():
        return read(read_dataset(path), reference)


def write_rois(
    path: str | Path,
    rois: Sequence[Roi],
    grid: Grid,
    format: RoiFormat,
    *,
    source: Sequence[Path] = (),
    synthetic: bool = False,
) -> tuple[str, ...]:
    """Write ROIs to one file, atomically.

    Parameters
    ----------
    path : str or pathlib.Path
        The output file.
    rois : sequence of Roi
        From 1 to 255 ROIs, on any grids.
    grid : Grid
        The output grid, to which the ROIs are resampled.
    format : {"nifti", "nrrd", "seg", "rtstruct", "stl"}
        The file format. STL is written in LPS mm.
    source : sequence of pathlib.Path
        The DICOM files of the series of `grid`. SEG and RTSTRUCT require them, and copy the patient's
        and the study's identity from them.
    synthetic : bool
        Whether to label the file as synthetic.

    Returns
    -------
    tuple of str
        A note for each ROI that `grid` cropped, emptied, or changed in volume by more than 5%.
    """
    path = Path(path)
    if not 0 < len(rois) <= MAX_ROIS:
        raise InputError(f"{path}: a file holds from 1 to {MAX_ROIS} ROIs, and {len(rois)} were chosen.")
    for other_format, suffixes in _UNAMBIGUOUS_SUFFIXES.items():
        if other_format != format and path.name.lower().endswith(suffixes):
            raise InputError(
                f"{path}: the file name says {other_format}, not {format}. End it in {SUFFIXES[format]}."
            )
    resampled_rois = _prepare_rois(rois, grid)
    if any(roi.mask for roi in rois) and not any(roi.mask for roi in resampled_rois):
        raise InputError(
            f"{path}: no voxel of the image has its centre in an ROI, so the file would be empty. "
            "Choose the image that they were drawn on."
        )
    description = "gbmviewer synthetic ROIs" if synthetic else "gbmviewer ROIs"
    if format == "nifti":
        write_label_map(path, resampled_rois, grid, description)
    elif format == "nrrd":
        from gbmviewer.io.rois.slicer import write_segmentation

        write_segmentation(path, resampled_rois, grid, description)
    elif format == "stl":
        from gbmviewer.io.rois.stl import write_stl

        write_stl(path, resampled_rois, description)
    elif not source:
        raise InputError(
            f"{path}: DICOM SEG and RTSTRUCT are filed with the DICOM series that they were drawn on, "
            "which is not at hand. Choose that series as the reference, or export NIfTI or NRRD."
        )
    else:
        from gbmviewer.io.rois.source import read_source

        if format == "seg":
            from gbmviewer.io.rois.seg_writer import write_seg as write
        else:
            from gbmviewer.io.rois.rtstruct_writer import write_rtstruct as write
        series = read_source(source, grid)
        # Resampled via `grid`, so that a voxel centre on a mask's edge is classified alike in every format.
        write(path, _prepare_rois(resampled_rois, series.grid), series, description)
    return tuple(filter(None, map(_describe_change, rois, resampled_rois)))


def _describe_change(before: Roi, after: Roi) -> str:
    old, new = before.mask, after.mask
    if not old or old.grid.matches(new.grid):
        return ""
    if not new:
        cause = "is empty in the file, as it holds no centre of the image's voxels"
    elif not new.grid.contains(old.get_points_mm()).all():
        cause = "reaches past the image, and was cut"
    elif abs(new.volume_ml / old.volume_ml - 1) > _MAX_UNREPORTED_CHANGE:
        cause = "was resampled to the image's voxels"
    else:
        return ""
    return f"{after.name} {cause}: {old.volume_ml:.3g} ml became {new.volume_ml:.3g} ml."


def _prepare_rois(rois: Sequence[Roi], grid: Grid) -> list[Roi]:
    """Return `rois` resampled to `grid`, with distinct numbers and single-line names."""
    return [
        replace(roi, mask=resample_mask(roi.mask, grid), number=number, name=sanitize_name(roi.name))
        for roi, number in zip(rois, deduplicate_numbers([roi.number for roi in rois]), strict=True)
    ]
