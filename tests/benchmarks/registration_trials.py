"""Whether a wrong registration is ever trusted, on real scans.

Run as `python -m tests.benchmarks.registration_trials`.
"""

import numpy as np

from gbmviewer.analysis.registration.pipeline import register_images
from gbmviewer.core.volume import Volume
from tests.benchmarks.tables import print_table
from tests.support import registration_cases as cases
from tests.support.real_data import DATA

MAX_ERROR_MM = 2.0


def run_known_motions(name, pairs, degrees, shift_mm):
    rng, trusted, flagged = np.random.default_rng(1), [], []
    for fixed, moving, grid in pairs:
        points_mm = cases.sample_tissue_points(fixed)
        motion = cases.draw_head_motion(rng, points_mm.mean(axis=0), degrees, shift_mm)
        moved = cases.simulate_scan(moving, grid, motion)
        alignment = register_images(fixed, moved)
        is_inside = grid.contains(cases.apply_affine(motion, points_mm))
        (trusted if alignment.is_usable else flagged).append(
            cases.compute_error_mm(alignment, motion, points_mm[is_inside])
        )
    return [name, len(pairs), len(flagged), sum(error > MAX_ERROR_MM for error in trusted), max(trusted)]


def run_mismatched_pairs(name, pairs):
    trusted = sum(register_images(*pair).is_usable for pair in pairs)
    return [name, len(pairs), len(pairs) - trusted, trusted, ""]


def main():
    t1ce, adc = (cases.read_real_volume(f"tumours/UCSF-PDGM-0004/{role}.nii.gz") for role in ("t1ce", "adc"))
    thick = cases.create_thick_grid(adc)
    slab = thick.crop((*thick.box[:2], slice(12, 18)))
    directories = sorted((DATA / "cohort-2mm").iterdir())
    cohort = [
        [cases.read_real_volume(directory / f"{role}.nii.gz") for role in ("t1", "t2", "flair")]
        for directory in directories
    ]
    pairs = [(t1, other, other.grid) for t1, *others in cohort for other in others]
    adcs = [(t1ce, adc, grid) for grid in (adc.grid, thick)]
    rows = [
        run_known_motions("Up to 10° and 10 mm: T2, FLAIR and ADC of 16 patients", pairs + adcs * 9, 10, 10),
        run_known_motions("The same, with only 6 slices of ADC", [(t1ce, adc, slab)] * 8, 10, 10),
        run_known_motions("Up to 40° and 25 mm", pairs[::3], 40, 25),
        run_mismatched_pairs(
            "Another patient's T1", [(cohort[n][0], cohort[n - 1][0]) for n in range(len(cohort))]
        ),
        run_mismatched_pairs("A mirrored T2", [(t1, Volume(t2.data[::-1], t2.grid)) for t1, t2, _ in cohort]),
    ]
    print_table(["Case", "Trials", "Flagged as failed", "Wrong but trusted", "Worst trusted error, mm"], rows)


if __name__ == "__main__":
    main()
