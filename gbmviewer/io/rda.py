"""The excited box in the header of a Siemens .rda file, which spec2nii does not read."""

import re
from pathlib import Path

import numpy as np

from gbmviewer.io.dicom.stack import LPS_SIGNS

_MAX_HEADER_BYTES = 1 << 16
_NUMERIC_FIELD = re.compile(rb"^([\w\[\]]+): *(-?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?)\r?$", re.MULTILINE)
_AXES = ("Sag", "Cor", "Tra")


def read_excited_box(path: Path) -> np.ndarray | None:
    """Return the affine from a unit cube around the origin to the box in RAS mm; None if it is not stated."""
    from spec2nii.GSL.gslfunctions import calc_prs

    with path.open("rb") as stream:
        header = stream.read(_MAX_HEADER_BYTES).partition(b">>> End of header")[0]
    fields = {
        name.decode(): float(value.replace(b",", b".")) for name, value in _NUMERIC_FIELD.findall(header)
    }
    try:
        row, column = (
            np.array([fields[f"{name}Vector[{i}]"] for i in range(3)]) for name in ("Row", "Column")
        )
        centre = [fields[f"VOIPosition{axis}"] for axis in _AXES]
        size_mm = [fields[name] for name in ("VOIReadoutFOV", "VOIPhaseFOV", "VOIThickness")]
    except KeyError:
        return None
    if min(size_mm) <= 0:
        return None
    normal = np.cross(row, column)
    # The box is parallel to the grid, but the readout may run along its rows or its columns.
    stated_normal = np.array([fields.get(f"VOINormal{axis}", 0) for axis in _AXES])
    readout = calc_prs(
        stated_normal if stated_normal.any() else normal, fields.get("VOIRotationInPlane", 0), False
    )[1]
    in_plane_axes = (row, column) if abs(readout @ row) >= abs(readout @ column) else (column, row)
    affine = np.eye(4)
    affine[:3] = LPS_SIGNS[:, None] * np.c_[np.transpose([*in_plane_axes, normal]) * size_mm, centre]
    return affine
