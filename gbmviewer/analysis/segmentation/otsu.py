"""Otsu's threshold of the voxels under a line, then region growing from the line."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from gbmviewer.analysis.segmentation.exclusion import find_excluded_region
from gbmviewer.analysis.segmentation.plausibility import check_plausibility
from gbmviewer.analysis.segmentation.profile import Profile, compute_otsu_threshold, sample_profile
from gbmviewer.analysis.segmentation.proposal import Line, Proposal, SegmentationResult
from gbmviewer.analysis.segmentation.region_growing import grow_region
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume


class OtsuProposal(Proposal):
    """The union of each line's region. Dragging shifts every line's own threshold by the same amount."""

    def __init__(self, image: Volume, lines: Sequence[Line], exclusions: Sequence[Line]) -> None:
        self._image, self._lines = image, tuple(lines)
        self._profiles = [sample_profile(image, line) for line in lines]
        self._thresholds = [compute_otsu_threshold(profile.values) for profile in self._profiles]
        self.threshold = self._thresholds[0]
        self._barrier = Mask.empty(image.grid)
        for exclusion in exclusions:
            mask = self.apply_threshold(self.threshold).mask
            self._barrier |= find_excluded_region(image, mask, lines, exclusion)

    def apply_threshold(self, threshold: float) -> SegmentationResult:
        # The first line gets exactly the requested value, free of rounding.
        thresholds = [threshold, *(own + (threshold - self.threshold) for own in self._thresholds[1:])]
        regions = list(map(self._grow_from_line, self._profiles, thresholds))
        return SegmentationResult(reduce(or_, regions), threshold, check_plausibility(regions, self._lines))

    def _grow_from_line(self, profile: Profile, threshold: float) -> Mask:
        for seed in profile.indices[profile.values > threshold]:
            if region := grow_region(self._image, threshold, seed, self._barrier):
                return region
        return Mask.empty(self._image.grid)
