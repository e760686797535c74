"""Matching of lesions between consecutive visits."""

from collections.abc import Sequence

import numpy as np

from gbmviewer.core.alignment import transform_points
from gbmviewer.core.grid import get_box_start
from gbmviewer.core.mask import Mask

MAX_MATCH_DISTANCE_MM = 5.0
"""The brain shifts as a tumour changes, so a lesion within this distance continues an earlier one."""


def match_lesions(earlier: Sequence[Mask], later: Sequence[Mask], rigid: np.ndarray) -> list[tuple[int, ...]]:
    """Return, for each of `later`, the indices of the `earlier` lesions that it overlaps, else the nearest.

    `rigid` maps the later visit's RAS mm to the earlier's. Earlier lesions have their holes filled. A lesion
    with none within `MAX_MATCH_DISTANCE_MM` has no parent.
    """
    from scipy import ndimage
    from scipy.spatial import KDTree

    if not earlier:
        return [()] * len(later)
    grid = earlier[0].grid
    label_map = np.zeros(grid.shape, np.int32)
    edges = []
    for label, lesion in enumerate(earlier, start=1):
        filled = ndimage.binary_fill_holes(lesion.voxels)
        box_labels = label_map[lesion.box]
        box_labels[lesion.voxels | (filled & (box_labels == 0))] = label
        edges.append(np.argwhere(filled & ~ndimage.binary_erosion(filled)) + get_box_start(lesion.box))
    edge = np.vstack(edges)
    tree = KDTree(grid.to_world(edge))
    parents = []
    for lesion in later:
        points_mm = transform_points(lesion.get_points_mm(), rigid)
        parent_indices = np.flatnonzero(
            np.bincount(label_map[tuple(grid.to_nearest_index(points_mm[grid.contains(points_mm)]).T)])[1:]
        )
        if not parent_indices.size:
            distances_mm, nearest = tree.query(points_mm, distance_upper_bound=MAX_MATCH_DISTANCE_MM + 1e-3)
            if np.isfinite(distances_mm).any():
                parent_indices = label_map[tuple(edge[nearest[[distances_mm.argmin()]]].T)] - 1
        parents.append(tuple(parent_indices.tolist()))
    return parents
