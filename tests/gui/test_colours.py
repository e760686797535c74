"""Colour distinguishability under simulated dichromacy."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

from gbmviewer.gui.panels.response.plots import FDM_CLASSES
from gbmviewer.workflows.enhancement.inspection import CONFUSION_COLOURS
from gbmviewer.workspace.display import load_colormaps, parse_rgb
from gbmviewer.workspace.tools.tool import ADD_COLOUR, REMOVE_COLOUR

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
DEFICIENCY_MATRICES = {
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def compute_min_difference(colours):
    """Return the minimum pairwise CIELAB distance under any deficiency. About 2 is just noticeable."""
    linear = (np.array(colours) / 255) ** 2.2
    simulated = (
        (linear @ np.transpose(matrix)).clip(0, 1) ** (1 / 2.2) for matrix in DEFICIENCY_MATRICES.values()
    )
    return min(pdist(rgb2lab(rgb)).min() for rgb in simulated)


def test_metric_detects_red_green_confusion():
    assert compute_min_difference([(200, 60, 0), (80, 130, 0)]) < 10


@pytest.mark.parametrize("name", load_colormaps())
def test_five_colour_map_steps_are_distinguishable(name):
    assert compute_min_difference(load_colormaps()[name][::63]) > 10


@pytest.mark.parametrize(
    "colours",
    [[colour for _, colour in FDM_CLASSES.values()], CONFUSION_COLOURS.values(), (ADD_COLOUR, REMOVE_COLOUR)],
)
def test_class_colours_are_distinguishable(colours):
    assert compute_min_difference([parse_rgb(colour) for colour in colours]) > 20
