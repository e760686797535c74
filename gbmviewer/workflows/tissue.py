"""A visit's brain, tissue fractions and normal white matter, and a project's white-matter ADC by scanner."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gbmviewer.analysis.editing.operations import dilate_mask
from gbmviewer.analysis.measuring.statistics import statistics_inside
from gbmviewer.analysis.registration.preprocessing import downsample_volume, preprocess_image
from gbmviewer.analysis.tissue.atlas import Atlas
from gbmviewer.analysis.tissue.brain import compute_brain_mask
from gbmviewer.analysis.tissue.fractions import Fractions, compute_tissue_fractions
from gbmviewer.analysis.tissue.white_matter import (
    LESION_MARGIN_MM,
    PureValues,
    find_normal_white_matter,
    fit_pure_values,
)
from gbmviewer.core.diagnostics import Diagnostic, get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress, split_progress
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.roles import CUSTOM_MAP_PREFIX
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.versions import get_library_versions
from gbmviewer.core.visit import Roi, Scan, Visit, create_roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import require_patient_directories
from gbmviewer.workflows.atlas import load_atlas
from gbmviewer.workflows.preprocessing import load_inputs, prepare_visit
from gbmviewer.workflows.registration.images import (
    get_anatomical_frame,
    get_reference_scan,
    get_scan,
)

LESION_ROLES = ("enhancing", "necrosis", "cavity")
TISSUE_INPUTS = ("t1ce", "t1", "flair", "t2", "brain", *LESION_ROLES)
"""The roles that `find_tissue` reads."""

NORMAL_WHITE_MATTER_ADC = (600.0, 950.0)
_SCANNER_TOLERANCE = 0.05
_MIN_NORMAL_BRAIN_ML = 50.0
_MIN_SPACING_MM = 1.0


@dataclass(frozen=True)
class Tissue:
    """Tissue maps on the grid of the T1-weighted image, downsampled to about 1 mm if it is finer."""

    brain: Mask
    fractions: Fractions
    white_matter: Mask
    """Normal-appearing."""
    near_lesion: Mask
    diagnostics: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class VisitAdc:
    patient: str
    visit: str
    scanner: str
    adc: float
    """The median in normal-appearing white matter, in 10⁻⁶ mm²/s."""
    unusual: bool


@dataclass(frozen=True)
class ScannerAdc:
    scanner: str
    visits: int
    median: float
    low: float
    high: float
    differs: bool
    """Whether its median is over 5% from that of all the project's visits."""


@dataclass(frozen=True)
class AdcCheck:
    scanners: list[ScannerAdc]
    visits: list[VisitAdc]
    skipped: dict[str, str]


def _compute_brain_mask(
    volume: Volume, name: str, stored_mask: Mask | None, progress: Progress
) -> tuple[Mask, Atlas]:
    progress(0, "Reading the template")
    preprocessed = preprocess_image(volume, 2, name)
    atlas = load_atlas().register_to(preprocessed, name, scale_progress(progress, 0.1, 0.8))
    progress(0.8, "Outlining the brain")
    return resample_mask(stored_mask, volume.grid) if stored_mask else compute_brain_mask(
        volume, preprocessed, atlas
    ), atlas


def _get_lesion_mask(visit: Visit, grid: Grid) -> Mask:
    lesion = Mask.empty(grid)
    for mask in filter(None, map(visit.mask, LESION_ROLES)):
        lesion |= resample_mask(mask, grid)
    return lesion


def find_brain(visit: Visit, progress: Progress = ignore_progress) -> Roi:
    """Compute a brain mask from a visit's reference image, with or without skull.

    Parameters
    ----------
    visit : Visit
    progress : callable

    Returns
    -------
    Roi
        A new draft with the role "brain", on the reference's grid. It includes the lesion's contours.
    """
    visit = prepare_visit(visit, ()).visit
    scan = get_reference_scan(visit)
    brain, _ = _compute_brain_mask(
        get_anatomical_frame(scan, scan.volume), f"the {scan.title}", None, progress
    )
    return create_roi(brain | _get_lesion_mask(visit, scan.grid), visit.rois, role="brain")


def find_tissue(visit: Visit, progress: Progress = ignore_progress) -> Tissue:
    """Segment white matter, grey matter and CSF from the T1, or else the T1CE.

    Parameters
    ----------
    visit : Visit
        Its "brain" ROI is used if present. A FLAIR or T2 excludes oedema from normal white matter.
    progress : callable

    Returns
    -------
    Tissue
        The `brain` and normal-appearing `white_matter` masks, and tissue `fractions` from 0 to 1.
    """
    scan = visit.scan("t1") or visit.scan("t1ce")
    if scan is None:
        raise InputError(
            f"The visit {visit.name} has no T1 or T1CE, which tissue segmentation needs. Add one."
        )
    roles = [scan.role, *(other.role for other in visit.scans if other.role in ("flair", "t2"))]
    prepared = prepare_visit(visit, roles, progress=lambda _, message: progress(0, message))
    visit, (scan, *t2_like) = prepared.visit, map(prepared.get_scan, roles)
    t1, name = scan.volume.get_frame(0), f"the {scan.title}"
    t1 = replace(downsample_volume(t1, _MIN_SPACING_MM), synthetic=t1.synthetic)
    brain, atlas = _compute_brain_mask(t1, name, visit.mask("brain"), scale_progress(progress, 0, 0.5))
    lesion = _get_lesion_mask(visit, t1.grid)
    if (normal := brain - lesion).volume_ml < _MIN_NORMAL_BRAIN_ML:
        raise InputError(
            f"The brain mask holds only {normal.volume_ml:.0f} ml outside the lesion. Correct it."
        )
    fractions = compute_tissue_fractions(t1, normal, atlas, name, scale_progress(progress, 0.5, 0.75))
    progress(0.8, "Finding normal white matter")
    near_lesion = dilate_mask(lesion, LESION_MARGIN_MM)
    white = find_normal_white_matter(
        fractions.white, atlas, near_lesion, [s.volume.get_frame(0) for s in t2_like]
    )
    return Tissue(brain | lesion, fractions, white, near_lesion, prepared.diagnostics)


def compute_fraction_maps(visit: Visit, progress: Progress = ignore_progress) -> list[Scan]:
    """Return the fractions of white matter, grey matter and CSF as maps to add to `visit`."""
    tissue, hashes = find_tissue(visit, progress), visit.get_input_hashes()
    provenance = Provenance(
        {role: hashes.get(role, "") for role in TISSUE_INPUTS}, {}, get_library_versions()
    )
    fractions, notes = tissue.fractions, get_messages(tissue.diagnostics)
    if fractions.is_from_template:
        notes += ("Grey and white matter look alike here, so a template was used to separate them.",)
    maps = {"WM": fractions.white, "GM": fractions.grey, "CSF": fractions.fluid}
    return [
        Scan(f"{CUSTOM_MAP_PREFIX}{name} fraction", volume, notes=notes, provenance=provenance)
        for name, volume in maps.items()
    ]


def create_white_matter_roi(visit: Visit, tissue: Tissue) -> Roi:
    """Return a new draft `nawm` ROI on the visit's reference image."""
    return create_roi(
        resample_mask(tissue.white_matter, get_reference_scan(visit).grid), visit.rois, role="nawm"
    )


def compute_pure_tissue_values(visit: Visit, role: str, tissue: Tissue) -> PureValues:
    """Estimate a map's partial-volume-corrected values in white and grey matter.

    Parameters
    ----------
    visit : Visit
    role : str
        The map, which is registered first if that is pending.
    tissue : Tissue
        From `find_tissue`.

    Returns
    -------
    PureValues
        `white` and `grey` with their standard errors, in the map's unit.
    """
    return measure_pure_values(prepare_visit(visit, [role]).get_scan(role), tissue)


def measure_pure_values(scan: Scan, tissue: Tissue) -> PureValues:
    """As `compute_pure_tissue_values`, of a map that is registered already."""
    if scan.stored.frame_count > 1:
        raise InputError(f"The {scan.title} has {scan.stored.frame_count} frames. Choose a 3D map.")
    try:
        return fit_pure_values(scan.volume, tissue.fractions, tissue.near_lesion)
    except InputError as error:
        raise InputError(f"{scan.title}: {error}") from error


def measure_white_matter_adc(visit: Visit, progress: Progress = ignore_progress) -> float:
    """Return the registered ADC's median in the `nawm` ROI, or else in segmented white matter."""
    prepared = prepare_visit(visit, ["adc"], progress=scale_progress(progress, 0, 0.2))
    visit, adc = prepared.visit, prepared.get_scan("adc")
    white = visit.mask("nawm") or find_tissue(visit, scale_progress(progress, 0.2, 1)).white_matter
    median = statistics_inside(adc.volume.get_frame(0), white).median
    if not np.isfinite(median):
        raise InputError("The ADC covers none of the normal white matter.")
    return median


def check_scanners(project: Path, progress: Progress = ignore_progress) -> AdcCheck:
    """Compare white-matter ADC between sites, manufacturers and field strengths. Nothing is stored.

    Parameters
    ----------
    project : Path
    progress : callable

    Returns
    -------
    AdcCheck
        Median ADC in 10⁻⁶ mm²/s for `scanners` and `visits`, and the reason for each `skipped` visit.
    """
    directories, visits, skipped = require_patient_directories(project), [], {}
    for directory, step in split_progress(directories, progress):
        try:
            patient = Patient.open(directory)
        except InputError as error:
            skipped[directory.name] = str(error)
            continue
        records = [record for record in patient.record.visits if record.get_image("adc")]
        for record, visit_step in split_progress(records, step):
            try:
                visit = load_inputs(patient, record.name, [*TISSUE_INPUTS, "adc", "nawm"])
                adc = measure_white_matter_adc(visit, visit_step)
            except InputError as error:
                skipped[f"{patient.id}, {record.name}"] = str(error)
                continue
            scanner = _get_scanner_name(patient.record.site, get_scan(visit, "adc").tags)
            unusual = not NORMAL_WHITE_MATTER_ADC[0] <= adc <= NORMAL_WHITE_MATTER_ADC[1]
            visits.append(VisitAdc(patient.id, record.name, scanner, adc, unusual))
    if not visits:
        reason = next((f"{name}: {cause}" for name, cause in skipped.items()), "Import ADC maps first.")
        raise InputError(f"{project}: no visit has an ADC that could be measured. {reason}")
    return AdcCheck(_summarise_by_scanner(visits), visits, skipped)


def _get_scanner_name(site: str, tags: dict[str, str]) -> str:
    tesla = f"{float(tags['MagneticFieldStrength']):.1f} T" if "MagneticFieldStrength" in tags else ""
    return ", ".join(filter(None, (site, tags.get("Manufacturer"), tesla))) or "unknown"


def _summarise_by_scanner(visits: list[VisitAdc]) -> list[ScannerAdc]:
    groups = defaultdict(list)
    for visit in visits:
        groups[visit.scanner].append(visit.adc)
    scanners, overall = [], float(np.median([visit.adc for visit in visits]))
    for name, values in sorted(groups.items()):
        median = float(np.median(values))
        differs = abs(median - overall) > _SCANNER_TOLERANCE * overall
        scanners.append(ScannerAdc(name, len(values), median, min(values), max(values), differs))
    return scanners
