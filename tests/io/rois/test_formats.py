"""Properties that every ROI format must have."""

import errno
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gbmviewer.core.errors import InputError, StorageError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Roi
from gbmviewer.io.rois.formats import SUFFIXES, infer_format_from_name, is_roi_file, read_rois, write_rois
from tests.support.roi_cases import (
    AXIS_ORDERS,
    GRID,
    create_edge_case_rois,
    create_oblique_grid,
    create_ring_with_island,
    get_image_grid,
    reorient_voxels,
    summarize_rois,
    write_series,
)

READABLE = ["nifti", "nrrd", "seg", "rtstruct"]


@pytest.mark.parametrize("format", READABLE)
@pytest.mark.parametrize("overlapping", [False, True])
def test_all_roi_attributes_survive_a_round_trip(tmp_path, source, format, overlapping):
    rois = create_edge_case_rois(overlapping=overlapping)
    path = tmp_path / "größe 肿瘤" / f"rois{SUFFIXES[format]}"
    write_rois(path, rois, GRID, format, source=source)
    file = read_rois(path, GRID)
    assert summarize_rois(file.rois) == summarize_rois(rois)
    assert file.has_names and not file.notes and is_roi_file(path)
    assert all(roi.status == "imported" and roi.mask.grid is GRID for roi in file.rois)


@pytest.mark.parametrize("format", READABLE)
def test_every_axis_order_is_written_and_read(tmp_path, source, format):
    path, fixed = tmp_path / f"a{SUFFIXES[format]}", tmp_path / f"b{SUFFIXES[format]}"
    voxels = create_ring_with_island()
    write_rois(fixed, [Roi(Mask.of(GRID, voxels), "a")], GRID, format, source=source)
    for order in AXIS_ORDERS:
        image = reorient_voxels(voxels, GRID, order)
        grid, stored = get_image_grid(image), np.asarray(image.dataobj)
        write_rois(path, [Roi(Mask.of(grid, stored), "a")], grid, format, source=source)
        assert np.array_equal(read_rois(path, GRID).rois[0].mask.full(), voxels)
        assert np.array_equal(read_rois(fixed, grid).rois[0].mask.full(), stored)


@pytest.mark.parametrize("format", READABLE)
@pytest.mark.parametrize("shape", [(13, 11, 6), (13, 11, 1)])
def test_sheared_stacks_and_single_slices(tmp_path, format, shape):
    affine = create_oblique_grid().affine.copy()
    affine[:3, 2] += 0.7 * affine[:3, 1]
    grid = Grid(shape, affine)
    rois = [Roi(Mask.of(grid, np.random.default_rng(0).random(shape) < 0.6), "a")]
    path = tmp_path / f"a{SUFFIXES[format]}"
    write_rois(path, rois, grid, format, source=write_series(tmp_path / "series", grid))
    assert summarize_rois(read_rois(path, grid).rois) == summarize_rois(rois)


@pytest.mark.parametrize("format", READABLE)
def test_a_mask_is_never_cropped_to_the_reference(tmp_path, source, format):
    path = tmp_path / f"a{SUFFIXES[format]}"
    write_rois(path, create_edge_case_rois()[:1], GRID, format, source=source)
    mask = read_rois(path, GRID.crop((slice(0, 5), slice(0, 5), slice(0, 6)))).rois[0].mask
    assert mask.count == create_ring_with_island().sum()
    with pytest.raises(InputError, match="wholly outside"):
        read_rois(path, GRID.crop((slice(50, 55), slice(0, 5), slice(0, 6))))


@pytest.mark.parametrize("format", READABLE)
def test_repeated_numbers_are_not_merged(tmp_path, source, format):
    rois = [replace(roi, number=1) for roi in create_edge_case_rois(overlapping=False)]
    path = tmp_path / f"a{SUFFIXES[format]}"
    write_rois(path, rois, GRID, format, source=source)
    read_back = read_rois(path, GRID).rois
    assert [(roi.number, roi.mask.count) for roi in read_back] == [
        (n, original.mask.count) for n, original in enumerate(rois, 1)
    ]


@pytest.mark.parametrize("format", READABLE)
def test_a_single_empty_roi_survives_a_round_trip(tmp_path, source, format):
    path = tmp_path / f"a{SUFFIXES[format]}"
    write_rois(path, create_edge_case_rois()[2:], GRID, format, source=source)
    assert summarize_rois(read_rois(path, GRID).rois) == summarize_rois(create_edge_case_rois()[2:])


@pytest.mark.parametrize("format", SUFFIXES)
@pytest.mark.parametrize("synthetic", [False, True])
def test_synthetic_rois_are_labelled(tmp_path, source, format, synthetic):
    path = tmp_path / f"a{SUFFIXES[format].removesuffix('.gz')}"
    write_rois(path, create_edge_case_rois(), GRID, format, source=source, synthetic=synthetic)
    assert (b"synthetic" in path.read_bytes()) == synthetic


@pytest.mark.parametrize("format", SUFFIXES)
def test_a_full_disk_keeps_the_old_export(tmp_path, source, format, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / f"a{SUFFIXES[format]}"
    write_rois(path, create_edge_case_rois(), GRID, format, source=source)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(StorageError, match="No space"):
        write_rois(path, create_edge_case_rois()[:1], GRID, format, source=source)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("format", READABLE)
def test_a_truncated_file_is_rejected_or_complete(tmp_path, source, format):
    path = tmp_path / f"a{SUFFIXES[format]}"
    write_rois(path, create_edge_case_rois(), GRID, format, source=source)
    content = path.read_bytes()
    for length in range(0, len(content), len(content) // 100 | 1):
        path.write_bytes(content[:length])
        try:
            assert summarize_rois(read_rois(path, GRID).rois) == summarize_rois(create_edge_case_rois())
        except InputError as error:
            assert str(path) in str(error)


@pytest.mark.parametrize("format", READABLE)
@pytest.mark.filterwarnings("ignore:::pydicom")
def test_damaged_bytes_raise_only_input_errors(tmp_path, source, format):
    path = tmp_path / f"a{SUFFIXES[format]}"
    write_rois(path, create_edge_case_rois(), GRID, format, source=source)
    content, rng = np.fromfile(path, np.uint8), np.random.default_rng(0)
    for _ in range(100):
        damaged = content.copy()
        damaged[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        damaged.tofile(path)
        is_roi_file(path)
        try:
            read_rois(path, GRID)
        except InputError as error:
            assert str(path) in str(error)


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *((f"seg{suffix}", format) for format, suffix in SUFFIXES.items()),
        ("A.NII", "nifti"),
        ("a.nrrd", "nrrd"),
        ("seg.dcm", "seg"),
        ("rtstruct.dcm", "rtstruct"),
        ("visit1_RTSTRUCT.DCM", "rtstruct"),
    ],
)
def test_unambiguous_names_give_the_format(name, format):
    assert infer_format_from_name(Path(name)) == format


@pytest.mark.parametrize("name", ["a.dcm", "segue.dcm", "seg_or_rtstruct.dcm", "seg", "a.mha"])
def test_ambiguous_names_require_the_format_option(name):
    with pytest.raises(InputError, match="--format"):
        infer_format_from_name(Path(name))


def test_other_files_are_not_rois(tmp_path, source):
    (tmp_path / "letter.pdf").write_bytes(b"%PDF-1.4" + bytes(500))
    for path in (source[0], tmp_path, tmp_path / "letter.pdf", tmp_path / "absent", tmp_path / "absent.nii"):
        assert not is_roi_file(path)
        with pytest.raises(InputError):
            read_rois(path, GRID)


def test_no_format_is_loaded_before_it_is_used():
    # pydicom is not listed because nibabel imports it.
    slow_modules = {"highdicom", "SimpleITK", "skimage", "vtkmodules.vtkFiltersCore"}
    script = f"import sys, gbmviewer.io.rois.formats; assert not {slow_modules} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])
