"""Binary STL writer, in LPS millimetres, which the header states in the form that 3D Slicer reads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy

from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.surface import extract_surface
from gbmviewer.core.visit import Roi
from gbmviewer.io.files import write_atomically

_HEADER_BYTES = 80
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def write_stl(path: Path, rois: Sequence[Roi], description: str) -> None:
    """Write closed shells for each of `rois`. VTK's writer is not used, since it only logs a full disk."""
    shells = [_get_triangles_lps(roi.mask) for roi in rois if roi.mask]
    if not shells:
        raise InputError(f"{path}: an empty ROI has no surface. Export it as NIfTI or NRRD.")
    corners = np.concatenate(shells)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facets = np.zeros(len(corners), _FACET)
    facets["corners"] = corners
    facets["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        stream.write(f"{description}, in mm. SPACE=LPS".encode().ljust(_HEADER_BYTES, b"\0"))
        stream.write(len(facets).to_bytes(4, "little"))
        stream.write(facets.tobytes())


def _get_triangles_lps(mask: Mask) -> np.ndarray:
    surface = extract_surface(mask)
    points = vtk_to_numpy(surface.GetPoints().GetData()) * (-1, -1, 1)
    return points[vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).reshape(-1, 3)]
