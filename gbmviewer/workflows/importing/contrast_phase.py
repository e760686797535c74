"""Whether each T1 of a DICOM study precedes or follows the contrast injection, by the study's headers."""

from collections.abc import Sequence

from gbmviewer.core.series_names import parse_series_name
from gbmviewer.io.dicom.series_metadata import SeriesMetadata
from gbmviewer.workflows.importing.dicom_roles import is_derived
from gbmviewer.workflows.importing.records import RoleProposal

UNKNOWN_PHASE = RoleProposal(
    None, "neither the name nor the voxels show whether this T1 is before or after contrast", ("t1ce", "t1")
)

_MAX_INJECTION_OFFSET_SECONDS = 3 * 3600

_SeriesRoles = Sequence[tuple[SeriesMetadata, str | None]]


def infer_contrast_phase(study: Sequence[tuple[SeriesMetadata, RoleProposal]]) -> list[RoleProposal]:
    """Return the proposals of `study`, in acquisition order, with each "t1" resolved or ambiguous."""
    roles = [
        _get_stated_role(metadata) if proposal.role == "t1" else proposal.role for metadata, proposal in study
    ]
    proposals = [
        RoleProposal(role) if proposal.role == "t1" else proposal
        for role, (_, proposal) in zip(roles, study, strict=True)
    ]
    # A derived series has the time at which it was computed, unless the scanner reconstructed it from echoes.
    acquired_indices = [
        index
        for index, (metadata, _) in enumerate(study)
        if not is_derived(metadata) or metadata.image_type & {"DIXON", "WATER", "IN_PHASE", "UNI"}
    ]
    # The last first, since a T1 may be inferred from its later repeat.
    for index, (metadata, proposal) in reversed(list(enumerate(study))):
        if proposal.role == "t1" and not roles[index]:
            acquired = [(study[other][0], roles[other]) for other in acquired_indices]
            earlier = [pair for pair in acquired if pair[0].order < metadata.order]
            later = [pair for pair in acquired if pair[0].order > metadata.order]
            proposals[index] = (
                _infer_from_order(metadata, earlier, later) if index in acquired_indices else UNKNOWN_PHASE
            )
            roles[index] = proposals[index].role
    return proposals


def propose_phase(role: str, reason: str) -> RoleProposal:
    """Return the proposal of `role`, "t1" or "t1ce", with `reason` as its evidence."""
    phase = "after" if role == "t1ce" else "before"
    return RoleProposal(role, evidence=f"The T1 was taken to be {phase} contrast, judged by {reason}.")


def is_contrast_repeat(name: str, post_contrast_name: str) -> bool:
    """Return whether the two names are one protocol: one has all the words of the other, phase aside."""
    words, post_words = (parse_series_name(text).protocol_words for text in (name, post_contrast_name))
    return words <= post_words or post_words <= words


def _get_stated_role(metadata: SeriesMetadata) -> str | None:
    return {"pre": "t1", "post": "t1ce"}.get(parse_series_name(metadata.description).phase or "")


def _infer_from_order(metadata: SeriesMetadata, earlier: _SeriesRoles, later: _SeriesRoles) -> RoleProposal:
    # The agent is often entered once for a whole study, so it counts only where it appears part-way.
    agent_flags = [other.has_agent for other, _ in (*earlier, (metadata, None), *later)]
    agent_appears = agent_flags == sorted(agent_flags) and agent_flags[0] != agent_flags[-1]
    offset_seconds = (
        metadata.time - metadata.injection_time if metadata.time and metadata.injection_time else 0
    )
    post_evidence = {
        "the injection's time": 0 < offset_seconds < _MAX_INJECTION_OFFSET_SECONDS,
        "following a series with contrast": any(
            role in ("t1ce", "dsc") or _get_stated_role(other) == "t1ce" for other, role in earlier
        ),
        "the contrast agent, which earlier series lack": agent_appears and metadata.has_agent,
    }
    pre_evidence = {
        "the injection's time": 0 < -offset_seconds < _MAX_INJECTION_OFFSET_SECONDS,
        "preceding a T1 without contrast": any(
            role == "t1" and _get_stated_role(other) for other, role in later
        ),
    }
    if not any(post_evidence.values()):
        enhanced = [other for other, role in later if role == "t1ce"]
        pre_evidence |= {
            "the contrast agent, which only later series have": agent_appears and bool(enhanced),
            "its repeat with contrast": any(_is_same_protocol(metadata, other) for other in enhanced),
        }
    for role, evidence, counter in (
        ("t1ce", post_evidence, pre_evidence),
        ("t1", pre_evidence, post_evidence),
    ):
        if any(evidence.values()) and not any(counter.values()):
            return propose_phase(role, next(reason for reason, holds in evidence.items() if holds))
    return UNKNOWN_PHASE


def _is_same_protocol(metadata: SeriesMetadata, other: SeriesMetadata) -> bool:
    timings = [
        (item.repetition_ms, item.echo_ms, item.inversion_ms, item.flip_deg) for item in (metadata, other)
    ]
    has_same_timings = bool(metadata.repetition_ms) and timings[0] == timings[1]
    return has_same_timings or is_contrast_repeat(metadata.description, other.description)
