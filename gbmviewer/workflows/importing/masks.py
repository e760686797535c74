"""Reading masks into a visit whose images may already be registered."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, tee
from pathlib import Path

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample_mask
from gbmviewer.core.visit import Roi, Scan
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.manifest import VisitRecord
from gbmviewer.io.patient import Patient
from gbmviewer.io.plausibility import check_mask_coverage
from gbmviewer.io.rois.formats import RoiFile, read_rois
from gbmviewer.workflows.importing.records import DiscoveredSeries
from gbmviewer.workflows.reading import apply_image_registration, check_roi_file_header, select_label


def load_registered_scans(patient: Patient, visit: VisitRecord | None) -> list[Scan]:
    """Return the reference image and the registered images of `visit`; [] if none is registered."""
    registered_roles = [image.role for image in visit.images if image.alignment] if visit else []
    if not (visit and registered_roles):
        return []
    return list(patient.load(visit.name, [visit.get_reference_role(), *registered_roles]).scans)


def iterate_stored_grids(patient: Patient, visit_name: str) -> Iterator[tuple[str, Grid]]:
    """Yield the role and the grid of each imported image of a visit, before and after its registration."""
    visit = patient.record.get_visit(visit_name)
    for image in visit.images if visit else ():
        if not image.provenance:
            with suppress(InputError):  # an import may be restoring a damaged image
                scan = patient.load(visit_name, [image.role]).scans[0]
                yield from ((scan.role, scan.stored.grid), (scan.role, scan.grid))


def check_disjoint(lesion: Mask, others: Iterable[Mask]) -> None:
    """Raise InputError if `lesion` overlaps one of `others`, since lesion volumes are summed."""
    if any(resample_mask(other, lesion.grid) & lesion for other in others):
        raise InputError("the mask overlaps another enhancing mask of the visit. Keep one of them.")


class MaskReader:
    """Reads the masks of one visit. `sources` has the hashes of each SEG's or RTSTRUCT's source image."""

    def __init__(self, patient: Patient, visit: VisitRecord, sources: Mapping[Path, Collection[str]]) -> None:
        self._patient, self._visit, self._sources = patient, visit, sources
        self._files: dict[Path, tuple[RoiFile, Scan | None]] = {}
        self._lesions: dict[Path, list[Mask]] = {}

    def read(
        self, series: DiscoveredSeries, role: str, new_scans: Iterable[Scan] = ()
    ) -> tuple[Roi, tuple[str, ...]]:
        """Return the ROI of `series`, and notes on its file.

        `new_scans` are the images that are imported with it, and are consumed only as far as necessary.
        """
        if series.path not in self._files:
            image = self._load_source_image(series.path) if series.referenced_series else None
            self._files[series.path] = read_rois(series.path, image.stored.grid if image else None), image
        file, image = self._files[series.path]
        with report_read_errors(series.path):
            if series.label is None or any(roi.number == series.label for roi in file.rois):
                roi = select_label(file, series.label)
            else:
                roi = Roi(Mask.empty(file.rois[0].mask.grid), "", number=series.label)
        # Planning systems list structures that nobody drew, and an empty mask would mean no tumour.
        if image and not roi.mask:
            raise InputError("the contour is empty")
        if image is None:
            new_grids = ((scan.role, scan.stored.grid) for scan in new_scans)
            header_grids, coverage_grids = tee(
                chain(new_grids, iterate_stored_grids(self._patient, self._visit.name))
            )
            check_roi_file_header(series.path, file, (grid for _, grid in header_grids))
            with report_read_errors(series.path):
                check_mask_coverage(roi.mask, coverage_grids)
        mask = (
            image.transform_mask(roi.mask)
            if image
            else apply_image_registration(roi.mask, self._registered_scans)
        )
        if role == "enhancing":
            check_disjoint(mask, self._lesions.setdefault(series.path, []))
            self._lesions[series.path].append(mask)
        return replace(roi, mask=mask), file.notes

    @cached_property
    def _registered_scans(self) -> list[Scan]:
        return load_registered_scans(self._patient, self._visit)

    def _load_source_image(self, path: Path) -> Scan:
        for image in self._visit.images:
            if image.hash in self._sources[path]:
                return self._patient.load(self._visit.name, [image.role]).scans[0]
        raise InputError("the contour's source series is not imported. Give that series a role")
