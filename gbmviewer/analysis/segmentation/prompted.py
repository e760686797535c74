"""The default method: the network's enhancing tumour in the lesions that the lines indicate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_

import numpy as np
from scipy import ndimage

from gbmviewer.analysis.segmentation.blood import find_blood
from gbmviewer.analysis.segmentation.components import dilate_mask, label_components
from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.network import CORE, ENHANCING, LOGIT_SCALE, MIN_LOGIT
from gbmviewer.analysis.segmentation.plausibility import check_plausibility
from gbmviewer.analysis.segmentation.profile import (
    compute_otsu_threshold,
    intersects_line,
    rasterize_stroke,
    sample_along_line,
    sample_profile,
)
from gbmviewer.analysis.segmentation.proposal import Line, Proposal, SegmentationResult
from gbmviewer.core.grid import (
    Box,
    Grid,
    create_box,
    get_box_shape,
    get_box_start,
    get_box_stop,
    get_relative_box,
    merge_boxes,
)
from gbmviewer.core.mask import Mask, find_bounding_box
from gbmviewer.core.progress import Progress
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume

NOT_RECOGNISED = (
    "The network found no tumour where a line crosses bright tissue, so that part is outlined by intensity "
    "alone, near the line. Check it in every plane."
)
BRIGHT_BEFORE_CONTRAST = "What a line indicates is as bright before contrast, so it may be blood, not tumour."

# In voxels of about 1 mm.
_INITIAL_HALF_SIDE = 48
_MIN_CONTEXT = 4
_GROWTH_STEP = 16
_LOOSENING_REACH = 5
_MIN_FALLBACK_RADIUS_MM, _MAX_FALLBACK_RADIUS_MM = 4.0, 25.0
_THRESHOLD_PERCENTILE = 0.5
_CERTAIN_LOGIT = 5 * LOGIT_SCALE


@dataclass(frozen=True, eq=False)
class LesionScores:
    """One line's lesion. `logits` covers `box` of the image, and is NaN where no threshold may reach."""

    window: Box
    box: Box
    logits: np.ndarray
    warnings: tuple[str, ...] = ()

    def get_mask(self, grid: Grid) -> Mask:
        return Mask.of(grid, self.logits > 0, self.box)


class PromptedSegmenter:
    """Caches each inference on one image, so that a correction costs only its own."""

    def __init__(self, inputs: NetworkInputs) -> None:
        self.inputs = inputs
        self._cache: dict[tuple[tuple[Line, ...], tuple[Line, ...]], LesionScores] = {}

    def propose(self, lines: Sequence[Line], exclusions: Sequence[Line], progress: Progress) -> Proposal:
        """Each line's lesion is computed without the later lines, so a further line can only add."""
        prompts = {*lines, *exclusions}
        self._cache = {
            key: scores for key, scores in dict(self._cache).items() if {*key[0], *key[1]} <= prompts
        }
        lesions = []
        for index in range(len(lines)):
            check_cancelled = partial(progress, index / len(lines), "Contouring")
            check_cancelled()
            lesions.append(self._get_lesion(tuple(lines[: index + 1]), tuple(exclusions), check_cancelled))
        return NetworkProposal(self.inputs, lines, lesions)

    def _get_lesion(
        self, lines: tuple[Line, ...], exclusions: tuple[Line, ...], check_cancelled: Callable[[], None]
    ) -> LesionScores:
        if (lesion := self._cache.get((lines, exclusions))) is None:
            if exclusions:
                previous = self._get_lesion(lines, exclusions[:-1], check_cancelled)
                lesion = self._apply_exclusions(previous, lines, exclusions, check_cancelled)
            else:
                lesion = self._find_lesion(lines, check_cancelled)
            self._cache[lines, exclusions] = lesion
        return lesion

    def _select_prompts(self, lines: Sequence[Line], window: Box) -> list[Line]:
        grid = self.inputs.lattice.crop(window)
        return [line for line in lines[:-1] if grid.contains(line.start_mm)] + [lines[-1]]

    def _choose_window(self, lines: tuple[Line, ...], check_cancelled: Callable[[], None]) -> Box:
        inputs, line = self.inputs, lines[-1]
        start, end = inputs.lattice.to_index([line.start_mm, line.end_mm])
        for count in range(1, len(lines)):
            window = self._get_lesion(lines[:count], (), check_cancelled).window
            if np.all(
                (start > get_box_start(window) + _GROWTH_STEP) & (start < get_box_stop(window) - _GROWTH_STEP)
            ):
                return window
        # A line leaves its lesion, so most of the lesion lies behind the line's end.
        direction = (end - start) / np.linalg.norm(end - start)
        centre = np.round(end - direction * np.clip(line.length_mm, 25, 35))
        low, high = (
            np.minimum(centre - _INITIAL_HALF_SIDE, start - 8),
            np.maximum(centre + _INITIAL_HALF_SIDE, start + 8),
        )
        return inputs.fit_window(low, high)

    def _find_lesion(self, lines: tuple[Line, ...], check_cancelled: Callable[[], None]) -> LesionScores:
        inputs, line, window = self.inputs, lines[-1], self._choose_window(lines, check_cancelled)
        while True:
            logits = inputs.compute_logits(window, self._select_prompts(lines, window), (), check_cancelled)
            labels, _ = label_components(np.maximum(logits[ENHANCING], logits[CORE]) > 0)
            crossed = np.unique(sample_along_line(labels, inputs.lattice.crop(window), line))
            lesion = np.isin(labels, crossed[crossed > 0])
            grown = inputs.grow_window(window, lesion, _MIN_CONTEXT, _GROWTH_STEP)
            if grown == window:
                break
            window = grown
        scores = LesionScores(window, create_box((0, 0, 0), (0, 0, 0)), np.zeros((0, 0, 0), np.float32))
        if lesion.any():
            is_reachable = dilate_mask(lesion, _LOOSENING_REACH) & (lesion | (labels == 0))
            enhancing = np.where(is_reachable, logits[ENHANCING], MIN_LOGIT)
            blood = find_blood(inputs, window, lesion)
            warnings: tuple[str, ...] = ()
            if np.count_nonzero(blood & (enhancing > 0)) > 0.9 * np.count_nonzero(enhancing > 0):
                warnings = (BRIGHT_BEFORE_CONTRAST,)
            else:
                enhancing[blood] = MIN_LOGIT
            extent = find_bounding_box(is_reachable)
            box, values = inputs.resample_to_image(
                enhancing[extent], inputs.lattice.crop(window).crop(extent)
            )
            values[values < MIN_LOGIT + 0.5] = np.nan
            scores = LesionScores(window, box, values, warnings)
        return _include_line(scores, inputs.image, line)

    def _apply_exclusions(
        self,
        lesion: LesionScores,
        lines: Sequence[Line],
        exclusions: Sequence[Line],
        check_cancelled: Callable[[], None],
    ) -> LesionScores:
        inputs, grid, window = self.inputs, self.inputs.image.grid, lesion.window
        stroke, scores = rasterize_stroke(grid, exclusions[-1]), lesion.logits.copy()
        if stroke & lesion.get_mask(grid):
            logits = inputs.compute_logits(
                window, self._select_prompts(lines, window), exclusions, check_cancelled
            )
            window_grid = inputs.lattice.crop(window)
            corrected = resample(
                Volume(logits[ENHANCING].astype(np.float32), window_grid), grid.crop(lesion.box)
            )
            # Voxels that the user indicated and the network never accepted are not the network's to remove.
            scores = np.where(scores == np.inf, scores, np.minimum(scores, corrected))
        scores[stroke.crop(lesion.box)] = np.nan
        return replace(lesion, logits=scores)


def _include_line(lesion: LesionScores, image: Volume, line: Line) -> LesionScores:
    """Add the bright tissue that `line` starts in or first crosses, where the network rejected it."""
    mask, profile = lesion.get_mask(image.grid), sample_profile(image, line)
    threshold = compute_otsu_threshold(profile.values)
    is_bright = profile.values > threshold
    first = int(is_bright.argmax())
    last = first + int(np.append(is_bright[first:], False).argmin()) - 1
    run = Line(*image.grid.to_world(profile.indices[[first, last]]))
    # Bright tissue that lasts to the line's end, or that follows a recognised lesion, is its surroundings.
    is_indicated = not intersects_line(mask, line) or (first == 0 and last < len(is_bright) - 1)
    if not is_indicated or intersects_line(mask, run):
        return lesion
    radius_mm = float(np.clip(1.5 * run.length_mm, _MIN_FALLBACK_RADIUS_MM, _MAX_FALLBACK_RADIUS_MM))
    neighbourhood = rasterize_stroke(image.grid, run, radius_mm)
    labels, _ = ndimage.label(neighbourhood.voxels & (image.data[neighbourhood.box] > threshold))
    region = labels == labels[tuple(profile.indices[first] - get_box_start(neighbourhood.box))]
    box = merge_boxes(lesion.box, neighbourhood.box)
    logits = np.full(get_box_shape(box), np.nan, np.float32)
    if lesion.logits.size:
        logits[get_relative_box(lesion.box, box)] = lesion.logits
    added = logits[get_relative_box(neighbourhood.box, box)]
    added[neighbourhood.voxels & np.isnan(added)] = -_CERTAIN_LOGIT
    added[region] = np.inf
    return LesionScores(lesion.window, box, logits, (*lesion.warnings, NOT_RECOGNISED))


class NetworkProposal(Proposal):
    """Every voxel of a result is brighter than its threshold.

    The proposal's own threshold removes almost nothing from the network's mask. Below it, the mask also takes
    voxels of which the network is progressively less certain.
    """

    def __init__(self, inputs: NetworkInputs, lines: Sequence[Line], lesions: Sequence[LesionScores]) -> None:
        image = inputs.image
        self._warnings = (
            *inputs.warnings,
            *dict.fromkeys(text for lesion in lesions for text in lesion.warnings),
        )
        self._image, self._lines, self._lesions = image, tuple(lines), lesions
        samples = [image.data[lesion.box][lesion.logits > 0].astype(float) for lesion in lesions]
        samples = [values for sample in samples if (values := sample[np.isfinite(sample)]).size]
        samples = samples or [sample_profile(image, lines[0]).values]
        self.threshold = min(_choose_threshold(values) for values in samples)
        self._contrast = max(float(np.median(samples[0])) - self.threshold, 0.2 * abs(self.threshold), 1e-30)

    def apply_threshold(self, threshold: float) -> SegmentationResult:
        min_logit = MIN_LOGIT * float(np.clip((self.threshold - threshold) / self._contrast, 0, 1))
        masks = []
        for lesion in self._lesions:
            is_included = (lesion.logits > min_logit) & (self._image.data[lesion.box] > np.float64(threshold))
            masks.append(Mask.of(self._image.grid, is_included, lesion.box))
        return SegmentationResult(
            reduce(or_, masks), threshold, (*self._warnings, *check_plausibility(masks, self._lines))
        )


def _choose_threshold(values: np.ndarray) -> float:
    """Return an intensity just below a low percentile, so that a uniform lesion stays whole."""
    darkest = float(np.percentile(values, _THRESHOLD_PERCENTILE, method="lower"))
    return darkest - 1e-3 * (float(np.ptp(values)) or abs(darkest) or 1)
