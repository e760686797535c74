"""Running dcm2niix, on the original files or on copies whose headers leave it nothing to decide."""

import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dcm2niix
import pydicom
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate, generate_frames

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.visit import Diffusion
from gbmviewer.core.volume import Volume
from gbmviewer.io.dicom.attributes import PHILIPS_SCALE_SLOPE
from gbmviewer.io.dicom.frames import Frames
from gbmviewer.io.dicom.index import TRUNCATED
from gbmviewer.io.nifti import read_stored_values
from gbmviewer.io.sidecar import find_gradient_files, read_gradient_table

_OPTIONS = (
    *("-g", "i", "-b", "n", "-z", "n", "-c", "", "-f", "series", "-s", "y"),
    *("-l", "o", "-p", "n"),  # keep the stored integers, and Philips's displayed values
    *("-m", "y", "--ignore_trigger_times"),  # the series is already split
    *("-w", "2"),  # an output never overwrites another
)
# dcm2niix splits a series in which one of these varies.
_SERIES_KEYWORDS = (
    "StudyDate",
    "StudyTime",
    "SeriesNumber",
    "ImageType",
    "ProtocolName",
    "SeriesDescription",
)


class Conversion(NamedTuple):
    """dcm2niix's unverified result. `volume` has the stored values, without `rescale` applied."""

    volume: Volume
    rescale: tuple[float, float]
    diffusion: Diffusion | None
    notes: tuple[str, ...]
    log: str


def convert_files(paths: Sequence[Path], progress: Progress = ignore_progress) -> Conversion:
    """Convert `paths` with dcm2niix. Raise InputError unless that gives one image."""
    with tempfile.TemporaryDirectory(prefix="gbmviewer-") as output_directory:
        log = _run_dcm2niix(paths, Path(output_directory), progress)
        # "_ADC" is a copy of the series that includes the trace image that Philips appends.
        # "_Tilt_1" is a resampled copy of a sheared series.
        outputs = [
            path
            for path in Path(output_directory).glob("*.nii")
            if not path.stem.endswith(("_ADC", "_Tilt_1"))
        ]
        if len(outputs) != 1:
            check_log(log)
            raise InputError(f"dcm2niix split the series into {len(outputs)} images. Keep the files of one.")
        volume, rescale, notes = read_stored_values(outputs[0])
        gradient_paths = find_gradient_files(outputs[0].parent, outputs[0].stem)
        diffusion = read_gradient_table(*gradient_paths, volume.frame_count)
        return Conversion(volume, rescale, diffusion, tuple(notes), log)


def convert_normalised_copies(frames: Frames, removes_rescale: bool, progress: Progress) -> Conversion:
    """Convert temporary copies of the images of `frames`, which are numbered in that order."""
    indices_by_path: dict[Path, dict[int, tuple[int, int]]] = defaultdict(dict)
    for time_index, frame in enumerate(frames):
        for slice_index, image in enumerate(frame):
            indices_by_path[image.file.path][image.attributes.frame_index] = time_index, slice_index
    with tempfile.TemporaryDirectory(prefix="gbmviewer-") as directory:
        copies = [Path(directory) / f"{index:06}.dcm" for index in range(len(indices_by_path))]
        series_values: dict[str, object] = {}
        for file_index, (path, indices) in enumerate(indices_by_path.items()):
            progress(0.5 * file_index / len(copies), "Ordering the images")
            try:
                dataset = pydicom.dcmread(path, force=True)
                series_values = series_values or {key: dataset.get(key) for key in _SERIES_KEYWORDS}
                dataset.update(series_values)  # type: ignore[arg-type]
                dataset.InstanceNumber = file_index + 1
                dataset.AcquisitionNumber = min(indices.values())[0] + 1
                if "PerFrameFunctionalGroupsSequence" in dataset:
                    _select_frames(dataset, indices)
                if removes_rescale:
                    dataset.walk(_remove_rescale)
                dataset.save_as(copies[file_index])
            except OSError:
                raise
            except Exception as error:  # pydicom raises many kinds of error on damaged bytes
                raise InputError(f"the file {path.name} is {TRUNCATED}. Export the series again.") from error
        return convert_files(copies, progress)


def check_log(log: str) -> None:
    """Raise InputError for the conditions in `log` at which dcm2niix only warns and then guesses."""
    log = log.lower()
    if "missing images" in log or "interslice distance varies" in log:
        raise InputError("a slice is missing or the spacing is uneven. Export the whole series again.")
    if "bogus spatial matrix" in log or "unable to determine spatial orientation" in log:
        raise InputError("the headers give no position or orientation. Export the series with them.")


def _remove_rescale(dataset: Dataset, element: pydicom.DataElement) -> None:
    if element.keyword in ("RescaleSlope", "RealWorldValueSlope") or element.tag == PHILIPS_SCALE_SLOPE:
        element.value = 1 if element.VR != "UN" else b"\0\0\x80\x3f"  # 1 as a float32
    elif element.keyword in ("RescaleIntercept", "RealWorldValueIntercept"):
        element.value = 0


def _select_frames(dataset: Dataset, indices: dict[int, tuple[int, int]]) -> None:
    """Restrict an enhanced `dataset` to the frames of `indices`, which has their time and slice indices."""
    groups = dataset.PerFrameFunctionalGroupsSequence
    if dataset["PixelData"].is_undefined_length:
        encoded_frames = list(generate_frames(dataset.PixelData, number_of_frames=len(groups)))
        dataset.PixelData = encapsulate([encoded_frames[index] for index in indices])
    else:
        pixels, size = dataset.PixelData, len(dataset.PixelData) // len(groups)
        dataset.PixelData = b"".join(pixels[index * size : (index + 1) * size] for index in indices)
    for index, (time_index, slice_index) in indices.items():
        content = Dataset()
        content.StackID, content.InStackPositionNumber = "1", slice_index + 1
        content.TemporalPositionIndex = time_index + 1
        content.DimensionIndexValues = [1, slice_index + 1, time_index + 1]
        groups[index].FrameContentSequence = [content]
    dataset.DimensionIndexSequence = [Dataset() for _ in range(3)]
    pointers = "StackID", "InStackPositionNumber", "TemporalPositionIndex"
    for dimension, keyword in zip(dataset.DimensionIndexSequence, pointers, strict=True):
        dimension.DimensionIndexPointer = keyword
    dataset.PerFrameFunctionalGroupsSequence = [groups[index] for index in indices]
    dataset.NumberOfFrames = len(indices)


def _run_dcm2niix(paths: Sequence[Path], output_directory: Path, progress: Progress) -> str:
    file_list = output_directory / "files.txt"
    file_list.write_bytes(b"".join(os.fsencode(path.absolute()) + b"\n" for path in paths))
    command = [dcm2niix.bin, *_OPTIONS, "-o", str(output_directory), str(file_list)]
    # With huge pages, glibc's malloc saves a fifth of dcm2niix's time. Other systems ignore the variable.
    environment = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", **os.environ}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        try:
            while True:
                progress(0.5, "Assembling the series")
                try:
                    log = process.communicate(timeout=0.1)[0]
                    break
                except subprocess.TimeoutExpired:
                    continue
        finally:
            process.kill()
    if process.returncode:
        raise InputError("dcm2niix could not assemble the series. Export the whole series again.")
    return log
