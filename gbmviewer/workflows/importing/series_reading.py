"""Reading discovered series, and verifying a proposed role against the voxels."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from gbmviewer.analysis.image_content import (
    ENHANCED_VESSEL_SCORE,
    compute_vessel_score,
    has_dark_brain,
    is_label_map,
    is_more_enhanced,
)
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.roles import MASK_ROLES, get_image_role
from gbmviewer.core.visit import Scan
from gbmviewer.io.dicom.series import read_series
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.mrs_vendors import read_vendor_spectroscopy
from gbmviewer.workflows.importing.masks import MaskReader
from gbmviewer.workflows.importing.records import DiscoveredSeries
from gbmviewer.workflows.importing.report import PLAIN_LABEL
from gbmviewer.workflows.importing.series_selection import Candidate, SelectedSeries, get_priority
from gbmviewer.workflows.reading import get_scan_notes, read_image

_MAX_UNENHANCED_SCORE = 0.2
_NO_ENHANCEMENT_NOTE = (
    "No enhancing vessels were found. Unless the sequence is black-blood, check that contrast was given."
)


def read_series_scan(series: DiscoveredSeries, role: str, progress: Progress = ignore_progress) -> Scan:
    """Read the image of `series` in `role`."""
    if not series.files:
        return read_image(series.path, role)
    with report_read_errors(series.path):
        if series.spectroscopy:
            volume, notes = read_vendor_spectroscopy([file.path for file in series.files])
            return Scan(role, volume, notes=tuple(notes))
        return read_series(series.files, progress).with_role(role)


class VisitReader:
    """Reads the candidates of one visit, each at most once."""

    def __init__(self, candidates: Sequence[Candidate], masks: MaskReader, progress: Progress) -> None:
        self._candidates, self._masks, self._progress = candidates, masks, progress
        self._scans: dict[Candidate, Scan] = {}
        self._vessel_scores: dict[Candidate, float | None] = {}

    def read(self, candidate: Candidate, role: str) -> SelectedSeries:
        """Read `candidate` in `role`. Raise InputError if that fails or if its voxels contradict `role`."""
        self._report_progress(candidate)
        series = candidate.series
        notes = series.notes + ((series.evidence,) if series.evidence and not candidate.answered else ())
        if role in (*MASK_ROLES, PLAIN_LABEL):
            roi, mask_notes = self._masks.read(series, role, self._iterate_images())
            return SelectedSeries(candidate, role, roi, notes + mask_notes)
        scan, kind = self._read_scan(candidate, role), get_image_role(role).kind
        if kind in ("anatomy", "diffusion"):
            notes += self._verify_role(candidate, scan)
        if scan.stored.frame_count > 1 and kind not in ("raw", "custom"):
            notes += (f"The {scan.stored.frame_count} images at each position were kept as frames.",)
        scan = replace(scan, notes=scan.notes + notes)
        return SelectedSeries(candidate, role, scan, get_scan_notes(scan))

    def _iterate_images(self) -> Iterator[Scan]:
        """Yield the readable images that a mask of the visit may have been drawn on."""
        for candidate in self._candidates:
            if candidate.role and candidate.role not in (*MASK_ROLES, PLAIN_LABEL):
                with suppress(InputError):  # reported when the candidate itself is read
                    yield self._read_scan(candidate, candidate.role)

    def _report_progress(self, candidate: Candidate) -> None:
        self._progress(self._candidates.index(candidate) / len(self._candidates), "Importing")

    def _read_scan(self, candidate: Candidate, role: str) -> Scan:
        if candidate not in self._scans:
            self._scans[candidate] = read_series_scan(
                candidate.series, role, lambda *_: self._report_progress(candidate)
            )
        return self._scans[candidate]

    def _verify_role(self, candidate: Candidate, scan: Scan) -> tuple[str, ...]:
        """Raise InputError if the voxels of `scan` contradict its role; else return notes on them."""
        title, protocol = get_image_role(scan.role).title, candidate.series.protocol
        override = f"If it is the {title}, add --role {shlex.quote(f'{protocol}={scan.role}')}"
        has_rival = sum(other.role == scan.role for other in self._candidates) > 1
        # An answer applies to a whole protocol, which may include a mask that was saved with its header.
        if (has_rival or not candidate.answered) and is_label_map(scan.stored, any_two_values=has_rival):
            raise InputError(f"the voxels are those of a mask. {'' if has_rival else override}".strip(". "))
        if candidate.answered or get_image_role(scan.role).kind != "anatomy":
            return ()
        if has_dark_brain(scan.stored):
            raise InputError(f"the brain has no signal, as in a Dixon fat image or a subtraction. {override}")
        if scan.role not in ("t1", "t1ce"):
            return ()
        # Beside a T1 with dark vessels no score contradicts a T1CE, so the usual visit is measured once.
        t1_score = self._get_role_score("t1")
        if t1_score is not None and not is_more_enhanced(t1_score, 0) and scan.role == "t1ce":
            return ()
        if (score := self._get_vessel_score(candidate)) is None:
            return ()
        if self._contradicts_phase(scan.role, score):
            answers = " or ".join(f"--role {shlex.quote(f'{protocol}={role}')}" for role in ("t1ce", "t1"))
            finding = "enhance" if scan.role == "t1" else "enhance less than those of the pre-contrast T1"
            raise InputError(
                f"the series is named as a {title}, but its vessels {finding}. Answer with {answers}"
            )
        is_suspect = scan.role == "t1ce" and score < _MAX_UNENHANCED_SCORE and not scan.stored.synthetic
        return (_NO_ENHANCEMENT_NOTE,) if is_suspect else ()

    def _contradicts_phase(self, role: str, score: float) -> bool:
        if role == "t1" and not is_more_enhanced(score, 0):
            return False
        other_score = self._get_role_score("t1ce" if role == "t1" else "t1")
        if other_score is None:
            return role == "t1" and score >= ENHANCED_VESSEL_SCORE
        if role == "t1ce":
            return is_more_enhanced(other_score, score)
        # Inflow brightens arteries in some pre-contrast sequences, but far less than the agent does.
        return is_more_enhanced(score, other_score) or score >= max(ENHANCED_VESSEL_SCORE, other_score / 2)

    def _get_role_score(self, role: str) -> float | None:
        """Return the vessel score of the preferred candidate for `role`, if there is one."""
        candidates = [candidate for candidate in self._candidates if candidate.role == role]
        return self._get_vessel_score(max(candidates, key=get_priority)) if candidates else None

    def _get_vessel_score(self, candidate: Candidate) -> float | None:
        if candidate not in self._vessel_scores:
            try:
                volume = self._read_scan(candidate, candidate.role or "t1").stored
                self._vessel_scores[candidate] = compute_vessel_score(volume)
            except InputError:
                self._vessel_scores[candidate] = None  # reported when the candidate itself is read
        return self._vessel_scores[candidate]
