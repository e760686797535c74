"""The maps of one raw series, as scans with its grid and registration."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gbmviewer.analysis.diffusion.scheme import GradientScheme
from gbmviewer.analysis.spectroscopy.indices import INDEX_PAIRS, MIN_VOXELS, compute_abnormality_indices
from gbmviewer.core.errors import InputError
from gbmviewer.core.notes import select_notes
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.roles import get_image_role
from gbmviewer.core.versions import get_library_versions
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.workflows.maps.fits import get_dsc_timing, get_fids, get_perfusion_fit, get_spectra_fit
from gbmviewer.workflows.maps.timing import get_dsc_echo_ms, get_spectral_echo_ms

Parameters = dict[str, str | float | bool]

_MAX_GAUSSIAN_B = 2000
_MAX_LEAKAGE_FRACTION = 0.002


def compute_diffusion_scans(
    scan: Scan, paper: bool = False, progress: Progress = ignore_progress
) -> list[Scan]:
    """Return the ADC, and FA given six directions. With `paper`, ADC is the two-point mean."""
    scheme = GradientScheme.from_table(scan.diffusion)
    from gbmviewer.analysis.diffusion.maps import compute_diffusion_maps

    maps = compute_diffusion_maps(scan.stored.data, scheme, paper, progress)
    notes = {
        "The series has fewer than six distinct directions, so there is no FA.": not scheme.has_tensor,
        "The gradient directions are uneven, so white-matter ADC depends on head orientation.": (
            (paper or not scheme.has_tensor) and not scheme.is_isotropic
        ),
        "Some directions are not unit vectors; their b was scaled by their squared length.": scheme.rescaled,
        f"With b above {_MAX_GAUSSIAN_B} s/mm², ADC is lower than at the usual b of 1000.": (
            scheme.bvals.max() > _MAX_GAUSSIAN_B
        ),
    }
    method = "tensor" if scheme.has_tensor and not paper else "two-point"
    return _create_derived_scans(
        [scan],
        maps,
        {"method": method} | get_series_settings([scan.with_role("dwi")]),
        select_notes(notes),
    )


def compute_perfusion_scans(
    scan: Scan, short_echo: Scan | None = None, progress: Progress = ignore_progress
) -> list[Scan]:
    """Return the perfusion maps. With `short_echo`, T1 leakage is removed before the fit."""
    fit = get_perfusion_fit(scan, short_echo, progress)
    bolus, sources = fit.bolus, [scan, short_echo] if short_echo else [scan]
    fit_parameters: Parameters = {
        "arrival_seconds": round(fit.arrival_seconds, 2),
        "baseline_frames": float(bolus.baseline.stop - bolus.baseline.start),
        "fitted_share": fit.fitted_fraction,
    }
    notes = {
        "Both echoes were used, which removes T1 leakage.": short_echo,
        f"The fit excludes {fit.missing_frame_count} missing time points.": fit.missing_frame_count,
        "Where perfusion_quality is −1, T1 leakage hides the bolus and no map has a value. "
        "Measuring those voxels takes a second echo.": (
            not short_echo and fit.t1_leakage_fraction > _MAX_LEAKAGE_FRACTION
        ),
    }
    return _create_derived_scans(
        sources, fit.maps, _get_timing(*sources) | fit_parameters, select_notes(notes)
    )


def compute_spectroscopy_scans(scan: Scan, progress: Progress = ignore_progress) -> list[Scan]:
    fit = get_spectra_fit(scan, progress)
    maps, fids = fit.maps, get_fids(scan)
    fitted_fraction = float(np.nanmean(maps["spectral_quality"]))
    notes = {
        "The header has no echo time, so lactate was not measured. Give it (--te-ms).": (
            get_spectral_echo_ms(scan) is None
        ),
        "The bandwidth does not reach 1 ppm, so lactate and lipid were not measured.": (
            not fit.model.band.has_lipid_region
        ),
        "The header has no excited box, so every voxel with a signal was used.": (
            fids.box is None and fids.excited.size > 1
        ),
        "No spectrum passed the quality checks: none looks like brain or tumour.": fitted_fraction == 0,
    }
    parameters = _get_timing(scan) | {"fitted_share": fitted_fraction}
    return _create_derived_scans([scan], maps, parameters, select_notes(notes)) + _compute_indices(
        [scan], maps, parameters
    )


def get_index_roles(heights: Iterable[str]) -> tuple[str, ...]:
    present = set(heights)
    return tuple(role for role, pair in INDEX_PAIRS.items() if set(pair) <= present)


def check_metabolite_maps(scans: Sequence[Scan]) -> None:
    if not get_index_roles(scan.role for scan in scans):
        raise InputError("the indices need two of the maps cho, cr and naa. Add them, or the raw spectra.")
    if any(
        scan.stored.frame_count > 1 or not scan.stored.grid.matches(scans[0].stored.grid) for scan in scans
    ):
        raise InputError("the metabolite maps are not 3D images on one grid. Give the maps of one scan.")


def compute_index_scans(heights: Sequence[Scan]) -> list[Scan]:
    """Return CNI, CrNI and CCrI from precomputed maps with the roles cho, cr and naa."""
    check_metabolite_maps(heights)
    return _compute_indices(heights, {scan.role: scan.stored.data for scan in heights}, {})


def get_series_settings(sources: Sequence[Scan]) -> Parameters:
    """Return the inputs of a raw series' maps other than its voxels."""
    if sources[0].role != "dwi":
        return _get_timing(*sources)
    return {"b_table": sources[0].diffusion.hash if sources[0].diffusion else ""}


def _get_timing(scan: Scan, short_echo: Scan | None = None) -> Parameters:
    if scan.stored.fids:
        echo_ms = get_spectral_echo_ms(scan)
        return {"echo_ms": "unknown" if echo_ms is None else float(echo_ms)}
    timing: Parameters = dict(zip(("echo_ms", "frame_seconds"), get_dsc_timing(scan), strict=True))
    return timing | ({"short_echo_ms": get_dsc_echo_ms(short_echo)} if short_echo else {})


def _compute_indices(
    sources: Sequence[Scan], heights: Mapping[str, np.ndarray], parameters: Parameters
) -> list[Scan]:
    scans = []
    for role, index in compute_abnormality_indices(heights).items():
        if np.isnan(index.normal_fraction):
            index_parameters, note = (
                {},
                f"CNI, CrNI and CCrI need at least {MIN_VOXELS} measured voxels that differ.",
            )
        else:
            index_parameters = {"kept_share": index.normal_fraction}
            note = (
                f"{get_image_role(role).title} takes {index.normal_fraction:.0%} "
                "of the measured voxels as normal."
            )
        scans += _create_derived_scans(sources, {role: index.z}, parameters | index_parameters, [note])
    return scans


def _create_derived_scans(
    sources: Sequence[Scan], maps: Mapping[str, np.ndarray], parameters: Parameters, notes: Sequence[str] = ()
) -> list[Scan]:
    source = sources[0]
    provenance = Provenance(Visit("", tuple(sources)).get_input_hashes(), parameters, get_library_versions())
    synthetic = any(scan.stored.synthetic for scan in sources)
    return [
        replace(
            source,
            role=role,
            stored=Volume(values, source.stored.grid, synthetic=synthetic),
            scale=1.0,
            diffusion=None,
            notes=tuple(notes),
            provenance=provenance,
        )
        for role, values in maps.items()
    ]
