import numpy as np
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.core.volume import Volume
from gbmviewer.workflows.segmenting import segment_tumour
from tests.support.segmentation_phantoms import ACROSS_RIM, GRID, make_ring_case


def test_a_given_threshold_is_used():
    outcome = segment_tumour(make_ring_case().image, [ACROSS_RIM], method="otsu", threshold=185)
    assert outcome.threshold == 185
    assert 185 < make_ring_case().image.data[outcome.mask.full()].min() < 186


@pytest.mark.parametrize(("threshold", "message"), [(1e6, "Lower the threshold"), (np.nan, "finite")])
def test_a_threshold_that_leaves_nothing_is_refused(threshold, message):
    with pytest.raises(InputError, match=message):
        segment_tumour(make_ring_case().image, [ACROSS_RIM], threshold=threshold)


def test_a_series_of_frames_is_refused():
    with pytest.raises(InputError, match="2 frames"):
        segment_tumour(Volume(np.stack([make_ring_case().image.data] * 2, axis=-1), GRID), [ACROSS_RIM])
