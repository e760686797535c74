"""The ground truth of a baseline visit: the follow-up's contour, transformed to the baseline's space."""

from dataclasses import dataclass, replace

import numpy as np

from gbmviewer.analysis.enhancement.features import Features
from gbmviewer.core.alignment import IDENTITY_ALIGNMENT, Alignment, transform_grid
from gbmviewer.core.diagnostics import Diagnostic
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.visit import Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.preprocessing import load_inputs, prepare_visit
from gbmviewer.workflows.registration.images import get_reference_scan
from gbmviewer.workflows.registration.visits import ensure_visit_transform, get_visit_transform


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """In the baseline's space."""

    positive: Mask
    image: Volume | None = None
    """The follow-up's reference image. Voxels outside it have no label."""
    diagnostics: tuple[Diagnostic, ...] = ()

    def get_observed_mask(self, grid: Grid) -> Mask:
        """Return the voxels of `grid` that have a label."""
        image_grid = self.image.grid if self.image else grid
        return resample_mask(Mask.of(image_grid, np.ones(image_grid.shape, bool)), grid)

    def label_features(self, features: Features) -> tuple[Features, np.ndarray]:
        observed = features.restrict_to(self.get_observed_mask(features.region.grid))
        if not (observed.region and self.positive.grid.overlaps(features.region.grid)):
            raise InputError("the follow-up lies outside the baseline maps. Check the patient's visits.")
        return observed, observed.get_rows_in_mask(self.positive)


def find_ground_truth(
    patient: Patient, baseline: Visit, header_only: bool = False, progress: Progress = ignore_progress
) -> GroundTruth:
    """Use the baseline's `target`, or else the follow-up. A missing visit transform is stored."""
    if (target := prepare_visit(baseline, ()).visit.mask("target")) is not None:
        return GroundTruth(target)
    record = patient.get_marked_visit("followup")
    if record is None:
        raise InputError("the patient has neither a follow-up visit nor a target mask.")
    prepared = prepare_visit(load_inputs(patient, record.name, ["enhancing"]), (), header_only=header_only)
    followup, contour = prepared.visit, prepared.get_mask("enhancing")
    transform, warning = _find_transform(patient, baseline, followup, contour, header_only, progress)
    image = (
        transform.transform_volume(get_reference_scan(followup).volume.get_frame(0))
        if followup.scans
        else None
    )
    diagnostics = (Diagnostic("visit_registration_unverified", "warning", warning),) if warning else ()
    return GroundTruth(
        replace(contour, grid=transform_grid(contour.grid, transform.rigid)), image, diagnostics
    )


def _find_transform(
    patient: Patient, baseline: Visit, followup: Visit, contour: Mask, header_only: bool, progress: Progress
) -> tuple[Alignment, str]:
    if not followup.scans:
        if header_only or any(contour.grid.shares_lattice(scan.grid) for scan in baseline.scans):
            return IDENTITY_ALIGNMENT, "The follow-up has no image, so its contour was taken as registered."
        raise InputError("the follow-up has a contour but no image to register. Add the image.")
    if header_only and get_visit_transform(patient, baseline, followup) is None:
        return IDENTITY_ALIGNMENT, ""
    transform = ensure_visit_transform(patient.folder, baseline, followup, progress)
    if transform.is_usable:
        return transform, ""
    if header_only:
        return (
            IDENTITY_ALIGNMENT,
            "Header positions were used, since the visit registration is unusable.",
        )
    raise InputError(
        f"the visits could not be registered: {transform.problem or 'the registration was rejected.'} "
        "Register them by hand, or use --header-only if they are registered already."
    )


@dataclass(frozen=True, eq=False)
class ExampleSlice:
    """An axial slice through the new enhancement, in radiological orientation."""

    baseline: np.ndarray
    followup: np.ndarray
    """All NaN without a follow-up image."""
    rows: np.ndarray
    """For each pixel, the row index of the patient's voxel, or -1."""


def extract_example_slice(
    baseline: Visit, truth: GroundTruth, features: Features, positive: np.ndarray
) -> ExampleSlice:
    points_mm = features.region.get_points_mm()
    heights_mm = np.sort(points_mm[positive if positive.any() else slice(None), 2])
    reference = get_reference_scan(baseline).volume.get_frame(0)
    low, high = reference.grid.corners_mm.min(axis=0), reference.grid.corners_mm.max(axis=0)
    pixel_mm = max(high[:2] - low[:2]) / 224
    affine = np.diag([-pixel_mm, -pixel_mm, 1, 1])
    affine[:3, 3] = (*high[:2], heights_mm[len(heights_mm) // 2])
    plane = Grid((*np.ceil((high - low)[:2] / pixel_mm), 1), affine)
    row_indices = Volume(features.to_image(np.arange(len(positive))), features.region.grid)
    rows = np.nan_to_num(resample(row_indices, plane, linear=False), nan=-1).astype(np.int32)
    followup = resample(truth.image, plane) if truth.image else np.full(plane.shape, np.nan, np.float32)
    return ExampleSlice(*(image[..., 0].T for image in (resample(reference, plane), followup, rows)))
