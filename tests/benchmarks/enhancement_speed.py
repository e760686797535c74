"""The k-NN beside scikit-learn and plain NumPy on one thread, and training and prediction as commands.

python -m tests.benchmarks.enhancement_speed
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from threadpoolctl import threadpool_limits

from gbmviewer.analysis.enhancement.cost import Scorer
from gbmviewer.analysis.enhancement.knn import Knn
from gbmviewer.analysis.enhancement.voxels import Moments
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.enhancement.cohort import Cohort, write_voxels
from tests.benchmarks.timing import Timing, print_timings, time_command, time_function
from tests.support.enhancement_projects import create_roi
from tests.support.geometry_strategies import create_ball, create_grid
from tests.support.voxel_cohorts import compute_paper_cost, create_synthetic_cohort

FEATURES = [f"f{number}" for number in range(38)]
PAPER_SIZE = "15 synthetic patients, 62,303 voxels, 38 features"


def find_neighbours_numpy(points, values):
    return np.argsort((points**2).sum(axis=1) - 2 * values @ points.T, axis=1)


def find_neighbours_sklearn(points, values):
    neighbours = NearestNeighbors(n_neighbors=len(points) - 1, algorithm="brute").fit(points)
    return neighbours.kneighbors(values, return_distance=False)


def compute_peer_cost(patients, means, weights, nearest):
    """Compute the cost with one neighbour search per patient, reused for every k."""
    metrics = []
    for index, patient in enumerate(patients):
        points = np.delete(means, index, axis=0).reshape(-1, len(weights)) * weights
        votes = np.cumsum(nearest(points, patient.values * weights) % 2, axis=1)
        metrics.append([])
        for k in range(1, len(points), 2):
            counts = np.bincount(votes[:, k - 1] + (k + 1) * patient.positive, minlength=2 * k + 2)
            negative, positive = (row / row.sum() for row in counts.reshape(2, -1))
            auc = positive @ (np.cumsum(negative) - negative / 2)
            metrics[-1].append((positive[k // 2 + 1 :].sum(), negative[: k // 2 + 1].sum(), auc))
    return min(
        compute_paper_cost(*values_for_k, np.count_nonzero(weights))
        for values_for_k in np.transpose(metrics, (1, 2, 0))
    )


def time_cost():
    patients, weights = create_synthetic_cohort(), np.random.default_rng(0).integers(1, 16, 38).astype(float)
    moments = Moments.from_patients(patients)
    compute_cost = partial(Scorer(patients, moments, np.float32).score_leave_one_out, weights)
    cost, seconds = compute_cost().cost, time_function(compute_cost, 200)
    for peer, nearest in (
        ("scikit-learn", find_neighbours_sklearn),
        ("NumPy with argsort", find_neighbours_numpy),
    ):
        peer_function = partial(compute_peer_cost, patients, moments.means, weights, nearest)
        note = f"the costs differ by {abs(peer_function() - cost):.0e}"
        yield Timing(
            "The paper's cost", "API", PAPER_SIZE, seconds, peer, time_function(peer_function, 8), note
        )
    for count, voxels in ((15, 623_030), (100, 415_353)):
        patients = create_synthetic_cohort(count, voxels)
        scorer = Scorer(patients, Moments.from_patients(patients), np.float32)
        seconds = time_function(partial(scorer.score_leave_one_out, weights), 5)
        yield Timing("The paper's cost", "API", f"{count} patients, {voxels:,} voxels", seconds)


def time_scores():
    values = np.random.default_rng(0).standard_normal((10**6, 38), np.float32)
    knn = Knn.from_moments(
        Moments.from_patients(create_synthetic_cohort()), np.ones(38), np.ones(38), 9, graded=True
    )
    peer = KNeighborsClassifier(9, algorithm="brute").fit(knn.points.astype("f4"), knn.positive)
    mismatch_count = np.count_nonzero((knn.predict_scores(values) > 0.5) != peer.predict(values))
    seconds, peer_seconds = (
        time_function(lambda: knn.predict_scores(values), 5),
        time_function(lambda: peer.predict_proba(values), 2),
    )
    note = f"predictions that differ: {mismatch_count}"
    return Timing(
        "k-NN scores", "API", "a million voxels, 38 features", seconds, "scikit-learn", peer_seconds, note
    )


def time_training(directory):
    def train(table, *options):
        return time_command("enhancement", "train", table, "-o", directory / "model", *options, repeats=1)

    typical, large = directory / "15.csv", directory / "150.csv"
    for path, patients in (
        (typical, create_synthetic_cohort()),
        (large, create_synthetic_cohort(150, 150_000, fraction=0.1)),
    ):
        rounded = [replace(patient, values=patient.values.round(3)) for patient in patients]
        write_voxels(path, Cohort(FEATURES, rounded, synthetic=True))
    task = "`enhancement train`"
    yield Timing(task, "command", PAPER_SIZE, train(typical), "`--workers 1`", train(typical, "--workers", 1))
    yield Timing(task, "command", "150 patients, 150,000 voxels", train(large))
    seconds = train(typical, "--paper", "--bits", 4, "--holdout", 0)
    yield Timing(
        "`enhancement train --paper --bits 4`", "command", PAPER_SIZE, seconds, note="1,000 generations"
    )


def time_prediction(directory):
    """Uses the last model of `time_training`. A brain mask is stored, so no tissue is segmented."""
    for shape, voxel_mm in (((64, 64, 30), (3, 3, 5)), ((128, 128, 75), (1.5, 1.5, 2))):
        grid, random = create_grid(shape, voxel_mm, (-95, -95, -74)), np.random.default_rng(0)
        maps = [Scan(f"map:{name}", Volume(random.standard_normal(shape, "f4"), grid)) for name in FEATURES]
        rois = (
            create_roi(create_ball(grid, (20, 0, 0), 15)),
            create_roi(create_ball(grid, (0, 0, 0), 70), role="brain"),
        )
        with Patient.open_or_create(directory / str(shape[0])).commit() as transaction:
            transaction.record.synthetic = True
            transaction.put_changes(Visit("baseline"), Visit("baseline", tuple(maps), rois))
        arguments = (
            "enhancement",
            "predict",
            directory / "model",
            directory / str(shape[0]),
            "-o",
            directory / "map.nii.gz",
        )
        size = f"38 synthetic maps of {'×'.join(map(str, shape))}"
        yield Timing("`enhancement predict`", "command", size, time_command(*arguments))


def measure_timings():
    with threadpool_limits(1):
        yield from time_cost()
        yield time_scores()
    with tempfile.TemporaryDirectory() as directory:
        yield from time_training(Path(directory))
        yield from time_prediction(Path(directory))


if __name__ == "__main__":
    print_timings(measure_timings())
