"""Identifying the source images in dcm2niix's output by checksum, and applying each one's own rescale."""

from collections import defaultdict

import numpy as np
from pydicom.dataset import Dataset

from gbmviewer.io.dicom.frames import Frames
from gbmviewer.io.dicom.tags import get_number
from gbmviewer.io.voxels import rescale_voxels

_IDENTITY_RESCALE = (1.0, 0.0)


def compute_source_checksums(frames: Frames, header: Dataset) -> np.ndarray | None:
    """Return the sum of the stored values of each image as (frame, slice).

    Return None for compressed pixel data and for mosaics, and where dcm2niix replaces padding values.
    """
    bit_count = int(get_number(header, "BitsAllocated") or 0)
    if (
        len(frames[0]) == 1
        or bit_count not in (8, 16)
        or get_number(header, "SamplesPerPixel") not in (None, 1)
        or "PixelPaddingValue" in header
        or not all(image.file.pixel_offset for frame in frames for image in frame)
    ):
        return None
    dtype = np.dtype(f"{'<' if header.original_encoding[1] else '>'}u{bit_count // 8}")
    size = int((get_number(header, "Rows") or 0) * (get_number(header, "Columns") or 0)) * dtype.itemsize
    mask, checksums = _get_bit_mask(header), np.zeros((len(frames), len(frames[0])), np.uint32)
    for time_index, frame in enumerate(frames):
        for slice_index, (file, attributes) in enumerate(frame):
            with file.path.open("rb", buffering=0) as stream:
                stream.seek(file.pixel_offset + attributes.frame_index * size)
                content = stream.read(size)
            pixels = np.frombuffer(content, dtype, len(content) // dtype.itemsize)
            checksums[time_index, slice_index] = (pixels & mask).sum(dtype=np.uint32)
    return checksums


def has_equal_pixels(frames: Frames, header: Dataset) -> bool:
    checksums = compute_source_checksums(frames, header)
    return checksums is not None and bool((checksums == checksums[0]).all())


def match_frames(slices: np.ndarray, source_checksums: np.ndarray, header: Dataset) -> list[int] | None:
    """Return the source index of each frame of `slices` (x, y, slice, frame), or None if one has none."""
    if slices.dtype.kind not in "iu" or slices.shape[2] != source_checksums.shape[1]:
        return None
    source_indices = defaultdict(list)
    for index, checksums in enumerate(source_checksums):
        source_indices[checksums.tobytes()].append(index)
    matches, mask = [], _get_bit_mask(header)
    for index in range(slices.shape[3]):
        stored = slices[..., index].view(f"u{slices.itemsize}") & mask
        candidates = source_indices[stored.sum(axis=(0, 1), dtype=np.uint32).tobytes()]
        if not candidates:
            return None
        matches.append(candidates.pop(0))
    return matches


def get_rescales(frames: Frames) -> np.ndarray:
    """Return the slope and the intercept of each image as (frame, slice, 2)."""
    images = [image.attributes for frame in frames for image in frame]
    rescales = np.array([(image.slope or 1, image.intercept or 0) for image in images], float)
    # Philips's displayed values are proportional to the signal only while the product of its slopes is fixed.
    if len(frames) > 1 and all(image.philips_scale_slope for image in images):
        gains = rescales[:, 0] * [image.philips_scale_slope for image in images]
        if np.ptp(gains) > 1e-3 * np.abs(gains).max():
            rescales *= gains.min() / gains[:, None]
    return rescales.reshape(len(frames), -1, 2)


def has_varying_rescale(rescales: np.ndarray) -> bool:
    return not (rescales == rescales[0, 0]).all()


def apply_rescales(
    slices: np.ndarray, rescales: np.ndarray, converted_rescale: tuple[float, float]
) -> np.ndarray:
    """Return `slices` (x, y, slice, frame) in real values, by `rescales` from `get_rescales`."""
    if has_varying_rescale(rescales):
        slopes, intercepts = rescales.astype(np.float32).T
        return slices.astype(np.float32) * slopes + intercepts
    slope, intercept = rescales[0, 0].astype(np.float32).tolist()
    # dcm2niix also reads the real-world value mapping, which has more digits or is the only rescale.
    if (slope, intercept) == _IDENTITY_RESCALE or np.allclose((slope, intercept), converted_rescale, 1e-4, 0):
        slope, intercept = converted_rescale
    return rescale_voxels(slices, slope, intercept)


def _get_bit_mask(header: Dataset) -> int:
    """Return the mask of the stored bits, since dcm2niix clears or sign-extends the others."""
    allocated_count = int(get_number(header, "BitsAllocated") or 16)
    return (1 << min(max(int(get_number(header, "BitsStored") or 16), 1), allocated_count)) - 1
