"""One patient's input to the classifier: the change in tumour ADC from baseline to the early visit."""

from dataclasses import dataclass, replace

import xxhash

from gbmviewer.analysis.response.histogram import compute_feature_changes
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.timeline import Mark
from gbmviewer.core.visit import Reader, Visit
from gbmviewer.io.manifest import VisitRecord
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.preprocessing import load_inputs
from gbmviewer.workflows.response.adc import TumourAdc, measure_adc


@dataclass(frozen=True, eq=False)
class AdcChange:
    visits: tuple[Visit, Visit]
    """As measured, including any registration and ADC that had to be computed."""
    before: TumourAdc
    after: TumourAdc
    features: dict[str, float]

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return tuple(
            replace(diagnostic, message=f"{visit.name}: {diagnostic.message}")
            for visit, tumour in zip(self.visits, (self.before, self.after), strict=True)
            for diagnostic in tumour.diagnostics
        )

    @property
    def fingerprint(self) -> str:
        """A hash that identifies a training patient's images under any ID."""
        hashes = [scan.stored.hash for visit in self.visits for scan in visit.scans if scan.role == "adc"]
        return xxhash.xxh3_64_hexdigest("".join(hashes).encode())


def get_marked_records(patient: Patient, *marks: Mark) -> list[VisitRecord]:
    """Return the contoured visit of each mark. They must be distinct and in chronological order."""
    records = []
    for mark in marks:
        if (record := patient.get_marked_visit(mark)) is None:
            raise InputError(f"No visit is marked {mark}. Mark one in the worklist.")
        if record.get_status() == "none":
            raise InputError(f"The visit {record.name} is not contoured. Draw its enhancing tumour.")
        records.append(record)
    names = [record.name for record in patient.record.visits]
    indices = [names.index(record.name) for record in records]
    if indices != sorted(set(indices)):
        raise InputError(f"The marks {', '.join(marks)} need different visits, in that order. Correct them.")
    return records


def load_adc_visit(patient: Patient, name: str, reader: Reader = "first") -> Visit:
    """Read what `measure_adc_change` needs of a visit."""
    return load_inputs(patient, name, ("adc", "enhancing"), reader)


def measure_patient_change(
    patient: Patient, paper: bool = False, progress: Progress = ignore_progress
) -> AdcChange:
    """Measure the ADC change between the visits marked baseline and early. Nothing is stored.

    Parameters
    ----------
    patient : Patient
    paper : bool
        Map contours by the header geometry, and compute an ADC from DWI as the two-point mean.
    progress : callable

    Returns
    -------
    AdcChange
        The histograms `before` and `after` in 10⁻⁶ mm²/s, the 15 `features`, and `diagnostics`.
    """
    first, second = (
        load_adc_visit(patient, record.name) for record in get_marked_records(patient, "baseline", "early")
    )
    return measure_adc_change(first, second, paper, progress)


def measure_adc_change(
    baseline: Visit, early: Visit, paper: bool = False, progress: Progress = ignore_progress
) -> AdcChange:
    """As `measure_patient_change`, for two loaded visits. Fast unless a map or registration is pending."""
    (first, before), (second, after) = (
        measure_adc(visit, paper, scale_progress(progress, start, start + 0.5))
        for visit, start in ((baseline, 0), (early, 0.5))
    )
    return AdcChange(
        (first, second), before, after, compute_feature_changes(before.histogram, after.histogram, paper)
    )
