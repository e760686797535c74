"""The compartments of every lesion in a head, with no line."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage, special

from gbmviewer.analysis.segmentation.blood import find_blood
from gbmviewer.analysis.segmentation.components import dilate_mask, label_components
from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.network import (
    BRAIN,
    CAVITY,
    CORE,
    ENHANCING,
    LOGIT_SCALE,
    MIN_LOGIT,
    MIN_UNCERTAIN_LOGIT,
    WHOLE,
    load_network,
)
from gbmviewer.analysis.segmentation.profile import rasterize_stroke
from gbmviewer.analysis.segmentation.proposal import Line
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import (
    Box,
    Grid,
    get_box_start,
    get_box_stop,
    get_relative_box,
    intersect_boxes,
    pad_box,
)
from gbmviewer.core.mask import Mask, find_bounding_box
from gbmviewer.core.progress import Progress
from gbmviewer.core.sampling import resample_mask

# In voxels of about 1 mm.
_MIN_ENHANCING_COUNT = 40
_MIN_SUSPECT_COUNT = 15
_MIN_CAVITY_COUNT = 1000
_UNCERTAINTY_SMOOTHING_COUNT = 100
_MAX_HEAD_SHAPE = (176, 224, 176)
_MARGIN, _CAVITY_REACH = 24, 6
_MIN_CAVITY_VOTE_FRACTION = 0.2
_MIN_CAVITY_LOGIT = -1.5 * LOGIT_SCALE
_CONFIDENT_BRAIN_LOGIT = 2 * LOGIT_SCALE
_MIN_STRIPPED_FRACTION = 0.92
_MIN_PEAK_LOGIT = 2 * LOGIT_SCALE
# Each role is its region without the roles before it.
_REGION_BY_ROLE = {"enhancing": ENHANCING, "cavity": CAVITY, "necrosis": CORE, "edema": WHOLE}


@dataclass(frozen=True)
class Compartments:
    """The result of auto-contouring."""

    masks: Mapping[str, Mask]
    """By role, disjoint, on the T1CE's grid: `necrosis`, `edema` (only with FLAIR), `enhancing`, `cavity`."""
    uncertainty: float
    """From 0 to 1: one minus the Dice of enhancing tumour that the network's probabilities predict."""
    model_version: str
    warnings: tuple[str, ...] = ()
    threshold: float | None = None
    """The intensity that all enhancing voxels exceed, if lines or a threshold were given."""


def _find_brain(brain_logits: np.ndarray) -> np.ndarray:
    """Return the predicted brain near its largest confident component, which rejects the eyes and scalp."""
    coarse = brain_logits[::2, ::2, ::2]
    labels, count = ndimage.label(coarse > _CONFIDENT_BRAIN_LOGIT)
    if not count:
        return np.zeros(brain_logits.shape, bool)
    largest = labels == np.bincount(labels.ravel())[1:].argmax() + 1
    brain = dilate_mask(largest, 2) & dilate_mask(coarse > 0, 1)
    return brain.repeat(2, 0).repeat(2, 1).repeat(2, 2)


def _compute_context_logits(
    inputs: NetworkInputs,
    lines: Sequence[Line],
    exclusions: Sequence[Line],
    check_cancelled: Callable[[], None],
) -> tuple[Box, np.ndarray, np.ndarray]:
    """Return the window, the logits of the regions before BRAIN, and the brain."""
    points = inputs.lattice.to_index(inputs.t1ce.head_points_mm)
    low, high = np.percentile(points, (0.02, 99.98), axis=0)
    excess = np.maximum(high - low + 6 - _MAX_HEAD_SHAPE, 0)
    window = inputs.fit_window(low - 3 + excess / 2, high + 3 - excess / 2)
    while True:
        logits = inputs.compute_logits(window, lines, exclusions, check_cancelled, "context")
        brain = _find_brain(logits[BRAIN])
        grown = inputs.grow_window(window, (logits[:BRAIN].max(axis=0) > 0) & brain, 1, 32)
        if grown == window:
            break
        window = grown
    if not (lines or brain.any()):
        raise InputError("No brain was recognised in the T1CE. Check the image's role, or draw a line.")
    indices = np.clip(np.rint(points - get_box_start(window)).astype(int), 0, np.array(brain.shape) - 1)
    if brain[tuple(indices.T)].mean() > _MIN_STRIPPED_FRACTION:
        brain[:] = True  # there is no scalp to reject, and a tumour that bulges outwards must not be cut
    return window, logits[:BRAIN], brain


def _merge_tumour_logits(
    inputs: NetworkInputs,
    window: Box,
    logits: np.ndarray,
    is_allowed: np.ndarray,
    compute_logits: Callable[[Box], np.ndarray],
) -> None:
    """Replace the context's tumour regions in `logits`, wherever it suspects a tumour."""
    is_suspect = (logits[:WHOLE].max(axis=0) > 0) & is_allowed
    is_suspect = _select_components(is_suspect, is_suspect, _MIN_SUSPECT_COUNT)
    if not is_suspect.any():
        return
    is_abnormal = _select_components(is_suspect | (logits[WHOLE] > 0) & is_allowed, is_suspect)
    extent, origin = find_bounding_box(is_abnormal), get_box_start(window)
    inner = inputs.fit_window(
        origin + get_box_start(extent) - _MARGIN, origin + get_box_stop(extent) + _MARGIN
    )
    shared = intersect_boxes(inner, window)
    tumour, box = (
        compute_logits(inner)[:CAVITY, *get_relative_box(shared, inner)],
        get_relative_box(shared, window),
    )
    # The tumour weights take some scalp, and a cavity's debris and lining, for enhancement.
    is_core = (tumour[:WHOLE].max(axis=0) > 0) & is_allowed[box]
    tumour[:WHOLE, is_core & ~_select_components(is_core, is_suspect[box])] = MIN_LOGIT
    cavity = _find_cavities(logits[:, *box], is_allowed[box] & (logits[ENHANCING][box] <= 0))
    np.copyto(logits[:CAVITY, *box], tumour, where=~dilate_mask(cavity, _CAVITY_REACH))


def _select_components(voxels: np.ndarray, markers: np.ndarray, min_marker_count: int = 1) -> np.ndarray:
    """Return the components of `voxels` that contain at least `min_marker_count` of `markers`."""
    labels, count = label_components(voxels)
    is_selected = np.bincount(labels[markers], minlength=count + 1) >= min_marker_count
    is_selected[0] = False
    return voxels & is_selected[labels]


def _estimate_uncertainty(logits: np.ndarray, enhancing: np.ndarray) -> float:
    is_possible = (logits > MIN_UNCERTAIN_LOGIT) | enhancing
    probabilities, selected = special.expit(logits[is_possible] / LOGIT_SCALE), enhancing[is_possible]
    overlap = 2 * probabilities[selected].sum() + _UNCERTAINTY_SMOOTHING_COUNT
    return float(1 - overlap / (probabilities.sum() + selected.sum() + _UNCERTAINTY_SMOOTHING_COUNT))


def _find_cavities(logits: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
    """Decide for each dark compartment as a whole, since none is part cavity and part necrosis."""
    candidates = is_allowed & ((logits[CAVITY] > _MIN_CAVITY_LOGIT) | (logits[CORE] > 0))
    labels, count = label_components(candidates, 0)
    sizes, votes = (
        np.bincount(labels[voxels], minlength=count + 1)
        for voxels in (candidates, candidates & (logits[CAVITY] > 0))
    )
    is_cavity = (sizes >= _MIN_CAVITY_COUNT) & (votes >= _MIN_CAVITY_VOTE_FRACTION * sizes)
    return is_cavity[labels] & candidates


def _classify_voxels(
    logits: np.ndarray, is_allowed: np.ndarray, is_blood: np.ndarray, indicated: np.ndarray | None
) -> dict[int, np.ndarray]:
    """Return the nested regions ENHANCING, CORE and WHOLE, and CAVITY, of the lesions that are kept."""
    is_positive = (logits > 0) & is_allowed
    enhancing = is_positive[ENHANCING] & ~is_blood
    cavity = _find_cavities(logits, is_allowed & ~enhancing)
    core = (enhancing | is_positive[CORE]) & ~cavity
    if is_blood.any():
        cavity |= _select_components(is_blood & is_positive.any(axis=0), dilate_mask(cavity, 1))
        core &= ndimage.binary_fill_holes(core & ~is_blood) & ~cavity  # enclosed blood counts as necrosis
    if indicated is None:
        core = _select_components(core, enhancing, _MIN_ENHANCING_COUNT)
        core = _select_components(core, enhancing & (logits[ENHANCING] > _MIN_PEAK_LOGIT))
    else:
        core = _select_components(core | indicated, indicated)
        cavity &= _select_components(core | cavity, indicated)
    whole = _select_components(core | cavity | is_positive[WHOLE], core | cavity)
    return {ENHANCING: enhancing & core, CORE: core, WHOLE: whole, CAVITY: cavity}


def _resample_region(inputs: NetworkInputs, grid: Grid, logits: np.ndarray, region: np.ndarray) -> Mask:
    """Interpolate the logits rather than the mask, so that fine voxels get a smooth outline."""
    if not region.any():
        return Mask.empty(inputs.image.grid)
    extent = pad_box(find_bounding_box(region), 2, region.shape)
    signed = np.where(region[extent], np.maximum(logits[extent], 1), np.minimum(logits[extent], -1))
    box, values = inputs.resample_to_image(signed, grid.crop(extent))
    return Mask.of(inputs.image.grid, values > 0, box)


def find_compartments(
    inputs: NetworkInputs,
    progress: Progress,
    lines: Sequence[Line] = (),
    exclusions: Sequence[Line] = (),
    indicated: Mask | None = None,
) -> Compartments:
    """Segment every lesion, or only those that overlap `indicated`, which then is the enhancing tumour."""
    check_cancelled = partial(progress, 0.1, "Auto-contouring")
    check_cancelled()
    window, logits, brain = _compute_context_logits(inputs, lines, exclusions, check_cancelled)
    # A line says where the lesion is, whatever the network takes for brain.
    is_allowed = brain if indicated is None else np.ones_like(brain)
    compute_logits = partial(
        inputs.compute_logits, lines=lines, exclusions=exclusions, check_cancelled=check_cancelled
    )
    if indicated is not None:
        is_indicated = resample_mask(indicated, inputs.lattice.crop(window)).full()
        logits[CORE][is_indicated] = np.maximum(logits[CORE][is_indicated], 1)
    _merge_tumour_logits(inputs, window, logits, is_allowed, compute_logits)
    progress(0.9, "Separating the compartments")
    is_blood = find_blood(inputs, window, (logits[ENHANCING] > 0) & is_allowed)
    is_relevant = (logits.max(axis=0) > _MIN_CAVITY_LOGIT) | (logits[ENHANCING] > MIN_UNCERTAIN_LOGIT)
    extent = pad_box(find_bounding_box(is_relevant & is_allowed), 3, brain.shape)
    grid, logits = inputs.lattice.crop(window).crop(extent), logits[:, *extent]
    for index in (CORE, WHOLE, CAVITY):  # weak edges would show the network's 2 mm blocks
        logits[index] = ndimage.uniform_filter(logits[index], 3)
    markers = None if indicated is None else resample_mask(indicated, grid).full()
    regions = _classify_voxels(logits, is_allowed[extent], is_blood[extent], markers)

    taken, masks = Mask.empty(inputs.image.grid), {}
    for exclusion in exclusions:
        taken |= rasterize_stroke(taken.grid, exclusion)
    for role, index in _REGION_BY_ROLE.items():
        if role == "enhancing" and indicated is not None:
            masks[role] = indicated
        elif role != "edema" or inputs.flair:
            masks[role] = _resample_region(inputs, grid, logits[index], regions[index]) - taken
        taken |= masks.get(role, taken)
    uncertainty = _estimate_uncertainty(
        np.where(is_allowed[extent], logits[ENHANCING], MIN_LOGIT), regions[ENHANCING]
    )
    return Compartments(masks, uncertainty, load_network().version, inputs.warnings)
