"""The files beside a NIfTI image: its BIDS sidecar, and FSL's .bval and .bvec."""

import json
import re
from pathlib import Path

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.visit import Diffusion

_TIME_TAGS = ("EchoTime", "RepetitionTime")
PHASE_ENCODE_TAG = "InPlanePhaseEncodingDirection"
_DIRECTION_BY_AXIS = {"i": "ROW", "j": "COL"}
_FSL_STEMS = ("data", "dwi", "dti")  # FSL names their tables just "bvals" and "bvecs"
_MAX_BYTES = 10_000_000


def read_sidecar(path: Path) -> dict[str, str]:
    """Return the timing in ms and the phase-encode axis as DICOM tags; {} if `path` is unusable."""
    try:
        fields = dict(json.loads(path.read_bytes())) if path.stat().st_size < _MAX_BYTES else {}
    except (OSError, ValueError, TypeError, RecursionError):
        return {}
    tags = {
        name: f"{1000 * seconds:g}"
        for name in _TIME_TAGS
        if isinstance(seconds := fields.get(name), int | float) and 0 < seconds < 1e6
    }
    axis = str(fields.get("PhaseEncodingDirection") or fields.get("PhaseEncodingAxis"))[:1]
    return tags | ({PHASE_ENCODE_TAG: _DIRECTION_BY_AXIS[axis]} if axis in _DIRECTION_BY_AXIS else {})


def format_sidecar(tags: dict[str, str]) -> str:
    return json.dumps({name: float(tags[name]) / 1000 for name in _TIME_TAGS if name in tags}, indent=1)


def find_gradient_files(directory: Path, stem: str) -> tuple[Path | None, Path | None]:
    """Return the .bval and the .bvec file of the image `stem`, in any letter case and also as plurals."""
    paths = sorted(directory.iterdir(), key=lambda path: (not path.name.startswith(stem), path.name))
    prefixes = [f"{stem.lower()}.", *([""] if stem.lower() in _FSL_STEMS else [])]

    def find_file(suffix: str) -> Path | None:
        names = (prefix + suffix + tail for prefix in prefixes for tail in ("", "s", ".txt", "s.txt"))
        return next((path for name in names for path in paths if path.name.lower() == name), None)

    return find_file("bval"), find_file("bvec")


def read_gradient_table(bval_path: Path | None, bvec_path: Path | None, frame_count: int) -> Diffusion | None:
    """Read FSL's gradient files. Return None if there is no `bval_path` or `frame_count` is 1."""
    if frame_count == 1 or bval_path is None:
        return None
    bvals = _read_numbers(bval_path, frame_count).ravel()
    bvecs = _read_numbers(bvec_path, 3 * frame_count) if bvec_path else np.zeros((3, frame_count))
    bvecs = bvecs.T if len(bvecs) == 3 else bvecs
    if not np.isfinite(bvals).all() or bvecs.shape != (frame_count, 3):
        raise InputError(
            f"{bval_path.name} needs {frame_count} finite b-values, and its .bvec 3 rows or columns."
        )
    return Diffusion(tuple(bvals.tolist()), tuple(map(tuple, np.nan_to_num(bvecs).tolist())))


def _read_numbers(path: Path, expected_count: int) -> np.ndarray:
    """Read numbers between spaces, commas or semicolons. `expected_count` identifies decimal commas."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path.name} is larger than {_MAX_BYTES:,} bytes, so it is no gradient table.")
    try:
        lines = [line.partition("#")[0] for line in path.read_text(encoding="utf-8-sig").splitlines()]
        for pattern in (r"[^\s,;]+", r"[^\s,;]+(?:,\d+)?"):
            rows = [row for line in lines if (row := re.findall(pattern, line))]
            if sum(map(len, rows)) == expected_count:
                return np.array([[float(cell.replace(",", ".")) for cell in row] for row in rows])
    except ValueError as error:
        raise InputError(f"{path.name} is not a table of numbers.") from error
    raise InputError(f"{path.name} does not match the image's frames: it must have {expected_count} numbers.")
