"""The real image and diffusion cases, and their comparison with the expected images."""

import csv

import nibabel as nib
import numpy as np

from tests.support.real_data import DATA

FORMATS = DATA / "formats"


def case_names():
    if not FORMATS.is_dir():
        return []
    with (FORMATS / "MANIFEST.tsv").open(encoding="utf-8") as stream:
        return [row["case"] for row in csv.DictReader(stream, delimiter="\t") if row["kind"] != "mask"]


def _convert_bvecs_to_ras(bvecs, affine):
    """Return the directions `bvecs`, given in FSL's convention, in RAS."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return (np.asarray(bvecs) * (-1 if np.linalg.det(axes) > 0 else 1, 1, 1)) @ axes.T


def assert_as_expected(scan, case):
    expected = nib.load(FORMATS / case / "expected.nii.gz")
    affine = scan.stored.grid.affine
    actual_image, expected_image = (
        nib.as_closest_canonical(image)
        for image in (nib.Nifti1Image(np.asarray(scan.stored.data, np.float32), affine), expected)
    )
    np.testing.assert_allclose(actual_image.affine, expected_image.affine, atol=2e-3)
    np.testing.assert_allclose(
        actual_image.get_fdata().squeeze(), expected_image.get_fdata().squeeze(), rtol=1e-5, atol=1e-6
    )
    if (FORMATS / case / "expected.bval").exists():
        np.testing.assert_allclose(
            scan.diffusion.bvals, np.loadtxt(FORMATS / case / "expected.bval"), atol=0.5
        )
        directions = _convert_bvecs_to_ras(np.loadtxt(FORMATS / case / "expected.bvec").T, expected.affine)
        np.testing.assert_allclose(_convert_bvecs_to_ras(scan.diffusion.bvecs, affine), directions, atol=1e-3)
