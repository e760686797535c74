"""The ROIs of a tree's SEG and RTSTRUCT files, each with the series that it refers to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.roles import MASK_ROLES, split_name_words
from gbmviewer.core.visit import Roi
from gbmviewer.io.dicom.index import DicomFile
from gbmviewer.io.dicom.series_metadata import SeriesMetadata
from gbmviewer.workflows.importing.records import DiscoveredSeries, DiscoveryResult
from gbmviewer.workflows.importing.report import PLAIN_LABEL, SkippedSource

# Whole names only: a "GTV" includes the cavity, and a "brain stem" is no brain mask.
_NAME_PATTERN_BY_ROLE = {
    "enhancing": r"(contrast )?enhancing( tumou?r| lesion| core)?( \d\d?)?",
    "necrosis": r"necrosis|necrotic (tumou?r )?core",
    "cavity": r"(resection|surgical) cavity",
    "edema": r"(peritumou?ral )?o?edema",
}
_CONTOURING_WORD = re.compile(
    r"\d\d?|[lr]|[gcpi]tv(\d\d?|[pn])?|prv|oar|roi|gy|mm|boost|left|right|lt|rt|whole|non|pre|post|op|"
    r"tumou?r|lesion|mass|core|o?edema|enhanc(ing|ement)|contrast|necro(sis|tic)|resection|surgical|cavity|"
    r"t1(ce?)?|t2|flair|adc|mri?|brain(stem)?|stem|optic|nerve|nrv|opticn(erve|rv)|(optic)?chiasm|eye|lens|"
    r"retina|cochlea|hippocampus|pituitary|lacrimal|gland|spinal(cord)?|cord|ventricles?|body|external|"
    r"peritumou?ral|skin|skull|segment|label|" + "|".join(split_name_words(" ".join(MASK_ROLES.values())))
)
_MAX_NUMBER_COUNT = 2  # three can be a date


def get_neutral_name(name: str) -> str | None:
    """Return `name` if it has only contouring terms; else None, as it may hold a person's name or a date."""
    words = re.findall(r"[^ _+()-]+", name.lower())
    is_neutral = words and all(map(_CONTOURING_WORD.fullmatch, words))
    return name if is_neutral and len(re.findall(r"(?<![tT])\d+", name)) <= _MAX_NUMBER_COUNT else None


def discover_contours(
    files: Sequence[tuple[DicomFile, SeriesMetadata]], images: Sequence[DiscoveredSeries], progress: Progress
) -> DiscoveryResult:
    result = DiscoveryResult()
    if not files:
        return result
    from gbmviewer.io.rois.contents import read_contents

    series_by_id = defaultdict(list)
    for series in images:
        series_by_id[series.hospital_id].append(series)
    for index, (file, metadata) in enumerate(files):
        progress(index / len(files), "Reading contours")
        try:
            contents = read_contents(file.path)
            image = _find_referenced_series(contents.references, series_by_id[metadata.patient_id])
        except (InputError, OSError) as error:
            result.skipped.append(SkippedSource(f"{file.path} ({metadata.modality})", str(error)))
        else:
            result.series += [_create_contour_series(roi, file, metadata, image) for roi in contents.rois]
    return result


def _find_referenced_series(
    references: frozenset[str], images: Sequence[DiscoveredSeries]
) -> DiscoveredSeries:
    """Match by UID only: a planning system's contours often lie in a CT's coordinates."""
    instance_matches = [
        series for series in images if any(file.instance_uid in references for file in series.files)
    ]
    matches = instance_matches or [series for series in images if series.files[0].series_uid in references]
    if len({(series.identity, series.files[0].series_uid) for series in matches}) != 1:
        raise InputError(
            "the contours do not refer to one MR series of their patient in this tree. "
            "Import them together with that series, or by a table"
        )
    return max(matches, key=lambda series: bool(series.role))


def _create_contour_series(
    roi: Roi, file: DicomFile, metadata: SeriesMetadata, image: DiscoveredSeries
) -> DiscoveredSeries:
    words = " ".join(split_name_words(roi.name))
    named_roles = (role for role, pattern in _NAME_PATTERN_BY_ROLE.items() if re.fullmatch(pattern, words))
    return replace(
        image,
        protocol=f"{metadata.modality} {roi.name}",
        role=roi.role or next(named_roles, PLAIN_LABEL),
        ambiguity="",
        candidates=(PLAIN_LABEL,),
        evidence="",
        exclusion="",
        notes=(),
        path=file.path,
        files=(),
        label=roi.number,
        referenced_series=image,
        order=metadata.content_timestamp,
    )
