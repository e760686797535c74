"""The size of each lesion of a mask."""

from collections.abc import Mapping
from dataclasses import dataclass

from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.visit import Diameters


@dataclass(frozen=True)
class Lesion:
    mask: Mask
    diameters: Diameters
    adjusted: bool = False


def measure_lesions(
    mask: Mask, adjusted: Mapping[str, Diameters] | None = None, progress: Progress = ignore_progress
) -> list[Lesion]:
    """Split a mask into lesions, and measure each.

    Parameters
    ----------
    mask : Mask
    adjusted : mapping of str to Diameters, optional
        Manually adjusted diameters by lesion hash, as in `Visit.drawings.diameters`.
    progress : callable

    Returns
    -------
    list of Lesion
        The connected components, largest first. Each has a `mask` and axial `diameters` in mm.
    """
    from gbmviewer.analysis.editing.operations import find_islands
    from gbmviewer.analysis.measuring.diameters import measure_axial_diameters

    components, lesions = find_islands(mask), []
    for index, component in enumerate(components):
        progress(index / len(components), "Measuring lesions")
        manual_diameters = (adjusted or {}).get(component.hash)
        lesions.append(
            Lesion(
                component,
                manual_diameters or measure_axial_diameters(component),
                manual_diameters is not None,
            )
        )
    return lesions
