"""Reading one DICOM series as a volume: dcm2niix assembles it, and the files' own headers verify it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import Dataset

from gbmviewer.core.errors import InputError, TreeError
from gbmviewer.core.grid import Grid
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.roles import UNNAMED_ROLE
from gbmviewer.core.visit import Scan
from gbmviewer.core.volume import Volume
from gbmviewer.io.archives import extract_archive, is_archive
from gbmviewer.io.dicom.conversion import Conversion, check_log, convert_files, convert_normalised_copies
from gbmviewer.io.dicom.diffusion import build_gradient_table, is_trace, match_b_values
from gbmviewer.io.dicom.frames import (
    Frames,
    find_time_indices,
    is_diffusion,
    is_in_storage_order,
    order_frames,
)
from gbmviewer.io.dicom.index import TRUNCATED, DicomFile, index_file, walk_files
from gbmviewer.io.dicom.missing_slices import describe_missing_slices
from gbmviewer.io.dicom.splitting import select_stack
from gbmviewer.io.dicom.stack import (
    check_pixel_spacing,
    find_voxel_axis,
    fit_grid_to_positions,
    get_slice_view,
    select_usable_files,
)
from gbmviewer.io.dicom.tags import (
    SYNTHETIC_MANUFACTURER,
    get_number,
    get_technical_tags,
    get_text,
    read_flat_header,
)
from gbmviewer.io.dicom.verification import (
    apply_rescales,
    compute_source_checksums,
    get_rescales,
    has_equal_pixels,
    has_varying_rescale,
    match_frames,
)
from gbmviewer.io.plausibility import check_voxel_size
from gbmviewer.io.sidecar import PHASE_ENCODE_TAG
from gbmviewer.io.voxels import check_voxel_count

_MISSING_SLICES_NOTE = "The series has fewer slices than its headers state: some may be missing at an end."


def read_header(path: Path) -> Dataset:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def group_series(files: Iterable[DicomFile]) -> dict[str, list[DicomFile]]:
    """Return the image files, including damaged ones, by series UID."""
    series = defaultdict(list)
    for file in files:
        if file.series_uid and (file.has_pixels or file.problem):
            series[file.series_uid].append(file)
    return series


def find_single_series(source: Path, progress: Progress = ignore_progress) -> list[DicomFile]:
    """Return the files of the only image series in the directory or zip file `source`, or of that file's."""
    container = "directory"
    if is_archive(source):
        source, container = extract_archive(source, scale_progress(progress, 0, 0.5)).directory, "archive"
        progress = scale_progress(progress, 0.5, 1)
    selected_uid = "" if source.is_dir() else index_file(source).series_uid
    paths = sorted(source.parent.iterdir()) if selected_uid else list(walk_files(source))
    files = []
    for index, path in enumerate(paths):
        progress(index / len(paths), "Reading DICOM headers")
        files.append(index_file(path))
    files = [file for file in files if not selected_uid or file.series_uid == selected_uid]
    series = list(group_series(files).values())
    if len(series) > 1:
        # A SEG also has pixel data, and is often stored beside its images.
        series = [
            series_files
            for series_files in series
            if series_files[0].problem or read_header(series_files[0].path).get("Modality") != "SEG"
        ]
    if len(series) > 1:
        raise TreeError(
            f"the {container} contains {len(series)} DICOM series. Choose that of one, or import the tree."
        )
    damaged = [file for file in files if file.problem == TRUNCATED and not file.series_uid]
    if not series and not damaged:
        reason = (
            f"the {container} contains no DICOM images" if source.is_dir() else "the file is not an image"
        )
        error_class = TreeError if source.is_dir() and paths else InputError
        raise error_class(f"{reason}. Choose a NIfTI, NRRD or MHA file, or one series' directory.")
    return [*damaged, *(series[0] if series else ())]


def read_single_series(source: Path, progress: Progress = ignore_progress, role: str | None = None) -> Scan:
    """Read the series at `source`. If that contains several images, `role` selects one."""
    files = select_stack(find_single_series(source, scale_progress(progress, 0, 0.6)), role)
    return read_series(files, scale_progress(progress, 0.6, 1))


def read_series(files: Sequence[DicomFile], progress: Progress = ignore_progress) -> Scan:
    """Read `files`, which are one image of `split_series`, as a scan without a role."""
    files = select_usable_files(files)
    header = read_flat_header(files[0].path)
    columns, rows = (int(get_number(header, keyword) or 1) for keyword in ("Columns", "Rows"))
    image_count = max(sum(len(file.planes) for file in files), int(get_number(header, "NumberOfFrames") or 1))
    check_voxel_count((columns, rows, image_count))
    frames = order_frames(files, lambda frames: has_equal_pixels(frames, header))
    conversion, source_indices = _convert_and_verify(files, frames, header, progress)
    check_pixel_spacing(files)
    scan = _build_scan(conversion, source_indices, frames, files)
    if "MOSAIC" in files[0].images[0].kind.image_type and not _has_csa_header(header):
        scan = _correct_stripped_mosaic(scan)
    scan = _insert_missing_frames(scan, frames, (get_number(header, "RepetitionTime") or 0) / 1000)
    position_count, grid = len(frames[0]), scan.stored.grid
    has_warning = "may be missing" in conversion.log or "Missing DICOMs" in conversion.log
    note = describe_missing_slices(files, header, position_count) or (
        _MISSING_SLICES_NOTE if has_warning else ""
    )
    grid = fit_grid_to_positions(grid, files) if position_count > 1 else grid
    check_voxel_size(grid)
    stored = replace(
        scan.stored, grid=grid, synthetic=get_text(header, "Manufacturer") == SYNTHETIC_MANUFACTURER
    )
    tags = get_technical_tags(header)
    if echo_ms := files[0].images[0].kind.echo_ms:  # an enhanced file's header is that of its first echo
        tags["EchoTime"] = f"{echo_ms:g}"
    if direction := tags.pop(PHASE_ENCODE_TAG, None):
        # The stored tag names a voxel axis, and dcm2niix permutes the axes of a 3D acquisition.
        axis = find_voxel_axis(grid, files, 0 if direction == "ROW" else 1)
        if axis < 2:
            tags[PHASE_ENCODE_TAG] = ("ROW", "COL")[axis]
    return replace(scan, stored=stored, tags=tags, notes=(*scan.notes, note) if note else scan.notes)


def _convert_and_verify(
    files: Sequence[DicomFile], frames: Frames, header: Dataset, progress: Progress
) -> tuple[Conversion, list[int]]:
    """Return a conversion that agrees with `frames`, and the index in `frames` of each of its frames."""
    # dcm2niix cannot permute one frame that is numbered along its normal, so its ends verify it.
    orders = [image.storage_order for image in frames[0]]
    is_plain = len(frames) == 1 and sorted(set(orders)) in (orders, orders[::-1])
    sampled = slice(None, None, max(1, len(orders) - 1) if is_plain else 1)
    checksums = compute_source_checksums([frame[sampled] for frame in frames], header)
    varies_in_rescale = has_varying_rescale(get_rescales(frames))
    mismatch = (
        "dcm2niix's result does not match the files' headers and pixels. Export the whole series again."
    )

    def verify(conversion: Conversion) -> tuple[Conversion, list[int]]:
        check_log(conversion.log)
        volume, position_count = conversion.volume, len(frames[0])
        slices = get_slice_view(volume.data, volume.grid, files)
        if position_count > 1 and position_count != slices.shape[2]:
            raise InputError(
                f"dcm2niix did not use all {position_count} slices. Export the whole series again."
            )
        if varies_in_rescale and slices.dtype.kind == "f" and get_number(header, "BitsAllocated") in (8, 16):
            raise InputError(mismatch)  # it has applied a rescale of its own
        images = [frame[0].attributes for frame in frames]
        if checksums is not None:
            indices = match_frames(slices[:, :, sampled], checksums, header)
        elif conversion.diffusion:
            indices = match_b_values(images, conversion.diffusion, volume.frame_count)
        else:
            indices = list(range(len(frames)))
        if (
            indices is None
            or len(indices) != volume.frame_count
            or not all(is_trace(images[index]) for index in set(range(len(frames))) - set(indices))
        ):
            raise InputError(mismatch)
        return conversion, indices

    is_partial = 0 < len(files[0].frames) < (get_number(header, "NumberOfFrames") or 0)
    if not is_partial and (checksums is not None or is_in_storage_order(frames)):
        with suppress(InputError):
            return verify(convert_files([file.path for file in files], progress))
    return verify(convert_normalised_copies(frames, varies_in_rescale, progress))


def _build_scan(
    conversion: Conversion, source_indices: list[int], frames: Frames, files: Sequence[DicomFile]
) -> Scan:
    """Return `conversion` in real values, with its frames in temporal order or with their gradient table."""
    volume, notes, table = conversion.volume, conversion.notes, conversion.diffusion
    stored = get_slice_view(volume.data, volume.grid, files)
    values = apply_rescales(stored, get_rescales(frames)[source_indices], conversion.rescale)
    data = volume.data
    if values is not stored:
        data = np.empty(data.shape, np.float32, order="F")
        get_slice_view(data, volume.grid, files)[...] = values
    indices = list(range(volume.frame_count))
    if volume.frame_count > 1 and (is_diffusion(frames) or (table and any(table.bvals))):
        images = [frames[index][0].attributes for index in source_indices]
        table, indices = build_gradient_table(images, table, data, volume.grid)
        if omitted_count := len(images) - len(indices):
            notes += (f"Derived images without a b-value were omitted: {omitted_count} per slice.",)
    else:
        indices.sort(key=source_indices.__getitem__)
    if indices != list(range(volume.frame_count)):
        data = data[..., indices if len(indices) > 1 else indices[0]]
    return Scan(
        UNNAMED_ROLE, replace(volume, data=data), diffusion=table if len(indices) > 1 else None, notes=notes
    )


def _has_csa_header(header: Dataset) -> bool:
    """Return whether `header` has Siemens's private image header, in any private block."""
    return any(header.get_item((0x0029, block << 8 | 0x10)) for block in range(0x10, 0x100))


def _correct_stripped_mosaic(scan: Scan) -> Scan:
    """Return a mosaic that lacks its slice normal and count without its empty tiles, or raise InputError."""
    data, grid = scan.stored.data, scan.stored.grid
    # dcm2niix assumes the cross product of the rows and the columns, which mirrors a sagittal mosaic.
    if grid.anatomical_axes[2] != 2 or grid.shape[2] == 1:
        raise InputError(
            "the mosaic lacks Siemens's private CSA header, so the direction of its slices is unknown. "
            "Export the series with its private tags."
        )
    slice_count = 1 + max((index for index in range(grid.shape[2]) if data[:, :, index].any()), default=0)
    grid = Grid((*grid.shape[:2], slice_count), grid.affine)
    note = "The mosaic lacks its private header, so its slices were read from foot to head. Check that."
    stored = replace(scan.stored, data=data[:, :, :slice_count], grid=grid)
    return replace(scan, stored=stored, notes=(*scan.notes, note))


def _insert_missing_frames(scan: Scan, frames: Frames, repetition_seconds: float) -> Scan:
    """Return `scan` with a frame of NaN at each missing time point, so that the others keep their times."""
    if scan.diffusion or not (timing := find_time_indices(frames, repetition_seconds)):
        return scan
    (indices, frame_seconds), grid = timing, scan.stored.grid
    check_voxel_count((*grid.shape, indices[-1] + 1))
    data = np.full((*grid.shape, indices[-1] + 1), np.nan, np.float32, order="F")
    data[..., indices] = scan.stored.data
    note = (
        f"{data.shape[3] - len(indices)} of the {data.shape[3]} time points are missing. They are stored as "
        "unmeasured, so the others keep their times."
    )
    volume = Volume(data, grid, frame_seconds=frame_seconds or scan.stored.frame_seconds)
    return replace(scan, stored=volume, notes=(*scan.notes, note))
