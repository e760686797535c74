"""Cross-validating a cohort, training the final model, and writing it with its report."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from gbmviewer.analysis.response.classifiers import fit_forest
from gbmviewer.analysis.response.histogram import CHANGE_TITLES, get_change_unit
from gbmviewer.analysis.response.logistic import Logistic
from gbmviewer.analysis.trees import TreeEnsemble
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.versions import get_library_versions
from gbmviewer.core.workers import start_workers
from gbmviewer.io.files import report_read_errors, write_atomically
from gbmviewer.io.model_file import MODEL_NAME
from gbmviewer.io.report_directory import REPORT_NAME, check_report_directory
from gbmviewer.workflows.response.cohort import load_response_cohort
from gbmviewer.workflows.response.cohort_report import write_cohort_report
from gbmviewer.workflows.response.experiments import Experiments, ResponseParameters, run_experiments
from gbmviewer.workflows.response.model import ResponseCard, ResponseModel


@dataclass(frozen=True)
class ResponseTraining:
    model: ResponseModel
    path: Path
    report: Path
    experiments: Experiments


def train_response(
    source: str | Path,
    output: str | Path,
    parameters: ResponseParameters | None = None,
    progress: Progress = ignore_progress,
    workers: int | None = 0,
) -> ResponseTraining:
    """Cross-validate the response classifiers, train the final model, and write it with its report.

    Parameters
    ----------
    source : str or Path
        A project or a feature table.
    output : str or Path
        The output directory.
    parameters : ResponseParameters, optional
    progress : callable
    workers : int or None
        Processes: 0 for this process, None for one per core. The result is the same.

    Returns
    -------
    ResponseTraining
        The `model`, its `path`, the `report` path, and the cross-validation in `experiments`.
    """
    source, output, parameters = Path(source), Path(output), parameters or ResponseParameters()
    check_report_directory(output, "response.html")
    load_fraction = 0.4 if source.is_dir() else 0
    with start_workers(workers) as pool:
        paper, labels = parameters.paper, parameters.labels
        cohort = load_response_cohort(source, paper, labels, scale_progress(progress, 0, load_fraction), pool)
        with report_read_errors(source):
            experiments = run_experiments(
                cohort, parameters, scale_progress(progress, load_fraction, 0.95), pool
            )
    progress(0.95, "Writing the report")
    cohort = experiments.cohort
    values, response = cohort.values, cohort.response
    logistic = Logistic.fit(values, response)
    forest = fit_forest(values, response, parameters.paper, parameters.seed)
    card = ResponseCard(
        kind=parameters.model,
        paper=cohort.paper,
        labels=cohort.labels,
        features=cohort.features,
        units=[
            get_change_unit(name, cohort.paper) if name in CHANGE_TITLES else "" for name in cohort.features
        ],
        ranges=list(zip(values.min(axis=0).tolist(), values.max(axis=0).tolist(), strict=True)),
        validation=experiments.held_out[parameters.model].compute_metrics(),
        synthetic=cohort.synthetic,
        trained_on={sample.id: sample.fingerprint for sample in cohort.samples},
        seed=parameters.seed,
        versions=get_library_versions() | {"scikit-learn": version("scikit-learn")},
    )
    model = ResponseModel(card, logistic if card.kind == "logistic" else TreeEnsemble.from_forest(forest))
    with write_atomically(output / MODEL_NAME) as temporary_path:
        model.save(temporary_path)
        write_cohort_report(
            output / REPORT_NAME, experiments, card, logistic.weights, forest.feature_importances_
        )
    return ResponseTraining(model, output / MODEL_NAME, output / REPORT_NAME, experiments)
