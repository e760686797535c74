"""The ICBM152 2009a brain and its tissue probabilities, from nilearn's wheel."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from gbmviewer.core.volume import Volume
from gbmviewer.io.nifti import read_nifti


def read_template(name: Literal["t1", "wm", "gm"]) -> Volume:
    """Return the skull-stripped template at 1 mm. Tissue probabilities range from 0 to 255."""
    # Found without importing nilearn, which takes seconds.
    spec = find_spec("nilearn")
    assert spec and spec.origin
    directory = Path(spec.origin).parent / "datasets" / "data"
    return read_nifti(directory / f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz")[0]
