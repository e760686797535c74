"""Registration of files, for the commands. A failure raises, so that nothing is written."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gbmviewer.analysis.registration.fourier import resample_fourier
from gbmviewer.analysis.registration.pipeline import register_images
from gbmviewer.analysis.registration.resampling import resample_image, transform_mask
from gbmviewer.core.alignment import Alignment
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress, scale_progress
from gbmviewer.core.roles import UNNAMED_ROLE
from gbmviewer.core.visit import Diffusion, Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.files import report_read_errors
from gbmviewer.io.images import read_scan, write_scan
from gbmviewer.io.nifti import check_nifti_name
from gbmviewer.io.rois.formats import RoiFormat
from gbmviewer.workflows.exporting import write_on_image
from gbmviewer.workflows.output_paths import check_not_an_input
from gbmviewer.workflows.reading import assign_role_from_name, read_roi_for_images
from gbmviewer.workflows.registration.images import decompose_alignment, get_anatomical_frame
from gbmviewer.workflows.registration.policy import get_phase_axis
from gbmviewer.workflows.registration.visits import compute_subtraction_map

_MAX_OUTPUT_VOXELS = 500_000_000


Metrics = dict[str, object]
"""Results by their `--json` keys."""


def register_file(
    fixed_path: Path,
    moving_path: Path,
    output: Path,
    deformable: bool,
    phase_axis: int | None,
    anywhere: bool,
    progress: Progress,
) -> tuple[Metrics, list[str]]:
    """Write the moving image on the fixed image's grid, in its own unit. Returns metrics and notes.

    `phase_axis` is the moving image's phase-encode voxel axis, by default from its header.
    """
    fixed, moving = _read_inputs(output, fixed_path, moving_path)
    grid, volume = fixed.stored.grid, moving.stored
    if np.prod(grid.shape, dtype=float) * volume.frame_count > _MAX_OUTPUT_VOXELS:
        raise InputError(
            f"{moving_path}: {volume.frame_count} frames on the grid of {fixed_path} would exceed "
            f"{_MAX_OUTPUT_VOXELS:,} voxels. Compute its maps first, and register those."
        )
    step = scale_progress(progress, 0, 0.8)
    alignment = _register(fixed, moving, (fixed_path, moving_path), anywhere, step, deformable, phase_axis)
    resampled = resample_image(volume, alignment, grid, scale_progress(progress, 0.8, 1))
    diffusion = moving.diffusion and _rotate_gradients(moving.diffusion, volume, alignment, resampled)
    # The phase-encode direction names a voxel axis of the old grid.
    tags = {name: value for name, value in moving.tags.items() if name != "InPlanePhaseEncodingDirection"}
    write_scan(output, replace(moving, stored=resampled, diffusion=diffusion, tags=tags))

    motion = decompose_alignment(alignment, volume)
    metrics: Metrics = {
        "quality": alignment.quality,
        "shift_mm": [round(value, 2) for value in motion.shift_mm],
        "degrees": [round(value, 2) for value in motion.degrees],
    }
    if deformable:
        axes = ["ijk"[index] for index in (alignment.warp.axes if alignment.warp else ())]
        metrics |= {"distortion_mm": motion.distortion_mm, "axes": axes}
    notes = _format_notes((fixed_path, fixed.notes), (moving_path, moving.notes))
    return metrics | {"matrix": alignment.rigid}, notes


def map_roi_file(
    mask_path: Path,
    label: int | None,
    source_path: Path,
    target_path: Path,
    output: Path,
    format: RoiFormat,
    header_only: bool,
    anywhere: bool,
    progress: Progress,
) -> tuple[Metrics, list[str]]:
    """Write a mask that was drawn on the source image on the target's grid. Returns metrics and notes."""
    source, target = read_scan(source_path), read_scan(target_path)
    roi, notes = read_roi_for_images(mask_path, label, source.stored.grid, [source_path])
    if roi.mask and not source.stored.grid.contains(roi.mask.get_points_mm()).any():
        raise InputError(
            f"{source_path}: the mask lies wholly outside the image. Give the image that it was drawn on."
        )
    rigid = None
    if not header_only:
        try:
            rigid = np.linalg.inv(
                _register(source, target, (source_path, target_path), anywhere, progress).rigid
            )
        except InputError as error:
            if not (anywhere or source.stored.grid.overlaps(target.stored.grid)):
                raise
            raise InputError(f"{error} To trust the headers instead, add --header-only.") from error
    result = transform_mask(roi.mask, target.stored.grid, rigid)
    if not result.coverage:
        raise InputError(f"{target_path}: the image does not overlap the mask. Check its field of view.")
    output_notes = write_on_image(
        output, [replace(roi, mask=result.mask, number=1)], target.stored, target_path, format
    )
    notes += _format_notes((output, output_notes), (source_path, source.notes), (target_path, target.notes))
    if result.coverage < 1:
        notes.append(
            f"{target_path}: The image covers only {result.coverage:.1%} of the mask; the rest was cropped."
        )
    return {
        "motion_mm": result.motion_mm,
        "coverage": result.coverage,
        "volume_ml": result.mask.volume_ml,
    }, notes


def resample_spectroscopy_file(fixed_path: Path, moving_path: Path, output: Path) -> None:
    """Write an MRSI map on the fixed image's grid, by Fourier interpolation and the header geometry."""
    fixed, moving = _read_inputs(output, fixed_path, moving_path)
    grid, volume = fixed.stored.grid, moving.stored
    with report_read_errors(moving_path):
        if not grid.overlaps(volume.grid):
            raise InputError(f"the image does not overlap {fixed_path}. Check that both are of one visit.")
        if volume.fids:
            raise InputError("the file has raw spectra. Compute their maps first, with maps spectroscopy.")
        resampled = replace(volume, data=resample_fourier(volume, grid), grid=grid)
    write_scan(output, replace(moving, stored=resampled))


def subtract_files(later_path: Path, earlier_path: Path, output: Path, progress: Progress) -> Metrics:
    """Write the later minus the earlier image. The file names determine the role, and so the unit."""
    paths, scans = (later_path, earlier_path), _read_inputs(output, later_path, earlier_path)
    later, earlier = map(assign_role_from_name, paths, scans)
    if later.role != earlier.role and UNNAMED_ROLE not in (later.role, earlier.role):
        raise InputError(
            f"{later_path} is named as {later.title}, and {earlier_path} as {earlier.title}. "
            "Give two images of one kind."
        )
    role, visits = earlier.role if later.role == UNNAMED_ROLE else later.role, []
    for path, scan, name in zip(paths, scans, ("later", "the earlier image"), strict=True):
        with report_read_errors(path):
            if scan.stored.frame_count > 1:
                raise InputError(f"the image has {scan.stored.frame_count} frames. Give a 3D image.")
            visits.append(Visit(name, (scan.with_role(role),)))
    alignment = _register(*scans, paths, anywhere=True, progress=progress)
    difference = compute_subtraction_map(visits[0], visits[1], alignment, role)
    write_scan(output, difference)
    assert difference.provenance
    return {"quality": alignment.quality, "unit": difference.provenance.parameters["unit"]}


def _read_inputs(output: Path, fixed_path: Path, moving_path: Path) -> tuple[Scan, Scan]:
    """Validate the NIfTI path `output` first, so that a bad name fails before any computation."""
    check_nifti_name(output)
    check_not_an_input(output, [fixed_path, moving_path])
    return read_scan(fixed_path), read_scan(moving_path)


def _register(
    fixed: Scan,
    moving: Scan,
    paths: tuple[Path, Path],
    anywhere: bool,
    progress: Progress,
    deformable: bool = False,
    phase_axis: int | None = None,
) -> Alignment:
    """Return a usable registration, or raise `InputError` with the `paths` of `fixed` and `moving`."""
    alignment = register_images(
        get_anatomical_frame(fixed, fixed.stored),
        get_anatomical_frame(moving, moving.stored),
        deformable=deformable,
        phase_axis=get_phase_axis(moving) if phase_axis is None else phase_axis,
        anywhere=anywhere,
        names=(str(paths[0]), str(paths[1])),
        progress=progress,
    )
    if not alignment.is_usable:
        raise InputError(f"{paths[1]}: registration to {paths[0]} failed: {alignment.problem}")
    return alignment


def _format_notes(*notes_by_path: tuple[Path, Sequence[str]]) -> list[str]:
    return [f"{path}: {note}" for path, notes in notes_by_path for note in notes]


def _rotate_gradients(diffusion: Diffusion, before: Volume, alignment: Alignment, after: Volume) -> Diffusion:
    """Return the gradient directions rotated by `alignment`, in the voxel axes of `after`."""

    def get_world_axes(volume: Volume) -> np.ndarray:
        axes = volume.grid.affine[:3, :3] / volume.grid.spacing_mm
        return axes * (-np.sign(np.linalg.det(axes)), 1, 1)  # FSL's first axis always makes a left-handed set

    rotation = np.linalg.solve(
        get_world_axes(after), np.array(alignment.rigid)[:3, :3] @ get_world_axes(before)
    )
    return replace(diffusion, bvecs=tuple(map(tuple, (np.array(diffusion.bvecs) @ rotation.T).tolist())))
