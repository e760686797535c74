"""NIfTI label maps. NIfTI has no field for ROI names, so they are stored in a JSON sidecar."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.visit import Roi, create_roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import write_atomically
from gbmviewer.io.nifti import check_nifti_name, read_nifti, write_nifti
from gbmviewer.io.rois.labelmap import create_label_map, extract_label_mask, extract_rois, split_into_layers
from gbmviewer.io.rois.labels import Label, RoiFile, create_roi_file

_NAMES_SUFFIX = ".labels.json"
_MAX_NAMES_BYTES = 1_000_000
_FIELDS = {"number": int, "name": str, "colour": str, "role": str}
_IGNORED_NAMES_NOTE = "The names file beside it is damaged or belongs to other voxels, so it was not used."


def get_names_path(path: Path) -> Path:
    return path.with_name(path.name + _NAMES_SUFFIX)


def has_names(path: Path) -> bool:
    """Return whether `path` has a matching names sidecar. The image is read only if the sidecar exists."""
    try:
        return get_names_path(path).is_file() and bool(_read_names(read_nifti(path)[0], get_names_path(path)))
    except (InputError, OSError):
        return False


def read_label_map(path: Path, reference: Grid | None) -> RoiFile:
    volume, notes = read_nifti(path)
    if not get_names_path(path).is_file():
        return extract_rois(volume, reference, notes)
    entries = _read_names(volume, get_names_path(path))
    if not entries:
        return extract_rois(volume, reference, [*notes, _IGNORED_NAMES_NOTE])
    labels = (
        Label(
            extract_label_mask(volume.get_frame(index), 1 if volume.frame_count > 1 else entry["number"]),
            **entry,
        )
        for index, entry in enumerate(entries)
    )
    return create_roi_file(labels, reference, notes)


def _read_names(volume: Volume, path: Path) -> list[dict[str, Any]]:
    """Return the entries of the sidecar at `path`; empty unless it was written for exactly `volume`."""
    try:
        with path.open("rb") as stream:
            names = json.loads(stream.read(_MAX_NAMES_BYTES))
        entries = [
            {key: field_type(entry[key]) for key, field_type in _FIELDS.items()} for entry in names["rois"]
        ]
        return entries if names["voxels"] == volume.hash and volume.frame_count in (1, len(entries)) else []
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return []


def write_label_map(path: Path, rois: Sequence[Roi], grid: Grid, description: str) -> None:
    """Write a label map, or one binary frame per ROI if any overlap."""
    check_nifti_name(path)
    layers = split_into_layers(rois)
    volume = create_label_map(
        layers if len(layers) == 1 else [[replace(roi, number=1)] for roi in rois], grid
    )
    entries = [_create_entry(roi) for roi in rois]
    if entries == [_create_entry(create_roi(rois[0].mask, ()))]:
        write_nifti(path, volume, description)
        with suppress(OSError):
            get_names_path(path).unlink()
        return
    with write_atomically(get_names_path(path)) as temporary_path:
        names = {"voxels": volume.hash, "rois": entries}
        temporary_path.write_text(json.dumps(names, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")
        write_nifti(path, volume, description)


def _create_entry(roi: Roi) -> dict[str, Any]:
    return {"number": roi.number, "name": roi.name, "colour": roi.colour, "role": roi.role or ""}
