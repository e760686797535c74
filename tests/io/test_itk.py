import sys

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

from gbmviewer.core.errors import InputError
from gbmviewer.core.volume import Volume
from gbmviewer.io.images import read_scan
from gbmviewer.io.nifti import write_nifti
from tests.support.geometry_strategies import create_random_grid, for_seeds

VOXELS = np.random.default_rng(0).integers(1, 1000, (20, 30, 40)).astype(np.int16)
SUFFIXES = ["nrrd", "nhdr", "mha", "mhd"]


@for_seeds(12)
def test_a_round_trip_through_itk_preserves_voxels_and_geometry(rng, tmp_path_factory):
    directory, grid = tmp_path_factory.mktemp("itk"), create_random_grid(rng)
    data = rng.random(grid.shape).astype(np.float32)
    write_nifti(directory / "a.nii.gz", Volume(data, grid))
    np.testing.assert_allclose(nib.load(directory / "a.nii.gz").affine, grid.affine, atol=1e-4)
    path = directory / f"a.{rng.choice(SUFFIXES)}"
    sitk.WriteImage(sitk.ReadImage(directory / "a.nii.gz"), path, bool(rng.integers(2)))
    volume = read_scan(path).stored
    assert volume.grid.matches(grid) and np.array_equal(volume.data, data)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("damage", ["truncated raw", "truncated compressed", "overwritten compressed"])
def test_damaged_voxel_data_is_rejected_without_console_output(tmp_path, capfd, suffix, damage):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), tmp_path / f"a.{suffix}", "compressed" in damage)
    file = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    intact = file.read_bytes()
    file.write_bytes(intact[:-3] if "truncated" in damage else intact[:9000] + bytes(50) + intact[9050:])
    with pytest.raises(InputError, match=rf"a\.{suffix}: the file is truncated, damaged"):
        read_scan(tmp_path / f"a.{suffix}")
    assert capfd.readouterr() == ("", "")


def write_nrrd(path, fields, data=VOXELS):
    nrrd.write(str(path), data, {"space directions": np.diag([2, 3, 4]), "space origin": (1, 1, 1)} | fields)
    return path


@pytest.mark.parametrize("encoding", ["raw", "ascii", "gzip"])
@pytest.mark.parametrize(("space", "sign"), [("RAS", 1), ("left-posterior-superior", -1)])
def test_space_and_unit_are_honoured(tmp_path, encoding, space, sign):
    fields = {"space": space, "space units": ["cm"] * 3, "encoding": encoding}
    volume = read_scan(write_nrrd(tmp_path / "a.nrrd", fields, VOXELS[:3, :4, :5])).stored
    assert volume.get_value_at((sign * 30, sign * 70, 130)) == VOXELS[1, 2, 3]


def test_a_highly_compressible_image_is_read(tmp_path):
    path = write_nrrd(tmp_path / "a.nrrd", {"space": "RAS"}, np.zeros((128, 128, 256), np.uint8))
    assert read_scan(path).stored.grid.shape == (128, 128, 256)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"space": "3D-right-handed"}, "left and right are unknown"),
        ({"space dimension": 3}, "left and right are unknown"),
        ({"space": "RAS", "space units": ["px"] * 3}, "unit of length"),
    ],
)
def test_unknown_orientation_and_units_are_rejected(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        read_scan(write_nrrd(tmp_path / "a.nrrd", fields))


@pytest.mark.parametrize(
    ("space", "signs"),
    [("RAST", (1, 1)), ("left-anterior-superior-time", (-1, 1)), ("left-posterior-superior-time", (-1, -1))],
)
def test_a_space_with_a_time_axis_preserves_laterality(tmp_path, space, signs):
    fields = {"space": space, "space directions": np.diag([2, 3, 4, 1]), "space origin": (1, 1, 1, 0)}
    volume = read_scan(write_nrrd(tmp_path / "a.nrrd", fields, np.stack([VOXELS] * 2, -1))).stored
    assert volume.get_frame(0).get_value_at((signs[0] * 3, signs[1] * 7, 13)) == VOXELS[1, 2, 3]


def test_absent_geometry_is_not_replaced_by_itk_defaults(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS, {"space": "RAS"})
    with pytest.raises(InputError, match="left and right are unknown"):
        read_scan(tmp_path / "a.nrrd")
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), path := tmp_path / "a.mha")
    intact, spacing = path.read_bytes(), b"ElementSpacing = 1 1 1\n"
    path.write_bytes(intact.replace(spacing, spacing + b"DistanceUnits = cm\n"))
    assert read_scan(path).stored.grid.spacing_mm.tolist() == [10] * 3
    path.write_bytes(intact.replace(spacing, b""))
    with pytest.raises(InputError, match="no voxel size"):
        read_scan(path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_latin_1_file_name_does_not_abort_the_process(tmp_path):
    path = write_nrrd(tmp_path / "a.nrrd", {"space": "RAS"}).rename(tmp_path / "L\udce4sion.nrrd")
    with pytest.raises(InputError, match="Rename"):
        read_scan(path)
