"""The mixture beside scikit-learn, a brush stroke, and the response commands.

python -m tests.benchmarks.response_speed
"""

import shutil
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from gbmviewer.analysis.response.histogram import compute_feature_changes
from gbmviewer.analysis.response.mixture import fit_mixture
from gbmviewer.core.visit import Visit
from gbmviewer.demo.patients import build_demo
from gbmviewer.workflows.reading import read_image, read_mask
from gbmviewer.workflows.response.adc import compute_functional_diffusion_map, tumour_adc
from gbmviewer.workflows.response.longitudinal import Course, Timepoint, imaging_response
from tests.benchmarks.timing import Timing, print_timings, time_command, time_function
from tests.support.enhancement_projects import create_roi
from tests.support.real_data import DATA
from tests.support.response_projects import IDENTITY_TRANSFORM, create_feature_table

CASE = DATA / "tumours" / "UCSF-PDGM-0004"
LIKELIHOOD_TOLERANCE = 1e-6


def time_mixture(name, values):
    """scikit-learn's EM is stopped at the first iteration that comes close to our mean log-likelihood."""
    column, mixture = values[:, None], fit_mixture(values)
    density = mixture.lower.compute_density(values) + mixture.higher.compute_density(values)
    log_likelihood = np.log(density).mean()
    with warnings.catch_warnings(action="ignore"):
        peer = GaussianMixture(2, tol=1e-8, max_iter=5000, random_state=0).fit(column)
        reached = (
            np.array(peer.lower_bounds_) >= min(log_likelihood, peer.lower_bound_) - LIKELIHOOD_TOLERANCE
        )
        stopped = GaussianMixture(2, tol=0, max_iter=int(reached.argmax()) + 1, random_state=0)
        peer_seconds = time_function(lambda: stopped.fit(column), 2)
    seconds = time_function(lambda: fit_mixture(values), 5)
    return Timing("ADC mixture", "API", f"{len(values):,} {name}", seconds, "scikit-learn", peer_seconds)


def time_real_scan():
    adc, labels = 1e6 * nib.load(CASE / "adc.nii.gz").get_fdata(), nib.load(CASE / "seg.nii.gz").get_fdata()
    enhancing, random = adc[labels == 4], np.random.default_rng(0)
    yield time_mixture("voxels of a real tumour", random.choice(enhancing, 300, replace=False))
    yield time_mixture("voxels of a real tumour", enhancing)
    yield time_mixture(
        "resampled with noise", random.choice(enhancing, 150_000) + random.normal(0, 5, 150_000)
    )

    rois = (create_roi(read_mask(CASE / "seg.nii.gz", 4)),)
    visit = Visit("a", (read_image(CASE / "adc.nii.gz", "adc"),), rois)
    other = tumour_adc(visit)
    course = Course((Timepoint(replace(visit, name="b")), Timepoint(visit, None, IDENTITY_TRANSFORM)))

    def update_after_stroke():
        current = tumour_adc(visit)
        compute_feature_changes(other.histogram, current.histogram)
        compute_functional_diffusion_map(current, other, IDENTITY_TRANSFORM, other_is_earlier=True)
        imaging_response(course.with_visit(visit))

    task = "After a stroke: ADC features, diffusion map and all criteria"
    yield Timing(task, "API", "a real tumour at 1 mm", time_function(update_after_stroke, 5))


def time_commands(directory):
    patients = build_demo(directory / "demo", 2)
    for number in range(85):
        shutil.copytree(patients[number % 2], directory / "project" / f"P{number}")

    def time_response_command(size, verb, *arguments):
        return Timing(
            f"`response {verb}`",
            "command",
            size,
            time_command("response", verb, *arguments, directory=directory),
        )

    yield time_response_command(
        "85 registered synthetic patients", "features", "project", "-o", "features.csv"
    )
    for count in (850, 85):
        create_feature_table(count, 1.2).assign(synthetic=1).to_csv(directory / "table.csv", index=False)
        yield time_response_command(
            f"a table of {count} synthetic patients", "train", "table.csv", "-o", "model"
        )
    yield time_response_command("one synthetic patient", "predict", "model", patients[0])
    yield time_response_command("one synthetic patient, 3 visits", "report", patients[0], "-o", "page.html")


def measure_timings():
    if CASE.is_dir():
        with threadpool_limits(1):
            yield from time_real_scan()
    with tempfile.TemporaryDirectory() as directory:
        yield from time_commands(Path(directory))


if __name__ == "__main__":
    print_timings(measure_timings())
