"""Error of rigid and B-spline registration on real scans, compared with itk-elastix's defaults.

python -m tests.benchmarks.registration_accuracy
"""

import numpy as np
from nibabel.affines import apply_affine

from gbmviewer.analysis.registration.bspline import compute_min_jacobian
from gbmviewer.analysis.registration.pipeline import register_images
from gbmviewer.analysis.registration.preprocessing import downsample_volume
from gbmviewer.workflows.registration.images import decompose_alignment
from tests.benchmarks import registration_elastix as elastix
from tests.benchmarks.tables import print_table
from tests.support import registration_cases as cases
from tests.support.real_data import DATA

UCSF = "tumours/UCSF-PDGM-0004/"
OTHER = "cohort-2mm/BraTS2021_01479/"


def measure_rigid_error(name, fixed, moving, grid):
    rng, points_mm, errors = np.random.default_rng(0), cases.sample_tissue_points(fixed), []
    for _ in range(3):
        motion = cases.draw_head_motion(rng, points_mm.mean(axis=0))
        moved = cases.simulate_scan(moving, grid, motion)
        peer_result = elastix.register(fixed, moved, "rigid")
        peer_error_mm = np.linalg.norm(
            peer_result(points_mm) - apply_affine(motion, points_mm), axis=1
        ).mean()
        errors.append(
            (cases.compute_error_mm(register_images(fixed, moved), motion, points_mm), peer_error_mm)
        )
    return [name, *np.mean(errors, axis=0)]


def measure_bspline_error(name, fixed, moving, kind, with_peer):
    warped, true_mm = cases.distort_volume(moving, kind)
    voxels = tuple(np.argwhere(cases.get_tissue_mask(warped))[::53].T)
    points_mm, recorded_mm = true_mm[voxels], apply_affine(warped.grid.affine, np.transpose(voxels))
    before = np.linalg.norm(points_mm - recorded_mm, axis=1)

    def format_error_reduction(estimated_mm):
        after = np.linalg.norm(estimated_mm - recorded_mm, axis=1)
        fractions = (
            1 - np.sqrt((after[selection] ** 2).mean() / (before[selection] ** 2).mean())
            for selection in (before > 2.5, ...)
        )
        return " / ".join(f"{fraction:.0%}" for fraction in fractions)

    alignment = register_images(fixed, warped, deformable=True, phase_axis=1)
    own_result = format_error_reduction(cases.map_to_moving_image(points_mm, alignment, warped.grid))
    peer_result = (
        format_error_reduction(elastix.register(fixed, warped, "bspline")(points_mm)) if with_peer else ""
    )
    return [
        name,
        kind,
        own_result,
        peer_result,
        compute_min_jacobian(alignment.warp, warped.grid) if alignment.warp else "",
    ]


def measure_false_distortion(path, fixed_role, moving_role):
    """Return the largest displacement applied along each in-plane axis to a pair without added distortion."""
    fixed, moving = (cases.read_real_volume(path / f"{role}.nii.gz") for role in (fixed_role, moving_role))
    alignments = [register_images(fixed, moving, deformable=True, phase_axis=axis) for axis in (0, 1)]
    displacements_mm = [decompose_alignment(alignment, moving).distortion_mm for alignment in alignments]
    return [path.name, f"{fixed_role}, {moving_role}", *displacements_mm]


def main():
    t1ce, adc = cases.read_real_volume(UCSF + "t1ce.nii.gz"), cases.read_real_volume(UCSF + "adc.nii.gz")
    t1, t2 = cases.read_real_volume(OTHER + "t1.nii.gz"), cases.read_real_volume(OTHER + "t2.nii.gz")
    rows = [
        measure_rigid_error("T1CE, ADC at 1 mm", t1ce, adc, adc.grid),
        measure_rigid_error("T1CE, ADC at 2×2×5 mm", t1ce, adc, cases.create_thick_grid(adc)),
        measure_rigid_error("T1, T2 at 2 mm", t1, t2, t2.grid),
    ]
    print_table(["Rigid", "Error, mm", "elastix, mm"], rows)
    pairs = {
        "ADC, ADC": (adc, downsample_volume(adc, 2)),
        "T1, T2": (t1, t2),
        "T1CE, ADC": (t1ce, downsample_volume(adc, 2)),
    }
    rows = [
        measure_bspline_error(name, *pair, kind, with_peer=kind == "waves")
        for name, pair in pairs.items()
        for kind in cases.DISTORTIONS
    ]
    print("Fraction of RMS displacement removed: where it was over 2.5 mm / in the whole brain.\n")
    print_table(["B-spline", "Distortion", "Removed", "elastix", "Minimum Jacobian"], rows)
    rows = [measure_false_distortion(DATA / UCSF, "t1ce", role) for role in ("adc", "flair")]
    for directory, fixed_role, moving_roles in (
        ("cohort-2mm", "t1", ("t2", "flair")),
        ("tumours", "t1ce", ("t1",)),
        ("six-visits", "t1ce", ("t1", "flair")),
    ):
        paths = sorted(path for path in (DATA / directory).iterdir() if path.is_dir())
        rows += [measure_false_distortion(path, fixed_role, role) for path in paths for role in moving_roles]
    print_table(["Undistorted", "Fixed, moving", "Warp along i, mm", "Warp along j, mm"], rows)


if __name__ == "__main__":
    main()
