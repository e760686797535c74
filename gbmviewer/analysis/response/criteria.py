"""Imaging response from lesion sizes. Each rule set is data; docs/criteria.md states them in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

Category = Literal["baseline", "complete response", "partial response", "stable disease", "progression"]
Confirmation = Literal["", "preliminary", "confirmed", "not confirmed"]

CONFIRMATION_DAYS = 28
PSEUDOPROGRESSION_DAYS = 84
MEASURABLE_MM = 10.0
CLEAR_GROWTH_MM = 5.0
MAX_TARGET_LESIONS = 3

# Relative tolerance. Headers hold float32, so a size exactly at a limit is rounded to either side.
_TOLERANCE = 1e-6
_LATE_TARGET_INDEX = -1  # a baseline index for lesions that became targets later
_RESPONSES = ("partial response", "complete response")


@dataclass(frozen=True)
class Rule:
    title: str
    measure: Literal["volume", "product"]
    shrinkage: float
    growth: float
    strict: bool = False
    """Whether a change must exceed its limit, and not just reach it."""
    new_lesions: bool = True
    needs_confirmation: bool = True
    """Whether a response needs a second scan."""
    rano: bool = False
    """Target lesions, progression from the nadir, and pseudoprogression."""

    @property
    def unit(self) -> str:
        return "ml" if self.measure == "volume" else "mm²"

    def has_grown(self, size: float, reference: float) -> bool:
        return size > 0 and self._exceeds_limit(size, reference * (1 + self.growth))

    def has_shrunk(self, size: float, reference: float) -> bool:
        return reference > 0 and self._exceeds_limit(reference * (1 - self.shrinkage), size)

    def format_percent(self, change: float) -> str:
        """Format abs(`change`) with enough digits that a change near a limit does not round to the limit."""
        limit = self.growth if change > 0 else self.shrinkage
        gap = abs(abs(change) - limit)
        digits = 1 if gap < 2 * _TOLERANCE else max(1, math.ceil(-math.log10(1.01 * gap)) - 2)
        return f"{abs(change):.{digits}%}"

    def _exceeds_limit(self, value: float, limit: float) -> bool:
        return value > limit * (1 + _TOLERANCE) if self.strict else _reaches_limit(value, limit)


RULES = {
    "volume": Rule(
        "Volume rule", "volume", 0.5, 0.5, strict=True, new_lesions=False, needs_confirmation=False
    ),
    "macdonald": Rule("Macdonald", "product", 0.5, 0.25),
    "rano": Rule("RANO 2.0 by diameters", "product", 0.5, 0.25, rano=True),
    "rano-volume": Rule("RANO 2.0 by volume", "volume", 0.65, 0.4, rano=True),
}


def _reaches_limit(value: float, limit: float) -> bool:
    return value >= limit * (1 - _TOLERANCE)


@dataclass(frozen=True)
class LesionSize:
    longest_mm: float
    perpendicular_mm: float
    volume_ml: float
    parents: tuple[int, ...] = ()
    """The indices of the lesions that it continues in the previous exam. Empty for a new lesion."""
    number: int = 1
    """Constant across visits, and shared by the fragments of a lesion that split."""

    @property
    def measurable(self) -> bool:
        return _reaches_limit(min(self.longest_mm, self.perpendicular_mm), MEASURABLE_MM)

    @property
    def text(self) -> str:
        return f"{self.number} ({self.longest_mm:.1f} × {self.perpendicular_mm:.1f} mm)"

    def get_size(self, rule: Rule) -> float:
        return self.volume_ml if rule.measure == "volume" else self.longest_mm * self.perpendicular_mm


@dataclass(frozen=True)
class Exam:
    visit: str
    day: int | None
    lesions: tuple[LesionSize, ...]


@dataclass(frozen=True)
class Assessment:
    """One visit by one rule, and one point of the chart. Sizes are in the rule's unit."""

    visit: str
    day: int | None
    size: float
    category: Category
    reason: str
    nadir: str
    """The visit with the smallest size before this one, and since any possible pseudoprogression."""
    from_baseline: float | None = None
    """The change as a fraction. None from a size of zero."""
    from_nadir: float | None = None
    response_at: float | None = None
    """The size thresholds for a response and for progression at this visit, if defined."""
    progression_at: float | None = None
    confirmation: Confirmation = ""

    @property
    def text(self) -> str:
        return self.category.capitalize() + (f", {self.confirmation}" if self.confirmation else "")


def assess_response(
    exams: Sequence[Exam], rule: Rule, radiotherapy_end_day: int | None = None
) -> list[Assessment]:
    """Assess each of `exams` by `rule`. They are in chronological order, and the first is the baseline."""
    baseline_lesions = exams[0].lesions
    eligible = [index for index, lesion in enumerate(baseline_lesions) if lesion.measurable or not rule.rano]
    eligible.sort(key=lambda index: -baseline_lesions[index].get_size(rule))
    targets = set(eligible[:MAX_TARGET_LESIONS] if rule.rano else eligible)
    assessments = [_assess_baseline(exams[0], [baseline_lesions[index] for index in sorted(targets)], rule)]
    measurable = [any(lesion.measurable for lesion in baseline_lesions)]
    # For each lesion, the indices of the baseline lesions that it descends from.
    origins = [{index} for index in range(len(baseline_lesions))]
    pseudoprogression_index = None  # the index of the progression that may be pseudoprogression
    for exam_index, exam in enumerate(exams[1:], start=1):
        origins = [
            {index for parent in lesion.parents for index in origins[parent]} for lesion in exam.lesions
        ]
        target_lesions, new_lesions, grown_lesions = [], [], []
        for lesion, origin_indices in zip(exam.lesions, origins, strict=True):
            if origin_indices & targets:
                target_lesions.append(lesion)
            elif not origin_indices:
                if lesion.measurable or not rule.rano:
                    new_lesions.append(lesion)
            elif _has_clearly_grown(lesion, [baseline_lesions[index] for index in origin_indices], rule):
                grown_lesions.append(lesion)
        nadir = min(
            range(pseudoprogression_index or 0, exam_index), key=lambda index: assessments[index].size
        )
        measurable.append(any(lesion.measurable for lesion in target_lesions + new_lesions + grown_lesions))
        is_unmeasurable = rule.rano and not (measurable[nadir] or measurable[exam_index])
        assessment = _assess_exam(
            exam,
            rule,
            assessments[0],
            assessments[nadir],
            target_lesions,
            new_lesions,
            grown_lesions,
            is_unmeasurable,
        )
        if pseudoprogression_index:
            reference_visit = assessments[pseudoprogression_index].visit
            reference_note = (
                f" Growth counts from '{reference_visit}' on, which came soon after radiotherapy."
            )
            assessment = replace(assessment, reason=assessment.reason + reference_note)
        elif rule.rano and assessment.category == "progression" and _is_early(exam, radiotherapy_end_day):
            # Only further growth confirms tumour, so every lesion counted here joins the new reference.
            pseudoprogression_index = exam_index
            targets.add(_LATE_TARGET_INDEX)
            for lesion, origin_indices in zip(exam.lesions, origins, strict=True):
                if any(lesion is other for other in new_lesions + grown_lesions):
                    origin_indices.add(_LATE_TARGET_INDEX)
        assessments.append(assessment)
    for index, assessment in enumerate(assessments):
        if assessment.category in _RESPONSES and rule.needs_confirmation:
            assessments[index] = _confirm_response(assessment, assessments[index + 1 :])
        elif (
            assessment.category == "progression"
            and pseudoprogression_index
            and not _can_confirm(assessment, assessments[pseudoprogression_index])
        ):
            assessments[index] = _confirm_progression(assessment, assessments[index + 1 :])
    return assessments


def _assess_baseline(exam: Exam, targets: Sequence[LesionSize], rule: Rule) -> Assessment:
    size = sum((lesion.get_size(rule) for lesion in targets), 0.0)
    if targets:
        lesions = f"{'target ' if rule.rano else ''}lesion{'s' if len(targets) > 1 else ''}"
        reason = f"{_format_size(size, rule)} in {len(targets)} {lesions}."
    else:
        reason = "No lesion is measurable." if exam.lesions else "Nothing enhances."
    return Assessment(exam.visit, exam.day, size, "baseline", reason, exam.visit)


def _is_early(exam: Exam, radiotherapy_end_day: int | None) -> bool:
    if radiotherapy_end_day is None:
        return False
    return exam.day is None or exam.day - radiotherapy_end_day <= PSEUDOPROGRESSION_DAYS


def _has_clearly_grown(lesion: LesionSize, parents: Sequence[LesionSize], rule: Rule) -> bool:
    """Return whether a lesion that is no target has grown enough to join the sum."""
    largest = max(parents, key=lambda parent: parent.get_size(rule))
    if largest.measurable:
        return lesion.measurable and rule.has_grown(
            lesion.get_size(rule), sum(parent.get_size(rule) for parent in parents)
        )
    return (
        lesion.measurable
        and _reaches_limit(lesion.longest_mm, largest.longest_mm + CLEAR_GROWTH_MM)
        and _reaches_limit(lesion.perpendicular_mm, largest.perpendicular_mm + CLEAR_GROWTH_MM)
    )


def _assess_exam(
    exam: Exam,
    rule: Rule,
    baseline: Assessment,
    nadir: Assessment,
    target_lesions: list[LesionSize],
    new_lesions: list[LesionSize],
    grown_lesions: list[LesionSize],
    is_unmeasurable: bool,
) -> Assessment:
    size = sum((lesion.get_size(rule) for lesion in target_lesions + new_lesions + grown_lesions), 0.0)
    reference = nadir if rule.rano else baseline
    size_text = (
        f"The {'volume' if rule.measure == 'volume' else 'sum of products'} is {_format_size(size, rule)}"
    )
    since_baseline = _format_change(size, baseline, "baseline", rule)
    since_reference = _format_change(size, reference, "baseline" if reference is baseline else "nadir", rule)
    comparison = "more than" if rule.strict else "at least"
    growth_text = f"{comparison} {rule.growth:.0%} up"
    shrinkage_text = f"{comparison} {rule.shrinkage:.0%} down"
    category: Category = "stable disease"
    if new_lesions and rule.new_lesions:
        category = "progression"
        kind = "measurable lesion" if rule.rano else "lesion"
        reason = f"New {kind}{_format_lesions(new_lesions)}. {size_text}, {since_reference}."
    elif rule.has_grown(size, reference.size) and not is_unmeasurable:
        category, reason = "progression", f"{size_text}, {since_reference}. Progression is {growth_text}."
    elif not baseline.size:
        kind = "measurable" if rule.rano else "enhancing"
        reason = f"The baseline has no {kind} lesion, so the best possible response is SD."
    elif not exam.lesions:
        category, reason = "complete response", "No enhancement is left."
    elif rule.has_shrunk(size, baseline.size) and not grown_lesions:
        category = "partial response"
        reason = f"{size_text}, {since_baseline}. A response is {shrinkage_text}."
    else:
        changes_text = since_baseline if reference is baseline else f"{since_baseline} and {since_reference}"
        condition_text = ", with no other lesion growing" if grown_lesions else ""
        reason = (
            f"{size_text}, {changes_text}. Progression is {growth_text}; "
            f"a response is {shrinkage_text}{condition_text}."
        )
    if is_unmeasurable and rule.has_grown(size, reference.size):
        reason += " Nothing is measurable yet, so its growth is no progression."
    if grown_lesions:
        reason += f" Clear growth adds to the sum the non-target lesion{_format_lesions(grown_lesions)}."
    if unmeasurable := [
        small_lesion
        for small_lesion in exam.lesions
        if rule.rano and not (small_lesion.parents or small_lesion.measurable)
    ]:
        reason += f" Too small to count: new lesion{_format_lesions(unmeasurable)}."
    return Assessment(
        exam.visit,
        exam.day,
        size,
        category,
        reason,
        nadir.visit,
        size / baseline.size - 1 if baseline.size else None,
        size / nadir.size - 1 if nadir.size else None,
        baseline.size * (1 - rule.shrinkage) or None,
        reference.size * (1 + rule.growth),
    )


def _can_confirm(later: Assessment, earlier: Assessment) -> bool:
    return earlier.day is not None and later.day is not None and later.day - earlier.day >= CONFIRMATION_DAYS


def _confirm_response(response: Assessment, later: Sequence[Assessment]) -> Assessment:
    for other in later:
        if other.category not in _RESPONSES[_RESPONSES.index(response.category) :]:
            return _set_confirmation(
                response, "not confirmed", f"The response did not last: {other.visit} shows {other.category}."
            )
        if _can_confirm(other, response):
            return _set_confirmation(response, "confirmed", f"{other.visit} confirms it.")
    return _set_confirmation(response, "preliminary", "A response needs a second scan at least 4 weeks on.")


def _confirm_progression(progression: Assessment, later: Sequence[Assessment]) -> Assessment:
    other = next((other for other in later if _can_confirm(other, progression)), None)
    if other is None:
        reason = "Within 12 weeks of radiotherapy it may be pseudoprogression, and needs a scan 4 weeks on."
        return _set_confirmation(progression, "preliminary", reason)
    if other.category == "progression":
        return _set_confirmation(progression, "confirmed", f"{other.visit} confirms it by further growth.")
    return _set_confirmation(
        progression, "not confirmed", f"{other.visit} shows {other.category}: pseudoprogression."
    )


def _set_confirmation(assessment: Assessment, confirmation: Confirmation, reason: str) -> Assessment:
    if confirmation == "preliminary" and assessment.day is None:
        reason += " Give the visits their days."
    return replace(assessment, confirmation=confirmation, reason=f"{assessment.reason} {reason}")


def _format_size(size: float, rule: Rule) -> str:
    return f"{size:.{2 if rule.measure == 'volume' else 0}f} {rule.unit}"


def _format_change(size: float, reference: Assessment, name: str, rule: Rule) -> str:
    reference_text = f"the {name}" if reference.visit == name else f"the {name} '{reference.visit}'"
    if not reference.size:
        return f"against none at {reference_text}"
    change = size / reference.size - 1
    direction = "down" if change < 0 else "up"
    reference_size = _format_size(reference.size, rule)
    return f"{rule.format_percent(change)} {direction} from {reference_text} ({reference_size})"


def _format_lesions(lesions: Sequence[LesionSize], max_count: int = 3) -> str:
    remainder_text = f" and {len(lesions) - max_count} more" if len(lesions) > max_count else ""
    return (
        ("s " if len(lesions) > 1 else " ")
        + ", ".join(lesion.text for lesion in lesions[:max_count])
        + remainder_text
    )
