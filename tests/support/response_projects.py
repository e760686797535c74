"""Small synthetic patients under treatment: a cuboid tumour of known ADC and size."""

from itertools import pairwise

import numpy as np
import pandas as pd

from gbmviewer.analysis.response.histogram import CHANGE_TITLES
from gbmviewer.core.alignment import Alignment, to_matrix
from gbmviewer.core.mask import Mask
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.registration.visits import store_visit_transform
from tests.support.enhancement_projects import GRID, add_visit, create_roi

IDENTITY_TRANSFORM = Alignment(to_matrix(np.eye(4)), status="accepted")


def create_box_mask(grid, start, size):
    voxels = np.zeros(grid.shape, bool)
    voxels[tuple(slice(low, low + length) for low, length in zip(start, size, strict=True))] = True
    return Mask.of(grid, voxels)


def create_tumour_mask(depth=4):
    return create_box_mask(GRID, (3, 3, 2), (8, 8, depth))


def create_adc_values(rng, lower=900):
    return np.where(
        rng.random(GRID.shape) < 0.6, rng.normal(lower, 60, GRID.shape), rng.normal(1600, 120, GRID.shape)
    ).astype(np.float32)


def add_treated_patient(directory, seed, outcome_depth, lower=900, early=None, status="reviewed"):
    """The baseline tumour is 4 slices deep. `lower` is the early visit's lower peak."""
    rng = np.random.default_rng(seed)
    add_visit(directory, "baseline", 0, {"adc": create_adc_values(rng)}, [create_roi(create_tumour_mask())])
    add_visit(
        directory,
        "early",
        40,
        {"adc": create_adc_values(rng, lower)},
        [create_roi(create_tumour_mask() if early is None else early)],
    )
    return add_visit(
        directory,
        "outcome",
        70,
        {"adc": create_adc_values(rng)},
        [create_roi(create_tumour_mask(outcome_depth), status)],
    )


def store_identity_transforms(directory):
    """Store identity transforms between the visits, whose noise images cannot be registered."""
    patient = Patient.open(directory)
    visits = [patient.load(record.name) for record in patient.record.visits]
    for visit, other in pairwise(visits):
        transform = Alignment(
            IDENTITY_TRANSFORM.rigid, "adc", visit.scans[0].registered_hash, status="accepted"
        )
        store_visit_transform(directory, other, transform)


def create_feature_table(patients=40, signal=2.0, seed=0):
    """Return a table in which only the lower peak mean (ADC-L) separates the classes."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(patients, 15)), columns=list(CHANGE_TITLES))
    table.insert(0, "patient", [f"P{number}" for number in range(patients)])
    table.insert(1, "response", (rng.permutation(patients) < round(patients * 39 / 85)).astype(int))
    table["lpm"] += signal * table["response"]
    return table
