"""Computing maps from a file, and writing them to a directory."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.roles import get_image_role
from gbmviewer.core.series_names import infer_image_role
from gbmviewer.core.visit import Scan
from gbmviewer.io.files import PARTIAL_PREFIX, report_read_errors, report_write_errors
from gbmviewer.io.images import get_image_stem, is_image_file
from gbmviewer.io.mrs_vendors import find_spectroscopy_files
from gbmviewer.io.nifti import write_nifti
from gbmviewer.workflows.maps import series
from gbmviewer.workflows.maps.timing import get_dsc_echo_ms, override_timing
from gbmviewer.workflows.maps.visit import SHORT_ECHO
from gbmviewer.workflows.output_paths import check_not_an_input
from gbmviewer.workflows.reading import read_image


@dataclass(frozen=True)
class WrittenMaps:
    paths: dict[str, Path]
    """By role."""
    metrics: dict[str, object]
    notes: list[str]


def write_diffusion_maps(
    source: Path, output_directory: Path, paper: bool, progress: Progress
) -> WrittenMaps:
    scan = read_image(source, "dwi", progress)
    with report_read_errors(source):
        maps = series.compute_diffusion_scans(scan, paper, progress)
    return _write_maps(output_directory, maps, [scan], [source])


def write_perfusion_maps(
    source: Path,
    output_directory: Path,
    echo_ms: float | None,
    frame_seconds: float | None,
    short_echo_path: Path | None,
    short_echo_ms: float | None,
    progress: Progress,
) -> WrittenMaps:
    """The timing parameters override the headers, and `short_echo_path` a short echo in `source`."""
    scan, short_echo = _read_echoes(source, progress)
    if short_echo_path:
        short_echo = read_image(short_echo_path, SHORT_ECHO, progress)
    with report_read_errors(source):
        scan = override_timing(scan, echo_ms, frame_seconds)
        short_echo = short_echo and override_timing(short_echo, short_echo_ms)
        maps = series.compute_perfusion_scans(scan, short_echo, progress)
    return _write_maps(output_directory, maps, [scan], [source, short_echo_path])


def write_spectroscopy_maps(
    source: Path, output_directory: Path, echo_ms: float | None, progress: Progress
) -> WrittenMaps:
    """`source` is raw spectra, or a directory of precomputed metabolite maps, which give only the indices."""
    paths = _find_metabolite_files(source) or {"mrsi": source}
    scans = [read_image(path, role, progress) for role, path in paths.items()]
    with report_read_errors(source):
        if "mrsi" in paths:
            maps = series.compute_spectroscopy_scans(override_timing(scans[0], echo_ms), progress)
        else:
            maps = series.compute_index_scans(scans)
    return _write_maps(output_directory, maps, scans, list(paths.values()))


def _find_metabolite_files(source: Path) -> dict[str, Path]:
    """Return the precomputed choline, creatine and NAA maps in the directory `source`, by role."""
    paths: dict[str, Path] = {}
    with report_read_errors(source):
        for path in sorted(source.iterdir()) if source.is_dir() else ():
            role = infer_image_role(get_image_stem(path)) if is_image_file(path) else None
            if role in ("cho", "cr", "naa") and paths.setdefault(role, path) != path:
                raise InputError(f"both {paths[role].name} and {path.name} are named as {role}. Keep one.")
    return paths


def _read_echoes(source: Path, progress: Progress = ignore_progress) -> tuple[Scan, Scan | None]:
    """Read a DSC series. For a multi-echo DICOM series, return the longest and the shortest echo."""
    with report_read_errors(source):
        if source.exists() and not is_image_file(source) and not find_spectroscopy_files(source):
            from gbmviewer.io.dicom.series import find_single_series, read_series
            from gbmviewer.io.dicom.splitting import select_echoes

            files = find_single_series(source, scale_progress(progress, 0, 0.5))
            echoes = [read_series(echo_files, progress) for echo_files in select_echoes(files)]
            if len(echoes) == 1:
                return echoes[0].with_role("dsc"), None
            longest, shortest = max(echoes, key=get_dsc_echo_ms), min(echoes, key=get_dsc_echo_ms)
            return longest.with_role("dsc"), shortest.with_role(SHORT_ECHO)
    return read_image(source, "dsc", progress), None


def _summarise_maps(scans: Sequence[Scan]) -> dict[str, object]:
    """Return the parameters of the maps, and each map's median over its measured voxels."""
    parameters = {scan.role: scan.provenance.parameters for scan in scans if scan.provenance}
    measured = {
        scan.role: scan.stored.data[np.isfinite(scan.stored.data)]
        for scan in scans
        if get_image_role(scan.role).kind != "quality"
    }
    metrics: dict[str, object] = {
        name: None if value == "unknown" else value
        for name, value in parameters[scans[0].role].items()
        if name not in ("kept_share", "b_table")
    }
    metrics["voxels"] = max(values.size for values in measured.values())
    metrics["median"] = {role: float(np.median(v)) if v.size else np.nan for role, v in measured.items()}
    if normal_fractions := {
        role: values["kept_share"] for role, values in parameters.items() if "kept_share" in values
    }:
        metrics["kept_share"] = normal_fractions
    return metrics | ({"synthetic": True} if scans[0].stored.synthetic else {})


def _write_maps(
    output_directory: Path, maps: Sequence[Scan], source_scans: Sequence[Scan], inputs: Sequence[Path | None]
) -> WrittenMaps:
    """Write each of `maps` as ROLE.nii.gz. No file is replaced until all are written."""
    paths = {scan.role: output_directory / f"{scan.role}.nii.gz" for scan in maps}
    for path in paths.values():
        check_not_an_input(path, inputs)
    with report_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=output_directory) as temporary_directory:
            for scan in maps:
                write_nifti(Path(temporary_directory, paths[scan.role].name), scan.volume)
            for path in paths.values():
                Path(temporary_directory, path.name).replace(path)
    notes = dict.fromkeys(note for scan in (*source_scans, *maps) for note in scan.notes)
    return WrittenMaps(paths, _summarise_maps(maps), list(notes))
