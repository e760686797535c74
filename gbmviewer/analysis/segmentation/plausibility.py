"""Warnings that a result has probably left the tumour."""

from collections.abc import Sequence

import numpy as np

from gbmviewer.analysis.segmentation.profile import intersects_line
from gbmviewer.analysis.segmentation.proposal import Line
from gbmviewer.core.mask import Mask

# Few enhancing lesions are wider or larger.
_MAX_WIDTH_MM = 110
_MAX_VOLUME_ML = 150

END_INSIDE = "The outline contains the end of a line, so it may have leaked. End lines outside the tumour."
OFF_LINE = "The outline misses its line, so it may be something else. Start the line in bright tumour."


def check_plausibility(masks: Sequence[Mask], lines: Sequence[Line]) -> tuple[str, ...]:
    """Return the first warning about any line's own mask, so that two distant lesions are not a leak."""
    for mask, line in zip(masks, lines, strict=True):
        width_mm = float(np.max(mask.voxels.shape * mask.grid.spacing_mm))
        if width_mm > _MAX_WIDTH_MM or mask.volume_ml > _MAX_VOLUME_ML:
            return (
                f"This looks like a leak: the outline spans {width_mm:.0f} mm and contains "
                f"{mask.volume_ml:.0f} ml. Raise the threshold or draw an exclusion line.",
            )
        if mask.contains(line.end_mm):
            return (END_INSIDE,)
        if mask and not intersects_line(mask, line):
            return (OFF_LINE,)
    return ()
