"""Finding the patients, visits and series of a tree of DICOM or image files. Nothing is written."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.io.archives import is_archive
from gbmviewer.io.dicom.identity import IdentityHashes, find_unique_match
from gbmviewer.io.dicom.index import walk_files
from gbmviewer.io.dicom.parallel import index_files
from gbmviewer.io.dicom.series import find_single_series
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.images import is_image_file
from gbmviewer.io.patient import MANIFEST
from gbmviewer.io.project import get_natural_sort_key
from gbmviewer.workflows.importing.bids import add_session_dates
from gbmviewer.workflows.importing.dicom_series import DicomSeriesCollector, expand_archives
from gbmviewer.workflows.importing.layout import Layout, infer_layout
from gbmviewer.workflows.importing.layout_pattern import apply_layout_pattern
from gbmviewer.workflows.importing.nifti_series import discover_file_series, exclude_companions
from gbmviewer.workflows.importing.records import DiscoveredSeries, DiscoveryResult, group_by_identity
from gbmviewer.workflows.importing.report import SkippedSource
from gbmviewer.workflows.importing.visit_roles import refine_proposals

MAX_FILES = 5_000_000
_HEADERS_PER_IMAGE_FILE = 20  # their relative cost, for the progress bar

SeriesCallback = Callable[[DiscoveredSeries], None]


def discover_series(
    source: Path,
    progress: Progress = ignore_progress,
    on_series: SeriesCallback | None = None,
    workers: int | None = None,
    *,
    layout: str = "",
) -> DiscoveryResult:
    """Group the files under `source` by patient, visit and series, and propose each series' role.

    `on_series` receives a provisional record of a series as soon as it is found. The rest of the tree can
    change or exclude it, so the result replaces those records. `layout` is as in `import_source`.
    """
    source = source.resolve()
    with report_read_errors(source):
        paths, skipped = _list_files(source, progress)
    # An .img is the voxels of a .hdr, or else DICOM.
    images = [
        path for path in paths if is_image_file(path) and not path.name.lower().endswith((".img", ".img.gz"))
    ]
    if layout and not images:
        raise InputError(
            f"{source}: a layout applies to image files, and the tree has none. Omit the layout."
        )
    located, unmatched = apply_layout_pattern(images, source, layout) if layout else ([], [])
    tree_layout = Layout(located) if layout else infer_layout(images, source)
    files, unreadable_tables = add_session_dates(tree_layout.files)
    others = [path for path in exclude_companions(paths, images) if not path.name.endswith("sessions.tsv")]
    others, archives, unreadable_archives = expand_archives(others, scale_progress(progress, 0, 0))
    split = 0.9 * len(others) / max(1, len(others) + _HEADERS_PER_IMAGE_FILE * len(images))
    dicom_result = _discover_dicom(others, scale_progress(progress, 0, split), on_series, workers)
    file_result = discover_file_series(files, scale_progress(progress, split, 0.9), on_series)
    discovered = refine_proposals(dicom_result.series + file_result.series, scale_progress(progress, 0.9, 1))
    discovered = _number_undated_studies(_number_namesakes(_split_mixed_protocols(discovered)))
    discovered.sort(
        key=lambda series: (get_natural_sort_key(series.patient), get_natural_sort_key(series.visit))
    )
    skipped += (
        unmatched + unreadable_tables + unreadable_archives + dicom_result.skipped + file_result.skipped
    )
    return DiscoveryResult(
        discovered,
        skipped,
        str(source),
        tree_layout.ambiguity,
        frozenset(tree_layout.ambiguous_ids),
        archives=archives,
    )


def _list_files(source: Path, progress: Progress) -> tuple[list[Path], list[SkippedSource]]:
    source.stat()
    if not (source.is_dir() or is_image_file(source) or is_archive(source)):
        return [file.path for file in find_single_series(source)], []
    paths: list[Path] = []
    skipped: list[SkippedSource] = []

    def skip_directory(error: OSError) -> None:
        skipped.append(SkippedSource(error.filename, f"the directory cannot be read ({error.strerror})"))

    for path in walk_files(source, skip_directory):
        if len(paths) % 500 == 0:
            progress(0, f"Listing files: {len(paths):,}")
        if len(paths) == MAX_FILES:
            raise InputError(
                f"the tree has more than {MAX_FILES:,} files. Import its directories one by one."
            )
        paths.append(path)
    # The project may lie inside the tree that it is imported from.
    if patient_directories := {path.parent for path in paths if path.name == MANIFEST}:
        paths = [path for path in paths if path.parent not in patient_directories]
        skipped += [
            SkippedSource(str(directory), "a patient of a project", routine=True)
            for directory in sorted(patient_directories)
        ]
    return paths, skipped


def _discover_dicom(
    paths: Sequence[Path], progress: Progress, on_series: SeriesCallback | None, workers: int | None
) -> DiscoveryResult:
    collector = DicomSeriesCollector()
    open_keys: set[str] = set()
    previewed_keys: set[str] = set()
    file_count = 0

    def preview_series(keys: set[str]) -> None:
        if on_series:
            for key in sorted(keys - previewed_keys):
                for series in collector.preview(key):
                    on_series(series)
            previewed_keys.update(keys)

    with closing(index_files(paths, workers)) as batches:
        for batch in batches:
            file_count += len(batch)
            progress(
                0.95 * file_count / len(paths), f"Reading headers: {file_count:,} of {len(paths):,} files"
            )
            if batch:
                updated_keys = collector.add(batch)
                preview_series(open_keys - updated_keys)
                open_keys = updated_keys
    preview_series(open_keys)
    return collector.collect(scale_progress(progress, 0.95, 1))


def _split_mixed_protocols(discovered: Sequence[DiscoveredSeries]) -> list[DiscoveredSeries]:
    """Split a protocol whose series have different proposals, so that an answer overrules no other."""
    proposals = defaultdict(set)
    for series in discovered:
        proposals[series.protocol].add((series.role, bool(series.ambiguity)))
    return [
        replace(series, protocol=f"{series.protocol} ({series.role or 'no role'})")
        if len(proposals[series.protocol]) > 1 and not series.ambiguity
        else series
        for series in discovered
    ]


def _number_undated_studies(discovered: Sequence[DiscoveredSeries]) -> list[DiscoveredSeries]:
    """Number a patient's visits that have the same label, so that each can be corrected."""
    numbers: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for series in discovered:
        keys = numbers[series.patient, series.visit]
        keys.setdefault(series.visit_key.key, len(keys) + 1)
    return [
        replace(series, visit=f"{series.visit} ({keys[series.visit_key.key]})")
        if len(keys := numbers[series.patient, series.visit]) > 1
        else series
        for series in discovered
    ]


def _number_namesakes(discovered: Sequence[DiscoveredSeries]) -> list[DiscoveredSeries]:
    """Number the people who share an ID, as the private key will tell them apart."""
    hashes_by_number: dict[str, dict[str, list[IdentityHashes]]] = defaultdict(dict)
    person_counts: Counter[str] = Counter()
    numbers = {}
    for first, *_ in group_by_identity(discovered):
        namesakes = hashes_by_number[first.patient]
        number = first.identity_hashes and find_unique_match(first.identity_hashes, namesakes)
        if not number:
            person_counts[first.patient] += 1
            number = str(person_counts[first.patient])
        numbers[first.identity] = number
        if first.identity_hashes:
            namesakes.setdefault(number, []).append(first.identity_hashes)
    return [
        replace(series, patient=f"{series.patient} ({numbers[series.identity]})")
        if person_counts[series.patient] > 1
        else series
        for series in discovered
    ]
