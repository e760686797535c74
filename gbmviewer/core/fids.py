"""Raw proton spectroscopy: a complex signal in time for each voxel."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

WATER_PPM = 4.65
_SINGLETS_PPM = (1.8, 3.4)
_UNIT_CUBE = np.array(list(product((-0.5, 0.5), repeat=3)))


@dataclass(frozen=True, eq=False)
class Fids:
    """Free induction decays as (x, y, z, time), in NIfTI-MRS's sense of rotation."""

    signal: np.ndarray
    dwell_seconds: float
    frequency_mhz: float
    echo_ms: float | None = None
    centre_ppm: float = WATER_PPM
    box: np.ndarray | None = None
    """The excited box: an affine from the unit cube at the origin to voxel indices. None if not stated."""

    def __post_init__(self) -> None:
        signal = np.asfortranarray(self.signal, np.complex64).view()
        signal.flags.writeable = False
        object.__setattr__(self, "signal", signal)

    @property
    def point_count(self) -> int:
        return self.signal.shape[3]

    def get_ppm_axis(self, point_count: int) -> np.ndarray:
        """Return the chemical shift of each bin of an unshifted Fourier transform of `point_count` points."""
        return self.centre_ppm - np.fft.fftfreq(point_count, self.dwell_seconds) / self.frequency_mhz

    @property
    def box_corners(self) -> np.ndarray | None:
        """The excited box's eight corners as voxel indices, in the order of `Grid.corners_mm`."""
        return None if self.box is None else _UNIT_CUBE @ self.box[:3, :3].T + self.box[:3, 3]

    @cached_property
    def excited(self) -> np.ndarray:
        """Which voxels hold a signal and have their centre in the box."""
        has_signal = np.isfinite(self.signal).all(axis=3) & self.signal.any(axis=3)
        if self.box is None:
            return has_signal
        inverse = np.linalg.inv(self.box)
        inside = np.moveaxis(np.indices(has_signal.shape), 0, -1) @ inverse[:3, :3].T + inverse[:3, 3]
        return has_signal & (np.abs(inside).max(axis=-1) < 0.5001)

    @cached_property
    def image(self) -> np.ndarray:
        """A preview image: the range of the magnitude spectrum over the NAA, creatine and choline peaks."""
        ppm = self.get_ppm_axis(self.point_count)
        singlets = (ppm > _SINGLETS_PPM[0]) & (ppm < _SINGLETS_PPM[1])
        image = np.full(self.excited.shape, np.nan, np.float32, order="F")
        if singlets.any():
            image[self.excited] = np.ptp(np.abs(np.fft.fft(self.signal[self.excited])[:, singlets]), axis=1)
        return image

    def get_hash_inputs(self) -> tuple[np.ndarray, ...]:
        """Return the arrays that results depend on, at a precision that a file preserves."""
        parameters = (self.dwell_seconds, self.frequency_mhz, self.echo_ms or 0, self.centre_ppm)
        return self.signal, self.excited, np.array(parameters, "<f4")
