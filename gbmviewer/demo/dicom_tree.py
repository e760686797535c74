"""The synthetic patients as a PACS export, including its unrelated and damaged files."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy import ndimage

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.visit import Visit
from gbmviewer.core.volume import Volume
from gbmviewer.demo.patients import check_patient_count, create_synthetic_patient
from gbmviewer.io.dicom.tags import SYNTHETIC_MANUFACTURER
from gbmviewer.io.files import report_write_errors

_README = "README-SYNTHETIC.txt"
_FIRST_DAY = date(2001, 1, 1)
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_PDF = (
    b"%PDF-1.4\n% A synthetic report\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
    b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
)

_GRADIENT_ECHO = {
    "ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"],
    "ScanningSequence": "GR",
    "SequenceVariant": "SP",
    "MRAcquisitionType": "2D",
    "RepetitionTime": 8.6,
    "EchoTime": 4,
    "FlipAngle": 20,
}
_MPRAGE = _GRADIENT_ECHO | {
    "ScanningSequence": ["GR", "IR"],
    "SequenceVariant": ["SP", "MP"],
    "MRAcquisitionType": "3D",
    "RepetitionTime": 1900,
    "EchoTime": 2.5,
    "InversionTime": 900,
    "FlipAngle": 9,
}
_ADC = {
    "ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"],
    "ScanningSequence": "EP",
    "SequenceVariant": "SK",
    "MRAcquisitionType": "2D",
    "RepetitionTime": 5200,
    "EchoTime": 88,
    "FlipAngle": 90,
}
# The names of the T1 before contrast, the ADC map and the T1 after contrast, at three synthetic sites.
_SERIES_NAMES_BY_SITE = (
    ("t1_mprage_tra", "ep2d_diff_tra_ADC", "t1_mprage_tra_KM"),
    ("Ax T1 BRAVO", "Apparent Diffusion Coefficient", "Ax T1 BRAVO +C"),
    ("T1W_3D_TFE", "dADC", "T1W_3D_TFE Gd"),
)


@dataclass(frozen=True)
class Study:
    """One visit's directory, and the tags that all its files share."""

    directory: Path
    tags: dict[Any, Any]

    def write_series(
        self, series_number: int, description: str, tags: dict[Any, Any], stacks: Sequence[Volume]
    ) -> Path:
        """Write 16-bit volumes as one series with a file for each slice, and return its directory."""
        directory = self.directory / f"SE{series_number:04}"
        directory.mkdir(parents=True, exist_ok=True)
        series_uid = _create_uid(self.tags["StudyInstanceUID"], series_number)
        header = Dataset()
        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        header.update(self.tags | tags)
        header.SeriesNumber, header.SeriesDescription = series_number, description
        header.SeriesInstanceUID = series_uid
        header.SeriesTime = header.AcquisitionTime = f"09{5 * series_number:02}00"
        slices = [(volume, index) for volume in stacks for index in range(volume.grid.shape[2])]
        for instance, (volume, index) in enumerate(slices, 1):
            header.InstanceNumber = instance
            header.SOPInstanceUID = header.file_meta.MediaStorageSOPInstanceUID = _create_uid(
                series_uid, instance
            )
            _set_slice(header, volume, index)
            header.save_as(directory / f"IM{instance:06}", enforce_file_format=True)
        return directory


def write_dicom_tree(
    directory: Path, patient_count: int, seed: int = 0, progress: Progress = ignore_progress
) -> None:
    """Write each patient's two visits, with T1 before and after contrast and ADC.

    The tree also holds localisers, PDFs, duplicates and a truncated file. Every third patient's follow-up
    has a single T1 whose headers do not state that it is post-contrast.
    """
    check_patient_count(patient_count)
    with report_write_errors(directory):
        if directory.exists() and any(directory.iterdir()) and not (directory / _README).exists():
            raise InputError(
                f"{directory}: the directory holds other files. Give the demo a directory of its own."
            )
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _README).write_text("Synthetic images made by gbmviewer. They show no real person.\n")
        for index in range(patient_count):
            progress(index / patient_count, f"Writing synthetic patient {index + 1} of {patient_count}")
            for visit_index, synthetic_visit in enumerate(create_synthetic_patient(index, seed)):
                study = synthetic_study(directory, index, seed, synthetic_visit.day)
                _write_visit(
                    study,
                    synthetic_visit.visit,
                    _SERIES_NAMES_BY_SITE[index % 3],
                    is_ambiguous=index % 3 == 2 and visit_index > 0,
                )


def synthetic_study(tree: Path, index: int, seed: int, day: int) -> Study:
    patient_id = f"SYNTHETIC-{seed}-{index + 1:03}"
    study_date = (_FIRST_DAY + timedelta(7 * index + day)).strftime("%Y%m%d")
    tags: dict[Any, Any] = {
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "Manufacturer": SYNTHETIC_MANUFACTURER,
        "ImageComments": "Synthetic; not for clinical use",
        "PatientName": f"Synthetic^Phantom {index + 1}",
        "PatientID": patient_id,
        "PatientBirthDate": "19000101",
        "PatientSex": "O",
        "PatientPosition": "HFS",
        "BodyPartExamined": "BRAIN",
        "StudyDescription": "Synthetic brain tumour",
        "StudyDate": study_date,
        "StudyTime": "090000",
        "StudyID": "1",
        "StudyInstanceUID": _create_uid(patient_id, study_date),
        "FrameOfReferenceUID": _create_uid(patient_id, study_date, "frame"),
        "MagneticFieldStrength": 3,
        # As at many sites, the agent is entered once and copied to every series.
        "ContrastBolusAgent": "Synthetic gadolinium",
    }
    # These must be present, and may be empty.
    tags |= dict.fromkeys(
        (
            "AccessionNumber",
            "ReferringPhysicianName",
            "PositionReferenceIndicator",
            "ScanOptions",
            "EchoTrainLength",
        )
    )
    return Study(tree / patient_id / study_date, tags)


def _write_visit(study: Study, visit: Visit, names: tuple[str, str, str], is_ambiguous: bool) -> None:
    images = {scan.role: scan.stored for scan in visit.scans}
    study.write_series(1, "localizer", _GRADIENT_ECHO, _extract_localizer_planes(images["t1ce"]))
    if not is_ambiguous:
        study.write_series(2, names[0], _MPRAGE, [_remove_contrast(images["t1ce"], visit)])
    adc = study.write_series(3, names[1], _ADC, [images["adc"]])
    study.write_series(4, "3D T1 navigation" if is_ambiguous else names[2], _MPRAGE, [images["t1ce"]])
    (study.directory / "report.pdf").write_bytes(_PDF)
    if visit.name == "baseline":
        duplicate_directory = shutil.copytree(adc, study.directory / "resent", dirs_exist_ok=True)
        last = max(duplicate_directory.iterdir())
        last.write_bytes(last.read_bytes()[:5000])


def _remove_contrast(t1ce: Volume, visit: Visit) -> Volume:
    """Return `t1ce` with the enhancing rim reduced to slightly below the surrounding brain."""
    enhancing = visit.mask("enhancing")
    if not enhancing:
        return t1ce
    box, data = enhancing.get_padded_box(8), t1ce.data.copy(order="F")
    dilated_rim = ndimage.binary_dilation(enhancing.crop(box), iterations=2)
    ceiling = np.median(data[box][~dilated_rim]) * 0.9
    data[box] = np.where(
        dilated_rim & (data[box] > ceiling), ceiling + 0.05 * (data[box] - ceiling), data[box]
    )
    return replace(t1ce, data=data)


def _extract_localizer_planes(volume: Volume) -> list[Volume]:
    planes = []
    for axes in ((0, 1, 2), (0, 2, 1), (1, 2, 0)):
        data = volume.data.transpose(axes)
        middle = data.shape[2] // 2
        grid = Grid(data.shape, volume.grid.affine[:, [*axes, 3]])
        box = (*grid.box[:2], slice(middle, middle + 1))
        planes.append(Volume(data[box], grid.crop(box)))
    return planes


def _set_slice(header: Dataset, volume: Volume, index: int) -> None:
    affine, spacing = _RAS_TO_LPS @ volume.grid.affine, volume.grid.spacing_mm
    header.ImagePositionPatient = _format_decimals((affine @ (0, 0, index, 1))[:3])
    header.ImageOrientationPatient = _format_decimals((affine[:3, :2] / spacing[:2]).T.ravel())
    header.PixelSpacing = _format_decimals(spacing[1::-1])
    header.SliceThickness = _format_decimals(spacing)[2]
    pixels = volume.data[:, :, index].T.clip(0).astype(np.uint16)
    header.set_pixel_data(pixels, "MONOCHROME2", 12, generate_instance_uid=False)


def _format_decimals(values: np.ndarray) -> list[str]:
    return [f"{value:.7f}" for value in values]


def _create_uid(*parts: object) -> UID:
    """Return a deterministic UID, so that importing a rewritten tree adds nothing to a project."""
    return generate_uid(entropy_srcs=[SYNTHETIC_MANUFACTURER, repr(parts)])
