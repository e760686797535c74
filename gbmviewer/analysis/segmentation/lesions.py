"""Separate lesions in a set of compartment masks, for review one by one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gbmviewer.analysis.segmentation.components import label_components
from gbmviewer.core.grid import create_box, get_box_start, get_box_stop
from gbmviewer.core.mask import Mask

_JOIN_RADIUS_MM = 1.0


@dataclass(frozen=True)
class Lesion:
    is_cavity: bool
    core: Mask
    """Enhancing tumour with its necrosis, or the cavity."""
    enhancing_ml: float
    extent: Mask
    """`core` with the oedema that touches no other lesion."""


def split_components(mask: Mask) -> list[Mask]:
    """Return the components of `mask`, counting fragments up to about 2 mm apart as one."""
    if not mask:
        return []
    radius = np.maximum(np.round(_JOIN_RADIUS_MM / mask.grid.spacing_mm), 1).astype(int)
    labels, origin = label_components(mask.voxels, radius)[0] * mask.voxels, get_box_start(mask.box)
    return [
        Mask.of(
            mask.grid,
            labels[box] == label,
            create_box(origin + get_box_start(box), origin + get_box_stop(box)),
        )
        for label, box in enumerate(ndimage.find_objects(labels), start=1)
    ]


def remove_touched_components(mask: Mask, other: Mask) -> Mask:
    for component in split_components(mask) if mask & other else ():
        if component & other:
            mask -= component
    return mask


def find_lesions(masks: Mapping[str, Mask]) -> list[Lesion]:
    """Return tumours and then cavities, each from the largest. `masks` has every compartment, on one grid."""
    tumours, cavities = (
        split_components(masks["enhancing"] | masks["necrosis"]),
        split_components(masks["cavity"]),
    )
    cores = [(False, core) for core in tumours] + [(True, core) for core in cavities]
    extents = [core for _, core in cores]
    for group in split_components(masks["enhancing"] | masks["necrosis"] | masks["cavity"] | masks["edema"]):
        members = [index for index, (_, core) in enumerate(cores) if core & group]
        if len(members) == 1:
            extents[members[0]] = group
    lesions = [
        Lesion(is_cavity, core, (core & masks["enhancing"]).volume_ml, extent)
        for (is_cavity, core), extent in zip(cores, extents, strict=True)
    ]
    return sorted(lesions, key=lambda lesion: (lesion.is_cavity, -lesion.core.count))
