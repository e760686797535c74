"""Tissue maps against references on real scans. Run as `python -m tests.benchmarks.tissue_accuracy`."""

import numpy as np

from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Scan, Visit, create_roi
from gbmviewer.workflows.tissue import find_tissue
from tests.benchmarks.tables import print_table
from tests.support.real_data import DATA
from tests.support.registration_cases import read_real_volume
from tests.support.tissue_cases import compute_dice_against_fast


def measure_white_matter(directory, role):
    """Return normal white matter's volume in ml, and the fraction of it that raters labelled abnormal."""
    labels = read_real_volume(directory / "seg.nii.gz")
    enhancing = create_roi(Mask.of(labels.grid, labels.data == 4), (), role="enhancing")
    white = find_tissue(
        Visit("", (Scan(role, read_real_volume(directory / f"{role}.nii.gz")),), (enhancing,))
    ).white_matter
    return white.volume_ml, (labels.data[white.full()] > 0).mean()


def main():
    print_table(["Dice, fluid", "Grey matter", "White matter"], [compute_dice_against_fast()])
    directories = [directory for directory in sorted((DATA / "tumours").iterdir()) if directory.is_dir()]
    rows = []
    for role in ("t1", "t1ce"):
        volumes_ml, abnormal = np.transpose(
            [measure_white_matter(directory, role) for directory in directories]
        )
        rows.append(
            [
                role,
                len(directories),
                f"{volumes_ml.min():.0f}-{volumes_ml.max():.0f}",
                f"{abnormal.max():.1%}",
            ]
        )
    print_table(["From", "Gliomas", "Normal white matter, ml", "Labelled abnormal, at most"], rows)


if __name__ == "__main__":
    main()
