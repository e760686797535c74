"""NIfTI and FreeSurfer's MGH, through nibabel. Only voxels, geometry and timing are copied, never text."""

import logging
import math
import re
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.freesurfer import mghformat

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import write_atomically
from gbmviewer.io.mrs import create_mrs_image, is_mrs, read_fids
from gbmviewer.io.voxels import check_voxel_count, normalise_voxels, rescale_voxels

NIFTI_SUFFIXES = (".nii", ".nii.gz")
MGH_SUFFIXES = (".mgz", ".mgh")

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_MAX_FRAME_SECONDS = 20
_MAX_GZIP_RATIO = 1032
_BLOCK_BYTES = 1 << 18
_MGH_HEADER_BYTES, _MGH_VERSION = 284, b"\0\0\0\1"
# Matches only gbmviewer's own description: "synthetic MRI" is also an acquisition technique.
_SYNTHETIC_DESCRIPTION = re.compile(rb"gbmviewer synthetic.*")
_TRUNCATED = "the file is truncated or damaged. Copy or export it again."

# nibabel logs each header repair; the relevant ones are returned as notes.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def read_nifti(path: Path) -> tuple[Volume, list[str]]:
    """Return the image at `path`, and notes on header fields that required interpretation."""
    volume, _, notes = _read_image(path, is_rescaled=True)
    return volume, notes


def read_stored_values(path: Path) -> tuple[Volume, tuple[float, float], list[str]]:
    """Return the image without its rescale applied, the rescale's slope and intercept, and notes."""
    return _read_image(path, is_rescaled=False)


def _read_image(path: Path, is_rescaled: bool) -> tuple[Volume, tuple[float, float], list[str]]:
    try:
        if path.name.lower().endswith(MGH_SUFFIXES):
            return _read_mgh(path), (1, 0), []
        image = nib.load(path, mmap=False)
        if not isinstance(image, nib.Nifti1Pair):
            raise InputError(
                "the file is not NIfTI, and does not say which side is left. Convert it from DICOM again."
            )
        check_voxel_count(image.shape)
        affine, notes = _get_affine(image.header)
        proxy: Any = image.dataobj
        rescale = float(proxy.slope), float(proxy.inter)
        data = _read_voxels(Path(str(image.file_map["image"].filename)), proxy)
        if is_rescaled:
            data = rescale_voxels(data, *rescale)
    except nib.filebasedimages.ImageFileError as error:
        raise InputError("the file is not a NIfTI image, or its header is damaged.") from error
    except (PermissionError, FileNotFoundError):
        raise
    except (nib.spatialimages.HeaderDataError, OSError, EOFError, ValueError, OverflowError) as error:
        raise InputError(_TRUNCATED) from error
    except (zlib.error, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(_TRUNCATED) from error
    header, grid = image.header, Grid((*data.shape, 1, 1)[:3], affine)
    synthetic = bool(_SYNTHETIC_DESCRIPTION.fullmatch(header["descrip"].item()))
    seconds_per_unit = _SECONDS_PER_UNIT.get(_get_units(header)[1])
    if is_mrs(header):
        fids, combination_notes = read_fids(header, data, grid, seconds_per_unit or 1)
        return Volume.from_fids(fids, grid, synthetic), rescale, notes + combination_notes
    data = normalise_voxels(data)
    frame_step = float(header["pixdim"][4]) if data.ndim == 4 and image.shape[3] > 1 else 0
    # An unset header has a step of 1.
    if seconds_per_unit is None and 0 < frame_step < _MAX_FRAME_SECONDS and frame_step != 1:
        seconds_per_unit = 1
        notes.append(f"The header states no unit of time, so the frames were read as {frame_step:g} s apart.")
    frame_seconds = seconds_per_unit * frame_step if seconds_per_unit and 0 < frame_step < math.inf else None
    return Volume(data, grid, frame_seconds=frame_seconds, synthetic=synthetic), rescale, notes


def _read_mgh(path: Path) -> Volume:
    # nibabel's own loader substitutes a default orientation, and decompresses the file before any check.
    with igzip.open(path) if _is_compressed(path) else path.open("rb") as stream:
        block = stream.read(_MGH_HEADER_BYTES)
    if len(block) < _MGH_HEADER_BYTES or block[:4] != _MGH_VERSION:
        raise InputError("the file is not an MGH image, or its header is damaged.")
    fields = np.frombuffer(block, mghformat.header_dtype, 1)[0]
    if fields["goodRASFlag"] <= 0:
        raise InputError(
            "the image has no orientation, so left and right are unknown. Convert it from DICOM again."
        )
    if fields["type"] not in mghformat.data_type_codes.value_set() or fields["dims"].min() < 1:
        raise InputError(_TRUNCATED)
    header: Any = mghformat.MGHHeader(block[: mghformat.header_dtype.itemsize], check=False)
    shape = tuple(map(int, fields["dims"]))
    check_voxel_count(shape)
    layout = SimpleNamespace(shape=shape, dtype=header.get_data_dtype(), offset=_MGH_HEADER_BYTES)
    return Volume(normalise_voxels(_read_voxels(path, layout)), Grid(shape[:3], header.get_affine()))


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


def _read_voxels(path: Path, proxy: Any) -> np.ndarray:
    """Read the array whose `shape`, `dtype` and `offset` are those of `proxy`."""
    is_compressed = _is_compressed(path)
    if math.prod(proxy.shape) * proxy.dtype.itemsize > path.stat().st_size * (
        _MAX_GZIP_RATIO if is_compressed else 1
    ):
        raise InputError(_TRUNCATED)
    with igzip.open(path) if is_compressed else path.open("rb") as stream:
        # Read in blocks: a single read would decompress into a temporary copy of the image.
        data = np.empty(proxy.shape, proxy.dtype, order="F")
        buffer = data.ravel(order="F").view(np.uint8).data
        stream.seek(proxy.offset)
        blocks = (buffer[start : start + _BLOCK_BYTES] for start in range(0, len(buffer), _BLOCK_BYTES))
        if not data.size or any(stream.readinto(block) < len(block) for block in blocks):
            raise InputError(_TRUNCATED)
        stream.read(_BLOCK_BYTES)  # gzip verifies its checksum only on reaching the end
    return data


def _get_units(header: Any) -> tuple[str, str]:
    try:
        return header.get_xyzt_units()
    except KeyError:
        return "unknown", "unknown"


def _get_affine(header: Any) -> tuple[np.ndarray, list[str]]:
    if not header["sform_code"] and not header["qform_code"]:
        raise InputError(
            "the image has no orientation (neither qform nor sform), so left and right are unknown. "
            "Convert it from DICOM again."
        )
    notes = []
    affine = header.get_best_affine()
    if (
        header["sform_code"]
        and header["qform_code"]
        and not np.allclose(affine, header.get_qform(), atol=0.05)
    ):
        notes.append(
            "The qform and sform disagree. The sform was used; tools built on ITK may use the qform."
        )
    unit = _get_units(header)[0]
    if unit == "unknown":
        notes.append("The header states no unit of length, so millimetres were assumed.")
    affine[:3] *= _MM_PER_UNIT.get(unit, 1.0)
    return affine, notes


def check_nifti_name(path: Path) -> None:
    if not path.name.lower().endswith(NIFTI_SUFFIXES):
        raise InputError(f"{path}: the name must end in .nii or .nii.gz.")


def write_nifti(path: Path, volume: Volume, description: str = "") -> None:
    """Write `volume` with a new header. `description` must not contain user input."""
    check_nifti_name(path)
    data, affine = volume.data, volume.grid.affine
    if volume.fids:
        image, step_seconds = create_mrs_image(volume.fids, volume.grid), volume.fids.dwell_seconds
    else:
        image = nib.Nifti1Image(data.view(np.uint8) if data.dtype == bool else data, None)
        step_seconds = volume.frame_seconds or 0
    image.set_sform(affine, code=1)
    image.set_qform(affine, code=1)
    if not np.allclose(image.get_qform(), affine, atol=1e-3):
        image.set_qform(None, code=0)  # a qform cannot store shear, and a wrong one would mislead ITK
    image.header.set_xyzt_units("mm", "sec" if step_seconds else "unknown")
    if step_seconds:
        image.header["pixdim"][4] = step_seconds
    image.header["descrip"] = (description or ("gbmviewer synthetic" if volume.synthetic else "")).encode()
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        if path.suffix.lower() == ".gz":
            with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0) as compressed:
                image.to_stream(compressed)
        else:
            image.to_stream(stream)
