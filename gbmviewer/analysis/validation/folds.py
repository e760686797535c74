"""Splits of patients. Each is a pair of index arrays, (training, test), as scikit-learn's `cv` takes them."""

from collections.abc import Sequence

import numpy as np

from gbmviewer.core.errors import InputError

Fold = tuple[np.ndarray, np.ndarray]


def create_patient_folds(
    strata: Sequence[object] | np.ndarray, fold_count: int, seed: int, repeats: int = 1
) -> list[Fold]:
    """Return `fold_count` stratified folds for each of `repeats`. `strata` has one entry per patient."""
    if not 2 <= fold_count <= len(strata):
        raise InputError(
            f"{len(strata)} patients cannot be split into {fold_count} folds. "
            "Add patients, or use fewer folds."
        )
    rng, stratum = np.random.default_rng(seed), np.unique(np.asarray(strata), return_inverse=True)[1]
    folds = []
    for _ in range(repeats):
        rank = np.argsort(np.lexsort((rng.random(len(stratum)), stratum)))
        folds += _leave_one_group_out(rank % fold_count)
    return folds


def create_site_folds(sites: Sequence[str]) -> dict[str, Fold]:
    """Return a leave-one-site-out fold for each site, by name."""
    if missing_count := sum(not site for site in sites):
        raise InputError(f"{missing_count} patients have no site, so none can be left out. Give each a site.")
    if len(set(sites)) < 2:
        raise InputError("Leaving one site out needs patients from two sites or more.")
    return dict(zip(sorted(set(sites)), _leave_one_group_out(np.asarray(sites)), strict=True))


def _leave_one_group_out(groups: np.ndarray) -> list[Fold]:
    return [(np.flatnonzero(groups != name), np.flatnonzero(groups == name)) for name in np.unique(groups)]
