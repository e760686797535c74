"""Refining the network's enhancing tumour by each lesion's own intensities and by corrections."""

import numpy as np
from scipy import ndimage

from gbmviewer.analysis.segmentation.components import dilate_mask, label_components
from gbmviewer.analysis.segmentation.network import (
    CORE,
    ENHANCING,
    LOGIT_SCALE,
    MIN_LOGIT,
    MIN_UNCERTAIN_LOGIT,
)
from gbmviewer.analysis.segmentation.profile import compute_line_distance_mm, rasterize_stroke
from gbmviewer.analysis.segmentation.proposal import Line
from gbmviewer.core.grid import Grid, pad_box

_REACH_VOXELS = 5
_MIN_SAMPLE_COUNT = 20
_MIN_CONTRAST = 0.05
_INTENSITY_WEIGHT = 3 * LOGIT_SCALE
# The network takes too little of faint tumours, and too much of the halo that thick slices give a lesion.
_BIAS_BY_THICKNESS_MM = ((1, 5), (1 * LOGIT_SCALE, -0.5 * LOGIT_SCALE))
_CORRECTION_WEIGHT = 5 * LOGIT_SCALE
_MIN_SIGMA_MM, _MAX_SIGMA_MM = 5, 18
# In units of the lesion's contrast.
_TOLERANCE, _NECROSIS_DEPTH = 0.4, 1.3


def refine_enhancing(logits: np.ndarray, t1ce: np.ndarray, thickness_mm: float) -> None:
    """Shift `logits[ENHANCING]` in place, near each lesion, by how bright `t1ce` is for that lesion."""
    labels, _ = label_components(np.maximum(logits[ENHANCING], logits[CORE]) > 0)
    bias = np.interp(thickness_mm, *_BIAS_BY_THICKNESS_MM)
    original = logits[ENHANCING].copy()
    for label, extent in enumerate(ndimage.find_objects(labels), start=1):
        box = pad_box(extent, _REACH_VOXELS, labels.shape)
        is_own = labels[box] == label
        is_near = dilate_mask(is_own, _REACH_VOXELS) & (is_own | (labels[box] == 0))
        scores, values = original[box][is_near].astype(np.float32), t1ce[box][is_near]
        accepted, rejected = values[scores > 0], values[(scores <= 0) & (scores > MIN_UNCERTAIN_LOGIT)]
        if min(len(accepted), len(rejected)) < _MIN_SAMPLE_COUNT:
            continue
        high, low = np.median(accepted), np.median(rejected)
        brightness = np.clip((values - (high + low) / 2) / max(high - low, _MIN_CONTRAST), -1, 1)
        refined = scores + bias + _INTENSITY_WEIGHT * brightness
        logits[ENHANCING][box][is_near] = np.clip(np.rint(refined), MIN_LOGIT, -MIN_LOGIT - 1)


def apply_correction(
    logits: np.ndarray, t1ce: np.ndarray, grid: Grid, line: Line, is_exclusion: bool
) -> None:
    """Shift `logits[ENHANCING]` in place near a correction, in tissue of similar brightness.

    A further line raises what is at least as bright as its start, if the network rejected that start and it
    is not necrosis. An exclusion lowers what is at most as bright as its stroke.
    """
    marked = line if is_exclusion else Line(line.start_mm, line.start_mm)
    sigma_mm = np.clip(line.length_mm, _MIN_SIGMA_MM, _MAX_SIGMA_MM) if is_exclusion else _MAX_SIGMA_MM
    stroke = rasterize_stroke(grid, marked, 1)
    if not stroke:
        return
    box = grid.get_bounding_box([marked.start_mm, marked.end_mm], 2 * sigma_mm)
    scores, values, is_marked = logits[ENHANCING][box], t1ce[box], stroke.crop(box)
    level, accepted = np.median(values[is_marked]), values[scores > 0]
    rejected = values[(scores <= 0) & (values > 0)]
    if min(len(accepted), len(rejected)) < _MIN_SAMPLE_COUNT:
        return
    contrast = max(np.median(accepted) - np.median(rejected), _MIN_CONTRAST)
    if not is_exclusion and (
        np.median(scores[is_marked]) > 0 or level < np.median(accepted) - _NECROSIS_DEPTH * contrast
    ):
        return
    sign = -1 if is_exclusion else 1
    similarity = np.clip(1 + sign * (values - level) / (_TOLERANCE * contrast), 0, 1)
    is_affected = (similarity > 0) & (scores > (0 if is_exclusion else MIN_LOGIT))
    distance_mm = compute_line_distance_mm(grid.crop(box).to_world(np.argwhere(is_affected)), [marked])
    shift = sign * _CORRECTION_WEIGHT * similarity[is_affected] * np.exp(-0.5 * (distance_mm / sigma_mm) ** 2)
    scores[is_affected] = np.clip(np.rint(scores[is_affected] + shift), MIN_LOGIT, -MIN_LOGIT - 1)
