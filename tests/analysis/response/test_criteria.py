import pytest

from gbmviewer.analysis.response.criteria import RULES, Exam, LesionSize, assess_response


def create_lesion(scale=1.0, parents=(0,), perpendicular_mm=20.0):
    """Return a lesion of 400 mm² and 10 ml, both multiplied by `scale`."""
    return LesionSize(20 * scale * 20 / perpendicular_mm, perpendicular_mm, 10 * scale, parents)


def assess_visits(rule, *visits, interval_days=30, radiotherapy_end=None):
    exams = [Exam(f"v{n}", n * interval_days, tuple(lesions)) for n, lesions in enumerate(visits)]
    return assess_response(exams, RULES[rule], radiotherapy_end)[1:]


def get_categories(*arguments, **options):
    return [assessment.text for assessment in assess_visits(*arguments, **options)]


@pytest.mark.parametrize(
    ("rule", "scale", "category"),
    [
        ("volume", 1.5, "stable disease"),
        ("volume", 1.5001, "progression"),
        ("volume", 0.5, "stable disease"),
        ("volume", 0.4999, "partial response"),
        *((rule, 1.25, "progression") for rule in ("macdonald", "rano")),
        *((rule, 1.2499, "stable disease") for rule in ("macdonald", "rano")),
        *((rule, 0.5, "partial response") for rule in ("macdonald", "rano")),
        *((rule, 0.5001, "stable disease") for rule in ("macdonald", "rano")),
        ("rano-volume", 1.4, "progression"),
        ("rano-volume", 1.3999, "stable disease"),
        ("rano-volume", 0.35, "partial response"),
        ("rano-volume", 0.3501, "stable disease"),
    ],
)
def test_each_limit_is_exact(rule, scale, category):
    assert assess_visits(rule, [create_lesion()], [create_lesion(scale)])[0].category == category


def test_a_change_just_short_of_a_limit_is_not_shown_as_the_limit():
    assert "24.99% up" in assess_visits("rano", [create_lesion()], [create_lesion(1.2499)])[0].reason


def test_rano_progresses_from_the_nadir_and_macdonald_from_the_baseline():
    visits = [create_lesion()], [create_lesion(0.6)], [create_lesion(0.75)]
    assert get_categories("macdonald", *visits) == ["Stable disease"] * 2
    last = assess_visits("rano", *visits)[-1]
    assert (last.category, last.nadir, last.from_nadir) == ("progression", "v1", 0.25)
    assert "25.0% up from the nadir 'v1' (240 mm²)" in last.reason


@pytest.mark.parametrize(("perpendicular_mm", "rano"), [(10.0, "Progression"), (9.99, "Stable disease")])
def test_a_new_lesion_counts_in_rano_once_it_is_measurable(perpendicular_mm, rano):
    visits = [create_lesion(10)], [create_lesion(10), LesionSize(12, perpendicular_mm, 0.5)]
    assert get_categories("rano", *visits) == [rano]
    assert get_categories("macdonald", *visits) == ["Progression"]
    assert get_categories("volume", *visits) == ["Stable disease"]


def test_a_new_small_lesion_is_progression_once_measurable():
    visits = (
        [create_lesion(10)],
        [create_lesion(10), LesionSize(4, 4, 0.1)],
        [create_lesion(10), LesionSize(11, 11, 1, (1,))],
    )
    assert get_categories("rano", *visits) == ["Stable disease", "Progression"]


@pytest.mark.parametrize("rule", RULES)
def test_an_empty_baseline_or_followup_is_assessed(rule):
    assert assess_visits(rule, [create_lesion()], [])[0].category == "complete response"
    assert get_categories(rule, [], []) == ["Stable disease"]
    (grown,) = assess_visits(rule, [], [create_lesion(parents=())])
    assert (grown.category, grown.from_baseline) == ("progression", None)


def test_disease_that_is_not_measurable_is_at_best_stable_until_it_clearly_grows():
    small = [LesionSize(9, 8, 0.3)]
    assert get_categories("rano", small, []) == ["Stable disease"]
    assert get_categories("rano", small, [LesionSize(11, 10, 0.6, (0,))]) == ["Stable disease"]
    assert get_categories("rano", small, [LesionSize(14, 13, 1, (0,))]) == ["Progression"]


def test_the_three_largest_lesions_and_their_fragments_are_targets():
    first = [create_lesion(scale) for scale in (1, 4, 3, 2)]
    split = [create_lesion(1, (0,)), create_lesion(2, (1,)), create_lesion(2, (1,)), create_lesion(5, (2, 3))]
    (second,) = assess_visits("rano", first, split)
    assert (second.size, second.from_baseline) == (3600, 0)


def test_a_response_needs_confirmation_after_four_weeks():
    visits = [create_lesion()], [create_lesion(0.4)], [create_lesion(0.4)]
    assert get_categories("rano", *visits, interval_days=28)[0] == "Partial response, confirmed"
    assert get_categories("macdonald", *visits, interval_days=28)[0] == "Partial response, confirmed"
    assert get_categories("volume", *visits, interval_days=28)[0] == "Partial response"
    assert get_categories("rano", *visits, interval_days=27) == ["Partial response, preliminary"] * 2
    assert get_categories("rano", *visits[:2], [create_lesion(0.9)])[0] == "Partial response, not confirmed"


def test_progression_needs_confirmation_only_within_twelve_weeks_of_radiotherapy():
    visits = [create_lesion()], [create_lesion(1.3)]
    assert get_categories("rano", *visits, radiotherapy_end=30 - 84) == ["Progression, preliminary"]
    assert get_categories("rano", *visits, radiotherapy_end=30 - 85) == ["Progression"]
    assert (
        get_categories("rano", *visits, [create_lesion(1.7)], radiotherapy_end=-1)[0]
        == "Progression, confirmed"
    )
    assert get_categories("rano", *visits, [create_lesion()], radiotherapy_end=-1) == [
        "Progression, not confirmed",
        "Stable disease",
    ]


def test_early_growth_that_stops_is_pseudoprogression_and_the_new_reference():
    visits = (
        [create_lesion()],
        [create_lesion(1.5)],
        [create_lesion(1.6)],
        [create_lesion(1.3)],
        [create_lesion(1.65)],
    )
    results = assess_visits("rano", *visits, radiotherapy_end=-1)
    assert [assessment.text for assessment in results] == [
        "Progression, not confirmed",
        *["Stable disease"] * 2,
        "Progression",
    ]
    assert [assessment.nadir for assessment in results] == ["v0", "v1", "v1", "v3"] and "pseudo" in results[
        0
    ].reason
    assert (
        get_categories("rano", *visits[:3], radiotherapy_end=-1, interval_days=27)[0]
        == "Progression, preliminary"
    )
    assert get_categories("rano", *visits[:3]) == ["Progression"] * 2


def test_an_early_new_lesion_joins_the_sum_and_must_grow_to_be_confirmed():
    visits = [create_lesion()], [create_lesion(), create_lesion(0.5, ())]
    same, larger = ([create_lesion(), create_lesion(scale, (1,))] for scale in (0.5, 0.9))
    assert get_categories("rano", *visits, same, radiotherapy_end=-1) == [
        "Progression, not confirmed",
        "Stable disease",
    ]
    assert get_categories("rano", *visits, larger, radiotherapy_end=-1) == [
        "Progression, confirmed",
        "Progression",
    ]


def test_a_remnant_progresses_only_once_it_is_measurable_again():
    remnants = ([LesionSize(mm, mm, mm**3 / 2000, (0,))] for mm in (3, 4, 10))
    results = [assessment.category for assessment in assess_visits("rano", [create_lesion()], *remnants)]
    assert results == ["partial response", "partial response", "progression"]
