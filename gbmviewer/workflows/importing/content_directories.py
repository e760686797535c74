"""The directories that sort a visit's files by content, such as FLAIR/ and nifti/, and so are no level."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gbmviewer.core.series_names import is_mask_name, parse_series_name
from gbmviewer.io.images import get_image_stem
from gbmviewer.workflows.importing.file_names import states_content

_CONTAINER = re.compile(r"anat|perf|nii|nifti|images?|input|mri?", re.IGNORECASE)
_GENERIC = re.compile(
    r"anatom\w*|struct\w*|func|niftis|imgs?|imaging|scans?|data|files|brain|head|raw|"
    r"(pre)?processed|(co)?registered|coreg|derived|maps",
    re.IGNORECASE,
)
_FAMILY_BY_ROLE = {
    "t1ce": "t1",
    "flair": "t2",
    "adc": "dwi",
    "fa": "dwi",
    "cbv": "dsc",
    "cbv_corrected": "dsc",
}
_SINGLE_WORD = re.compile(r"[^\W_]+")
_TIME_POINT = re.compile(r"t\d", re.IGNORECASE)
_DIAGNOSIS = re.compile(r"tumou?r|lesion|enhancing|necrosis", re.IGNORECASE)


def is_container_name(name: str) -> bool:
    """Return whether a directory named `name` holds one kind of file, wherever it lies."""
    is_role = _SINGLE_WORD.fullmatch(name) and (_get_family(name) or is_mask_name(name))
    return bool(_CONTAINER.fullmatch(name) or is_role)


def find_content_directories(paths: Sequence[Path], root: Path) -> set[Path]:
    """Return the directories under `root` whose names describe the content of their files `paths`."""
    families: dict[Path, set[str]] = defaultdict(set)
    for path in paths:
        family = _get_family(get_image_stem(path))
        for directory in path.parents[: len(path.parts) - len(root.parts) - 1]:
            families[directory].update([family] if family else [])
    parents = {path.parent for path in paths}

    def describes_files(directory: Path) -> bool:
        name = directory.name
        if _CONTAINER.fullmatch(name) or _GENERIC.fullmatch(name):
            return True
        is_word = bool(_SINGLE_WORD.fullmatch(name))
        if is_mask_name(name):
            return not families[directory] or (
                is_word and directory in parents and not _DIAGNOSIS.fullmatch(name)
            )
        family = _get_family(name)
        return bool(family) and families[directory] <= {family} and (is_word or directory in parents)

    directories = set(filter(describes_files, families))
    # T1 and T2 are time points beside a T0, or if any of them holds another weighting.
    time_points = {directory for directory in families if _TIME_POINT.fullmatch(directory.name)}
    return directories if time_points <= directories else directories - time_points


def get_qualified_stem(path: Path, directory_names: Sequence[str]) -> str:
    """Return the stem of `path` with what its content directories `directory_names` add to it."""
    stem = get_image_stem(path)
    for name in reversed(directory_names):
        if _CONTAINER.fullmatch(name) or not states_content(name):
            continue
        if not _SINGLE_WORD.fullmatch(name):
            stem = stem if stem.startswith(name) else f"{name}_{stem}"
        elif (
            not states_content(stem)
            or is_mask_name(name)
            or (parse_series_name(name).phase and not parse_series_name(stem).phase)
        ):
            stem = f"{stem}_{name}"
    return stem


def _get_family(name: str) -> str | None:
    parsed = parse_series_name(name)
    role = None if is_mask_name(name) else parsed.role or parsed.anatomy
    return _FAMILY_BY_ROLE.get(role or "", role)
