"""Proposals that depend on a visit's other series or on voxels, for DICOM and image files alike."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gbmviewer.analysis.image_content import (
    ENHANCED_VESSEL_SCORE,
    compute_vessel_score,
    has_dark_brain,
    is_more_enhanced,
)
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.series_names import parse_series_name
from gbmviewer.workflows.importing.contrast_phase import UNKNOWN_PHASE, is_contrast_repeat, propose_phase
from gbmviewer.workflows.importing.records import DiscoveredSeries, RoleProposal
from gbmviewer.workflows.importing.series_reading import read_series_scan


def refine_proposals(discovered: Sequence[DiscoveredSeries], progress: Progress) -> list[DiscoveredSeries]:
    """Return `discovered` with the proposals that the rest of each visit, or the voxels, imply."""
    visits = defaultdict(list)
    for series in discovered:
        visits[series.identity, series.visit_key].append(series)
    refined = []
    for index, visit in enumerate(visits.values()):
        progress(index / len(visits), "Checking the T1 images")
        refined += _resolve_by_vessels(
            _resolve_by_repeat(_exclude_template_space(visit)), progress, index / len(visits)
        )
    return refined


def _apply(series: DiscoveredSeries, proposal: RoleProposal) -> DiscoveredSeries:
    return replace(series, **vars(proposal))


def _exclude_template_space(visit: list[DiscoveredSeries]) -> list[DiscoveredSeries]:
    """An image or a mask that was warped to a template does not lie on the patient's own images."""
    if all(series.in_template_space or series.label is not None for series in visit):
        return visit
    excluded = RoleProposal.exclude("in a template's space, and the visit has native images")
    return [_apply(series, excluded) if series.in_template_space else series for series in visit]


def _resolve_by_repeat(visit: list[DiscoveredSeries]) -> list[DiscoveredSeries]:
    """Resolve a T1 whose repeat with contrast is in another study of the day, or is derived."""
    enhanced = [series for series in visit if series.role == "t1ce" and series.files]

    def precedes_repeat(series: DiscoveredSeries) -> bool:
        return (
            series.ambiguity == UNKNOWN_PHASE.ambiguity
            and bool(enhanced)
            and all(series.order < other.order for other in enhanced)
            and any(is_contrast_repeat(series.protocol, other.protocol) for other in enhanced)
        )

    proposal = propose_phase("t1", "its repeat with contrast")
    return [_apply(series, proposal) if precedes_repeat(series) else series for series in visit]


def _resolve_by_vessels(
    visit: list[DiscoveredSeries], progress: Progress, fraction: float
) -> list[DiscoveredSeries]:
    """Resolve the T1s of unstated phase. Dark vessels count only beside a T1 in which they enhance."""
    named_t1ce = [series for series in visit if series.role == "t1ce"]

    def is_unstated(series: DiscoveredSeries) -> bool:
        # A file named plain "T1" beside a T1CE is pre-contrast, which is verified once it is read.
        is_plain_file = (
            series.role == "t1" and not series.files and not parse_series_name(series.protocol).phase
        )
        return series.ambiguity == UNKNOWN_PHASE.ambiguity or (is_plain_file and not named_t1ce)

    unstated = [index for index, series in enumerate(visit) if is_unstated(series)]
    scores = {index: _measure_vessels(visit[index], progress, fraction) for index in unstated}
    measured = {index: score for index, score in scores.items() if score is not None}
    if not measured:
        return visit
    reference_scores = list(measured.values())
    if min(reference_scores) < ENHANCED_VESSEL_SCORE:
        reference_scores += _drop_none(
            _measure_vessels(series, progress, fraction) for series in named_t1ce[:1]
        )
    resolved = list(visit)
    for index, score in measured.items():
        if is_more_enhanced(max(reference_scores), score):
            resolved[index] = _apply(
                visit[index], propose_phase("t1", "its vessels, which enhance in another T1")
            )
        elif score >= ENHANCED_VESSEL_SCORE or is_more_enhanced(score, min(reference_scores)):
            resolved[index] = _apply(visit[index], propose_phase("t1ce", "its enhancing vessels"))
    return resolved


def _drop_none(scores: Iterable[float | None]) -> list[float]:
    return [score for score in scores if score is not None]


def _measure_vessels(series: DiscoveredSeries, progress: Progress, fraction: float) -> float | None:
    progress(fraction, "Checking the T1 images")
    try:
        volume = read_series_scan(series, "t1").stored
    except InputError:
        return None  # the import reports the error
    return None if has_dark_brain(volume) else compute_vessel_score(volume)
