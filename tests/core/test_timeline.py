import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.core.timeline import get_marked_visits, sort_visits
from gbmviewer.io.manifest import VisitRecord


def parse_visits(text):
    """Return visits from `text`: "a:0 b" is a on day 0, and b with no day."""
    parts = (word.partition(":") for word in text.split())
    return [VisitRecord(name=name, day=int(day) if day else None) for name, _, day in parts]


@pytest.mark.parametrize(
    "text",
    [
        "z:-3 y:0 x:90",
        "Baseline Follow-up",
        "ses-pre ses-post",
        "baseline early outcome",
        "visit2 visit10",
        "2020-12-31 2021-01-02",
        "baseline:0 followup",
        "baseline week2 week10",
        "baseline followup followup2",
        "week0-1 week0-2 week13",
    ],
)
def test_a_clear_order_is_found(text):
    assert sort_visits(parse_visits(text)[::-1]) == parse_visits(text)


@pytest.mark.parametrize(
    "text",
    [
        "a b",
        "a:0 b",
        "a:5 b:5",
        "31.12.2020 02.01.2021",
        "31122020 02012021",
        "week6 month2",
        "followup:0 baseline:60",
        "visit1:30 visit3:0 visit2",
    ],
)
def test_an_unclear_or_contradictory_order_is_refused(text):
    with pytest.raises(InputError, match="day"):
        sort_visits(parse_visits(text))


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("a", {"baseline": "a"}),
        ("followup", {"followup": "followup"}),
        ("a b", {"baseline": "a", "followup": "b"}),
        ("a:0 b:49", {"baseline": "a", "followup": "b", "early": "b"}),
        ("a:0 b:56", {"baseline": "a", "followup": "b"}),
        ("a b c d", {"baseline": "a", "followup": "b", "early": "b", "outcome": "c"}),
        ("screening baseline x followup", {"baseline": "baseline", "followup": "followup"}),
    ],
)
def test_marks_come_from_names_or_else_from_the_order(text, marks):
    assert get_marked_visits(parse_visits(text)) == marks


def test_marks_set_by_hand_overrule_names():
    first, second = parse_visits("baseline followup")
    first.marks, second.marks = [], ["baseline"]
    assert get_marked_visits([first, second]) == {"baseline": "followup"}
