"""A patient's directory, read lazily. `Patient.commit` is its only writer."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from gbmviewer.core.errors import InputError, StorageError
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.timeline import Mark, get_marked_visits
from gbmviewer.core.visit import Drawings, Reader, Roi, Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import PARTIAL_PREFIX, report_read_errors, report_write_errors, write_atomically
from gbmviewer.io.manifest import ImageRecord, PatientRecord, RoiRecord, VisitRecord, read_manifest
from gbmviewer.io.nifti import read_nifti
from gbmviewer.io.subtractions import flag_outdated_subtractions
from gbmviewer.io.transaction import ROI_FIELDS, SCAN_FIELDS, PatientTransaction

MANIFEST = "patient.json"
LOCK_TIMEOUT_SECONDS = 20


def is_patient(directory: Path) -> bool:
    return (directory / MANIFEST).is_file()


@dataclass(frozen=True)
class Patient:
    """A snapshot of a patient's directory. Get one from `Patient.open`.

    Attributes
    ----------
    folder : pathlib.Path
        The patient's directory in a project.
    id : str
        The patient's ID, which is the directory's name.
    record : PatientRecord
        The content of `patient.json` when it was opened. Voxels are read by `load`.
    """

    folder: Path
    record: PatientRecord

    @classmethod
    def open(cls, folder: str | Path) -> Patient:
        """Read a patient's manifest, without any voxels.

        Parameters
        ----------
        folder : str or pathlib.Path
            The patient's directory.

        Returns
        -------
        Patient

        Raises
        ------
        InputError
            If `patient.json` is missing, damaged or of a newer format.
        """
        directory = Path(folder)
        with report_read_errors(directory):
            has_manifest = is_patient(directory)
        if not has_manifest:
            raise InputError(
                f"{directory}: the directory holds no {MANIFEST}. Choose a patient's directory in a project."
            )
        with report_read_errors(directory / MANIFEST):
            record = read_manifest(directory / MANIFEST)
        flag_outdated_subtractions(record)
        return cls(directory.resolve(), record)

    @classmethod
    def open_or_create(cls, directory: Path) -> Patient:
        """Open the patient, or return a new one that exists on disk from its first commit."""
        if is_patient(directory):
            return cls.open(directory)
        # Without validation, so that an import starts its conversions before pydantic builds its schema.
        return cls(directory.resolve(), PatientRecord.model_construct())

    @property
    def id(self) -> str:
        return self.folder.name

    def get_visit(self, name: str) -> VisitRecord:
        if visit := self.record.get_visit(name):
            return visit
        raise InputError(f"{self.id} has no visit named {name}.")

    def get_marked_visit(self, mark: Mark) -> VisitRecord | None:
        name = get_marked_visits(self.record.visits).get(mark)
        return None if name is None else self.get_visit(name)

    def load(
        self,
        name: str,
        roles: Collection[str | None] | None = None,
        reader: Reader = "first",
        progress: Progress = ignore_progress,
        known: Sequence[Volume] = (),
    ) -> Visit:
        """Read a visit's images and one reader's ROIs.

        Parameters
        ----------
        name : str
            The visit's name.
        roles : collection of str, optional
            Read only the images and ROIs with these roles; by default all.
        reader : {"first", "second"}
            Whose ROIs to read. The second reader gets no computed images.
        progress : callable, optional
            Called with the fraction done and a message. It may raise `Cancelled`.
        known : sequence of Volume
            Images already in memory, which are not read again.

        Returns
        -------
        Visit

        Raises
        ------
        InputError
            If the visit does not exist, or one of its files cannot be read.
        """
        record = self.get_visit(name)
        # A computed image would reveal the first reader's contour to the second.
        images = [image for image in record.images if reader == "first" or not image.provenance]
        try:
            rois = self.load_rois(name, reader, roles)
            scans = []
            for index, image in enumerate(images):
                progress(index / len(images), f"Opening {self.id}")
                if roles is None or image.role in roles:
                    scans.append(self._read_scan(image, known))
        except InputError:
            # A commit since `open` read the manifest may have replaced the file.
            current = Patient.open(self.folder)
            if current.record == self.record:
                raise
            return current.load(name, roles, reader, progress, known)
        return Visit(name, tuple(scans), rois, record.view, record.drawings.get(reader, Drawings()))

    def load_rois(
        self, name: str, reader: Reader, roles: Collection[str | None] | None = None
    ) -> tuple[Roi, ...]:
        """Read one reader's ROIs of a visit: all, or only those of `roles`."""
        records = [roi for roi in self.get_visit(name).rois if roi.reader == reader]
        return tuple(self._read_roi(roi) for roi in records if roles is None or roi.role in roles)

    def _read_volume(self, file_name: str) -> Volume:
        with report_read_errors(self.folder / file_name):
            return read_nifti(self.folder / file_name)[0]

    def _read_scan(self, image: ImageRecord, known: Sequence[Volume]) -> Scan:
        stored = next((volume for volume in known if volume.hash == image.hash), None) or self._read_volume(
            image.file
        )
        return Scan(stored=stored, **{name: getattr(image, name) for name in SCAN_FIELDS})

    def _read_roi(self, roi: RoiRecord) -> Roi:
        volume = self._read_volume(roi.file)
        return Roi(Mask.of(volume.grid, volume.data), **{name: getattr(roi, name) for name in ROI_FIELDS})

    @contextmanager
    def commit(self) -> Iterator[PatientTransaction]:
        """Change the patient atomically, as a context manager.

        The transaction starts from the current state on disk. New files are synced before the manifest is
        replaced, and unused ones removed after, so a crash leaves either the old patient or the new one.

        Returns
        -------
        PatientTransaction
            The target of the `with` statement. Its changes are saved when the block ends without an error.

        Raises
        ------
        StorageError
            If the patient cannot be written, or stays locked for 20 s.
        """
        with report_write_errors(self.folder):
            if self.record.visits and not is_patient(self.folder):
                raise StorageError(
                    f"{self.folder}: the directory was moved or removed. Open the project's new location."
                )
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.folder / ".lock").acquire(timeout=LOCK_TIMEOUT_SECONDS)
            except Timeout as error:
                raise StorageError(
                    f"{self.folder}: another program has locked the patient for {LOCK_TIMEOUT_SECONDS} s. "
                    "Try again."
                ) from error
            with lock:
                stored = self.reopen().record
                transaction = PatientTransaction(self.folder, stored.model_copy(deep=True))
                try:
                    yield transaction
                    if transaction.record != stored:
                        self._write_manifest(transaction.record)
                finally:
                    self._remove_unused_files(self.reopen().record.get_files())

    def _write_manifest(self, record: PatientRecord) -> None:
        with write_atomically(self.folder / MANIFEST) as temporary_path:
            temporary_path.write_text(record.model_dump_json(indent=1), encoding="utf-8")
            try:
                read_manifest(temporary_path)
            except InputError as error:
                raise StorageError(
                    f"{self.folder}: the change was not saved, as the patient could not be opened with it. "
                    "Undo it, or shorten its text."
                ) from error

    def reopen(self) -> Patient:
        return Patient.open_or_create(self.folder)

    def _remove_unused_files(self, used_names: set[str]) -> None:
        digest = "[0-9a-f]" * 32
        for pattern in (f"image-{digest}.nii.gz", f"roi-{digest}.nii.gz", f"{PARTIAL_PREFIX}*"):
            for path in self.folder.glob(pattern):
                if path.name not in used_names:
                    with suppress(OSError):  # on Windows a reader may hold it; the next commit tries again
                        path.unlink()
