import numpy as np
import pytest
from scipy import ndimage

from gbmviewer.core.alignment import Alignment, BSplineTransform, create_rigid_transform, to_matrix
from gbmviewer.core.volume import Volume
from tests.support.geometry_strategies import create_grid

GRID = create_grid((10, 20, 8), (2, 2, 4))


def test_shifts_match_scipys_cubic_spline():
    warp = BSplineTransform.from_coefficients((1,), np.random.default_rng(0).normal(0, 3, (1, 5, 7, 4)))
    positions = [(np.arange(n) + 0.5) / n * (k - 3) + 1 for n, k in zip(GRID.shape, warp.knots, strict=True)]
    index = np.meshgrid(*positions, indexing="ij")
    expected = ndimage.map_coordinates(warp.coefficients_mm[0], index, order=3, prefilter=False)
    assert warp.compute_shifts_mm(GRID)[0] == pytest.approx(expected, abs=1e-4)


def test_transforming_unwarps_every_frame_and_then_moves_the_grid():
    data = np.zeros((*GRID.shape, 2))
    data[3, 12, 5] = (7, 9)
    rigid = to_matrix(create_rigid_transform((1, 0, 0), (0, 0, 90), (0, 0, 0)))
    registered = Alignment(
        rigid, warp=BSplineTransform.from_coefficients((1,), np.full((1, 4, 4, 4), 4.0))
    ).transform_volume(Volume(data, GRID))
    assert registered.data[3, 10, 5].tolist() == [7, 9]
    assert registered.get_value_at((-19, 6, 20)) == 7


@pytest.mark.parametrize("status", ["failed", "rejected"])
def test_an_unusable_alignment_moves_nothing(status):
    volume = Volume(np.ones(GRID.shape), GRID)
    alignment = Alignment(to_matrix(create_rigid_transform((5, 0, 0), (0, 0, 0), (0, 0, 0))), status=status)
    assert alignment.transform_volume(volume) is volume and alignment.hash == ""


@pytest.mark.parametrize("diagonal", [(-1, 1, 1, 1), (1.1, 1, 1, 1), (np.nan, 1, 1, 1), (1, 1, 1)])
def test_non_rigid_matrices_are_rejected(diagonal):
    with pytest.raises(ValueError, match="rotation"):
        Alignment(to_matrix(np.diag(diagonal)))
