"""Pack one labelled case for training. The images must be skull-stripped and on one 1 mm grid."""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.core.grid import create_box
from gbmviewer.core.sampling import resample
from gbmviewer.io.images import read_scan
from training import cases

_BACKGROUND = 0.8  # grey costs fewer bytes at the brain's edge than black; the reader masks it again


def _encode_mosaic(codes: np.ndarray, **webp_options: int) -> np.ndarray:
    x, y, _ = codes.shape
    tiles = codes.reshape(x, y, -1, cases.MOSAIC_COLUMN_COUNT).transpose(2, 0, 3, 1)
    buffer = io.BytesIO()
    Image.fromarray(tiles.reshape(-1, cases.MOSAIC_COLUMN_COUNT * y)).save(buffer, "WEBP", **webp_options)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _encode_intensities(values: np.ndarray, quality: int) -> np.ndarray:
    codes = np.rint(255 * np.sqrt(np.clip(np.nan_to_num(values) / cases.MAX_INTENSITY, 0, 1)))
    return _encode_mosaic(codes.astype(np.uint8), quality=quality)


def pack_case(t1ce_path: Path, labels_path: Path, flair_path: Path | None, output_path: Path) -> None:
    inputs = NetworkInputs(read_scan(t1ce_path).stored, read_scan(flair_path).stored if flair_path else None)
    points = inputs.lattice.to_index(inputs.t1ce.head_points_mm)
    start = np.round((points.min(0) + points.max(0) - cases.CASE_SHAPE) / 2)
    grid = inputs.lattice.crop(create_box(start, start + cases.CASE_SHAPE))
    t1ce, brats_labels = (
        inputs.t1ce.resample(grid),
        resample(read_scan(labels_path).stored, grid, linear=False),
    )
    labels = ndimage.binary_fill_holes(t1ce > 0).astype(np.uint8)
    for value, label in {1: cases.NECROSIS_LABEL, 2: cases.EDEMA_LABEL, 3: cases.ENHANCING_LABEL}.items():
        labels[brats_labels == value] = label
    if unknown := set(np.unique(np.nan_to_num(brats_labels)).tolist()) - {0, 1, 2, 3}:
        raise ValueError(f"{labels_path} must contain only the values 0 to 3; got {sorted(unknown)}")
    arrays = {
        "labels": _encode_mosaic(labels, lossless=True),
        "t1ce": _encode_intensities(np.where(labels > 0, t1ce, _BACKGROUND), 85),
    }
    if inputs.flair:
        arrays["flair"] = _encode_intensities(
            inputs.flair.resample(grid.rescale(2, np.divide(grid.shape, 2))), 75
        )
    np.savez(output_path, allow_pickle=False, **arrays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m training.packing", description=__doc__)
    parser.add_argument("t1ce", type=Path)
    parser.add_argument("labels", type=Path, help="1 necrosis, 2 oedema, 3 enhancing")
    parser.add_argument("output", type=Path, help="an .npz file")
    parser.add_argument("--flair", type=Path)
    options = parser.parse_args()
    pack_case(options.t1ce, options.labels, options.flair, options.output)
