"""Importing trees of image files: visit order, corrections, and importing again."""

import zlib

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.io.pseudonym_store import get_pseudonyms_by_hospital_id
from gbmviewer.workflows.importing import series_reading
from gbmviewer.workflows.importing.tree import import_source, list_series
from tests.support.command_runner import CommandRunner


@pytest.fixture
def tree(tmp_path):
    return tmp_path / "tree"


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


def write_images(tree, *names, start=1):
    """Write an image for each of `names`, whose first dimension is its number, counted from `start`."""
    for number, name in enumerate(names, start):
        data = np.random.default_rng(zlib.crc32(name.encode())).integers(
            500, 999, (number + 1, 6, 4), np.int16
        )
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(data, np.eye(4)), tree / f"{name}.nii.gz")


def read_visits(project):
    """Return, by hospital ID, each visit in order as (name, day, the numbers of its images)."""
    hospital_ids = {name: key for key, names in get_pseudonyms_by_hospital_id().items() for name in names}
    return {
        hospital_ids[patient.id]: [
            (
                visit.name,
                visit.day,
                *sorted(nib.load(patient.folder / image.file).shape[0] - 1 for image in visit.images),
            )
            for visit in patient.record.visits
        ]
        for patient in map(Patient.open, list_patient_directories(project))
    }


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ("2 10", "visit2 visit10"),
        ("before after", "visit1 visit2"),
        ("baseline week12 month6", "baseline visit2 visit3"),
        ("week-000-1 week-000-2 week-013", "week0-1 week0-2 week13"),
        ("preop postop recurrence", "pre visit2 visit3"),
    ],
)
def test_visits_are_stored_in_the_order_of_their_labels_under_neutral_names(tree, project, labels, names):
    write_images(tree, *(f"P7/{label}/t2" for label in labels.split()))
    import_source(tree, project)
    assert read_visits(project) == {
        "P7": [(name, None, number) for number, name in enumerate(names.split(), 1)]
    }


def test_a_later_visit_joins_named_ones(tree, project):
    write_images(tree, "P7/baseline/t2", "P7/followup/t2")
    import_source(tree, project)
    write_images(tree, "P7/followup2/t2", start=3)
    assert len(import_source(tree, project).series) == 1
    assert [visit[2] for visit in read_visits(project)["P7"]] == [1, 2, 3]


def test_labels_without_an_order_wait_for_one(tree, project):
    write_images(tree, "P7/red/t2", "P7/blue/t2", "P8/blue/t2")
    assert "--visit-order blue,red" in import_source(tree, project).format_lines()[0]
    assert list(read_visits(project)) == ["P8"]
    import_source(tree, project, visit_order=["Red", "Blue"])
    assert read_visits(project)["P7"] == [("visit1", None, 1), ("visit2", None, 2)]
    assert not import_source(tree, project).series


@pytest.mark.parametrize(
    "table",
    [
        "session_id\tacq_time\nses-a\t1901-03-14T09:00:00\nses-b\t1901-03-04T10:00:00\n",
        "session_id\tacq_time\tdays_from_surgery\nses-a\tn/a\t7\nses-b\tn/a\t-3\n",
    ],
)
def test_a_sessions_table_gives_days_and_order(tree, project, table):
    write_images(tree, *(f"sub-1/ses-{label}/anat/sub-1_ses-{label}_T2w" for label in "ab"))
    (tree / "sub-1/sub-1_sessions.tsv").write_text(table)
    assert not import_source(tree, project).skipped
    assert read_visits(project) == {"sub-1": [("visit1", 0, 2), ("visit2", 10, 1)]}
    assert "1901" not in next(project.glob("*/patient.json")).read_text()


def test_a_sessions_table_dates_the_earlier_visits_when_one_is_added(tree, project):
    write_images(tree, "sub-1/ses-1/sub-1_ses-1_T2w")
    import_source(tree, project)
    write_images(tree, "sub-1/ses-2/sub-1_ses-2_T2w", start=2)
    (tree / "sub-1/sub-1_sessions.tsv").write_text("session_id\tdate\nses-1\t2021-03-04\nses-2\t2021-04-04\n")
    import_source(tree, project)
    assert read_visits(project) == {"sub-1": [("visit1", 0, 1), ("visit2", 31, 2)]}


def test_an_invalid_date_in_a_sessions_table_is_reported(tree, project):
    write_images(tree, "sub-1/ses-1/sub-1_ses-1_T2w")
    (tree / "sub-1/sub-1_sessions.tsv").write_text("session_id\tacq_time\nses-1\t04/03/21\n")
    assert "acq_time must be a date" in import_source(tree, project).format_lines()[0]


def test_a_derivative_never_replaces_or_joins_native_images_from_a_template(tree, project):
    derivative = "derivatives/x/sub-1/anat/sub-1_"
    names = (f"{derivative}desc-n4_T2w", f"{derivative}space-MNI152_T2w", f"{derivative}space-MNI152_FLAIR")
    write_images(tree, "sub-1/anat/sub-1_acq-longerName_T2w", *names)
    assert "template's space" in " ".join(import_source(tree, project).format_lines())
    assert read_visits(project) == {"sub-1": [("visit1", None, 1)]}


def test_an_ambiguous_tree_is_refused_until_it_has_a_layout(tree, project):
    write_images(tree, "Bern/01/t2", "Bern/02/t2", "Chur/01/t2")
    with pytest.raises(InputError, match=r"'01' and '02' in .*Bern are visits .* --layout"):
        import_source(tree, project)
    assert not project.exists()
    assert len(import_source(tree, project, layout="*/{patient}").patients) == 3
    assert not import_source(tree, project).series


def test_same_patient_does_not_join_two_images_of_one_role_and_visit(tree, project):
    write_images(tree, "site1/1/t2", "site2/1/t2")
    with pytest.raises(InputError, match="is not joined"):
        import_source(tree, project, same_patient=["1"])


def test_another_grouping_of_the_same_files_finds_their_patient_and_visit(tree, project):
    write_images(tree, "P7/scans_a/t2", "P8/scans_a/t2")
    before = import_source(tree, project, layout="*/{patient}").patients
    report = import_source(tree, project)
    assert not report.series and len(list_patient_directories(project)) == 2
    write_images(tree, "P7/scans_b/t2", start=3)
    assert import_source(tree, project, visit_order=["scans_a", "scans_b"]).patients[0] in before


def test_patients_that_were_split_before_are_named_and_not_reused(tree, project):
    write_images(tree, "P7/1/t2", "P7/2/t2")
    split = import_source(tree, project, layout="*/{patient}").patients
    report = import_source(tree, project)
    assert len(report.series) == 2 and report.patients[0] not in split
    assert all(name in report.notes[0] for name in split)


def test_the_command_lists_corrects_and_selects_patients(tree, project, capfd):
    write_images(tree, "P7/1/t2", "P07/2/t2", "P8/1/t2", "P9/1/t2")
    rows, _ = list_series(tree)
    assert {(row.patient, row.visit, row.role) for row in rows} >= {("P07", "2", "t2"), ("P9", "1", "t2")}
    options = "--regroup", "P07=P7", "--regroup", "P8/1=P8/2021-03-04", "--patient", "P7", "--patient", "P8"
    cli = CommandRunner(capfd)
    listed = cli.run_json("import", tree, project, "--dry-run", *options)["series"]
    assert [row["patient"] for row in listed] == ["P7", "P7", "P8"] and not project.exists()
    cli("import", tree, project, *options)
    assert read_visits(project) == {
        "P7": [("visit1", None, 1), ("visit2", None, 2)],
        "P8": [("visit1", 0, 3)],
    }
    with pytest.raises(InputError, match=r"no patient 'P10'.*P9"):
        import_source(tree, project, patients=["P10"])


def test_manifest_writes_grow_logarithmically_with_the_visits(tree, project, monkeypatch):
    write_images(tree, *(f"P7/{number}/t2" for number in range(1, 41)))
    commit, commits = Patient.commit, []
    monkeypatch.setattr(Patient, "commit", lambda patient: commits.append(patient) or commit(patient))
    import_source(tree, project)
    assert [visit[2] for visit in read_visits(project)["P7"]] == list(range(1, 41))
    assert len(commits) <= 6


def test_cancelling_keeps_the_visits_that_were_read(tree, project, monkeypatch):
    def read_until_third(path, role):
        if path.parent.name == "3":
            raise Cancelled
        return read_image(path, role)

    write_images(tree, *(f"P7/{number}/t2" for number in range(1, 5)))
    read_image = series_reading.read_image
    monkeypatch.setattr(series_reading, "read_image", read_until_third)
    with pytest.raises(Cancelled):
        import_source(tree, project)
    assert [visit[2] for visit in read_visits(project)["P7"]] == [1, 2]
