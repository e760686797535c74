"""What the label of a visit in a tree states: a date, or a position among the patient's other visits."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import date

from gbmviewer.workflows.importing.records import VisitKey

SESSION_PREFIX, STUDY_PREFIX = "session ", "study "

_SEPARATOR = r"[-_. ]?"
_ISO_DATE = rf"(?:19[89]|20\d)\d{_SEPARATOR}(?:0[1-9]|1[0-2]){_SEPARATOR}(?:[0-2]\d|3[01])"
_LOCAL_DATE = r"([0-3]?\d)[-_. ]([0-3]?\d)[-_. ]((?:19|20)\d\d)"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAMED_DATE = rf"([0-3]?\d){_SEPARATOR}({'|'.join(_MONTHS)})[a-z]*{_SEPARATOR}((?:19|20)\d\d)"
_COUNTER = r"visite?|visita|session|ses|time[-_ ]?point|tp|week|wk|woche|day|month|monat|year"
_TREATMENT = r"c?rt|rct|radiotherapy|radiation|chemo|treatment|therapy|tx|bev"
_SURGERY = r"op|operative|surgery|surgical|resection"

TIME_TERM = re.compile(
    rf"(?<![^\W_])(?:{_ISO_DATE}(?:t?\d{{6}})?|{_LOCAL_DATE}|{_NAMED_DATE}|(?:{_COUNTER}){_SEPARATOR}\d+(?:-\d(?!\w))?"
    rf"|baseline|early|outcome|(?:follow{_SEPARATOR}up|fu(?={_SEPARATOR}\d))(?:{_SEPARATOR}\d{{1,2}})?"
    rf"|(?:pre|post|intra|mid){_SEPARATOR}(?:{_SURGERY}|{_TREATMENT})|\d+{_SEPARATOR}(?:day|week|month|year)s?"
    r"|术前|术后|基线|随访)(?![^\W_])",
    re.IGNORECASE,
)
"""The terms that denote a visit wherever they occur in a name."""

# Terms of one stage have no order among themselves: a recurrence may precede or succeed a follow-up.
_STAGES = (
    rf"baseline|bl|base|pre|prae|before|vor|vorher|initial|diagnosis|primary|screening|(pre|prae)({_SURGERY})|术前|基线",
    rf"intra({_SURGERY})",
    rf"post({_SURGERY})|术后",
    rf"pre({_TREATMENT})|planning",
    rf"(mid|during)({_TREATMENT})?|early|interim",
    rf"post({_TREATMENT})?|after|nach|nachher",
    r"followup|fu|fup|verlauf|nachsorge|late|later|recurrence|recurrent|relapse|progression|rezidiv|recidive|随访|复发",
    r"outcome|final|last|end",
)
_ORDINALS = (
    ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"),
    ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x"),
    tuple("abcdefgh"),
    tuple(f"第{numeral}次" for numeral in "一二三四五六七八九十"),
)
_EXAM_NOUN = rf"{_COUNTER}|scan|exam|examination|study|mri?|mrt|irm|time|v|t"
_DAYS_BY_UNIT = {
    "d|days?|tage?": 1,
    "w|wks?|weeks?|wochen?": 7,
    "m|mo|months?|monate?": 30.4,
    "y|yrs?|years?": 365,
}

_SortKey = tuple[float, ...]


def normalise_label(label: str) -> str:
    """Return `label` in lower case and without separators. The private key stores this form."""
    return re.sub(r"^ses-|[-_ ](?!\d$)", "", label.lower())


def get_key_label(key: str) -> str:
    """Return the normalised label of the `VisitKey.key` `key`."""
    return (
        key.removeprefix(SESSION_PREFIX)
        if key.startswith((SESSION_PREFIX, STUDY_PREFIX))
        else key.replace("-", "")
    )


def is_time_label(name: str) -> bool:
    """Return whether all of `name` denotes a time, such as 2021-03-04, week12, visit_B or recurrence."""
    label = _simplify(normalise_label(name))
    return bool(
        TIME_TERM.fullmatch(name)
        or name.lower().startswith("ses-")
        or _get_stage(label)
        or re.fullmatch(rf"({_COUNTER})(\d+|[a-h]|[ivx]+)|({'|'.join(_ORDINALS[0])})({_EXAM_NOUN})?", label)
    )


def is_exam_label(name: str) -> bool:
    """Return whether `name` denotes an examination, as scan2, T0 and MRI_20210304 do. It may be anyone's."""
    if TIME_TERM.search(name) and re.search(
        r"(?<![a-z])(mr[it]?|irm|scan|exam|study|brain|head)(?![a-z])", name.lower()
    ):
        return True
    label = _simplify(normalise_label(name))
    return bool(re.fullmatch(rf"({_EXAM_NOUN})\d{{1,2}}|({_EXAM_NOUN})(?<=..)[a-h]", label))


def create_visit_keys(labels: Collection[str]) -> dict[str, VisitKey]:
    """Return the key of each of a tree's `labels`, which together tell day-first from month-first dates."""
    local_dates = [match for label in labels if (match := re.search(rf"(?<!\d){_LOCAL_DATE}(?!\d)", label))]
    orders = {
        is_day_first
        for is_day_first in (True, False)
        if any(int(m[2 - is_day_first]) > 12 for m in local_dates)
    }
    keys = {}
    for label in labels:
        day = _parse_date(label, next(iter(orders)) if len(orders) == 1 else None)
        is_plain_date = (
            day
            and re.fullmatch(r"[\d.]{8,10}(t?\d{6})?", normalise_label(label))
            and re.search(_ISO_DATE, label)
        )
        keys[label] = (
            VisitKey.on(day)
            if day and is_plain_date
            else VisitKey(SESSION_PREFIX + normalise_label(label), day)
        )
    return keys


def sort_labels(labels: Collection[str], visit_order: Sequence[str] = ()) -> list[str] | None:
    """Return the normalised `labels` in time order, or None if neither they nor `visit_order` give it."""
    positions = {normalise_label(label): index for index, label in enumerate(visit_order)}
    if len(labels) < 2 or all(label in positions for label in labels):
        return sorted(labels, key=lambda label: positions.get(label, 0))
    rules: tuple[Callable[[list[str]], list[_SortKey] | None], ...]
    rules = (
        _rank_by_stage,
        _rank_by_duration,
        _rank_by_date,
        _rank_by_number,
        _rank_by_ordinal,
        _rank_by_prefix,
    )
    first = [label for label in labels if _get_stage(_simplify(label)) == (0, 0)]
    # Without a rule for all labels, a baseline precedes the others, which need a rule of their own.
    for head in ([], first) if len(first) == 1 and "" not in labels else ([],):
        rest = [label for label in labels if label not in head]
        for rule in rules:
            keys = [(0.0,)] if len(rest) == 1 else rule([_simplify(label) for label in rest])
            if keys and len(set(keys)) == len(keys):
                return head + [label for _, label in sorted(zip(keys, rest, strict=True))]
    return None


def get_neutral_visit_name(label: str) -> str:
    """Return the stored name for the normalised `label`: what it states of the order, or else ""."""
    if re.fullmatch(r"baseline|followup|early|outcome|(pre|post)(op)?", label):
        return label.removesuffix("op")
    if match := re.fullmatch(r"(week|day|month)[-_ ]?0*(\d{1,3})(-\d)?", label):
        return f"{match[1]}{int(match[2])}{match[3] or ''}"
    if match := re.fullmatch(rf"({_EXAM_NOUN})?[-_ ]?0*(\d{{1,3}})", label):
        return f"visit{int(match[2])}"
    return ""


def _parse_date(label: str, is_day_first: bool | None) -> date | None:
    with suppress(ValueError):
        if match := re.search(rf"(?<!\d)({_ISO_DATE})(t?\d{{6}})?(?!\d)", label, re.IGNORECASE):
            return date.fromisoformat(re.sub(r"\D", "", match[1]))
        if match := re.search(_NAMED_DATE, label.lower()):
            return date(int(match[3]), _MONTHS.index(match[2]) + 1, int(match[1]))
        if is_day_first is not None and (match := re.search(rf"(?<!\d){_LOCAL_DATE}(?!\d)", label)):
            return date(int(match[3]), int(match[1 + is_day_first]), int(match[2 - is_day_first]))
    return None


def _simplify(label: str) -> str:
    """Remove the one separator that `normalise_label` keeps, unless it lies between two numbers."""
    return re.sub(r"(?<!\d)[-_ .]", "", unicodedata.normalize("NFC", label).replace("ä", "ae"))


def _get_stage(label: str) -> tuple[int, int] | None:
    for index, terms in enumerate(_STAGES):
        if match := re.fullmatch(rf"(?:mri?|scan)?(?:{terms})(?:mri?|scan)?(?P<number>\d{{0,2}})", label):
            return index, int(match["number"] or 0)
    return None


def _rank_by_stage(labels: list[str]) -> list[_SortKey] | None:
    stages = [stage for label in labels if (stage := _get_stage(label))]
    if len(stages) < len(labels):
        return None
    terms = {(stage[0], label.rstrip("0123456789")) for stage, label in zip(stages, labels, strict=True)}
    return list(stages) if len(terms) == len(dict(terms)) else None


def _rank_by_duration(labels: list[str]) -> list[_SortKey] | None:
    keys: list[_SortKey] = []
    for label in labels:
        for unit, day_count in _DAYS_BY_UNIT.items():
            pattern = (
                rf"(?:fu|followup|post)?(?:(?:{unit})(\d+)(?:[-_](\d))?|(\d+)(?:{unit}))(?:fu|followup|post)?"
            )
            if match := re.fullmatch(pattern, label):
                keys.append((int(match[1] or match[3]) * day_count, int(match[2] or 0)))
    return keys if len(keys) == len(labels) else None


def _rank_by_date(labels: list[str]) -> list[_SortKey] | None:
    days = [day for label in labels if (day := _parse_date(label, None))]
    return [(day.toordinal(),) for day in days] if len(days) == len(labels) else None


def _rank_by_number(labels: list[str]) -> list[_SortKey] | None:
    """A long number may be an accession number or a date with the day first, so it gives no order."""
    matches = [re.fullmatch(r"(\D*)(\d{1,4})(?:[-_.](\d)|([a-h]))?(\D*)", label) for label in labels]
    if not all(matches) or len({(match[1], match[5]) for match in matches if match}) > 1:
        return None
    return [(int(match[2]), int(match[3] or 0), ord(match[4] or " ")) for match in matches if match]


def _rank_by_ordinal(labels: list[str]) -> list[_SortKey] | None:
    for ordinals in _ORDINALS:
        for prefix, suffix in ((_EXAM_NOUN, ""), ("", _EXAM_NOUN)):
            pattern = rf"((?:{prefix})??)({'|'.join(ordinals)})((?:{suffix})?)"
            matches = [match for label in labels if (match := re.fullmatch(pattern, label))]
            if len(matches) == len(labels) and len({(match[1], match[3]) for match in matches}) == 1:
                return [(ordinals.index(match[2]),) for match in matches]
    return None


def _rank_by_prefix(labels: list[str]) -> list[_SortKey] | None:
    """Rank labels such as 1_surgery and 2_control, or V1_planning and V2_control."""
    matches = [
        match for label in labels if (match := re.match(rf"({_EXAM_NOUN})?(\d{{1,2}})[^\W\d_]", label))
    ]
    if len(matches) < len(labels) or len({match[1] for match in matches}) > 1:
        return None
    return [(int(match[2]),) for match in matches]
