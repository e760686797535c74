"""3D Slicer's .seg.nrrd, in which a segment is a label value within a layer. Also plain NRRD and MHA."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import igzip

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid, box_start, box_stop
from gbmviewer.core.visit import Roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import replacing
from gbmviewer.io.itk import LPS_TO_RAS, read_itk
from gbmviewer.io.rois.labelmap import labelled_mask, layers_without_overlap, paint, rois_of_volume
from gbmviewer.io.rois.labels import Label, RoiFile, check_roi_count, hex_colour, rgb_of, roi_file
from gbmviewer.io.voxels import check_size

_ROLE_TAG = "gbmviewer.role"
_BEST_GZIP_RATIO = 1032


def read_segmentation(path: Path, reference: Grid | None) -> RoiFile:
    segments = _segment_fields(path)
    volume = read_itk(path)
    if not segments:
        return rois_of_volume(volume, reference)
    check_roi_count(len(segments))
    return roi_file((_label(volume, index, segments[index]) for index in sorted(segments)), reference)


def _segment_fields(path: Path) -> dict[int, dict[str, str]]:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return {}  # read_itk says what is wrong
    _check_length(path, (*reader.GetSize(), reader.GetNumberOfComponents()))
    segments: dict[int, dict[str, str]] = defaultdict(dict)
    for key in reader.GetMetaDataKeys():
        if match := re.fullmatch(r"Segment([0-9]{1,9})_(\w+)", key):
            segments[int(match[1])][match[2]] = reader.GetMetaData(key)
    return segments


def _check_length(path: Path, shape: Sequence[int]) -> None:
    """ITK takes all the memory that a header asks for before it finds that the voxels are missing."""
    check_size(shape)
    attached = path.suffix.lower() in (".nrrd", ".mha")
    if attached and math.prod(shape) > path.stat().st_size * _BEST_GZIP_RATIO:
        raise InputError("it is cut short or damaged. Copy or export it again.")


def _label(volume: Volume, index: int, fields: dict[str, str]) -> Label:
    tags = dict(tag.partition(":")[::2] for tag in fields.get("Tags", "").split("|"))
    try:
        # Before Slicer 4.11 each segment had a layer of its own, and neither field was written.
        layer, value = int(fields.get("Layer", index)), int(fields.get("LabelValue", 1))
        colour = hex_colour([255 * float(part) for part in fields.get("Color", "").split()])
        if not 0 <= layer < volume.frames or value < 1:
            raise ValueError("no such layer or label")
    except ValueError as error:
        raise InputError("its list of segments is damaged. Export it again.") from error
    number = value if "LabelValue" in fields else index + 1
    mask = labelled_mask(volume.frame(layer), value)
    return Label(mask, number, fields.get("Name", ""), colour, tags.get(_ROLE_TAG, ""))


def write_segmentation(path: Path, rois: Sequence[Roi], grid: Grid, description: str) -> None:
    """The header is written here because pynrrd allows only ASCII, and ITK would not call layers a list."""
    if not path.name.lower().endswith(".nrrd"):
        raise InputError(f"{path}: the name must end in .seg.nrrd or .nrrd.")
    layers = layers_without_overlap(rois)
    data = paint(layers, grid).data
    data = np.moveaxis(data, 3, 0) if len(layers) > 1 else data
    lines = ["NRRD0004", f"content: {description}", *_geometry_lines(data, grid)]
    lines += ["Segmentation_MasterRepresentation:=Binary labelmap"]
    lines += ["Segmentation_ContainedRepresentationNames:=Binary labelmap|"]
    lines += ["Segmentation_ReferenceImageExtentOffset:=0 0 0"]
    layer_of = {roi.number: index for index, layer in enumerate(layers) for roi in layer}
    for index, roi in enumerate(rois):
        lines += [f"Segment{index}_{key}:={text}" for key, text in _fields(roi, layer_of[roi.number]).items()]
    with replacing(path) as partial, partial.open("wb") as stream:
        stream.write("\n".join([*lines, "", ""]).encode())
        stream.write(
            igzip.compress(data.astype(data.dtype.newbyteorder("<"), copy=False).tobytes("F"), mtime=0)
        )


def _geometry_lines(data: np.ndarray, grid: Grid) -> list[str]:
    *directions, origin = (f"({x!r},{y!r},{z!r})" for x, y, z in (LPS_TO_RAS @ grid.affine)[:3].T.tolist())
    layered = data.ndim == 4
    return [
        f"type: {data.dtype.name}",
        f"dimension: {data.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, data.shape))}",
        f"space directions: {'none ' * layered}{' '.join(directions)}",
        f"kinds: {'list ' * layered}domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
    ]


def _fields(roi: Roi, layer: int) -> dict[str, str | int]:
    extent = np.column_stack([box_start(roi.mask.box), box_stop(roi.mask.box) - 1]).ravel()
    return {
        "ID": f"Segment_{roi.number}",
        "Name": roi.name.replace("\\", "\\\\"),
        "NameAutoGenerated": 0,
        "Color": " ".join(f"{part / 255:.6g}" for part in rgb_of(roi.colour)),
        "ColorAutoGenerated": 0,
        "Layer": layer,
        "LabelValue": roi.number,
        "Extent": " ".join(map(str, extent)),
        "Tags": f"{_ROLE_TAG}:{roi.role}|" if roi.role else "",
    }
