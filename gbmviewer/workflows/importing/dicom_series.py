"""Grouping indexed DICOM files into series, each with its patient, visit and proposed role."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, scale_progress
from gbmviewer.io.archives import ExtractedArchive, extract_archive, is_archive
from gbmviewer.io.dicom.attributes import ImageKind
from gbmviewer.io.dicom.identity import compute_identity_hash, hash_identity_fields
from gbmviewer.io.dicom.index import NON_SERIES_PROBLEMS, TRUNCATED, DicomFile, walk_files
from gbmviewer.io.dicom.series_metadata import SeriesMetadata, read_series_metadata
from gbmviewer.io.dicom.splitting import split_series
from gbmviewer.io.dicom.stack import count_positions, select_usable_files
from gbmviewer.io.files import report_read_errors
from gbmviewer.workflows.importing.contours import discover_contours
from gbmviewer.workflows.importing.contrast_phase import infer_contrast_phase
from gbmviewer.workflows.importing.dicom_roles import (
    flag_multiple_spectra,
    get_unusable_reason,
    is_derived,
    propose_role,
)
from gbmviewer.workflows.importing.records import DiscoveredSeries, DiscoveryResult, RoleProposal, VisitKey
from gbmviewer.workflows.importing.report import SkippedSource

_DAMAGED_SIBLING_NOTE = (
    "The directory has a damaged file. If it was the first or last slice, that slice is missing."
)
_DAY_SECONDS = 86_400
_CONTOUR_MODALITIES = ("SEG", "RTSTRUCT")


@dataclass(frozen=True)
class _Stack:
    metadata: SeriesMetadata
    files: tuple[DicomFile, ...]
    proposal: RoleProposal
    name: str


class DicomSeriesCollector:
    """Groups the files of a tree into series. Files may be added in any order."""

    def __init__(self) -> None:
        self._series: dict[str, list[DicomFile]] = defaultdict(list)
        self._unassigned_files: list[DicomFile] = []
        self._metadata_cache: dict[Path, SeriesMetadata] = {}

    def add(self, files: Iterable[DicomFile]) -> set[str]:
        """Add `files`, and return the keys of their series."""
        updated_keys = set()
        for file in files:
            if file.series_uid:
                updated_keys.add(key := f"{file.series_uid} {file.patient_study_key}")
                self._series[key].append(file)
            else:
                self._unassigned_files.append(file)
        return updated_keys

    def preview(self, key: str) -> list[DiscoveredSeries]:
        """Return a provisional record of the series `key`, from its files so far and without its study."""
        images = tuple(file for file in self._series[key] if file.has_pixels)
        with suppress(InputError):
            if images and not get_unusable_reason(metadata := self._get_metadata(images[0])):
                planes = {
                    (file.instance_uid, index): plane
                    for file in images
                    for index, plane in enumerate(file.planes)
                }
                proposal = propose_role(
                    metadata, len(planes) // len({plane.position for plane in planes.values()})
                )
                return _describe_study([_Stack(metadata, images, proposal, _get_protocol_name(metadata))])
        return []

    def collect(self, progress: Progress) -> DiscoveryResult:
        result = DiscoveryResult(
            skipped=[
                SkippedSource(str(file.path), file.problem, file.problem in NON_SERIES_PROBLEMS)
                for file in self._unassigned_files
            ]
        )
        damaged_uids_by_directory = defaultdict(set)
        for file in self._unassigned_files:
            if file.problem == TRUNCATED:
                damaged_uids_by_directory[file.path.parent].add(file.instance_uid)
        studies = defaultdict(list)
        contours: list[tuple[DicomFile, SeriesMetadata]] = []
        for index, files in enumerate(self._series.values()):
            progress(0.8 * index / len(self._series), "Sorting the series")
            stacks, skipped = self._split_into_stacks(files, contours)
            result.skipped += skipped
            for stack in stacks:
                studies[_compute_identity(stack), stack.metadata.study_uid or stack.metadata.day].append(
                    stack
                )
        for study in studies.values():
            for series in _describe_study(study):
                if series.path in damaged_uids_by_directory and damaged_uids_by_directory[series.path] - {
                    file.instance_uid for file in series.files
                }:
                    series = replace(series, notes=(*series.notes, _DAMAGED_SIBLING_NOTE))
                result.series.append(series)
        contour_result = discover_contours(contours, result.series, scale_progress(progress, 0.8, 1))
        return DiscoveryResult(result.series + contour_result.series, result.skipped + contour_result.skipped)

    def _split_into_stacks(
        self, series: Sequence[DicomFile], contours: list[tuple[DicomFile, SeriesMetadata]]
    ) -> tuple[list[_Stack], list[SkippedSource]]:
        """Return the stacks of `series` and its skipped files. Append SEG and RTSTRUCT to `contours`."""
        stacks, skipped = [], []
        for label, files in split_series(series).items():
            first = next((file for file in files if not file.problem), files[0])
            source = str(first.path if len(files) == 1 else first.path.parent)
            try:
                metadata = self._get_metadata(first)
                name = _get_protocol_name(metadata) + (f", {label}" if label else "")
                metadata = _apply_image_kind(metadata, first.images[0].kind) if label else metadata
                source += f" ({name})"
                if metadata.modality in _CONTOUR_MODALITIES:
                    distinct = {
                        file.instance_uid or file.path: file
                        for file in sorted(files, key=lambda file: not file.problem)
                    }
                    contours += [(file, self._get_metadata(file)) for file in distinct.values()]
                elif reason := get_unusable_reason(
                    metadata, any(file.has_pixels or file.problem for file in files)
                ):
                    skipped.append(SkippedSource(source, reason, routine=True))
                else:
                    stacks.append(_create_stack(metadata, files, name))
                    skipped += _describe_unused_files(files, stacks[-1].files, source)
            except InputError as error:
                skipped.append(SkippedSource(source, str(error)))
        return _assign_dsc_echo_roles(stacks), skipped

    def _get_metadata(self, file: DicomFile) -> SeriesMetadata:
        if file.path not in self._metadata_cache:
            self._metadata_cache[file.path] = read_series_metadata(file.path)
        return self._metadata_cache[file.path]


def expand_archives(
    paths: Sequence[Path], progress: Progress
) -> tuple[list[Path], list[ExtractedArchive], list[SkippedSource]]:
    """Return `paths` with each zip file replaced by its files, which exist as long as their archive."""
    expanded: list[Path] = []
    archives: list[ExtractedArchive] = []
    skipped = []
    for path in paths:
        if not is_archive(path):
            expanded.append(path)
            continue
        try:
            with report_read_errors(path):
                archive = extract_archive(path, progress, sum(archive.size_bytes for archive in archives))
        except InputError as error:
            if len(paths) == 1:
                raise
            skipped.append(SkippedSource(str(path), str(error).removeprefix(f"{path}: ")))
            continue
        archives.append(archive)
        expanded += walk_files(archive.directory)
    return expanded, archives, skipped


def _apply_image_kind(metadata: SeriesMetadata, kind: ImageKind) -> SeriesMetadata:
    """Return `metadata` for one image of a split series, whose files may begin with another image."""
    return replace(metadata, image_type=frozenset(kind.image_type), echo_ms=kind.echo_ms or metadata.echo_ms)


def _get_protocol_name(metadata: SeriesMetadata) -> str:
    if metadata.description:
        return metadata.description
    times = {"TR": metadata.repetition_ms, "TE": metadata.echo_ms, "TI": metadata.inversion_ms}
    return " ".join(["unnamed", *(f"{name} {value:.0f}" for name, value in times.items() if value)])


def _create_stack(metadata: SeriesMetadata, files: Sequence[DicomFile], name: str) -> _Stack:
    usable = select_usable_files(
        [file for file in files if file.has_pixels or file.problem or metadata.is_spectroscopy]
    )
    frame_count = sum(len(file.planes) for file in usable) // count_positions(usable)
    return _Stack(metadata, tuple(usable), propose_role(metadata, frame_count), name)


def _describe_unused_files(
    files: Sequence[DicomFile], used: Sequence[DicomFile], source: str
) -> list[SkippedSource]:
    skipped = [
        SkippedSource(str(file.path), f"{file.problem}; a whole copy of it was used", True)
        for file in files
        if file.problem
    ]
    if (duplicate_count := sum(file.has_pixels and not file.problem for file in files) - len(used)) > 0:
        skipped.append(
            SkippedSource(
                source,
                f"{duplicate_count} duplicate {'file' if duplicate_count == 1 else 'files'}",
                routine=True,
            )
        )
    return skipped


def _compute_identity(stack: _Stack) -> str:
    metadata = stack.metadata
    return compute_identity_hash(*metadata.patient_fields, metadata.study_uid or stack.files[0].series_uid)


def _assign_dsc_echo_roles(stacks: Sequence[_Stack]) -> list[_Stack]:
    """Assign "dsc" to the longest echo of a perfusion series and "dsc_short" to the shortest."""
    # The short echo alone gets no role, but has the image type of the long one.
    image_types = {stack.metadata.image_type for stack in stacks if stack.proposal.role == "dsc"}
    echoes = [stack for stack in stacks if stack.metadata.image_type in image_types]
    if len(echoes) < 2 or len({stack.metadata.echo_ms for stack in echoes}) < len(echoes):
        return list(stacks)
    echoes.sort(key=lambda stack: stack.metadata.echo_ms)
    roles = ["dsc_short", *[None] * (len(echoes) - 2), "dsc"]
    return [stack for stack in stacks if stack.metadata.image_type not in image_types] + [
        replace(stack, proposal=RoleProposal(role)) for stack, role in zip(echoes, roles, strict=True)
    ]


def _normalise_times(study: Sequence[_Stack]) -> list[_Stack]:
    """Return `study` with times that are comparable across midnight, or all 0 if any is missing."""
    times = [stack.metadata.time or 0 for stack in study]
    if not all(times):
        times = [0] * len(times)
    elif max(times) - min(times) > _DAY_SECONDS * 0.75:
        times = [time + _DAY_SECONDS * (time < _DAY_SECONDS / 2) for time in times]
    return [
        replace(stack, metadata=replace(stack.metadata, time=time))
        for stack, time in zip(study, times, strict=True)
    ]


def _describe_study(study: Sequence[_Stack]) -> list[DiscoveredSeries]:
    study = sorted(_normalise_times(study), key=lambda stack: stack.metadata.order)
    proposals = flag_multiple_spectra(
        infer_contrast_phase([(stack.metadata, stack.proposal) for stack in study])
    )
    day = min((stack.metadata.day for stack in study if stack.metadata.day), default=None)
    # One protocol run twice may be a T1 before and after contrast, so each run needs its own answer.
    run_counts = Counter(
        stack.name for stack, proposal in zip(study, proposals, strict=True) if proposal.ambiguity
    )
    run_indices: Counter[str] = Counter()
    records = []
    for stack, proposal in zip(study, proposals, strict=True):
        metadata, protocol = stack.metadata, stack.name
        if proposal.ambiguity and run_counts[protocol] > 1:
            run_indices[protocol] += 1
            protocol += f" (run {run_indices[protocol]} of {run_counts[protocol]})"
        records.append(
            DiscoveredSeries(
                patient=metadata.patient_id or "no ID",
                visit=day.isoformat() if day else "no date",
                protocol=protocol,
                image_count=sum(len(file.planes) for file in stack.files),
                **vars(proposal),
                path=stack.files[0].path.parent,
                hospital_id=metadata.patient_id,
                identity=_compute_identity(stack),
                identity_hashes=hash_identity_fields(*metadata.patient_fields),
                spectroscopy=metadata.is_spectroscopy,
                visit_key=VisitKey.on(day) if day else VisitKey(f"study {metadata.study_uid}"),
                files=stack.files,
                derived=is_derived(metadata),
                order=metadata.order,
                synthetic=metadata.synthetic,
            )
        )
    return records
