"""The order of a patient's visits, and which of them the models use."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, Protocol, TypeVar, get_args

from gbmviewer.core.errors import InputError

Mark = Literal["baseline", "followup", "early", "outcome"]
MARKS: tuple[Mark, ...] = get_args(Mark)

_MARK_BY_NAME: dict[str, Mark] = {
    "baseline": "baseline",
    "pre": "baseline",
    "early": "early",
    "followup": "followup",
    "post": "followup",
    "outcome": "outcome",
}
_MARK_RANKS = {"baseline": 0, "early": 1, "followup": 2, "outcome": 3}
# A single later visit is proposed as early up to 7 weeks on; from 8 it may be the outcome itself.
_LATEST_EARLY_DAY = 49


class DatedVisit(Protocol):
    name: str
    day: int | None
    marks: list[Mark] | None


AnyVisit = TypeVar("AnyVisit", bound=DatedVisit)


def _get_mark_from_name(name: str) -> Mark | None:
    return _MARK_BY_NAME.get(re.sub(r"[\s_-]|^ses-", "", name.lower()))


def _get_sort_keys(names: Sequence[str]) -> list[tuple[int, ...]] | None:
    """Return sort keys for `names` that are time points, or a baseline and numbered visits; or else None."""
    ranks = [rank for name in names if (rank := _get_time_point_rank(name))]
    if len(ranks) == len(names):
        return ranks
    later_names = [name for name in names if _get_mark_from_name(name) != "baseline"]
    later_keys = dict(zip(later_names, _get_numeric_sort_keys(later_names) or (), strict=False))
    return [later_keys.get(name, (-1,)) for name in names] if later_keys else None


def _get_time_point_rank(name: str) -> tuple[int, ...] | None:
    if match := re.fullmatch(r"follow[-_ ]?up[-_ ]?(\d{1,3})", name.lower()):
        return _MARK_RANKS["followup"], int(match[1])
    return (_MARK_RANKS[mark], 0) if (mark := _get_mark_from_name(name)) else None


def _get_numeric_sort_keys(names: Sequence[str]) -> list[tuple[int, ...]] | None:
    """Return sort keys for `names` that are ISO dates or differ in one number, as week0-2 and week13 do."""
    numbers = [tuple(map(int, re.findall(r"\d+", name))) for name in names]
    if all(re.search(r"(19|20)\d\d-?[01]\d-?[0-3]\d", name) for name in names):
        return numbers if len({re.sub(r"\d+", "#", name.lower()) for name in names}) == 1 else None
    # A long number that is no ISO date may be a date with the day first.
    matches = [
        re.fullmatch(r"(?:(week|day|month)\d{1,4}(?:-\d)?|(\D*)\d{1,4}(\D*))", name.lower()) for name in names
    ]
    return numbers if all(matches) and len({match.groups() for match in matches if match}) == 1 else None


def sort_visits(visits: Sequence[AnyVisit]) -> list[AnyVisit]:
    """Return `visits` sorted by day, or else by their names. Raise InputError if the order is unclear."""
    if len(visits) < 2:
        return list(visits)
    names = [visit.name for visit in visits]
    keys: Sequence[tuple[int, ...]] | None
    days = [(visit.day,) for visit in visits if visit.day is not None]
    keys = days if len(days) == len(visits) else _get_sort_keys(names)
    if keys is None or len(set(keys)) < len(keys):
        raise InputError(f"the order of the visits {', '.join(names)} is unclear. Give each a different day.")
    ordered = [visits[index] for index in sorted(range(len(visits)), key=keys.__getitem__)]
    if sorted(days) != [(visit.day,) for visit in ordered if visit.day is not None]:
        raise InputError(
            f"the names of the visits {', '.join(names)} contradict their days. Give each a day."
        )
    named = [(visit.name, mark) for visit in ordered if (mark := _get_mark_from_name(visit.name))]
    for (first, first_mark), (second, second_mark) in pairwise(named):
        if second_mark == "baseline" or (first_mark, second_mark) == ("outcome", "early"):
            raise InputError(f"by its day, the visit {second} comes after {first}. Correct the days.")
    return ordered


def get_marked_visits(ordered: Sequence[DatedVisit]) -> dict[Mark, str]:
    """Return the visit name of each time point: as the user set it, else by name, else by order."""
    name_by_mark: dict[Mark, str] = {}
    automatic_names = [visit.name for visit in ordered if visit.marks is None]
    for visit in ordered:
        name_by_mark |= dict.fromkeys(visit.marks or (), visit.name)
    for name in automatic_names:
        if mark := _get_mark_from_name(name):
            name_by_mark.setdefault(mark, name)
    unmarked_names = [name for name in automatic_names if name not in name_by_mark.values()]
    names = [visit.name for visit in ordered]
    if names and names[0] in unmarked_names:
        name_by_mark.setdefault("baseline", names[0])
    if "baseline" not in name_by_mark:
        return name_by_mark
    later_names = [
        name for name in names[names.index(name_by_mark["baseline"]) + 1 :] if name in automatic_names
    ]
    if later_names:
        name_by_mark.setdefault("followup", later_names[0])
    if len(later_names) > 1 and set(later_names[:2]) <= set(unmarked_names):
        name_by_mark.setdefault("early", later_names[0])
        name_by_mark.setdefault("outcome", later_names[1])
    elif later_names and later_names[0] in unmarked_names:
        first, second = (
            ordered[names.index(name)].day for name in (name_by_mark["baseline"], later_names[0])
        )
        if first is not None and second is not None and second - first <= _LATEST_EARLY_DAY:
            name_by_mark.setdefault("early", later_names[0])
    return name_by_mark
