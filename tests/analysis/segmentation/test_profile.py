import numpy as np
import pytest

from gbmviewer.analysis.segmentation.profile import sample_profile, trace_line
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from tests.support.segmentation_phantoms import make_line, make_ring_case


def test_voxels_are_those_that_dense_sampling_meets():
    grid = Grid((30, 30, 9), [[0, -0.8, 1, 30], [0.9, 0, 0, -4], [0, 0.1, 5, 2], [0, 0, 0, 1]])
    ends = grid.to_world([(1.2, 27.1, 0.3), (25.7, 3.4, 7.9)])
    indices, distance_mm = trace_line(grid, make_line(*ends))
    met = dict.fromkeys(map(tuple, grid.to_nearest_index(np.linspace(*ends, 50_000))))
    assert list(map(tuple, indices)) == list(met)
    assert np.all(np.diff(distance_mm) > 0)


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ((0, 0, 0), (500, 0, 0), "outside the image"),
        ((0, 0, 0), (np.nan, 0, 0), "outside the image"),
        ((13, 0, 0), (13, 0, 0), "too short"),
        ((-54, -54, 0), (-45, -54, 0), "no contrast"),
    ],
)
def test_a_useless_line_is_refused(start, end, message):
    with pytest.raises(InputError, match=message):
        sample_profile(make_ring_case().image, make_line(start, end))
