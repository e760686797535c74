"""The ADC at two visits, for the command, the panel and the report."""

from dataclasses import dataclass, replace
from pathlib import Path

from gbmviewer.analysis.response.histogram import ADC_L_THRESHOLD
from gbmviewer.core.alignment import IDENTITY_ALIGNMENT, Alignment
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.visit import Visit
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.registration.visits import ensure_visit_transform
from gbmviewer.workflows.response.adc import FDM_THRESHOLD, DiffusionMap, compute_functional_diffusion_map
from gbmviewer.workflows.response.change import (
    AdcChange,
    get_marked_records,
    load_adc_visit,
    measure_adc_change,
)


@dataclass(frozen=True, eq=False)
class AdcComparison:
    change: AdcChange
    diffusion_map: DiffusionMap | None
    """On the voxels of the first visit, whichever is open."""
    diagnostics: tuple[Diagnostic, ...]
    """Those of `change`, and an error if there is no `diffusion_map`."""

    def get_metrics(self) -> dict[str, object]:
        """Return the features of both visits and their change, by their `--json` keys."""
        change, diffusion_map = self.change, self.diffusion_map
        histograms = change.before.histogram, change.after.histogram
        metrics: dict[str, object] = {
            key: {"visit": visit.name, "voxels": histogram.voxel_count, **histogram.features}
            for key, visit, histogram in zip(("before", "after"), change.visits, histograms, strict=True)
        }
        return metrics | {
            "change": change.features,
            "lower_peak_below_cut": histograms[0].mixture.lower.mean < ADC_L_THRESHOLD,
            "fdm": diffusion_map
            and {name: getattr(diffusion_map, name) for name in ("threshold", "rose", "fell", "volume_ml")},
        }


def find_comparison_transform(
    patient_directory: Path, before: Visit, after: Visit, progress: Progress = ignore_progress
) -> Alignment:
    """Return the transform of `after` onto `before`. It is "failed" if none can be searched for."""
    try:
        return ensure_visit_transform(patient_directory, before, after, progress)
    except InputError as error:
        return replace(IDENTITY_ALIGNMENT, status="failed", problem=str(error))


def compare_adc(change: AdcChange, transform: Alignment, threshold: float = FDM_THRESHOLD) -> AdcComparison:
    """Add the functional diffusion map to `change`. `threshold` is in 10⁻⁶ mm²/s."""
    try:
        diffusion_map = compute_functional_diffusion_map(
            change.before, change.after, transform, other_is_earlier=False, threshold=threshold
        )
    except InputError as error:
        return AdcComparison(change, None, (*change.diagnostics, Diagnostic("no_fdm", "error", str(error))))
    return AdcComparison(change, diffusion_map, change.diagnostics)


def compare_stored_adc(
    patient: Patient,
    before: str | None = None,
    after: str | None = None,
    threshold: float = FDM_THRESHOLD,
    paper: bool = False,
    progress: Progress = ignore_progress,
) -> AdcComparison:
    """Compare two stored visits: by default the baseline with the early visit, or else the follow-up."""
    if not (before and after):
        defaults = get_marked_records(
            patient, "baseline", "early" if patient.get_marked_visit("early") else "followup"
        )
        before, after = before or defaults[0].name, after or defaults[1].name
    if before == after:
        raise InputError(f"{before} would be compared with itself. Give --before and --after.")
    first, second = (load_adc_visit(patient, name) for name in (before, after))
    change = measure_adc_change(first, second, paper, scale_progress(progress, 0, 0.6))
    transform = find_comparison_transform(patient.folder, *change.visits, scale_progress(progress, 0.6, 1))
    return compare_adc(change, transform, threshold)
