"""The tumour's ADC at the open visit, optionally compared with another visit."""

from dataclasses import dataclass, field

from gbmviewer.core.alignment import Alignment
from gbmviewer.core.diagnostics import get_messages
from gbmviewer.core.progress import Progress
from gbmviewer.core.visit import Visit
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.opening import OpenVisit
from gbmviewer.workflows.response.adc import DiffusionMap, TumourAdc, measure_adc, tumour_adc
from gbmviewer.workflows.response.change import load_adc_visit, measure_adc_change
from gbmviewer.workflows.response.comparison import compare_adc, find_comparison_transform


@dataclass(frozen=True)
class ComparisonVisit:
    visit: Visit
    """Already prepared, so that repeated measurements are fast."""
    transform: Alignment
    """The registration of the later visit to the earlier."""
    is_earlier: bool


@dataclass(frozen=True)
class AdcResult:
    tumours: dict[str, TumourAdc] = field(default_factory=dict)
    """By visit name, in chronological order."""
    changes: dict[str, float] = field(default_factory=dict)
    diffusion_map: DiffusionMap | None = None
    messages: tuple[str, ...] = ()


def list_comparison_visits(current: OpenVisit) -> tuple[list[str], str]:
    """Return the other visits that have an ADC, and the default: the baseline, or else the early visit."""
    patient = Patient.open_or_create(current.directory)
    records = [record for record in patient.record.visits if record.name != current.visit.name]
    names = [record.name for record in records if record.get_image("adc")]
    preferred = [record.name for mark in ("baseline", "early") if (record := patient.get_marked_visit(mark))]
    return names, next((name for name in (*preferred, *names) if name in names), "")


def load_comparison_visit(
    current: OpenVisit, visit_name: str, visit: Visit, progress: Progress
) -> ComparisonVisit:
    """Load `visit_name` of the open patient, and register it with `visit`, a snapshot of the open visit."""
    patient = Patient.open(current.directory)
    other = measure_adc(load_adc_visit(patient, visit_name, current.reader), progress=progress)[0]
    names = [record.name for record in patient.record.visits]
    is_earlier = names.index(visit_name) < names.index(visit.name)
    before, after = (other, visit) if is_earlier else (visit, other)
    transform = find_comparison_transform(current.directory, before, after, progress)
    return ComparisonVisit(other, transform, is_earlier)


def measure_open_visit(visit: Visit, other: ComparisonVisit | None, threshold: float) -> AdcResult:
    """`threshold` is that of the functional diffusion map, in 10⁻⁶ mm²/s."""
    if other is None:
        tumour = tumour_adc(visit)
        return AdcResult({visit.name: tumour}, messages=tumour.flags)
    before, after = (other.visit, visit) if other.is_earlier else (visit, other.visit)
    change = measure_adc_change(before, after)
    comparison = compare_adc(change, other.transform, threshold)
    tumours = {before.name: change.before, after.name: change.after}
    return AdcResult(tumours, change.features, comparison.diffusion_map, get_messages(comparison.diagnostics))
