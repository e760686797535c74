"""The changes that one commit makes to a patient. Files are named by content and written once."""

import secrets
import shutil
from dataclasses import dataclass, fields, replace
from pathlib import Path

from gbmviewer.core.alignment import Alignment
from gbmviewer.core.errors import InputError
from gbmviewer.core.roles import MASK_ROLES, get_image_role
from gbmviewer.core.timeline import sort_visits
from gbmviewer.core.visit import Drawings, Reader, Roi, Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import write_atomically
from gbmviewer.io.manifest import ImageRecord, PatientRecord, RoiRecord, VisitRecord
from gbmviewer.io.nifti import write_nifti

ALREADY_IMPORTED = "already imported"
SCAN_FIELDS = tuple(field.name for field in fields(Scan) if field.name != "stored")
ROI_FIELDS = tuple(field.name for field in fields(Roi) if field.name != "mask")


@dataclass(frozen=True)
class MergeResult:
    """The result of merging one image or ROI. `skipped` is the reason if it was not added."""

    visit: str
    role: str
    skipped: str = ""


@dataclass
class PatientTransaction:
    """The pending changes of a commit. Edit `record` directly; add voxels through the methods."""

    directory: Path
    record: PatientRecord

    def visit(self, name: str, day: int | None = None) -> VisitRecord:
        """Return a visit's record, creating it if needed. After adding visits, call `order_visits`.

        Parameters
        ----------
        name : str
            The visit's name.
        day : int, optional
            Days from the patient's first scan. Set only if the visit has no day yet.

        Returns
        -------
        VisitRecord
            The mutable record, for `put_roi` and `put_scan`.
        """
        visit = self.record.get_visit(name)
        if visit is None:
            self.record.visits.append(visit := VisitRecord(name=name))
        if visit.day is None:
            visit.day = day
        return visit

    def shift_days(self, days: int) -> None:
        """Add `days` to every stored day, as when an earlier visit becomes day 0."""
        for visit in self.record.visits:
            if visit.day is not None:
                visit.day += days
        if self.record.radiotherapy_end_day is not None:
            self.record.radiotherapy_end_day += days

    def order_visits(self) -> None:
        try:
            self.record.visits = sort_visits(self.record.visits)
        except InputError as error:
            raise InputError(f"patient {self.directory.name}: {error}") from error

    def put_scan(self, visit: VisitRecord, scan: Scan) -> None:
        """Add the image, or replace the one with its role."""
        file_name = f"image-{scan.stored.hash}.nii.gz"
        if not (self.directory / file_name).exists():
            self._write_volume(file_name, scan.stored)
        values = {name: getattr(scan, name) for name in SCAN_FIELDS}
        image = ImageRecord(file=file_name, hash=scan.stored.hash, **values)
        visit.images = list(({old.role: old for old in visit.images} | {scan.role: image}).values())

    def put_roi(self, visit: VisitRecord, roi: Roi, reader: Reader = "first") -> None:
        """Add an ROI to a visit, or replace the one with the same `key`.

        Parameters
        ----------
        visit : VisitRecord
            The record that `visit` returned.
        roi : Roi
            The ROI, which is stored on its own grid.
        reader : {"first", "second"}
            The reader that it belongs to.
        """
        mask = roi.mask
        file_name = f"roi-{mask.hash}.nii.gz"
        if not (self.directory / file_name).exists():
            self._write_volume(file_name, Volume(mask.full(), mask.grid))
        values = {name: getattr(roi, name) for name in ROI_FIELDS}
        record = RoiRecord(file=file_name, hash=mask.hash, volume_ml=mask.volume_ml, reader=reader, **values)
        visit.rois = list(({old.key: old for old in visit.rois} | {roi.key: record}).values())

    def put_visit_transform(self, visit: VisitRecord, moving_hash: str, transform: Alignment) -> None:
        """Store a transform to another visit, replacing any earlier one between the same two images."""
        pair = {moving_hash, transform.reference_hash}
        for record in self.record.visits:
            for digest, transforms in record.alignments.items():
                transforms[:] = [
                    stored_transform
                    for stored_transform in transforms
                    if {digest, stored_transform.reference_hash} != pair
                ]
        visit.alignments.setdefault(moving_hash, []).append(transform)

    def put_changes(self, before: Visit, after: Visit, reader: Reader = "first") -> list[str]:
        """Store what differs between two states of a visit, leaving others' changes alone.

        Return the names of ROIs that were modified concurrently. Both versions of those are kept.
        """
        visit = self.visit(after.name)
        dropped = {scan.role for scan in before.scans} - {scan.role for scan in after.scans}
        visit.images = [image for image in visit.images if image.role not in dropped]
        for scan in after.scans:
            if scan is not before.scan(scan.role):
                self.put_scan(visit, scan)
        if after.view != before.view and reader == "first":
            visit.view = after.view
        if after.drawings != before.drawings:
            stored_drawings = visit.drawings.get(reader, Drawings())
            visit.drawings[reader] = _merge_drawings(before.drawings, after.drawings, stored_drawings)
        old, new = ({roi.key: roi for roi in state.rois} for state in (before, after))
        conflicts = []
        for key in old | new:
            if key in old and key in new and get_roi_state(old[key]) == get_roi_state(new[key]):
                continue
            own_hashes = {roi.mask.hash for roi in (old.get(key), new.get(key)) if roi}
            stored = next((roi for roi in visit.rois if roi.key == key), None)
            if stored and stored.hash not in own_hashes:
                conflicts.append(stored.name)
                self._keep_conflicting_roi(visit, stored, new.get(key))
            if key in new:
                self.put_roi(visit, new[key], reader)
            else:
                visit.rois = [roi for roi in visit.rois if roi.key != key]
        return conflicts

    def _keep_conflicting_roi(self, visit: VisitRecord, stored_roi: RoiRecord, own_roi: Roi | None) -> None:
        stored_roi.key, stored_roi.role = secrets.token_hex(6), None
        stored_roi.name += " (from another window)"
        stored_roi.number = max(own_roi.number if own_roi else 0, *(roi.number for roi in visit.rois)) + 1

    def merge_patient(self, directory: Path, other: PatientRecord) -> list[MergeResult]:
        """Copy the images and ROIs of `other`, stored in `directory`, that this patient lacks."""
        if self.record.visits and self.record.synthetic != other.synthetic:
            raise InputError(
                f"patient {self.directory.name}: real and synthetic images cannot share a patient."
            )
        self.record.synthetic = other.synthetic
        results = []
        for source in other.visits:
            visit = self.visit(source.name, source.day)
            visit.view, visit.drawings = visit.view or source.view, source.drawings | visit.drawings
            for image in source.images:
                present = visit.get_image(image.role)
                skipped = _get_skip_reason(
                    image.hash, [present.hash] if present else [], get_image_role(image.role).title
                )
                results.append(MergeResult(visit.name, image.role, skipped))
                if not skipped:
                    self._copy_file(directory, image.file)
                    visit.images.append(image)
            earlier = list(visit.rois)
            for roi in source.rois:
                same_role_rois = [
                    old
                    for old in earlier
                    if (old.role or old.name, old.reader) == (roi.role or roi.name, roi.reader)
                ]
                skipped = _get_skip_reason(
                    roi.hash, [old.hash for old in same_role_rois], MASK_ROLES.get(roi.role or "", roi.name)
                )
                results.append(MergeResult(visit.name, roi.role or "label", skipped))
                if not skipped:
                    self._copy_file(directory, roi.file)
                    used_numbers = [old.number for old in visit.rois if old.reader == roi.reader]
                    number = max(used_numbers) + 1 if roi.number in used_numbers else roi.number
                    visit.rois.append(roi.model_copy(update={"number": number, "key": secrets.token_hex(6)}))
        self.order_visits()
        return results

    def _write_volume(self, file_name: str, volume: Volume) -> None:
        write_nifti(
            self.directory / file_name, replace(volume, synthetic=volume.synthetic or self.record.synthetic)
        )

    def _copy_file(self, directory: Path, file_name: str) -> None:
        if not (self.directory / file_name).exists():
            with write_atomically(self.directory / file_name) as temporary_path:
                shutil.copyfile(directory / file_name, temporary_path)


def get_roi_state(roi: Roi | RoiRecord) -> tuple[object, ...]:
    """Return what is stored of an ROI, to compare by value."""
    return roi.mask.hash if isinstance(roi, Roi) else roi.hash, *(getattr(roi, name) for name in ROI_FIELDS)


def get_scan_state(scan: Scan | ImageRecord) -> tuple[object, ...]:
    """Return what is stored of an image, to compare by value."""
    digest = scan.stored.hash if isinstance(scan, Scan) else scan.hash
    return digest, *(getattr(scan, name) for name in SCAN_FIELDS)


def _merge_drawings(before: Drawings, after: Drawings, stored: Drawings) -> Drawings:
    """Apply the difference between `before` and `after` to `stored`, which others may have changed."""
    if stored == before:
        return after
    rulers = [ruler for ruler in stored.rulers if ruler in after.rulers or ruler not in before.rulers]
    rulers += [ruler for ruler in after.rulers if ruler not in before.rulers and ruler not in rulers]
    diameters = {
        key: value
        for key, value in stored.diameters.items()
        if key in after.diameters or key not in before.diameters
    }
    diameters |= {key: value for key, value in after.diameters.items() if before.diameters.get(key) != value}
    return Drawings(tuple(rulers), diameters)


def _get_skip_reason(digest: str, present: list[str], title: str) -> str:
    if not present:
        return ""
    return (
        ALREADY_IMPORTED
        if digest in present
        else f"the visit already has a different {title}, which was kept"
    )
