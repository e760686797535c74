import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from skimage.filters import threshold_otsu

from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.methods import LineSegmenter
from gbmviewer.analysis.segmentation.profile import compute_otsu_threshold, sample_profile
from gbmviewer.core.grid import Grid
from gbmviewer.core.volume import Volume
from tests.support.segmentation_cases import segment_case
from tests.support.segmentation_peers import convert_to_itk, run_connected_threshold
from tests.support.segmentation_phantoms import (
    ACROSS_RIM,
    RIM,
    SECOND,
    VESSEL,
    Y,
    compute_coverage,
    make_line,
    make_ring_case,
)


def test_threshold_is_scikit_images():
    for seed in range(20):
        values = np.random.default_rng(seed).integers(0, 900, 30)
        assert compute_otsu_threshold(values) == threshold_otsu(values)


@pytest.mark.parametrize("dtype", ["int16", ">i2", "float32"])
def test_region_is_simpleitks_at_any_threshold(dtype):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 2000, (41, 37, 29)), 1)
    image = Volume(texture.astype(dtype), Grid(texture.shape, np.eye(4)))
    drawn = make_line((3, 4, 5), (38, 30, 5))
    proposal, profile = (
        LineSegmenter(NetworkInputs(image)).propose([drawn], method="otsu"),
        sample_profile(image, drawn),
    )
    for threshold in (proposal.threshold, -300, 150, 300):
        expected = sitk.GetArrayFromImage(
            run_connected_threshold(convert_to_itk(image), profile, threshold)
        ).T
        assert np.array_equal(proposal.apply_threshold(threshold).mask.full(), expected)


def test_it_follows_a_vessel_until_an_exclusion_cuts_it():
    assert compute_coverage(segment_case(make_ring_case(), [ACROSS_RIM], method="otsu").mask, VESSEL) > 0.9
    cut = segment_case(
        make_ring_case(), [ACROSS_RIM], exclusions=[make_line((0, 20, 0), (0, 26, 0))], method="otsu"
    ).mask
    assert compute_coverage(cut, VESSEL & (Y > 19)) == 0
    assert compute_coverage(cut, RIM) > 0.9
    assert compute_coverage(cut, SECOND) == 0
