"""The patient and the visit of each image file, from the structure of the whole tree."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from gbmviewer.core.series_names import is_mask_name
from gbmviewer.workflows.importing.bids import locate_bids_file
from gbmviewer.workflows.importing.content_directories import (
    find_content_directories,
    get_qualified_stem,
    is_container_name,
)
from gbmviewer.workflows.importing.file_names import DirectoryKind, split_file_names
from gbmviewer.workflows.importing.level_inference import (
    Level,
    LevelClassifier,
    are_time_labels,
    is_group_name,
    is_majority,
    is_patient_name,
    split_names,
    starts_a_count,
)
from gbmviewer.workflows.importing.located_file import LocatedFile
from gbmviewer.workflows.importing.public_collections import match_collection
from gbmviewer.workflows.importing.visit_labels import TIME_TERM, is_exam_label, is_time_label

_LONG_NUMBER = re.compile(r"\D*\d{3,7}")
_MAX_SOURCE_VISIT_COUNT = 12


@dataclass
class Layout:
    files: list[LocatedFile] = field(default_factory=list)
    ambiguity: str = ""
    """The reason that patients cannot be told from visits somewhere, if so."""
    ambiguous_ids: set[str] = field(default_factory=set)
    """The names that may be visits. In `files` each is a patient, so that no two people are merged."""


class _Part(NamedTuple):
    """A directory, or the subject in a file's name, that may be a group, a patient or a visit."""

    name: str
    parent: Path
    is_directory: bool = True


@dataclass(frozen=True)
class _Entry:
    path: Path
    parts: tuple[_Part, ...]
    """From the root, which is the first."""
    visit: str
    content: str

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)


def infer_layout(paths: Sequence[Path], source: Path) -> Layout:
    """Locate the image files `paths` under `source`: by BIDS, by a public case name, or else by structure."""
    layout, other_paths = Layout(), []
    for path in paths:
        if file := locate_bids_file(path):
            layout.files.append(file)
        elif match := match_collection(path):
            collection, patient, visit, content = match
            layout.files.append(LocatedFile(path, patient, "", visit, content, collection))
        else:
            other_paths.append(path)
    if other_paths:
        source = source if source.is_dir() else source.parent
        root = _find_root(source)
        entries = _move_leading_visits(_create_entries(other_paths, root, source), 1, is_root=True)
        _TreeWalker(entries, source, layout).descend(entries, 1, is_root=True)
    layout.files.sort(key=lambda file: file.path)
    return layout


def _find_root(source: Path) -> Path:
    """Return `source`, or the patient's directory above it if `source` is a visit or a container."""
    root, has_visit = source, False
    while root.parent.name:
        is_counted = re.fullmatch(r"\d\d?", root.name) or is_exam_label(root.name)
        is_visit = (
            TIME_TERM.fullmatch(root.name) or root.name in ("pre", "post") or root.name.startswith("ses-")
        )
        if not has_visit and (is_visit or (is_counted and is_patient_name(root.parent.name))):
            has_visit = True
        elif not is_container_name(root.name):
            break
        root = root.parent
    return root


def _create_entries(paths: Sequence[Path], root: Path, source: Path) -> list[_Entry]:
    content_directories = find_content_directories(paths, root)
    directories: dict[tuple[str, ...], list[_Entry]] = defaultdict(list)
    for path in paths:
        ancestors = path.parents[: len(path.parts) - len(root.parts)][::-1]
        parts = [_Part(root.name, root.parent)]
        stem = get_qualified_stem(path, [item.name for item in ancestors if item in content_directories])
        for directory in ancestors[1:]:
            if directory not in content_directories and (name := _strip_parents(directory.name, parts)):
                parts.append(_Part(name, directory.parent))
        for part in parts[1:] or parts:
            stem = (
                re.sub(rf"^{re.escape(part.name)}[-_. ]", "", stem) if not is_group_name(part.name) else stem
            )
        entry = _Entry(path, tuple(parts), "", stem)
        directories[entry.names].append(entry)
    entries = []
    for names, group in directories.items():
        is_source = Path(group[0].parts[-1].parent, names[-1]) in (source, *source.parents)
        file_names = split_file_names(
            [entry.content for entry in group], _get_directory_kind(names, is_source)
        )
        for entry, split in zip(group, file_names, strict=True):
            directory = Path(entry.parts[-1].parent, entry.parts[-1].name)
            subject = (_Part(split.subject, directory, is_directory=False),) if split.subject else ()
            entries.append(_Entry(entry.path, entry.parts + subject, split.visit, split.content))
    return entries


def _strip_parents(name: str, parents: Sequence[_Part]) -> str:
    """Return "2" for P7/P7_2, and "" for P7/P7."""
    parent = parents[-1].name
    if name == parent and len(parents) > 1 and not re.fullmatch(r"\d{1,3}", name):
        return ""
    rest = re.sub(rf"^{re.escape(parent)}[-_. ]+", "", name)
    is_id = (re.search(r"\d", parent) and len(parents) > 1) or is_patient_name(parent)
    return (
        rest
        if (is_id and not is_group_name(parent)) or (is_time_label(rest) and not rest.isdigit())
        else name
    )


def _get_directory_kind(names: Sequence[str], is_source: bool) -> DirectoryKind:
    if any(map(is_patient_name, names[1:] or names)) or (len(names) > 2 and is_time_label(names[-1])):
        return DirectoryKind.EXAMINATION
    if is_time_label(names[-1]) and not names[-1].isdigit():
        return DirectoryKind.LEADING_VISIT
    return DirectoryKind.SOURCE if is_source or is_group_name(names[-1]) else DirectoryKind.OTHER


def _group_children(entries: Sequence[_Entry], depth: int) -> dict[str, list[_Entry]]:
    children = defaultdict(list)
    for entry in entries:
        if len(entry.parts) > depth:
            children[entry.parts[depth].name].append(entry)
    return children


def _move_leading_visits(entries: Sequence[_Entry], depth: int, is_root: bool) -> list[_Entry]:
    """Turn the first level of VISIT/PATIENT into each entry's `visit`."""
    children, parent = _group_children(entries, depth), entries[0].parts[depth - 1].name
    result = [entry for entry in entries if len(entry.parts) == depth]
    if children and are_time_labels(parent, children, is_root):
        families = [_group_children(group, depth + 1).keys() for group in children.values()]
        names = {name for family in families for name in family}
        holds_people = is_majority(names, is_patient_name) or (
            not is_patient_name(parent) and (is_root or max(map(len, families)) > 1)
        )
        # primary/1 and recurrent/1 may be two cohorts, and 2021-03-04/1 the day's first patient.
        are_stages = all(TIME_TERM.fullmatch(name) and not re.search(r"\d{4}", name) for name in children)
        if not all(families) or not holds_people or is_majority(names, is_time_label):
            return list(entries)
        if is_majority(names, str.isdigit) and not are_stages and max(map(len, names)) < 4:
            return list(entries)
        return result + [
            replace(entry, parts=entry.parts[:depth] + entry.parts[depth + 1 :], visit=name)
            if len(entry.parts) > depth + 1
            else entry
            for name, group in children.items()
            for entry in group
        ]
    for group in children.values():
        result += _move_leading_visits(group, depth + 1, is_root and len(children) == 1 and not result)
    return result


class _TreeWalker:
    """Descends from the root to the directories, or the names, that are patients."""

    def __init__(self, entries: Sequence[_Entry], source: Path, layout: Layout) -> None:
        self._source, self._layout = source, layout
        families: dict[int, dict[tuple[str, ...], set[str]]] = defaultdict(lambda: defaultdict(set))
        for names in {entry.names for entry in entries}:
            for depth in range(1, len(names)):
                families[depth][names[:depth]].add(names[depth])
        self._classifiers = {depth: LevelClassifier(level.values()) for depth, level in families.items()}
        self._branching_depths = {
            depth for depth, level in families.items() if any(len(names) > 1 for names in level.values())
        }

    def descend(self, entries: Sequence[_Entry], depth: int, is_root: bool) -> None:
        """Locate `entries`, which share their first `depth` parts."""
        children = _group_children(entries, depth)
        level = self._classify(entries, children, depth, is_root) if children else Level.VISITS
        if level == Level.VISITS:
            self._add_patient(entries[0].parts[depth - 1].name, list(_label_visits(entries, depth)), depth)
            return
        if own_entries := [entry for entry in entries if len(entry.parts) == depth]:
            self.descend(own_entries, depth, is_root)
        leaves = {
            name: group
            for name, group in children.items()
            if all(len(item.parts) == depth + 1 for item in group)
        }
        if level == Level.AMBIGUOUS:
            self._report_ambiguity(list(children), entries[-1], depth, in_name=False)
        self._add_leaves(leaves, depth)
        for name, group in children.items():
            if name not in leaves:
                self.descend(group, depth + 1, is_root and len(children) == 1 and not own_entries)

    def _classify(
        self, entries: Sequence[_Entry], children: dict[str, list[_Entry]], depth: int, is_root: bool
    ) -> Level:
        parent = entries[0].parts[depth - 1].name
        if any(is_patient_name(name) for entry in entries for name in entry.names[depth:]):
            return Level.PATIENTS
        if are_time_labels(
            parent, children, is_root and depth == 1 + _count_wrappers(entries[0], self._source)
        ):
            child_counts = [len(_group_children(group, depth + 1)) for group in children.values()]
            has_people = max(child_counts) > 1 or (is_root and min(child_counts) > 0)
            return Level.PATIENTS if has_people and not is_patient_name(parent) else Level.VISITS
        if _have_own_visits(list(children.values()), depth + 1):
            return Level.PATIENTS
        if is_patient_name(parent):
            return Level.AMBIGUOUS if is_root and _may_be_ids(children, depth) else Level.VISITS
        # Children that hold several examinations are patients, and so are those of the same shape elsewhere.
        has_subdirectories = all(len(entry.parts) > depth + 1 for entry in entries)
        if any(len({entry.names for entry in group}) > 1 for group in children.values()) or (
            has_subdirectories and depth + 1 in self._branching_depths
        ):
            return Level.PATIENTS
        if is_root:
            return Level.AMBIGUOUS if depth > 1 and _may_be_only_patient(parent, children) else Level.PATIENTS
        if not (re.search(r"\d", parent) or all(map(is_exam_label, children))) and any(
            visit for _, visit in split_names(children)[0].values()
        ):
            return Level.PATIENTS  # the children name both a patient and a visit
        return self._classifiers[depth].classify(parent, children)

    def _add_leaves(self, leaves: dict[str, list[_Entry]], depth: int) -> None:
        """Add patients whose names may end in a visit, as P7_1 and P7_2 do."""
        unlabelled = [name for name, group in leaves.items() if not any(entry.visit for entry in group)]
        parts, ambiguous_names = split_names(unlabelled)
        if ambiguous_names:
            self._report_ambiguity(ambiguous_names, leaves[ambiguous_names[0]][0], depth, in_name=True)
        patients: dict[str, list[tuple[_Entry, str]]] = defaultdict(list)
        for name, group in leaves.items():
            patient, visit = parts.get(name, (name, ""))
            patients[patient] += [(entry, visit or entry.visit) for entry in group]
        for patient, labelled in patients.items():
            self._add_patient(patient, labelled, depth + 1)

    def _add_patient(self, patient: str, labelled: Sequence[tuple[_Entry, str]], depth: int) -> None:
        # A patient may have several directories, as in images/P7 and labels/P7.
        scope = min(
            (is_mask_name(entry.content), str(entry.parts[depth - 1].parent)) for entry, _ in labelled
        )[1]
        for entry, visit in labelled:
            directories = entry.path.parts[len(entry.parts[0].parent.parts) : -1]
            other_ids = tuple(dict.fromkeys(name for name in (*directories, *entry.names) if name != patient))
            self._layout.files.append(
                LocatedFile(entry.path, patient, scope, visit, entry.content, alternative_ids=other_ids)
            )

    def _report_ambiguity(self, names: Sequence[str], example: _Entry, depth: int, *, in_name: bool) -> None:
        self._layout.ambiguous_ids.update(names)
        if self._layout.ambiguity:
            return
        part = example.parts[min(depth, len(example.parts) - 1)]
        prefix = "*/" * (len(part.parent.parts) - len(self._source.parts))
        suffix = "" if part.is_directory else "_*"
        if in_name:
            separator = re.findall(r"[-_. ]", part.name)[-1:] or ["_"]
            patient = re.sub(r"[^-_. ]+", "{patient}", part.name)
            as_visits = (
                f"{prefix}{patient.removesuffix(f'{separator[0]}{{patient}}')}{separator[0]}{{visit}}{suffix}"
            )
            as_patients, owner = f"{prefix}{patient}{suffix}", "one patient"
        else:
            as_visits = f"{prefix.removesuffix('*/')}{'{patient}/' if prefix else ''}{{visit}}{suffix}"
            as_patients, owner = f"{prefix}{{patient}}{suffix}", f"the patient '{part.parent.name}'"
        self._layout.ambiguity = (
            f"The tree's structure does not show whether '{names[0]}' and '{names[-1]}' in "
            f"{part.parent} are visits of {owner} or different patients. The layout is '{as_visits}' for "
            f"visits, and '{as_patients}' for patients."
        )


def _may_be_ids(names: Collection[str], depth: int) -> bool:
    """Return whether `names` are too long, or too many, to be visits just because the root is named P01."""
    if len(names) < 2 or starts_a_count(names) or all(map(is_exam_label, names)):
        return False
    return is_majority(names, _LONG_NUMBER.fullmatch) or (depth == 1 and len(names) > _MAX_SOURCE_VISIT_COUNT)


def _may_be_only_patient(name: str, children: Collection[str]) -> bool:
    """Return whether `name`, the tree's only directory, may be a patient with the visits `children`."""
    if is_group_name(name):
        return False
    if not re.search(r"\d", name):
        return starts_a_count(children) and not is_majority(children, lambda child: len(child) < 3)
    return starts_a_count(children) or (
        len(children) > 1 and not any(re.search(r"\d", child) for child in children)
    )


def _count_wrappers(entry: _Entry, source: Path) -> int:
    """Return the number of parts of `entry` below the root that are `source` or lie above it."""
    return sum(part.is_directory and part.parent in source.parents for part in entry.parts[1:])


def _have_own_visits(groups: Sequence[Sequence[_Entry]], depth: int) -> bool:
    """Return whether one of several `groups` has two time labels below it, or two groups share one."""
    labels = [
        {
            name
            for entry in group
            for name in (*entry.names[depth:], entry.visit)
            if is_time_label(name) or is_exam_label(name)
        }
        for group in groups
    ]
    return len(groups) > 1 and (
        max(map(len, labels)) > 1 or sum(map(len, labels)) > len(set().union(*labels))
    )


def _label_visits(entries: Sequence[_Entry], depth: int) -> Iterator[tuple[_Entry, str]]:
    """Yield each of one patient's `entries` with its visit's label. The patient is the part `depth` - 1."""
    yield from ((entry, entry.visit) for entry in entries if len(entry.parts) == depth)
    for name, group in _group_children(entries, depth).items():
        is_one_exam = len({entry.names for entry in group}) == 1
        has_named_visits = len({entry.visit for entry in group}) > 1
        for entry in group:
            if time_labels := list(filter(is_time_label, entry.names[depth:])):
                yield entry, time_labels[-1]
            elif entry.visit and (has_named_visits or not (is_exam_label(name) or name.isdigit())):
                yield entry, entry.visit
            else:
                yield entry, name if is_one_exam else "_".join(entry.names[depth:])
