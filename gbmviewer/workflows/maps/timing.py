"""Echo time and frame interval, from the header or from the user. Neither is ever guessed."""

from dataclasses import replace

from gbmviewer.core.errors import InputError
from gbmviewer.core.visit import Scan

_DSC_ECHO_MS = (1, 200)
_SPECTRAL_ECHO_MS = (1, 2000)
_FRAME_SECONDS = (0.1, 10)


def override_timing(scan: Scan, echo_ms: float | None = None, frame_seconds: float | None = None) -> Scan:
    """Return `scan` with tags for the given timing, which are stored and override the header."""
    tags = {}
    if echo_ms is not None:
        limits = _SPECTRAL_ECHO_MS if scan.stored.fids else _DSC_ECHO_MS
        tags["EchoTime"] = f"{_validate_echo_ms(echo_ms, limits):g}"
    if frame_seconds is not None:
        tags["FrameTime"] = f"{1000 * _validate_frame_seconds(frame_seconds):g}"
    return replace(scan, tags=scan.tags | tags) if tags else scan


def get_spectral_echo_ms(scan: Scan) -> float | None:
    return _get_numeric_tag(scan, "EchoTime") or (scan.stored.fids.echo_ms if scan.stored.fids else None)


def get_dsc_echo_ms(scan: Scan, option: str = "--te-ms") -> float:
    echo_ms = _get_numeric_tag(scan, "EchoTime")
    if echo_ms is None:
        raise InputError(f"the header has no echo time. Give it ({option}), or put a BIDS sidecar beside it.")
    return _validate_echo_ms(echo_ms, _DSC_ECHO_MS)


def get_dsc_frame_seconds(scan: Scan) -> float:
    if given_ms := _get_numeric_tag(scan, "FrameTime"):
        return _validate_frame_seconds(given_ms / 1000)
    header_seconds, repetition_seconds = (
        scan.stored.frame_seconds,
        (_get_numeric_tag(scan, "RepetitionTime") or 0) / 1000,
    )
    # A 3D or segmented sequence repeats many times in a frame.
    if repetition_seconds < 0.5:
        if header_seconds is None:
            raise InputError("the header has no frame interval. Give it (--frame-seconds).")
        return _validate_frame_seconds(round(header_seconds, 6))
    if header_seconds is not None and abs(header_seconds / repetition_seconds - 1) > 0.02:
        raise InputError(
            f"the frame interval is {header_seconds:g} s, but the repetition time is "
            f"{repetition_seconds:g} s. "
            "Give the time between frames (--frame-seconds)."
        )
    return _validate_frame_seconds(repetition_seconds)


def _get_numeric_tag(scan: Scan, name: str) -> float | None:
    try:
        return float(scan.tags[name])
    except (KeyError, ValueError):
        return None


def _validate_echo_ms(echo_ms: float, limits: tuple[float, float]) -> float:
    if not limits[0] <= echo_ms <= limits[1]:
        raise InputError(
            f"the echo time must be from {limits[0]} to {limits[1]} ms, not {echo_ms:g}. "
            "Give it in ms (--te-ms)."
        )
    return echo_ms


def _validate_frame_seconds(seconds: float) -> float:
    low, high = _FRAME_SECONDS
    if not low <= seconds <= high:
        raise InputError(
            f"the frame interval must be from {low} to {high} s, not {seconds:g}. "
            "Give it in seconds (--frame-seconds)."
        )
    return seconds
