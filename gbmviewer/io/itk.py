"""NRRD and MetaImage through SimpleITK, whose world coordinates are LPS."""

import math
import re
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
import SimpleITK as sitk

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.volume import Volume
from gbmviewer.io.voxels import check_voxel_count, normalise_voxels

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

_FIELD = re.compile(r"([\w ]+?)\s*(?::(?!=)|=)\s*(.*?)\s*", re.DOTALL)
# ITK silently treats any other space, and an absent one, as LPS.
_ANATOMICAL_SPACE = re.compile(r"(?i)(l|r)(?:eft[- ]|ight[- ])?(a|p)(?:\w+[- ])?s(?:uperior)?([- ]time|t)?")
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001, "micron": 0.001, "microns": 0.001}
_BLOCK_BYTES = 1 << 20
_TRUNCATED = "the file is truncated, damaged or not an image. Copy or export it again."


def create_itk_reader(path: Path) -> sitk.ImageFileReader:
    try:
        str(path).encode()
    except UnicodeEncodeError as error:  # SimpleITK would abort the whole process
        raise InputError("the path is not valid UTF-8. Rename the file or its directory.") from error
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    return reader


def read_itk(path: Path) -> Volume:
    reader = create_itk_reader(path)
    try:
        with path.open("rb") as stream:
            reader.ReadImageInformation()
            fields, header_bytes = _read_header_fields(stream), stream.tell()
        shape = (*reader.GetSize(), reader.GetNumberOfComponents())
        check_voxel_count(shape)
        if len(reader.GetSize()) < 3:
            raise InputError("the image is 2D and has no position in the scanner. Open a 3D image.")
        value_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        _check_voxel_data(path, fields, header_bytes, math.prod(shape), value_bytes)
        to_ras = _get_ras_transform(fields)
        image = reader.Execute()
    except (RuntimeError, zlib.error) as error:
        raise InputError(_TRUNCATED) from error
    dimension = image.GetDimension()
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
    affine[:3] *= _get_mm_per_unit(fields)
    data = sitk.GetArrayFromImage(image).T
    data = normalise_voxels(np.moveaxis(data, 0, -1) if image.GetNumberOfComponentsPerPixel() > 1 else data)
    return Volume(data, Grid(data.shape[:3], to_ras @ affine))


def _read_header_fields(stream: BinaryIO) -> dict[str, str]:
    """Return the header fields by lower-case name without spaces, leaving `stream` at the voxel data."""
    fields: dict[str, str] = {}
    is_nrrd = stream.read(4) == b"NRRD"
    stream.seek(0)
    for line in stream:
        if match := _FIELD.fullmatch(line.decode(errors="surrogateescape")):
            fields[match[1].lower().replace(" ", "")] = match[2]
        if not line.strip() if is_nrrd else "elementdatafile" in fields:
            break
    return fields


def _get_ras_transform(fields: dict[str, str]) -> np.ndarray:
    """Return the transform from ITK's world to RAS. Raise InputError where ITK would use defaults."""
    space = _ANATOMICAL_SPACE.fullmatch(fields.get("space", ""))
    if space and "spacedirections" in fields:
        # ITK converts a space to LPS only if it has no time axis.
        signs = [1.0 if letter in "raRA" else -1.0 for letter in space.group(1, 2)]
        return np.diag([*signs, 1, 1]) if space[3] else LPS_TO_RAS
    if not fields.keys() & {"transformmatrix", "orientation", "rotation"}:
        raise InputError(
            "the image has no orientation, so left and right are unknown. Convert it from DICOM again."
        )
    if not fields.keys() & {"elementspacing", "elementsize"}:
        raise InputError("the header states no voxel size. Convert the image from DICOM again.")
    return LPS_TO_RAS


def _get_mm_per_unit(fields: dict[str, str]) -> float:
    unit_field = fields.get("spaceunits") or fields.get("distanceunits", "")
    units = set(re.findall(r'"([^" ]+)"' if '"' in unit_field else r"\w+", unit_field)[:3]) or {"mm"}
    if len(units) > 1 or not units <= _MM_PER_UNIT.keys():
        raise InputError(f"the unit of length, {unit_field}, is unknown. Save the image in millimetres.")
    return _MM_PER_UNIT[units.pop()]


def _check_voxel_data(
    path: Path, fields: dict[str, str], header_bytes: int, value_count: int, value_bytes: int
) -> None:
    """Verify the length and checksum of the voxel data. ITK allocates first, and ignores checksums."""
    name = fields.get("datafile") or fields.get("elementdatafile", "LOCAL")
    if name.startswith("LIST") or "%" in name or int(fields.get("lineskip") or 0):
        return  # voxels in several files, or after lines of text, are left to ITK
    data_path, start = (path, header_bytes) if name.upper() == "LOCAL" else (path.parent / name, 0)
    encoding = fields.get("encoding", "raw").lower()
    is_text = encoding in ("ascii", "text", "txt") or fields.get("binarydata", "").lower() == "false"
    expected_bytes = value_count if is_text else value_count * value_bytes
    if encoding.startswith("gz") or fields.get("compresseddata", "").lower() == "true":
        with data_path.open("rb") as stream:
            stream.seek(start)
            actual_bytes = _measure_decompressed_size(stream, expected_bytes + _BLOCK_BYTES)
    else:
        actual_bytes = data_path.stat().st_size - start
    if actual_bytes < expected_bytes:
        raise InputError(_TRUNCATED)


def _measure_decompressed_size(stream: BinaryIO, max_bytes: int) -> int:
    """Return the decompressed size of a gzip or zlib `stream`; 0 if truncated or above `max_bytes`."""
    decompressor, size_bytes = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
    while not decompressor.eof:
        compressed = decompressor.unconsumed_tail or stream.read(_BLOCK_BYTES)
        if not compressed or size_bytes > max_bytes:
            return 0
        size_bytes += len(decompressor.decompress(compressed, _BLOCK_BYTES))
    return size_bytes
