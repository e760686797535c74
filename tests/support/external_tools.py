"""Independent programs that read and check DICOM ROIs."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.grid import Grid


def find_program(name: str) -> str:
    path = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    return path or pytest.skip(f"{name} is not installed")


def run_program(name: str, *arguments) -> str:
    result = subprocess.run([find_program(name), *map(str, arguments)], capture_output=True, timeout=60)
    return (result.stdout + result.stderr).decode(errors="replace")


def get_voxels_on_grid(grid: Grid, image: nib.Nifti1Image) -> np.ndarray:
    """Return the non-zero voxels of an image, each of which must be a voxel of `grid`."""
    index = nib.affines.apply_affine(
        np.linalg.inv(grid.affine) @ image.affine, np.argwhere(np.asarray(image.dataobj))
    )
    assert np.abs(index - np.rint(index)).max(initial=0) < 0.02
    voxels = np.zeros(grid.shape, bool)
    voxels.flat[np.ravel_multi_index(np.rint(index).astype(int).T, grid.shape)] = True
    return voxels


def read_with_dcmqi(seg: Path, grid: Grid) -> list[np.ndarray]:
    directory = seg.with_name("dcmqi")
    directory.mkdir()
    run_program(
        "segimage2itkimage", "--inputDICOM", seg, "--outputDirectory", directory, "--outputType", "nii"
    )
    return [get_voxels_on_grid(grid, nib.load(path)) for path in sorted(directory.glob("*.nii.gz"))]


def read_with_plastimatch(rtstruct: Path, image: Path, grid: Grid) -> dict[str, np.ndarray]:
    """Return the masks by name. Nested contours are united, which is plastimatch's default."""
    directory = rtstruct.with_name("plastimatch")
    options = ("--fixed", image, "--output-prefix", directory, "--prefix-format", "nii")
    run_program("plastimatch", "convert", "--input", rtstruct, *options)
    return {path.stem: get_voxels_on_grid(grid, nib.load(path)) for path in directory.glob("*.nii")}


def get_dciodvfy_errors(path: Path) -> set[str]:
    return {line for line in run_program("dciodvfy", path).splitlines() if "Error" in line}
