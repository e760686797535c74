"""Vendor spectroscopy formats, through spec2nii."""

import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gbmviewer.core.errors import InputError
from gbmviewer.core.volume import Volume
from gbmviewer.io.archives import is_archive
from gbmviewer.io.nifti import read_nifti

VENDOR_SUFFIXES = (".rda", ".spar", ".sdat", ".dat", ".7")

# MR Spectroscopy Storage, and its Siemens private predecessor.
_DICOM_CLASSES = (b"1.2.840.10008.5.1.4.1.1.4.2", b"1.3.12.2.1107.5.9.1")
_FILE_META_BYTES = 400
_STEM = "spectra"
_LIBRARIES = ("spec2nii", "mapvbvd", "nifti_mrs")
# spec2nii's suffixes for water references and calibration scans, by vendor and sequence.
_REFERENCE_SCAN_NAME = re.compile(r"_(w?ref|quant|ecc|rf_|vapor_|ws_ovs_off|empty_data)")


def find_spectroscopy_files(source: Path) -> list[Path]:
    """Return the spectroscopy files of the file or directory `source`; [] if it is another format."""
    if is_archive(source):
        return []
    if not source.is_dir():
        return [source] if source.suffix.lower() in VENDOR_SUFFIXES or _is_dicom_mrs(source) else []
    files = sorted(path for path in source.iterdir() if path.is_file() and not path.name.startswith("."))
    return files if all(map(_is_dicom_mrs, files)) else []


def _is_dicom_mrs(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(_FILE_META_BYTES)
    return start[128:132] == b"DICM" and any(uid in start for uid in _DICOM_CLASSES)


def read_vendor_spectroscopy(files: Sequence[Path]) -> tuple[Volume, list[str]]:
    """Convert `files` with spec2nii, and return the water-suppressed spectra with notes."""
    warnings.filterwarnings("ignore", module="|".join(_LIBRARIES))
    warnings.filterwarnings("ignore", "The DICOM readers")  # in the bundle, it comes from another module
    with tempfile.TemporaryDirectory(prefix="gbmviewer-") as temporary_directory:
        try:
            images, names = _convert_files(files, Path(temporary_directory))
        except (InputError, PermissionError):
            raise
        except Exception as error:  # its parsers raise many kinds of error on damaged bytes
            raise InputError(
                "spec2nii cannot read the file as spectroscopy. Export it again, or convert it to NIfTI-MRS."
            ) from error
        spectra = [
            image for image, name in zip(images, names, strict=True) if not _REFERENCE_SCAN_NAME.search(name)
        ]
        if len(spectra) != 1:
            raise InputError(
                f"the file contains {len(spectra)} acquisitions. Convert it with spec2nii, and choose one."
            )
        spectra[0].save(Path(temporary_directory) / f"{_STEM}.nii.gz")
        volume, notes = read_nifti(Path(temporary_directory) / f"{_STEM}.nii.gz")
    if volume.fids and files[0].suffix.lower() == ".rda" and max(volume.grid.shape) > 1:
        from gbmviewer.io.rda import read_excited_box

        if (box := read_excited_box(files[0])) is not None:
            fids = replace(volume.fids, box=volume.grid.inverse @ box)
            if not fids.excited.any():
                raise InputError(
                    "the excited box (VOI) contains no voxel with a signal. Export the file again."
                )
            volume = Volume.from_fids(fids, volume.grid)
    return volume, notes


def _call_without_stdout(function: Callable[..., Any], *arguments: object, **options: object) -> Any:
    """Call `function` with `print` disabled in the conversion libraries, since --json owns stdout.

    Redirecting stdout would also suppress the output of other threads.
    """
    for name, module in sys.modules.copy().items():
        if name.startswith(_LIBRARIES):
            vars(module)["print"] = lambda *values, **print_options: None
    return function(*arguments, **options)


def _convert_files(files: Sequence[Path], temporary_directory: Path) -> tuple[list[Any], list[str]]:
    path = files[0]
    match path.suffix.lower():
        case ".rda":
            from spec2nii.Siemens.rda import convert_rda

            return _call_without_stdout(convert_rda, path, _STEM, False)
        case ".spar" | ".sdat":
            return _convert_philips_pair(path, temporary_directory)
        case ".7":
            from spec2nii.GE.ge_pfile import read_pfile

            return _call_without_stdout(read_pfile, path, _STEM)
        case ".dat":
            from mapvbvd import mapVBVD
            from spec2nii.Siemens.twixfunctions import process_twix

            twix = _call_without_stdout(mapVBVD, path, quiet=True)
            measurement = twix[-1] if isinstance(twix, list) else twix  # adjustment scans come first
            dimension_overrides = {"dims": (None,) * 3, "tags": (None,) * 3}
            return _call_without_stdout(
                process_twix, measurement, _STEM, path.name, "image", dimension_overrides, True, False
            )
    return _convert_dicom(files)


def _convert_philips_pair(path: Path, temporary_directory: Path) -> tuple[list[Any], list[str]]:
    from spec2nii.Philips.philips import read_sdat_spar_pair, read_spar

    pair = {other.suffix.lower(): other for other in path.parent.iterdir() if other.stem == path.stem}
    if not {".spar", ".sdat"} <= set(pair):
        raise InputError("one file of the SPAR and SDAT pair is missing. Put both in one directory.")
    # Older scanners omit this line, which spec2nii requires. A value in the file overrides it.
    spar = temporary_directory / "header.spar"
    spar.write_bytes(b"spectrum_inversion_time : 0\n" + pair[".spar"].read_bytes())
    header = read_spar(spar)
    if header.get("phase_encoding_enable") == "yes" and header.get("nr_phase_encoding_profiles", 1) > 1:
        raise InputError(
            "the file is MRSI, whose voxels spec2nii reads as repetitions. Convert it with another tool."
        )
    return _call_without_stdout(read_sdat_spar_pair, pair[".sdat"], spar, tags=[], fileout=_STEM)


def _convert_dicom(files: Sequence[Path]) -> tuple[list[Any], list[str]]:
    import pydicom

    manufacturer = str(
        pydicom.dcmread(files[0], specific_tags=["Manufacturer"]).get("Manufacturer", "")
    ).lower()
    if "siemens" in manufacturer:
        from spec2nii.Siemens.dicomfunctions import multi_file_dicom
    elif "philips" in manufacturer:
        from spec2nii.Philips.philips_dcm import multi_file_dicom
    elif "uih" in manufacturer:
        from spec2nii.uih import multi_file_dicom
    else:
        raise InputError("DICOM spectroscopy must be from Siemens, Philips or UIH. Give NIfTI-MRS.")
    return _call_without_stdout(multi_file_dicom, list(files), _STEM, "DIM_DYN", False)
