"""Default training under nested, patient-wise validation, on real gliomas and on the demo.

python -m tests.benchmarks.enhancement_accuracy [DEMO_PROJECT]
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from gbmviewer.demo.patients import DEFAULT_PATIENTS, RAW_PATIENTS, build_demo
from gbmviewer.io.reports import format_with_interval
from gbmviewer.workflows.enhancement.model import KINDS
from gbmviewer.workflows.enhancement.training import TrainingParameters, train_enhancement
from gbmviewer.workflows.importing.tree import import_source
from tests.benchmarks.tables import print_table
from tests.support.real_data import DATA

FILES = {"t1": "t1", "t2": "t2", "flair": "flair", "region": "abnormal", "target": "enhancing"}


def import_real_project(directory):
    cases = sorted(path for path in (DATA / "cohort-2mm").iterdir() if path.is_dir())
    rows = [
        (case.name, "baseline", role, case / f"{name}.nii.gz")
        for case in cases
        for role, name in FILES.items()
    ]
    pd.DataFrame(rows, columns=["patient", "visit", "role", "path"]).to_csv(
        directory / "files.csv", index=False
    )
    import_source(directory / "files.csv", directory / "real")
    return directory / "real"


def evaluate_project(title, project, directory, **options):
    training = train_enhancement(
        project, directory / "model", TrainingParameters(validate=["nested"], **options)
    )
    aucs = {name: metrics["az"] for name, metrics in training.validations["nested"].get_estimates().items()}
    return title, *(format_with_interval(aucs[n].mean, aucs[n].interval) if n in aucs else "" for n in KINDS)


def main(directory):
    demo = Path(sys.argv[1]) if sys.argv[1:] else directory / "demo"
    build_demo(demo, DEFAULT_PATIENTS, raw_patients=RAW_PATIENTS)
    rows = (
        [evaluate_project("16 real gliomas", import_real_project(directory), directory, header_only=True)]
        if DATA.is_dir()
        else []
    )
    print_table(
        ("Mean AUC (95% interval)", *KINDS), [*rows, evaluate_project("The demo, synthetic", demo, directory)]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
