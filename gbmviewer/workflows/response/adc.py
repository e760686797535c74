"""The ADC inside a contour: its histogram and voxel-wise change. Fast enough to run after each edit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gbmviewer.analysis.registration.resampling import transform_mask
from gbmviewer.analysis.response.histogram import Histogram, compute_histogram
from gbmviewer.core.alignment import Alignment, transform_grid
from gbmviewer.core.diagnostics import Diagnostic, get_messages
from gbmviewer.core.errors import InputError
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.roles import ADC_UNIT, CUSTOM_MAP_PREFIX
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.versions import get_library_versions
from gbmviewer.core.visit import Roi, Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.workflows.maps.visit import compute_maps, with_maps
from gbmviewer.workflows.preprocessing import prepare_visit
from gbmviewer.workflows.registration.images import get_acquisition, get_scan, with_alignments
from gbmviewer.workflows.registration.roi_mapping import get_measurement_mask, map_mask_to_image

FDM_ROLE = f"{CUSTOM_MAP_PREFIX}Functional diffusion map"
FDM_THRESHOLD = 400.0
MIN_FULL_COVERAGE = 0.95

# Maps are padded with zero or nearly zero, and no tissue lies this low. In 10⁻⁶ mm²/s.
_MAX_BACKGROUND_ADC = 0.5


@dataclass(frozen=True, eq=False)
class TumourAdc:
    adc: Volume
    mask: Mask
    """The contour's measured voxels, on the ADC's own grid."""
    histogram: Histogram
    coverage: float
    """The fraction of the contour that has an ADC."""
    source: Scan
    diagnostics: tuple[Diagnostic, ...] = ()
    """The caveats of the features."""

    @property
    def flags(self) -> tuple[str, ...]:
        return get_messages(self.diagnostics)

    def select_voxels_in_range(self, low: float, high: float) -> Mask:
        """Return the contour's voxels with an ADC from `low` to `high`, inclusive."""
        values = self.adc.data[self.mask.box]
        return Mask.of(self.mask.grid, self.mask.voxels & (values >= low) & (values <= high), self.mask.box)


@dataclass(frozen=True, eq=False)
class DiffusionMap:
    scan: Scan
    """1 where ADC rose by more than the threshold, -1 where it fell by more, 0 between, and NaN outside."""
    before: np.ndarray
    after: np.ndarray
    """The scatter plot: each voxel's ADC at both visits."""
    threshold: float
    rose: float
    fell: float
    """Like `rose`, a fraction of the voxels."""
    volume_ml: float


def measure_adc_in_mask(adc: Scan, mask: Mask, diagnostics: Sequence[Diagnostic] = ()) -> TumourAdc:
    """Measure the voxels of `adc`, as registered, whose centres lie in `mask`, which may be on any grid."""
    if not mask:
        raise InputError("The contour is empty, so it has no ADC histogram. Draw the tumour.")
    transformed = transform_mask(mask, adc.grid)
    return _measure_voxels(adc, transformed.mask, transformed.coverage, diagnostics)


def tumour_adc(visit: Visit, header_only: bool = False) -> TumourAdc:
    """Measure the ADC in the enhancing tumour, after computing and registering the ADC if that is pending.

    Parameters
    ----------
    visit : Visit
        An ROI that was mapped to the ADC and corrected there is measured in place of the contour.
    header_only : bool
        Map the contour by the headers alone, whatever registration the ADC has.

    Returns
    -------
    TumourAdc
        The histogram in 10⁻⁶ mm²/s, the measured voxels, and diagnostics.
    """
    return _measure_tumour(visit, header_only, ignore_progress)[1]


def measure_adc(
    visit: Visit, paper: bool = False, progress: Progress = ignore_progress
) -> tuple[Visit, TumourAdc]:
    """Return the visit as it was measured, and `tumour_adc`.

    With `paper`, the contour is mapped by the headers alone, and an ADC from DWI is the two-point mean.
    """
    progress(0, f"Measuring {visit.name}")
    adc = visit.scan("adc")
    if paper and visit.scan("dwi") and (adc is None or adc.provenance):
        computed = with_maps(visit, compute_maps(visit, "diffusion", progress, paper=True))
        if adc and visit.get_mapped_roi("enhancing", "adc"):
            two_point = replace(get_scan(computed, "adc"), alignment=adc.alignment)
            return visit, measure_adc_in_mask(two_point, get_measurement_mask(visit))
        visit = computed
    return _measure_tumour(visit, paper, progress)


def _measure_tumour(visit: Visit, header_only: bool, progress: Progress) -> tuple[Visit, TumourAdc]:
    corrected = visit.get_mapped_roi("enhancing", "adc")
    if header_only and visit.scan("adc") and not corrected:
        visit = with_alignments(visit, {scan.role: None for scan in get_acquisition(visit, "adc")})
    prepared = prepare_visit(visit, ["adc"], header_only=header_only, progress=progress)
    visit, corrected = prepared.visit, prepared.visit.get_mapped_roi("enhancing", "adc")
    try:
        mask, mapped = (
            (corrected.mask, corrected.mapped) if corrected else (prepared.get_mask("enhancing"), None)
        )
        adc = prepared.get_scan("adc", mask, mapped)
        if not mask:
            raise InputError(f"The contour of the visit {visit.name} is empty, so it has no ADC histogram.")
        if corrected:
            contour = visit.mask("enhancing")
            coverage = float(adc.grid.contains(contour.get_points_mm()).mean()) if contour else 1.0
            adc_mask = resample_mask(get_measurement_mask(visit), adc.grid)
        else:
            transformed = map_mask_to_image(visit)
            adc_mask, coverage = transformed.mask, transformed.coverage
        diagnostics = prepared.get_diagnostics("adc", mask, mapped) + prepared.get_diagnostics("enhancing")
        return visit, _measure_voxels(adc, adc_mask, coverage, diagnostics)
    except InputError as error:
        raise InputError(str(error) if visit.name in str(error) else f"{visit.name}: {error}") from error


def get_tumour_rois(visit: Visit) -> list[Roi]:
    return [roi for roi in visit.rois if roi.role == "enhancing"]


def has_draft_contour(visit: Visit) -> bool:
    return any(roi.status == "draft" for roi in get_tumour_rois(visit))


def _measure_voxels(adc: Scan, mask: Mask, coverage: float, diagnostics: Sequence[Diagnostic]) -> TumourAdc:
    if adc.stored.frame_count > 1:
        raise InputError(f"The ADC has {adc.stored.frame_count} frames. Give one 3D map.")
    if not mask:
        raise InputError("The contour lies wholly outside the ADC's slices. Check that it covers the tumour.")
    volume = adc.volume.get_frame(0)
    values = volume.data[mask.box]
    is_measured = mask.voxels & _is_tissue(values)
    if not is_measured.any():
        raise InputError("The ADC has only background under the contour. Check that it covers the tumour.")
    measured_mask = Mask.of(mask.grid, is_measured, mask.box)
    histogram, coverage = compute_histogram(values[is_measured]), coverage * measured_mask.count / mask.count
    caveats = [Diagnostic("adc_histogram", "warning", flag, "adc") for flag in histogram.flags]
    if coverage < MIN_FULL_COVERAGE:
        message = f"Only {coverage:.0%} of the contour has an ADC: the rest is background or unscanned."
        caveats.append(Diagnostic("partial_coverage", "warning", message, "adc"))
    return TumourAdc(volume, measured_mask, histogram, coverage, adc, (*caveats, *diagnostics))


def _is_tissue(values: np.ndarray) -> np.ndarray:
    return (values > _MAX_BACKGROUND_ADC) & (values < np.inf)


def compute_functional_diffusion_map(
    fixed: TumourAdc,
    moving: TumourAdc,
    transform: Alignment,
    *,
    other_is_earlier: bool,
    threshold: float = FDM_THRESHOLD,
) -> DiffusionMap:
    """Classify the ADC change in each voxel that lies inside both visits' contours.

    Parameters
    ----------
    fixed, moving : TumourAdc
        From `tumour_adc`. The map is on the voxels of `fixed`.
    transform : Alignment
        Maps the visit of `moving` onto that of `fixed`.
    other_is_earlier : bool
        Whether `moving` is the earlier visit.
    threshold : float
        The smallest change that counts, in 10⁻⁶ mm²/s.

    Returns
    -------
    DiffusionMap
        The map as `scan`, the fractions `rose` and `fell`, and `volume_ml`.
    """
    if not (math.isfinite(threshold) and threshold > 0):
        raise InputError(f"threshold must be a positive change in {ADC_UNIT}, such as 400; got {threshold}.")
    if not transform.is_usable:
        reason = transform.problem or "the registration was rejected."
        raise InputError(f"The functional diffusion map needs registered visits, but {reason}")
    grid, box = transform_grid(moving.adc.grid, transform.rigid), fixed.mask.box
    inside = fixed.mask & resample_mask(Mask(grid, moving.mask.box, moving.mask.voxels), fixed.mask.grid)
    moving_box = moving.mask.get_padded_box(float(grid.spacing_mm.max()))
    # Background must not be blended into the tumour's edge.
    tissue = np.where(_is_tissue(moving.adc.data[moving_box]), moving.adc.data[moving_box], np.nan).astype(
        np.float32
    )
    resampled = resample(Volume(tissue, grid.crop(moving_box)), fixed.adc.grid.crop(box))
    overlap = inside.crop(box) & np.isfinite(resampled)
    if not overlap.any():
        raise InputError("The two visits' contours do not overlap. Check them, and their registration.")
    fixed_values, moving_values = fixed.adc.data[box][overlap].astype(float), resampled[overlap].astype(float)
    before, after = (moving_values, fixed_values) if other_is_earlier else (fixed_values, moving_values)
    rose, fell = after - before > threshold, before - after > threshold
    classes = np.full(overlap.shape, np.nan, np.float32)
    classes[overlap] = rose.astype(int) - fell
    provenance = Provenance(
        Visit("", (fixed.source,)).get_input_hashes(),
        {"threshold": threshold, "less": moving.source.registered_hash, "alignment": transform.hash},
        get_library_versions(),
    )
    note = f"1 where ADC rose by more than {threshold:g} × {ADC_UNIT}, and -1 where it fell by more."
    volume = Volume(classes, fixed.adc.grid.crop(box), synthetic=fixed.adc.synthetic or moving.adc.synthetic)
    scan = Scan(FDM_ROLE, volume, notes=(note,), provenance=provenance)
    volume_ml = len(fixed_values) * fixed.adc.grid.voxel_ml
    return DiffusionMap(scan, before, after, threshold, float(rose.mean()), float(fell.mean()), volume_ml)
