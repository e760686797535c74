"""Formats and spellings that other tools write, and headers that cannot be right."""

import gzip
import shutil
import zipfile

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.io import archives
from gbmviewer.io.images import read_scan
from gbmviewer.workflows.reading import read_mask
from tests.support.dicom_builders import write_series

SHAPE = (40, 40, 12)
AFFINE = np.array([[-4, 0, 0, 80], [0, 4, 0, -100], [0, 0, 10, -50], [0, 0, 0, 1.0]])
LABELS = np.zeros(SHAPE, np.uint8)
LABELS[10:15, 20:24, 5:7] = 1


def save_nifti(path, data, affine=AFFINE):
    nib.save(nib.Nifti1Image(data, affine), path)
    return path


@pytest.mark.parametrize("suffix", [".mgz", ".mgh"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32])
def test_mgh_is_read_as_an_image_and_as_a_mask(tmp_path, suffix, dtype):
    affine = AFFINE[:, [0, 2, 1, 3]]
    nib.save(nib.MGHImage(LABELS.astype(dtype), affine), path := tmp_path / f"a{suffix}")
    volume = read_scan(path).stored
    np.testing.assert_allclose(volume.grid.affine, affine, atol=1e-4)
    np.testing.assert_array_equal(volume.data, LABELS)
    assert read_mask(path).volume_ml == pytest.approx(40 * 0.16)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:28] + bytes(2) + content[30:], "left and right are unknown"),
        (lambda content: content[:5000], "truncated"),
        (lambda content: content[:20] + b"\0\0\0\x63" + content[24:], "damaged"),
        (lambda content: content[:4] + b"\x7f" * 12 + content[16:], "limit"),
        (lambda content: b"text" * 100, "not an MGH image"),
    ],
)
def test_an_unusable_mgz_is_rejected(tmp_path, damage, message):
    (tmp_path / "a.mgz").write_bytes(gzip.compress(damage(nib.MGHImage(LABELS, AFFINE).to_bytes())))
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path / "a.mgz")


@pytest.mark.parametrize("value", [0.9999, 1.0002, 255 / 256])
def test_a_mask_with_rounding_errors_is_read(tmp_path, value):
    assert read_mask(save_nifti(tmp_path / "a.nii", LABELS * np.float32(value))).count == 40


@pytest.mark.parametrize(
    ("names", "bvals", "bvecs"),
    [
        ("dwi.BVAL dwi.BVEC", "0 1000", "0 0.6\n0 0.8\n0 0"),
        ("DWI.bvals DWI.bvecs", "0,1000\r\n", "0,0.6\r\n0,0.8\r\n0,0\r\n"),
        ("bvals bvecs", "0\n1000\n", "0;0;0\n0.6;0.8;0\n"),
        ("dwi.bval dwi.bvec", "\ufeff0, 1e3,", "0\t0,6\n0\t0,8\n0\t0"),
    ],
)
def test_gradient_files_are_read_in_any_spelling(tmp_path, names, bvals, bvecs):
    for name, text in zip(names.split(), (bvals, bvecs), strict=True):
        (tmp_path / name).write_bytes(text.encode())
    table = read_scan(save_nifti(tmp_path / "dwi.nii", np.stack([LABELS] * 2, -1))).diffusion
    assert (table.bvals, table.bvecs) == ((0, 1000), ((0, 0, 0), (0.6, 0.8, 0)))


@pytest.mark.parametrize(("text", "message"), [("0 500 1000", "2 numbers"), ("0 b", "not a table")])
def test_an_unusable_bval_file_is_rejected(tmp_path, text, message):
    (tmp_path / "dwi.bval").write_text(text)
    with pytest.raises(InputError, match=message):
        read_scan(save_nifti(tmp_path / "dwi.nii", np.stack([LABELS] * 2, -1)))


@pytest.mark.parametrize("read", [read_scan, read_mask])
@pytest.mark.parametrize("spacing_mm", [1000, 10, 0.1, 0.01])
def test_a_voxel_size_in_the_wrong_unit_is_rejected(tmp_path, read, spacing_mm):
    path = save_nifti(tmp_path / "a.nii", np.ones((128, 128, 4), np.uint8), np.diag([*[spacing_mm] * 3, 1]))
    with pytest.raises(InputError, match=f"the voxel size, {spacing_mm}×"):
        read(path)


def shift(affine, offset_mm):
    return nib.affines.from_matvec(np.eye(3), offset_mm) @ affine


@pytest.mark.parametrize(
    ("image_affine", "mask_affine", "labels"),
    [
        (AFFINE, np.eye(4), LABELS),
        (AFFINE, np.diag([-1.0, -1, 1, 1]), LABELS.transpose(2, 1, 0)),  # an array that ITK wrote
        (AFFINE, np.diag([-4.0, 4, 10, 1]), np.roll(LABELS, (-15, -5), (1, 2))),  # without the origin
        (AFFINE, shift(np.diag([-1.0, 1, 1, 1]), AFFINE[:3, 3]), LABELS),  # without the spacing
        (shift(np.eye(4), (-12, -12, 0)), np.eye(4), LABELS),  # on the image's lattice, by chance
    ],
)
def test_a_mask_that_has_lost_its_geometry_is_rejected(tmp_path, image_affine, mask_affine, labels):
    grid = read_scan(save_nifti(tmp_path / "image.nii", LABELS, image_affine)).stored.grid
    with pytest.raises(InputError, match="does not lie on its image"):
        read_mask(save_nifti(tmp_path / "mask.nii", labels, mask_affine), reference=grid)


@pytest.mark.parametrize(
    ("affine", "labels"),
    [
        (shift(AFFINE, (5, -7, 3)), LABELS),  # drawn on another series of the session
        (shift(AFFINE, (-32, 64, 0)), LABELS[8:20, 16:30]),
        (shift(AFFINE * (-1, 1, 1, 1), (-156, 0, 0)), LABELS[::-1]),
    ],
)
def test_a_moved_cropped_or_flipped_mask_is_accepted(tmp_path, affine, labels):
    grid = read_scan(save_nifti(tmp_path / "image.nii", LABELS)).stored.grid
    mask = read_mask(save_nifti(tmp_path / "mask.nii", labels, affine), reference=grid)
    assert mask.volume_ml == pytest.approx(40 * 0.16)


def write_archive(tmp_path, name_format="DICOM/{}"):
    with zipfile.ZipFile(path := tmp_path / "series.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in write_series(tmp_path / "series"):
            archive.writestr(name_format.format(file.name), file.read_bytes())
        archive.writestr("LICENSE", "text")
    return path


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    "name_format", ["DICOM/{}", "a\\b\\{}", "../../{}", "/{}", "same name", "x" * 300 + "{}"]
)
def test_a_zipped_series_is_read_inside_its_temporary_directory(tmp_path, name_format):
    path = write_archive(tmp_path, name_format)
    assert read_scan(path).stored.hash == read_scan(tmp_path / "series").stored.hash
    assert sum(file.is_file() for file in archives.extract_archive(path).directory.rglob("*")) == 6


def test_extracted_files_are_deleted_once_unreferenced(tmp_path):
    path = write_archive(tmp_path)
    directory = archives.extract_archive(path).directory
    for index in range(4):
        archives.extract_archive(shutil.copy(path, tmp_path / f"{index}.zip"))
    assert not directory.exists()


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_ENTRIES", "6 entries"), ("MAX_UNPACKED_BYTES", "unpacks to")]
)
def test_an_archive_beyond_a_limit_is_rejected_before_extraction(tmp_path, monkeypatch, limit, message):
    path = write_archive(tmp_path)
    monkeypatch.setattr(archives, limit, 5)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match=f"series.ZIP: the archive .*{message}"):
        read_scan(path)


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data[:99] + bytes(9) + data[108:]])
def test_a_damaged_archive_is_rejected(tmp_path, damage):
    path = write_archive(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="zip archive is truncated or damaged"):
        read_scan(path)
