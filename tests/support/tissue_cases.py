"""A real T1 with published tissue fractions, for the tissue test and benchmark."""

from gbmviewer.core.visit import Scan, Visit
from gbmviewer.workflows.tissue import find_tissue
from tests.support.registration_cases import compute_dice, read_real_volume


def compute_dice_against_fast():
    """Return the Dice of CSF, grey matter and white matter against FSL FAST's fractions."""
    stem = "physiology/mrsi3d_oryx/T1_Bet"
    fractions = find_tissue(Visit("", (Scan("t1", read_real_volume(f"{stem}.nii.gz")),))).fractions
    return [
        compute_dice(fraction.data > 0.5, read_real_volume(f"{stem}_pve_{index}.nii.gz").data > 0.5)
        for index, fraction in enumerate((fractions.fluid, fractions.grey, fractions.white))
    ]
