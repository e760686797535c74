"""Validating and fitting a raw series. A fit is cached while its series is in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from gbmviewer.core.errors import InputError
from gbmviewer.core.fids import Fids
from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Scan
from gbmviewer.core.volume import Volume
from gbmviewer.workflows.maps.timing import get_dsc_echo_ms, get_dsc_frame_seconds, get_spectral_echo_ms

if TYPE_CHECKING:
    from gbmviewer.analysis.perfusion.maps import PerfusionFit
    from gbmviewer.analysis.spectroscopy.maps import SpectraFit

_DSC_FRAME_RANGE = (15, 2000)

Fit = TypeVar("Fit")
_fits: WeakKeyDictionary[Volume, tuple[object, Any]] = WeakKeyDictionary()


def get_dsc_timing(scan: Scan) -> tuple[float, float]:
    """Validate a DSC series, and return its echo time in ms and frame interval in seconds."""
    frame_count = scan.stored.frame_count
    if scan.stored.fids or (scan.diffusion and any(scan.diffusion.bvals)):
        kind = "spectroscopy" if scan.stored.fids else "diffusion"
        raise InputError(f"the series is {kind}. Give a DSC series.")
    if not _DSC_FRAME_RANGE[0] <= frame_count <= _DSC_FRAME_RANGE[1]:
        raise InputError(
            f"the frame count is {frame_count}, and must be from {_DSC_FRAME_RANGE[0]} to "
            f"{_DSC_FRAME_RANGE[1]}. Give a 4D DSC series."
        )
    return get_dsc_echo_ms(scan), get_dsc_frame_seconds(scan)


def get_fids(scan: Scan) -> Fids:
    if scan.stored.fids is None:
        raise InputError("the image has no spectra. Give NIfTI-MRS, or the scanner's spectroscopy file.")
    return scan.stored.fids


def get_echo_gap_ms(scan: Scan, short_echo: Scan) -> float:
    """Validate two echoes of a DSC series, and return the difference of their echo times in ms."""
    long, short = scan.stored, short_echo.stored
    if long.data.shape != short.data.shape or not long.grid.matches(short.grid):
        raise InputError("the short echo differs in grid or frame count. Give two echoes of one series.")
    try:
        short_ms = get_dsc_echo_ms(short_echo, "--short-te-ms")
    except InputError as error:
        raise InputError(f"the short echo: {error}") from error
    if (gap_ms := get_dsc_echo_ms(scan) - short_ms) < 1:
        raise InputError(f"the echo time is not longer than the short echo's {short_ms:g} ms. Swap the two.")
    return gap_ms


def get_perfusion_fit(scan: Scan, short_echo: Scan | None, progress: Progress) -> PerfusionFit:
    echo_ms, frame_seconds = get_dsc_timing(scan)
    if short_echo:
        echo_ms = get_echo_gap_ms(scan, short_echo)
    from gbmviewer.analysis.perfusion.maps import fit_perfusion, remove_t1_weighting

    def fit() -> PerfusionFit:
        long = scan.stored.data
        series = remove_t1_weighting(long, short_echo.stored.data) if short_echo else long
        return fit_perfusion(series, echo_ms, frame_seconds, progress)

    return _get_cached_fit(scan.stored, (echo_ms, frame_seconds, short_echo and short_echo.stored.hash), fit)


def get_spectra_fit(scan: Scan, progress: Progress) -> SpectraFit:
    fids, echo_ms = get_fids(scan), get_spectral_echo_ms(scan)
    from gbmviewer.analysis.spectroscopy.maps import fit_spectra

    return _get_cached_fit(scan.stored, echo_ms, lambda: fit_spectra(fids, echo_ms, progress))


def _get_cached_fit(volume: Volume, settings: object, fit: Callable[[], Fit]) -> Fit:
    cached = _fits.get(volume)
    if cached is None or cached[0] != settings:
        cached = _fits[volume] = settings, fit()
    return cached[1]
