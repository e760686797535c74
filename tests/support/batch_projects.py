"""Small patients with pending diffusion maps, and a lock that blocks their workers."""

from contextlib import ExitStack, contextmanager

import numpy as np
from filelock import FileLock

from gbmviewer.core.visit import Diffusion, Scan
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from tests.support import signals
from tests.support.enhancement_projects import GRID


def create_dwi_scan(seed=0):
    bvals, bvecs = np.r_[0, [1000.0] * 8], np.r_[[[0, 0, 0]], signals.create_directions(8)]
    table = Diffusion(tuple(bvals.tolist()), tuple(map(tuple, bvecs.tolist())))
    return Scan(
        "dwi", Volume(signals.simulate_dwi(GRID.shape, bvals, bvecs, seed=seed)[0], GRID), diffusion=table
    )


def store_scans(directory, *scans, visit="baseline"):
    with Patient.open_or_create(directory).commit() as transaction:
        for scan in scans:
            transaction.put_scan(transaction.visit(visit), scan)
    return directory


def build_raw_project(directory, patient_count=4):
    for index in range(patient_count):
        store_scans(directory / f"P{index + 1}", create_dwi_scan(index))
    return directory


@contextmanager
def lock_patients(*directories):
    """Block commits to these patients until the context exits, or the yielded stack is closed."""
    with ExitStack() as stack:
        for directory in directories:
            stack.enter_context(FileLock(directory / ".lock"))
        yield stack
