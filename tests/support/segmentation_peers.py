"""Other libraries' segmentations, given the same line."""

import warnings

import numpy as np
import SimpleITK as sitk
from skimage.segmentation import random_walker

from gbmviewer.analysis.segmentation.profile import compute_otsu_threshold, sample_profile
from gbmviewer.core.grid import get_box_start
from gbmviewer.core.mask import Mask


def get_true_box(case, line):
    """The true lesion and the line with 5 mm around them, which no method is told in real use."""
    grid = case.image.grid
    return grid.get_bounding_box([*grid.crop(case.core.box).corners_mm, line.start_mm, line.end_mm], 5)


def run_random_walker(image, line, box):
    """scikit-image's random walker: the line's bright voxels against its dark ones and the box's faces.

    On raw intensities it keeps little but its seeds, so it is given the best window and beta that we found.
    """
    profile = sample_profile(image, line)
    bright = profile.values > compute_otsu_threshold(profile.values)
    low, high = profile.values[~bright].mean(), profile.values[bright].mean()
    values = np.clip(3 * (image.data[box] - low) / (high - low) - 1, 0, 1)
    seeds = np.pad(np.zeros(np.array(values.shape) - 2, np.int8), 1, constant_values=2)
    seeds[tuple((profile.indices - get_box_start(box)).T)] = np.where(bright, 1, 2)
    with warnings.catch_warnings(action="ignore"):
        labels = random_walker(values, seeds, beta=1000, spacing=image.grid.spacing_mm)
    return Mask.of(image.grid, labels == 1, box)


def run_connected_threshold(itk_image, profile, threshold):
    """SimpleITK's region growing from the first voxel of the line that is above the threshold."""
    seed = profile.indices[profile.values > threshold][0]
    above = float(np.nextafter(np.float32(threshold), np.float32(np.inf)))
    return sitk.ConnectedThreshold(itk_image, [seed.tolist()], above, 1e30)


def convert_to_itk(image):
    return sitk.GetImageFromArray(image.data.T.astype(np.float32))
