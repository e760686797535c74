"""Splitting the file names of one directory into a subject, a visit and the image's content."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from gbmviewer.core.series_names import is_mask_name, parse_series_name
from gbmviewer.workflows.importing.level_inference import is_patient_name
from gbmviewer.workflows.importing.visit_labels import TIME_TERM, is_time_label

_WORD = re.compile(r"[^\W_]+")
_TECHNICAL_WORD = re.compile(
    r"[23]d|\d+(mm|dir|scan|ch)|\d\.?\d?t|b\d+|e\d|l[123]|(ep|fl|tse|spc|ci)[23]d\w*|(run|echo|acq|rep)\d*|n[34]|ax\w*|"
    r"tra|transverse|sag\w*|cor|coronal|[ft]?se|f?gre|[ft]fe|ir|fs|spc|space|cube|blade|propeller|mpr|iso|ns|nd|"
    r"brain|head|mri?|image|img|scan|vol|volume|orig|original|raw|(co)?reg\w*|resampled|bias|corr|corrected|"
    r"norm\w*|bet|ss|stripped|skull|defaced|crop\w*|mni\d*|sri\d*|to|in|and|non?|with|without|wo|ohne|mit|nach|"
    r"vor|before|after|c|map|final|manual|auto|whole|core|eddy"
)


class DirectoryKind(Enum):
    """What a directory's position and name say of the files in it."""

    SOURCE = auto()
    """The top of the tree, or a group such as "training": the files may be anyone's."""
    EXAMINATION = auto()
    """Named as a patient or as a patient's visit."""
    LEADING_VISIT = auto()
    """A visit at the top of the tree, which may hold one patient's files or everyone's."""
    OTHER = auto()


@dataclass(frozen=True)
class FileName:
    subject: str
    """The part that tells the directory's examinations apart, or "" if the directory is one patient's."""
    visit: str
    content: str


def states_content(name: str) -> bool:
    """Return whether `name` has a term for an image or a mask."""
    return bool(parse_series_name(name).terms or is_mask_name(name))


def split_file_names(names: Sequence[str], kind: DirectoryKind) -> list[FileName]:
    """Split each of `names`, the stems of one directory's image files."""
    files = [_extract_visit(FileName("", "", name), TIME_TERM.search(name)) for name in names]
    for find_visit in (_find_time_point, _find_pre_or_post, _find_stage):
        trial = [file if file.visit else _extract_visit(file, find_visit(file.content)) for file in files]
        is_confirmed = all(file.visit for file in trial) and len({file.visit.lower() for file in trial}) > 1
        if find_visit is _find_time_point:
            is_confirmed &= _has_role_at_several_visits(trial)
        elif find_visit is _find_pre_or_post:
            is_confirmed &= any(map(_is_t1ce_before, files))
        if is_confirmed:
            files = trial
    trial = _drop_series_numbers([_extract_subject(file) for file in files], kind)
    if _has_several_subjects(trial, files, kind):
        return [split if split.subject else file for split, file in zip(trial, files, strict=True)]
    trial = [_extract_trailing_subject(file) for file in files]
    return trial if _is_table_of_subjects(trial, kind) else files


def _extract_visit(file: FileName, match: re.Match[str] | None) -> FileName:
    if not match:
        return file
    head, tail = file.content[: match.start()].strip("_-. "), file.content[match.end() :].strip("_-. ")
    content = "_".join(filter(None, (head, tail)))
    return FileName(
        "", match[0], re.sub(r"[-_. ]+(?=[-_. ]|$)", "", TIME_TERM.sub("", content)).strip("_-. ")
    )


def _find_word(name: str, predicate: Callable[[str], object]) -> re.Match[str] | None:
    """Return the first word that satisfies `predicate` and that the name's content does not depend on."""
    for match in _WORD.finditer(name):
        if predicate(match[0].lower()) and states_content(f"{name[: match.start()]} {name[match.end() :]}"):
            return match
    return None


def _find_time_point(name: str) -> re.Match[str] | None:
    return _find_word(name, re.compile(r"t\d").fullmatch)


def _find_pre_or_post(name: str) -> re.Match[str] | None:
    return _find_word(name, ("pre", "post", "before", "after").__contains__)


def _find_stage(name: str) -> re.Match[str] | None:
    return _find_word(name, lambda word: is_time_label(word) and not parse_series_name(word).phase)


def _has_role_at_several_visits(files: Sequence[FileName]) -> bool:
    """T1 and T2 are time points in P7_T1_adc and P7_T2_adc, but not in T1_flair and T2_flair alone."""
    visits_by_content = defaultdict(set)
    for file in files:
        if parse_series_name(file.content).role not in (None, "flair"):
            visits_by_content[file.content].add(file.visit.lower())
    return any(len(visits) > 1 for visits in visits_by_content.values())


def _is_t1ce_before(file: FileName) -> bool:
    """Return whether "pre" in the name is no contrast phase, as in pre_t1ce and pre_T1_Gd."""
    name = parse_series_name(file.content)
    return name.phase != "pre" and bool(name.phase) and not {"pre", "before"}.isdisjoint(name.words.split())


def _is_descriptive(word: str) -> bool:
    name = parse_series_name(word)
    return bool(
        states_content(word) or name.phase or name.exclusion or _TECHNICAL_WORD.fullmatch(word.lower())
    )


def _extract_subject(file: FileName) -> FileName:
    """Take the words that precede the content, or that contain a digit, as the subject."""
    words = _WORD.findall(file.content)
    first_index = next((index for index, word in enumerate(words) if states_content(word)), len(words))
    indices = [
        index
        for index, word in enumerate(words)
        if (index < first_index or re.search(r"\d", word)) and not _is_descriptive(word)
    ]
    # scan_1 and patient_12 are one label, and in B_1 or C_1 the letter is no contrast agent.
    indices += [
        index - 1
        for index in indices
        if index and words[index].isdigit() and re.fullmatch(r"(?i)scan|mri?", words[index - 1])
    ]
    indices += [
        index for index, word in enumerate(words[:first_index]) if re.fullmatch(r"(?i)[bel]\d+|c", word)
    ]
    return _with_subject(file, words, sorted(set(indices)))


def _extract_trailing_subject(file: FileName) -> FileName:
    words = _WORD.findall(file.content)
    return _with_subject(
        file, words, [index for index, word in enumerate(words) if not _is_descriptive(word)]
    )


def _with_subject(file: FileName, words: Sequence[str], indices: Sequence[int]) -> FileName:
    subject_words = [words[index] for index in indices]
    verbatim = re.search(r"[\W_]+".join(subject_words), file.content)
    content = "_".join(word for index, word in enumerate(words) if index not in indices)
    return FileName(verbatim[0] if verbatim else "_".join(subject_words), file.visit, content)


def _drop_series_numbers(files: list[FileName], kind: DirectoryKind) -> list[FileName]:
    """Remove a last number that differs in each file of an examination: the series number."""
    groups = defaultdict(list)
    for index, file in enumerate(files):
        if match := re.fullmatch(r"(?:(.*?)[\W_]+)?(?i:s|se|series)?\d{1,4}", file.subject):
            groups[match[1] or "", file.visit].append(index)
    result = list(files)
    for (stem, _), indices in groups.items():
        group = [files[index] for index in indices]
        is_numbered = (
            len({file.subject for file in group}) == len(group) and len({file.content for file in group}) > 1
        )
        if is_numbered and (
            _are_scanner_names(group)
            or (not stem and kind != DirectoryKind.SOURCE and _has_few_repeats(group))
        ):
            for index in indices:
                result[index] = replace(
                    files[index], subject=stem if not stem or is_patient_name(stem) or len(groups) > 1 else ""
                )
    return result


def _has_few_repeats(files: Sequence[FileName]) -> bool:
    return max(Counter(file.content for file in files).values()) <= 2


def _has_several_subjects(
    files: Sequence[FileName], originals: Sequence[FileName], kind: DirectoryKind
) -> bool:
    file_counts = Counter(file.subject for file in files if file.subject)
    leading_subjects = {
        file.subject
        for file, original in zip(files, originals, strict=True)
        if file.subject and original.content.startswith(_WORD.findall(file.subject)[0])
    }
    may_be_anyones = kind in (DirectoryKind.SOURCE, DirectoryKind.LEADING_VISIT)
    if sum(map(is_patient_name, leading_subjects)) >= (1 if may_be_anyones else 2):
        return True
    is_complete = all(file.subject for file in files)
    # t1_1 and t1_2 beside a FLAIR without a number are repeats.
    if len(file_counts) < 2 or (kind == DirectoryKind.EXAMINATION and not is_complete):
        return False
    is_source, has_several_files = kind == DirectoryKind.SOURCE, max(file_counts.values()) > 1
    if _has_same_content([file for file in files if file.content or is_source or _is_long_id(file.subject)]):
        return True
    # Below, no two subjects have the same content.
    subjects = file_counts.keys() if is_complete else leading_subjects
    if is_source and sum(bool(re.search(r"\d", subject)) for subject in subjects) > 1:
        return has_several_files or not _are_scanner_names(files)
    if not is_complete or leading_subjects != file_counts.keys() or kind == DirectoryKind.EXAMINATION:
        return False
    are_surnames = is_source and all(subject.isalpha() and subject.istitle() for subject in subjects)
    return are_surnames or (has_several_files and not any(subject.isdigit() for subject in subjects))


def _are_scanner_names(files: Sequence[FileName]) -> bool:
    """Return whether the contents are protocol names, such as t1_mprage_sag, whose numbers are no IDs."""
    return any(len(_WORD.findall(file.content)) > 2 for file in files)


def _is_long_id(subject: str) -> bool:
    return sum(map(str.isdigit, subject)) >= 3


def _has_same_content(files: Sequence[FileName]) -> bool:
    """One patient's MPRAGE_T1 and TSE_T2 differ in their first words too, but not in those alone."""
    subjects_by_content = defaultdict(set)
    for file in files:
        if file.subject:
            subjects_by_content[file.content].add(file.subject)
    return any(len(subjects) > 1 for subjects in subjects_by_content.values())


def _is_table_of_subjects(files: Sequence[FileName], kind: DirectoryKind) -> bool:
    """Return whether each of several subjects has the same contents, as in t1_Smith and t1_Jones."""
    subjects, contents = {file.subject for file in files}, {file.content for file in files}
    if "" in subjects or len(subjects) < 2 or not _has_same_content(files):
        return False
    return kind == DirectoryKind.SOURCE or len(files) == len(subjects) * len(contents) > len(subjects)
