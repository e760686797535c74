"""The content of NIfTI-MRS. Only a few numbers of the header extension are retained, never text."""

import json
import math
from typing import Any

import nibabel as nib
import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.fids import WATER_PPM, Fids
from gbmviewer.core.grid import Grid

_EXTENSION_CODE = 44
_VERSION = "mrs_v0_9"
_DEFAULT_AXES = ("DIM_COIL", "DIM_DYN", "DIM_INDIRECT_0")
_REMEDY = "Convert it again with spec2nii."


def is_mrs(header: Any) -> bool:
    return _EXTENSION_CODE in header.extensions.get_codes()


def read_fids(header: Any, data: np.ndarray, grid: Grid, seconds_per_unit: float) -> tuple[Fids, list[str]]:
    """Return one FID per voxel, and notes on how coils and repetitions were combined."""
    try:
        fields = dict(header.extensions[header.extensions.get_codes().index(_EXTENSION_CODE)].json())
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"the spectroscopy header is damaged. {_REMEDY}") from error
    if data.dtype.kind != "c" or data.ndim < 4:
        raise InputError(f"the data is no complex time-domain signal, as NIfTI-MRS requires. {_REMEDY}")
    nucleus = _get_first(fields.get("ResonantNucleus"))
    if nucleus != "1H":
        cause = f"the nucleus is {str(nucleus)[:8]}" if nucleus else "the header has no ResonantNucleus"
        raise InputError(f"{cause}. Give proton (1H) spectroscopy.")
    if np.any(fields.get("kSpace")):
        raise InputError("the data is in k-space. Reconstruct it first.")
    frequency_mhz = _get_number(fields, "SpectrometerFrequency", 10, 1300, "MHz")
    if frequency_mhz is None:
        raise InputError(f"the header has no SpectrometerFrequency. {_REMEDY}")
    dwell_seconds = float(header["pixdim"][4]) * seconds_per_unit
    if not 1e-6 <= dwell_seconds <= 0.01:
        raise InputError(f"the dwell time, {dwell_seconds:g} s, is missing or in the wrong unit. {_REMEDY}")
    echo_seconds = _get_number(fields, "EchoTime", 0, 2, "s")
    centre_ppm = _get_number(fields, "SpecFreqChemShift", -20, 20, "ppm")
    receiver_offset_ppm = _get_number(fields, "RxOffset", -20, 20, "ppm") or 0
    signal, notes = _combine_transients(data, fields)
    return Fids(
        signal,
        dwell_seconds,
        frequency_mhz,
        None if echo_seconds is None else round(echo_seconds * 1000, 6),
        (WATER_PPM if centre_ppm is None else centre_ppm) + receiver_offset_ppm,
        _parse_excited_box(fields.get("VOI"), grid),
    ), notes


def _get_first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _get_number(fields: dict[str, Any], name: str, low: float, high: float, unit: str) -> float | None:
    value = _get_first(fields.get(name))
    if value is not None and not (isinstance(value, int | float) and low <= value <= high):
        raise InputError(f"{name} is not a number from {low} to {high} {unit}. Correct the header.")
    return None if value is None else float(value)


def _parse_excited_box(voi: Any, grid: Grid) -> np.ndarray | None:
    if voi is None:
        return None
    try:
        return grid.inverse @ Grid((1, 1, 1), voi).affine
    except (InputError, ValueError, TypeError) as error:
        raise InputError(f"the excited box (VOI) is not a 4×4 affine. {_REMEDY}") from error


def _combine_transients(data: np.ndarray, fields: dict[str, Any]) -> tuple[np.ndarray, list[str]]:
    dimension_tags = {
        axis: fields.get(f"dim_{axis + 1}", _DEFAULT_AXES[axis - 4])
        for axis in range(4, data.ndim)
        if data.shape[axis] > 1
    }
    for axis, dimension_tag in dimension_tags.items():
        if dimension_tag not in ("DIM_COIL", "DIM_DYN", "DIM_MEAS"):
            raise InputError(
                f"dimension {axis + 1} contains edits, echoes or the like, which cannot be averaged. "
                "Keep one of them, for example with mrs_tools split."
            )
    notes = []
    if repetition_axes := tuple(
        axis for axis, dimension_tag in dimension_tags.items() if dimension_tag != "DIM_COIL"
    ):
        notes.append(f"{math.prod(data.shape[axis] for axis in repetition_axes)} repetitions were averaged.")
        data = data.mean(axis=repetition_axes, keepdims=True)
    coils = data.reshape(*data.shape[:4], -1)
    if coils.shape[4] == 1:
        return coils[..., 0], notes
    # Coils receive one signal with different gains and phases: the first principal component.
    finite = np.nan_to_num(coils).astype(np.complex128)
    weights = np.linalg.eigh(finite.conj().swapaxes(3, 4) @ finite)[1][..., -1:]
    return (coils @ weights)[..., 0], [*notes, f"{coils.shape[4]} coils were combined."]


def create_mrs_image(fids: Fids, grid: Grid) -> Any:
    """Return a NIfTI-MRS image of `fids`, without qform and sform."""
    fields: dict[str, Any] = {
        "SpectrometerFrequency": [fids.frequency_mhz],
        "ResonantNucleus": ["1H"],
        "SpecFreqChemShift": fids.centre_ppm,
    }
    if fids.echo_ms is not None:
        fields["EchoTime"] = fids.echo_ms / 1000
    if fids.box is not None:
        fields["VOI"] = (grid.affine @ fids.box).tolist()
    image = nib.Nifti2Image(fids.signal, None)
    image.header["intent_name"] = _VERSION.encode()
    image.header.extensions.append(nib.nifti1.Nifti1Extension(_EXTENSION_CODE, json.dumps(fields).encode()))
    return image
