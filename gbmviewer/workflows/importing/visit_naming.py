"""Neutral names and days for a patient's visits. Their dates and labels stay in the private key."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import count

from gbmviewer.core.errors import InputError
from gbmviewer.core.timeline import sort_visits
from gbmviewer.io.manifest import PatientRecord, VisitRecord
from gbmviewer.io.transaction import PatientTransaction
from gbmviewer.workflows.importing.records import VisitKey
from gbmviewer.workflows.importing.visit_labels import (
    SESSION_PREFIX,
    STUDY_PREFIX,
    get_key_label,
    get_neutral_visit_name,
    is_time_label,
    sort_labels,
)

_NO_ORDER = "the order of this patient's visits is unclear"
_USE_TABLE = "import the patient by a table with a day column"


@dataclass(frozen=True)
class VisitPlan:
    """Where the visits of an import go."""

    names: dict[str, str]
    """The visit name of each `VisitKey.key`. A key that is absent cannot be imported."""
    dates: dict[str, date]
    """The date of each visit name that has one."""
    problem: str = ""
    """The reason that keys are absent from `names`."""


def plan_visits(
    record: PatientRecord,
    known_names: Mapping[str, str],
    visit_keys: Collection[VisitKey],
    visit_order: Sequence[str] = (),
) -> VisitPlan:
    """Name the visits `visit_keys` of the patient `record`.

    `known_names` are the names in the private key. They never change, as a window may have a visit open.
    """
    problem = _describe_unclear_order(visit_keys, visit_order)
    if len(visit_keys) > 1 and (unlabelled := VisitKey(SESSION_PREFIX)) in visit_keys:
        # Files of no visit yield to named visits, but not to a stray directory.
        has_times = any(key.day or is_time_label(get_key_label(key.key)) for key in visit_keys)
        visit_keys = [key for key in visit_keys if (key == unlabelled) != has_times]
    names, days = dict(known_names), {key.key: key.day for key in visit_keys if key.day}
    new_keys = sorted({key.key for key in visit_keys} - names.keys())
    dates = {name: day for key, name in names.items() if (day := days.get(key) or _parse_iso_date(key))}
    has_days = all(visit.day is not None or visit.name in dates for visit in record.visits)
    if len(days) < len(visit_keys) or not has_days or len(set(days.values())) < len(days):
        ordered_names = _name_by_order(record, names, new_keys, visit_keys, visit_order)
        if ordered_names is not None:
            return VisitPlan(names | ordered_names, {}, problem)
    taken = {*names.values(), *(visit.name for visit in record.visits)}
    unused_names = (name for number in count(1) if (name := f"visit{number}") not in taken)
    for key in sorted((key for key in new_keys if key in days and has_days), key=days.__getitem__):
        name = get_neutral_visit_name(key.removeprefix(SESSION_PREFIX))
        names[key] = name if name and name not in taken else next(unused_names)
        taken.add(names[key])
        dates[names[key]] = days[key]
    return VisitPlan(names, dates, problem)


def insert_visits(transaction: PatientTransaction, names: Collection[str], dates: Mapping[str, date]) -> None:
    """Add the visits `names` that are new. One that precedes day 0 becomes day 0, and the other days move."""
    visits = transaction.record.visits
    new_names = set(names) - {visit.name for visit in visits}
    if not new_names:
        return
    # Derived from a stored visit, so that the key and the project cannot disagree after a kill.
    origins = [
        dates[visit.name] - timedelta(visit.day)
        for visit in visits
        if visit.day is not None and visit.name in dates
    ]
    visits += [VisitRecord(name=name) for name in sorted(new_names)]
    if undated := [visit for visit in visits if visit.day is None and visit.name in dates]:
        origin = min([*origins[:1], *(dates[visit.name] for visit in undated)])
        transaction.shift_days((origins[0] - origin).days if origins else 0)
        for visit in undated:
            visit.day = (dates[visit.name] - origin).days
    transaction.order_visits()


def _parse_iso_date(key: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(key)
    return None


def _name_by_order(
    record: PatientRecord,
    names: Mapping[str, str],
    new_keys: Sequence[str],
    visit_keys: Collection[VisitKey],
    visit_order: Sequence[str],
) -> dict[str, str] | None:
    """Return names for `new_keys` from which `sort_visits` recovers the order of their labels, or None."""
    if not new_keys:
        return {}
    if any(visit.day is not None for visit in record.visits):
        return None
    # A visit from a table has no key, and a renamed one has two, of which the tree's current one counts.
    current_keys = {key.key for key in visit_keys}
    keys_by_name = {visit.name: SESSION_PREFIX + visit.name.lower() for visit in record.visits}
    keys_by_name |= {name: key for key, name in names.items() if name in keys_by_name}
    keys_by_name |= {name: key for key, name in names.items() if key in current_keys}
    keys = {get_key_label(key): key for key in (*keys_by_name.values(), *new_keys)}
    if len(keys) > 1 and any(key.startswith(STUDY_PREFIX) for key in keys.values()):
        return None
    labels = sort_labels(keys, visit_order)
    if labels is None or len(keys) < len(keys_by_name) + len(new_keys):
        return None
    fixed_names = {key: name for name, key in keys_by_name.items()}
    for scheme in _generate_name_schemes(labels):
        ordered = {
            keys[label]: fixed_names.get(keys[label], name)
            for label, name in zip(labels, scheme, strict=True)
        }
        new_names = {key: ordered[key] for key in new_keys}
        if all(new_names.values()) and set(names.values()).isdisjoint(new_names.values()):
            visits = [VisitRecord(name=name) for name in ordered.values()]
            with suppress(InputError):
                if sort_visits(visits) == visits:
                    return new_names
    return None


def _generate_name_schemes(labels: Sequence[str]) -> Iterator[list[str]]:
    neutral_names = [get_neutral_visit_name(label) for label in labels]
    yield neutral_names
    numbered = [f"visit{number}" for number in range(1, len(labels) + 1)]
    if neutral_names[0] in ("baseline", "pre"):
        yield [neutral_names[0], *numbered[1:]]
    yield numbered
    # These can be added to visits that are already stored as "followup" or "post".
    yield [f"followup{index}" for index in range(len(labels))]


def _describe_unclear_order(visit_keys: Collection[VisitKey], visit_order: Sequence[str]) -> str:
    labels = sorted(get_key_label(key.key) for key in visit_keys)
    if any(key.key.startswith(STUDY_PREFIX) for key in visit_keys) or sort_labels(labels, visit_order):
        return f"{_NO_ORDER}. Give each its date with --regroup, or {_USE_TABLE}"
    if "" in labels:
        return f"{_NO_ORDER}, as some files belong to no visit. Name theirs with --regroup, or {_USE_TABLE}"
    option = f"--visit-order {shlex.quote(','.join(labels))}"
    return f"{_NO_ORDER}. List them from the earliest, in the form {option}, or {_USE_TABLE}"
