"""Packed training cases: one .npz of WebP mosaics per scan, at about 300 kB."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from training.fields import DEVICE

CASE_SHAPE = (160, 192, 160)
BRAIN_LABEL, EDEMA_LABEL, NECROSIS_LABEL, ENHANCING_LABEL = 1, 2, 3, 4
MOSAIC_COLUMN_COUNT = 10
MAX_INTENSITY = 5.0
# Channels of a case and of a patch. DISTANCE is in mm outside the brain, and negative inside it.
T1CE, FLAIR, ENHANCING, CORE, WHOLE, BRAIN, DISTANCE, CAVITY = range(8)
_MAX_DISTANCE_MM = 51


@dataclass(frozen=True)
class Case:
    codes: Tensor
    """Channels T1CE to DISTANCE as uint8, which keeps a case at 34 MB."""
    core_points: np.ndarray
    brain_points: np.ndarray
    has_flair: bool


def _decode_mosaic(encoded: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    x, y, z = shape
    mosaic = np.asarray(Image.open(io.BytesIO(encoded.tobytes())).convert("L"))
    return mosaic.reshape(z // MOSAIC_COLUMN_COUNT, x, -1, y).transpose(1, 3, 0, 2).reshape(shape)


def _upsample_codes(coarse: np.ndarray) -> Tensor:
    values = torch.tensor(coarse, dtype=torch.float32, device=DEVICE)[None, None]
    return F.interpolate(values, scale_factor=2, mode="trilinear")[0, 0].round().clamp(0, 255).byte()


def _sample_points(coarse_mask: np.ndarray) -> np.ndarray:
    points = 2 * np.argwhere(coarse_mask)
    return points[np.linspace(0, len(points) - 1, 512).astype(int)]


def load_case(path: Path) -> Case:
    arrays = np.load(path)
    label_map = _decode_mosaic(arrays["labels"], CASE_SHAPE)
    coarse = label_map[::2, ::2, ::2]
    closed = ndimage.gaussian_filter((coarse > 0).astype(np.float32), 1.2) > 0.45
    distance_mm = ndimage.distance_transform_edt(~closed, 2) - ndimage.distance_transform_edt(closed, 2)
    distance_mm -= np.sign(distance_mm)
    has_flair = "flair" in arrays
    flair = _decode_mosaic(arrays["flair"], coarse.shape) if has_flair else np.zeros(coarse.shape)
    labels = torch.tensor(label_map, device=DEVICE)
    lowest_labels = ENHANCING_LABEL, NECROSIS_LABEL, EDEMA_LABEL, BRAIN_LABEL
    codes = [
        torch.tensor(_decode_mosaic(arrays["t1ce"], CASE_SHAPE), device=DEVICE),
        _upsample_codes(flair),
        *((labels >= lowest).byte() for lowest in lowest_labels),
        _upsample_codes(127.5 * (1 + distance_mm / _MAX_DISTANCE_MM)),
    ]
    core = coarse >= NECROSIS_LABEL
    brain_points = _sample_points(distance_mm < -4)
    return Case(
        torch.stack(codes), _sample_points(core) if core.any() else brain_points, brain_points, has_flair
    )


def load_cases(case_directory: Path) -> list[Case]:
    paths = sorted(case_directory.glob("*.npz"))
    if not paths:
        raise FileNotFoundError(f"case_directory {case_directory} contains no .npz files")
    with ThreadPoolExecutor() as pool:
        return list(pool.map(load_case, paths))


def decode_patches(codes: Tensor) -> Tensor:
    """Convert (N, 7, ...) interpolated codes to intensities and millimetres, and append an empty CAVITY."""
    patches = torch.cat([codes, torch.zeros_like(codes[:, :1])], 1)
    patches[:, : FLAIR + 1] = codes[:, : FLAIR + 1] ** 2 * (MAX_INTENSITY / 255**2)
    patches[:, T1CE] *= codes[:, BRAIN]
    patches[:, DISTANCE] = (codes[:, DISTANCE] / 127.5 - 1) * _MAX_DISTANCE_MM
    return patches
