"""A synthetic head with a ring-enhancing lesion, a vessel that touches it and a second lesion."""

from dataclasses import replace

import numpy as np

from gbmviewer.analysis.segmentation.proposal import Line
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume
from tests.support.segmentation_cases import SegmentationCase

GRID = Grid((110, 110, 90), [[1, 0, 0, -55], [0, 1, 0, -55], [0, 0, 1, -45], [0, 0, 0, 1]])
X, Y, Z = np.ogrid[-55:55, -55:55, -45:45]
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)
BRAIN = (X / 53) ** 2 + (Y / 53) ** 2 + (Z / 43) ** 2 < 1
CORE = RADIUS < 16
RIM = CORE & (RADIUS > 11)
VESSEL = (X**2 + Z**2 < 3) & (Y > 15) & BRAIN
SECOND = (X + 34) ** 2 + Y**2 + Z**2 < 36
EDEMA = (RADIUS < 24) & ~CORE


def make_line(start, end):
    return Line(np.array(start, float), np.array(end, float))


ACROSS_RIM = make_line((13, 0, 0), (26, 0, 0))
FROM_NECROSIS = make_line((0, 0, 0), (0, -26, 0))


def make_image(enhancing, gain=90):
    tissue = 100 - 40 * (CORE & ~enhancing) + gain * enhancing
    noise = np.random.default_rng(0).normal(0, 5, GRID.shape)
    return Volume(((tissue + noise) * BRAIN).astype(np.float32), GRID)


def make_flair():
    noise = np.random.default_rng(1).normal(0, 4, GRID.shape)
    return Volume(((100 + 75 * EDEMA + 45 * (CORE | SECOND) + noise) * BRAIN).astype(np.float32), GRID)


def make_normal_image():
    noise = np.random.default_rng(0).normal(0, 5, GRID.shape)
    return Volume(((100 + noise) * BRAIN).astype(np.float32), GRID)


def make_ring_case(rim=RIM, gain=90):
    return SegmentationCase(
        "ring", make_image(rim | VESSEL | SECOND, gain), Mask.of(GRID, rim), Mask.of(GRID, CORE)
    )


def map_intensities(case, function):
    return replace(case, image=Volume(function(case.image.data), GRID))


def compute_coverage(mask, region):
    return mask.full()[region].mean()
