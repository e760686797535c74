"""A layout that the user states, such as {patient}/{visit}, in place of the inferred one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.series_names import is_mask_name, parse_series_name
from gbmviewer.io.images import get_image_stem
from gbmviewer.workflows.importing.content_directories import find_content_directories, get_qualified_stem
from gbmviewer.workflows.importing.located_file import LocatedFile
from gbmviewer.workflows.importing.report import SkippedSource

_FIELD = re.compile(r"(\{patient\}|\{visit\}|\*)")
_MAX_FIELDS_PER_NAME = 6  # matching takes time exponential in their number


def apply_layout_pattern(
    paths: Sequence[Path], source: Path, pattern: str
) -> tuple[list[LocatedFile], list[SkippedSource]]:
    """Locate `paths` by `pattern`, which matches the start of each path below `source`; list the others."""
    source = source if source.is_dir() else source.parent
    expression, fields = _compile_pattern(pattern)
    content_directories = find_content_directories(paths, source)
    patients: dict[tuple[str, ...], list[LocatedFile]] = defaultdict(list)
    skipped = []
    for path in paths:
        directories = path.parent.relative_to(source).parts
        text = "/".join((*directories, get_image_stem(path)))
        if not (match := expression.match(text)):
            skipped.append(SkippedSource(str(path), f"the path does not match the layout '{pattern}'"))
            continue
        spans = {
            name: [match.span(i) for i, field in enumerate(fields, 1) if field == name]
            for name in ("{patient}", "{visit}")
        }
        patient, visit = (_join_spans(text, spans[name]) for name in spans)
        depth = text.count("/", 0, spans["{patient}"][0][0]) if patient else 0
        ancestors = [source.joinpath(*directories[: index + 1]) for index in range(len(directories))]
        stem = get_qualified_stem(path, [item.name for item in ancestors if item in content_directories])
        for name in (patient, visit):
            stem = _remove_words(stem, name)
        # Directories above the patient tell namesakes apart, unless they are visits or sort by content.
        groups = [
            item.name for item in ancestors[:depth] if item not in content_directories and item.name != visit
        ]
        scope = source.joinpath(*directories[:depth]) if patient else source.parent
        other_ids = tuple(name for name in (source.name, *directories) if name != patient)
        file = LocatedFile(path, patient or source.name, str(scope), visit, stem, alternative_ids=other_ids)
        patients[*groups, file.patient].append(file)
    files = []
    for group in patients.values():
        scope_name = min((is_mask_name(file.content), file.scope) for file in group)[1]
        files += [replace(file, scope=scope_name) for file in group]
    return files, skipped


def _compile_pattern(pattern: str) -> tuple[re.Pattern[str], list[str]]:
    text = pattern.strip().replace("\\", "/").strip("/")
    pieces = _FIELD.split(text)
    literals, fields = pieces[::2], pieces[1::2]
    if set(fields) <= {"*"} or re.search(r"[{}]", "".join(literals)) or not all(literals[1:-1]):
        raise InputError(
            "The layout must be {patient}, {visit} and * with separators between them, as in "
            f"'{{patient}}/{{visit}}' or '{{patient}}_{{visit}}_*'; got '{pattern}'."
        )
    if any(len(_FIELD.findall(name)) > _MAX_FIELDS_PER_NAME for name in text.split("/")):
        raise InputError(f"The layout may have {_MAX_FIELDS_PER_NAME} fields in one name; got '{pattern}'.")
    return re.compile("([^/]+?)".join(map(re.escape, literals)) + "(?:/|$)"), fields


def _join_spans(text: str, spans: Sequence[tuple[int, int]]) -> str:
    """Return the text from the first of `spans` to the last, if only separators lie between them."""
    pieces = [text[start:end] for start, end in spans]
    verbatim = text[spans[0][0] : spans[-1][1]] if spans else ""
    return (
        verbatim
        if "/" not in verbatim and len(verbatim) < sum(map(len, pieces)) + len(pieces)
        else "_".join(pieces)
    )


def _remove_words(stem: str, words: str) -> str:
    """Return `stem` without `words`, unless they are all of it, as T1 is in P7/T1/t1."""
    rest = re.sub(rf"(?<![^\W_]){re.escape(words)}(?![^\W_])[-_. ]*", "", stem, count=1) if words else stem
    return rest.strip("_-. ") or (stem if parse_series_name(stem).role else "")
