"""Statistics of an image inside a mask."""

from dataclasses import dataclass

import numpy as np

from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.volume import Volume


@dataclass(frozen=True)
class Statistics:
    """`voxels` counts measured native voxels. If it is 0, the other fields are NaN. `sd` divides by n - 1."""

    voxels: int
    mean: float
    sd: float
    minimum: float
    p25: float
    median: float
    p75: float
    maximum: float


def statistics_inside(volume: Volume, mask: Mask) -> Statistics:
    """Summarise the measured voxels of an image whose centres lie in a mask, without interpolation.

    Parameters
    ----------
    volume : Volume
        A 3D image. NaN voxels are ignored.
    mask : Mask
        A mask in the same RAS space, on any grid.

    Returns
    -------
    Statistics
        The count `voxels`, and `mean`, `sd`, `minimum`, `p25`, `median`, `p75` and `maximum` in
        `volume.unit`.
    """
    inside = resample_mask(mask, volume.grid)
    values = volume.data[inside.box][inside.voxels].astype(float)
    values = values[np.isfinite(values)]
    if not values.size:
        return Statistics(0, *[float("nan")] * 7)
    sd = float(values.std(ddof=1)) if values.size > 1 else float("nan")
    return Statistics(
        values.size, float(values.mean()), sd, *np.percentile(values, (0, 25, 50, 75, 100)).tolist()
    )
