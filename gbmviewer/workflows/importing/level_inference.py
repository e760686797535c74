"""Whether the names at one level of a tree are visits of their parent, or are patients.

The evidence is structural: visit names recur from one parent to the next and are few, while IDs are unique or
long. Names that say what they are, such as P7, site2 or week12, settle a level sooner.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from enum import Enum, auto

from gbmviewer.workflows.importing.visit_labels import TIME_TERM, is_exam_label, is_time_label

_PATIENT_NOUN = (
    r"pat|patient|patientin|paciente|paziente|case|caso|fall|sub|subj|subject|participant|患者|病例"
)
_PATIENT_NAME = re.compile(
    rf"(?<![^\W_])(?:{_PATIENT_NOUN}|p|pt|pid|id|mrn)[-_ ]?\d"
    r"|^(?:(?:patient|subject|sub|pat|case)[-_ ](?:[a-z]{1,2}|[a-z]{1,4}\d+)(?![^\W_])"
    r"|(?:patient|subject)[a-rt-z]$)",
    re.IGNORECASE,
)
_SITE_NOUN = r"site|cent(?:er|re)|zentrum|hospital|clinic|klinik|institution|scanner|cohort|group|batch"
_SET_NOUN = (
    r"arm|fold|split|train(?:ing)?|val(?:id(?:ation)?)?|data(?:set)?|project|trial|export|all|grade|class"
)
# With a number or a letter, as in GBM-017 and control_A, these are IDs.
_KIND_NOUN = (
    r"test(?:ing)?|[hl]gg|gbm|glio[a-z]*|(?:non)?responder|control|healthy|normal|patients|subjects|cases"
)
_GROUP_NAME = re.compile(
    rf"(?<![a-z])(?:{_SITE_NOUN}|{_SET_NOUN}|(?:{_KIND_NOUN})(?![-_ ]?\d|[-_ ][a-z]$))s?(?![a-z])"
    rf"|(?:{_SITE_NOUN})[a-z]$|^(?:19|20)\d\d$",
    re.IGNORECASE,
)
_MAX_VISIT_COUNT = 40
_MAX_UNLABELLED_VISIT_COUNT = 6


class Level(Enum):
    VISITS = auto()
    PATIENTS = auto()
    AMBIGUOUS = auto()


def is_patient_name(name: str) -> bool:
    """Return whether `name` says that it is a person's ID, as P7 and case_12 do."""
    return bool(_PATIENT_NAME.search(name))


def is_group_name(name: str) -> bool:
    """Return whether `name` says that it holds several people, as site2 and training do."""
    return bool(_GROUP_NAME.search(name)) and not is_patient_name(name)


def is_majority(names: Collection[str], predicate: Callable[[str], object]) -> bool:
    return 2 * sum(bool(predicate(name)) for name in names) > len(names)


def are_time_labels(parent: str, children: Collection[str], is_root: bool) -> bool:
    """Return whether `children` name times. Eight digits are IDs in a group or beside other numbers."""
    numbers = [name for name in children if name.isdigit() and len(name) > 4]
    may_hold_ids = is_group_name(parent) or (is_root and not is_patient_name(parent))
    if numbers and (may_hold_ids or not all(map(is_time_label, numbers))):
        return False
    time_count = sum(map(is_time_label, children))
    return not any(map(is_patient_name, children)) and 2 * time_count >= len(children) + is_root > 0


class LevelClassifier:
    """Classifies the children of each parent, with the evidence of all parents at the same depth.

    `in_name` says that parents and children are parts of one name, as in P7_2. That is weaker evidence of a
    level than a directory is, since IDs contain separators too.
    """

    def __init__(self, families: Collection[Collection[str]], *, in_name: bool = False) -> None:
        self._in_name = in_name
        counts = Counter(name.casefold() for children in families for name in children)
        self.recurs = 4 * sum(count for count in counts.values() if count > 1) >= counts.total()
        self._is_factorial = len(families) > 1 < len(counts) and min(counts.values()) == len(families)
        self._max_child_count = max(map(len, families), default=0)

    def classify(self, parent: str, children: Collection[str]) -> Level:
        if is_majority(children, is_patient_name) or is_group_name(parent):
            return Level.PATIENTS
        if is_patient_name(parent) and not self._in_name:
            return Level.VISITS
        if all(map(is_exam_label, children)) and not self._in_name:
            return Level.VISITS
        level = (
            self._classify_ids(parent, children)
            if is_majority(children, _is_id)
            else self._classify_labels(parent, children)
        )
        if level == Level.VISITS and is_time_label(parent) and not parent.isdigit():
            level = Level.AMBIGUOUS  # primary/1 and primary/2
        # With one child, both readings give the same patients.
        if (self._in_name and self._max_child_count == 1) or (
            level == Level.AMBIGUOUS and len(children) == 1
        ):
            return Level.PATIENTS
        return level

    def _classify_ids(self, parent: str, children: Collection[str]) -> Level:
        parent_digits, child_digits = _count_digits(parent), max(map(_count_digits, children))
        if self.recurs and (parent_digits > child_digits or is_patient_name(parent)):
            return Level.VISITS
        if self._in_name or not (parent_digits or self.recurs):
            return Level.PATIENTS
        return Level.VISITS if self.recurs and parent_digits == child_digits else Level.AMBIGUOUS

    def _classify_labels(self, parent: str, children: Collection[str]) -> Level:
        parent_is_id, are_numbered = _count_digits(parent) > 0, is_majority(children, _count_digits)
        if self._max_child_count > _MAX_VISIT_COUNT and not is_patient_name(parent):
            return Level.AMBIGUOUS if parent_is_id and self.recurs and not self._in_name else Level.PATIENTS
        if self._in_name:
            if is_patient_name(parent) and (self.recurs or are_numbered or self._max_child_count > 1):
                return Level.VISITS
            if not self.recurs:
                return Level.AMBIGUOUS if parent_is_id and starts_a_count(children) else Level.PATIENTS
            if not are_numbered:
                return (
                    Level.VISITS
                    if parent_is_id
                    else Level.AMBIGUOUS
                    if self._is_factorial
                    else Level.PATIENTS
                )
            # Trials number their patients SITE-PATIENT, with numbers of one width.
            has_one_width = parent.isdigit() and all(len(name) == len(parent) for name in children)
            if parent_is_id and not has_one_width:
                return Level.VISITS
            return Level.AMBIGUOUS if self._max_child_count <= _MAX_UNLABELLED_VISIT_COUNT else Level.PATIENTS
        if not self.recurs:
            are_ids = are_numbered and not parent_is_id and not starts_a_count(children)
            return Level.PATIENTS if are_ids else Level.AMBIGUOUS
        if parent_is_id or not are_numbered:
            return Level.VISITS
        # Smith/1 and Smith/2, unlike Boston/01 to Boston/20.
        are_counts = all(re.fullmatch(r"\d|[^\W\d_]{3,}[-_ ]?\d", name) for name in children)
        return (
            Level.VISITS
            if are_counts and self._max_child_count <= _MAX_UNLABELLED_VISIT_COUNT
            else Level.AMBIGUOUS
        )


def starts_a_count(names: Collection[str]) -> bool:
    """Return whether `names` are a few numbers from 0 or 1, letters, years, or examinations like scan1."""
    if not 1 < len(names) <= _MAX_UNLABELLED_VISIT_COUNT:
        return False
    if all(re.fullmatch(r"(19[89]|20\d)\d|[a-hA-H]", name) for name in names):
        return True
    are_numbers = all(re.fullmatch(r"[0-9]{1,2}", name) for name in names)
    return (are_numbers and min(map(int, names)) <= 1) or all(map(is_exam_label, names))


def split_names(names: Collection[str]) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Split sibling `names` such as P7_1 and P7_2 into patient and visit.

    Returns
    -------
    parts : dict
        The patient and the visit of each name. The visit is "" if the whole name is the patient.
    ambiguous_names : list of str
        The names that may or may not end in a visit.
    """
    parts = {name: split for name in names if (split := _split_at_time_term(name))}
    if any(visit.isdigit() for _, visit in parts.values()) and any(
        re.search(r"\d{8}", name) for name in set(names) - parts.keys()
    ):
        parts = {
            name: split for name, split in parts.items() if not split[1].isdigit()
        }  # IDs that resemble dates
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(set(names) - parts.keys()):
        parts[name] = name, ""
        if split := _split_at_separator(name):
            families[split[0]][split[1]] = name
    classifier = LevelClassifier(families.values(), in_name=True)
    ambiguous_names: list[str] = []
    for parent, children in families.items():
        are_visits = all(is_time_label(child) or is_exam_label(child) for child in children)
        is_stated = are_visits and (len(children) > 1 or _count_digits(parent) or classifier.recurs)
        level = (
            Level.VISITS if is_stated and not is_group_name(parent) else classifier.classify(parent, children)
        )
        if level == Level.VISITS:
            parts |= {name: (parent, child) for child, name in children.items()}
        elif level == Level.AMBIGUOUS:
            ambiguous_names += children.values()
    return parts, ambiguous_names


def _split_at_time_term(name: str) -> tuple[str, str] | None:
    matches = list(TIME_TERM.finditer(name))
    if not matches:
        return None
    head, tail = name[: matches[0].start()].strip("_-. "), name[matches[-1].end() :].strip("_-. ")
    patient = "_".join(filter(None, (head, tail)))
    if not patient or is_group_name(patient) or re.fullmatch(r"(?i)mr[it]?|scan|exam|study|brain", patient):
        return None
    return patient, name[matches[0].start() : matches[-1].end()]


def _split_at_separator(name: str) -> tuple[str, str] | None:
    """Return the patient and the visit that `name` would have if it had both."""
    if (match := re.fullmatch(r"([^\W_]+)[-_. ]+(.+)", name)) and _count_digits(match[2]):
        leads = is_time_label(match[1]) or is_exam_label(match[1])
        if (leads and not match[2].isdigit()) or (
            re.fullmatch(r"\d\d?", match[1]) and is_patient_name(match[2])
        ):
            return match[2], match[1]
    patterns = (
        r"(.*\d)[-_. ]+([^\W\d_]+[-_. ][^\W_]{1,2})",
        r"(.+?)[-_. ]+([^\W_]+)",
        r"(.*\d)((?i:v|t|tp|fu|visit|scan)\d\d?)",
    )
    matches = (re.fullmatch(pattern, name) for pattern in patterns)
    return next(((match[1], match[2]) for match in matches if match), None)


def _count_digits(name: str) -> int:
    return sum(map(str.isdigit, name))


def _is_id(name: str) -> bool:
    is_partial_date = re.fullmatch(r"\D*(19|20)\d\d(\D\d\d)?|\d\d?[-_. ]\d\d?[-_. ]\d\d", name)
    return _count_digits(name) >= 3 and not is_partial_date and not TIME_TERM.search(name)
