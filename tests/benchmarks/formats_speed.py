"""Large images, ROI files and tables: python -m tests.benchmarks.formats_speed"""

import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from gbmviewer.core.grid import Grid, create_box
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Roi
from gbmviewer.io.images import read_scan
from gbmviewer.io.rois.formats import SUFFIXES, read_rois, write_rois
from gbmviewer.io.tables import read_table, write_table
from tests.benchmarks.timing import Timing, format_duration, print_timings, time_function
from tests.support.roi_cases import write_series

GRID = Grid((512, 512, 300), np.diag([-0.5, -0.5, 0.5, 1]))
TITLES = {"nifti": "NIfTI", "nrrd": "NRRD", "seg": "DICOM SEG", "rtstruct": "RTSTRUCT", "stl": "STL"}


def create_ball_rois():
    """Return 40 disjoint balls of 35 mm diameter."""
    ball = np.linalg.norm(np.indices((70, 70, 70)) - 34.5, axis=0) < 35
    starts = [np.multiply(index, (100, 120, 150)) + 20 for index in np.ndindex(5, 4, 2)]
    masks = [Mask.of(GRID, ball, create_box(start, start + 70)) for start in starts]
    return [Roi(mask, f"Ball {number}", number=number) for number, mask in enumerate(masks, 1)]


def time_images(directory):
    path = directory / "image.nii.gz"
    voxels = np.random.default_rng(0).integers(400, 464, GRID.shape[::-1], np.int16).T
    nib.save(nib.Nifti1Image(voxels, GRID.affine), path)
    seconds, peer = (
        time_function(lambda: read_scan(path)),
        time_function(lambda: np.asarray(nib.load(path).dataobj)),
    )
    yield Timing("Read .nii.gz", "API", "512×512×300, synthetic", seconds, "nibabel", peer)


def time_rois(directory):
    rois, series = create_ball_rois(), write_series(directory / "series", GRID)
    for format, title in TITLES.items():
        path = directory / f"rois{SUFFIXES[format]}"
        seconds = time_function(partial(write_rois, path, rois, GRID, format, source=series), 2)
        note = ""
        if format != "stl":
            note = f"read back in {format_duration(time_function(partial(read_rois, path, GRID), 2))}"
        yield Timing(f"Export {title}", "API", "40 synthetic ROIs on 512×512×300", seconds, note=note)


def time_tables(directory):
    table = pd.DataFrame(np.random.default_rng(0).random((100_000, 7)).round(6), columns=list("abcdefg"))
    table.insert(0, "patient", [f"P{index // 100}" for index in table.index])

    def read(path):
        cells = read_table(path, ["patient"])
        return [cells.parse_numbers(column) for column in "abcdefg"]

    for suffix, peer in (("csv", pd.read_csv), ("xlsx", pd.read_excel)):
        path = directory / f"table.{suffix}"
        note = f"written in {format_duration(time_function(partial(write_table, path, table), 2))}"
        seconds, peer_seconds = (time_function(partial(reader, path), 2) for reader in (read, peer))
        yield Timing(
            f"Read and check {suffix}", "API", "100,000 rows of 8", seconds, "pandas", peer_seconds, note
        )


def measure_timings():
    with tempfile.TemporaryDirectory() as temporary_directory:
        for time_format in (time_images, time_rois, time_tables):
            yield from time_format(Path(temporary_directory))


if __name__ == "__main__":
    print_timings(measure_timings())
