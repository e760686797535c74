import gzip
import multiprocessing
import re
import shlex
import shutil

import numpy as np
import pydicom
import pytest

from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.io.dicom import parallel
from gbmviewer.io.images import read_scan
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.io.pseudonym_store import get_pseudonyms_by_hospital_id, get_source_files
from gbmviewer.workflows.importing import series_reading
from gbmviewer.workflows.importing.discovery import discover_series
from gbmviewer.workflows.importing.thumbnail import render_thumbnail
from gbmviewer.workflows.importing.tree import import_discovered, import_source
from tests.support.dicom_builders import write_enhanced, write_series
from tests.support.dicom_cases import FORMATS, assert_as_expected, case_names
from tests.support.real_data import DATA, needs_data


@pytest.fixture
def tree(tmp_path):
    return tmp_path / "Größe 脑 tree"


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


def open_only_patient(project):
    (directory,) = list_patient_directories(project)
    return Patient.open(directory)


def get_values_by_role(project, visit="visit1"):
    """Return the value that each role's series was written with."""
    return {
        scan.role: scan.stored.get_value_at((0, 0, 0))
        for scan in open_only_patient(project).load(visit).scans
    }


def format_reasons(report):
    return "\n".join(f"{item.source}: {item.reason}" for item in report.skipped)


@needs_data
@pytest.mark.parametrize("case", case_names())
def test_real_cases_import_to_their_values_and_geometry(case, project):
    discovery = discover_series(FORMATS / case / "input")
    (series,) = discovery.series
    thumbnail = render_thumbnail(series)
    assert (thumbnail.dtype, max(thumbnail.shape), thumbnail.max()) == (np.uint8, 128, 255)
    (imported,) = import_discovered(discovery, project, {series.protocol: series.role or "map:Other"}).series
    assert_as_expected(open_only_patient(project).load(imported.visit).scans[0], case)
    # These two were cut down to four slices by those who published them.
    is_cropped = case in ("siemens-classic-sag", "dwi-siemens-classic-implicit")
    assert ("export the series again" in "".join(imported.notes)) == is_cropped
    assert ("dwi" in (series.role, *series.candidates)) == case.startswith("dwi")


def test_unusable_files_are_listed_with_their_reasons_and_stop_nothing(tree, project):
    write_series(tree / "good", "t1 post")
    shutil.copytree(tree / "good", tree / "twice")
    write_enhanced(tree / "enhanced")
    write_enhanced(tree / "enhanced gap", (0, 3, 9))
    write_series(tree / "gap", depths=(0, 3, 9))
    write_series(tree / "ct", Modality="CT")
    write_series(tree / "scout", "localizer")
    write_series(tree / "no tissue", "ADC", value=0, depths=[0])
    truncated_path = write_series(tree / "cut")[-1]
    truncated_path.write_bytes(truncated_path.read_bytes()[:-9])
    (tree / "report").write_bytes(b"%PDF-1.4")
    (tree / "empty").touch()
    before = {path: path.stat().st_mtime_ns for path in tree.rglob("*")}
    report = import_source(tree, project)
    assert sorted(item.role for item in report.series) == ["flair", "t1ce"]
    for expected in (
        r"good \(t1 post\): 5 duplicate files",
        r"enhanced gap .*: a slice is missing",
        r"gap \(t2_tse\): a slice is missing",
        r"ct .*: not MR but CT",
        r"scout .*: a localiser",
        r"no tissue.*: the image has no positive values",
        r"cut .*IM004 is truncated",
        "report: a PDF",
        "empty: not DICOM",
    ):
        assert re.search(expected, format_reasons(report))
    assert before == {path: path.stat().st_mtime_ns for path in tree.rglob("*")}


def test_a_last_slice_truncated_before_its_series_uid_is_noted(tree, project):
    last = write_series(tree)[-1]
    last.write_bytes(last.read_bytes()[:200])
    assert "first or last slice" in import_source(tree, project).series[0].notes[0]


def test_the_echoes_of_one_series_are_split(tree, project):
    for echo, time in ((1, 12), (2, 100)):
        tags = {"SeriesInstanceUID": "1.2.3", "EchoNumbers": echo, "EchoTime": time, "RepetitionTime": 3000}
        write_series(tree / str(echo), "pd+t2_tse", value=time, **tags)
    import_source(tree, project)
    assert get_values_by_role(project) == {"t2": 100}


def test_an_ambiguity_names_the_option_and_the_answer_adds_only_that_series(tree, project, monkeypatch):
    write_series(tree / "a", "t2_tse")
    write_series(tree / "b", "Doctor's T1", value=500, SeriesNumber=2)
    write_series(tree / "c", "Doctor's T1", value=600, SeriesNumber=3)
    first, second = (
        shlex.split(item.reason.split("Answer with")[1]) for item in import_source(tree, project).skipped
    )
    assert get_values_by_role(project) == {"t2": 800}
    converted, discovery = [], discover_series(tree)
    read = series_reading.read_series
    monkeypatch.setattr(
        series_reading, "read_series", lambda files, *rest: converted.append(files) or read(files, *rest)
    )
    import_discovered(discovery, project, dict(answer.rsplit("=", 1) for answer in (first[-1], second[1])))
    assert get_values_by_role(project) == {"t2": 800, "t1": 500, "t1ce": 600}
    assert {item.reason for item in import_discovered(discovery, project).skipped} == {"already imported"}
    assert len(converted) == 2


def test_an_answer_does_not_overrule_what_headers_determine(tree):
    write_series(tree / "a", "t1_se")
    write_series(tree / "b", "t1_se KM", SeriesNumber=2)
    write_series(tree / "c", "t1_se", StudyDate="20220101")
    proposals = {series.protocol: series.role for series in discover_series(tree).series}
    assert proposals == {"t1_se (t1)": "t1", "t1_se KM": "t1ce", "t1_se": None}


def test_a_correction_moves_the_image_and_persists(tree, project):
    write_series(tree / "a", "T1 pre", value=500)
    write_series(tree / "b", "T1 post", value=600)
    import_source(tree, project)
    blocked = import_source(tree, project, {"T1 pre": "t1ce", "T1 post": None})
    assert "the series stays the T1: the visit already has its T1CE" in format_reasons(blocked)
    assert get_values_by_role(project) == {"t1": 500, "t1ce": 600}
    import_source(tree, project, {"T1 pre": "t1ce", "T1 post": "t1"})
    assert not import_source(tree, project).series
    assert get_values_by_role(project) == {"t1": 600, "t1ce": 500}
    import_source(tree, project, {"T1 post": "flair"})
    assert get_values_by_role(project) == {"flair": 600, "t1ce": 500}


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"t2_ts": "t2"}, "no series has the protocol.*t2_tse"),
        ({"t2_tse": "t3"}, "not a role"),
        ({"t2_tse": "brain"}, "mask"),
    ],
)
def test_wrong_roles_are_refused_before_anything_is_written(tree, project, roles, message):
    write_series(tree)
    with pytest.raises(InputError, match=message):
        import_source(tree, project, roles)
    assert not project.exists()


def test_of_two_series_with_one_role_the_better_is_taken_and_the_other_listed(tree, project):
    write_series(tree / "thick", "t2 thick", depths=(0, 6), value=1, SeriesNumber=9)
    write_series(tree / "moved", "t2 thin", value=2, SeriesNumber=2)
    write_series(tree / "repeat", "t2 thin", value=3, SeriesNumber=3)
    write_series(tree / "derived", "t2 filtered", depths=range(9), value=4, ImageType=["DERIVED", "PRIMARY"])
    assert format_reasons(import_source(tree, project)).count("a second T2") == 3
    assert get_values_by_role(project) == {"t2": 3}


def test_visits_are_days_and_an_earlier_one_can_come_later(tree, project, tmp_path):
    write_series(tree / "a", StudyDate="20210304")
    write_series(tree / "b", "flair", StudyDate="20210304", StudyInstanceUID="1.2.3")
    write_series(tree / "c", StudyDate="20210503", value=900)
    import_source(tree, project)
    project, tree = project.rename(tmp_path / "moved"), tree.rename(tmp_path / "moved tree")
    write_series(tree / "d", StudyDate="20210222", value=700)
    assert len(import_source(tree, project).series) == 1
    patient = open_only_patient(project)
    visits = [(visit.name, visit.day, len(visit.images)) for visit in patient.record.visits]
    assert visits == [("visit3", 0, 1), ("visit1", 10, 2), ("visit2", 70, 1)]
    assert patient.get_marked_visit("baseline").name == "visit3"
    assert get_source_files(patient.get_visit("visit2").images[0].hash) == sorted((tree / "c").iterdir())


def test_studies_without_dates_are_not_put_in_a_guessed_order(tree, project):
    write_series(tree / "a", StudyDate="", StudyInstanceUID="1.2")
    write_series(tree / "b", StudyDate="", StudyInstanceUID="1.3")
    report = import_source(tree, project)
    assert not report.series
    assert format_reasons(report).count("table with a day column") == 2
    dates = {"H-1001/no date (1)": "H-1001/2021-03-14", "H-1001/no date (2)": "H-1001/2021-03-04"}
    import_source(tree, project, regroup=dates)
    assert [visit.day for visit in open_only_patient(project).record.visits] == [0, 10]


NO_IDENTITY = {"PatientID": "", "PatientName": "", "PatientBirthDate": ""}
ANONYMOUS = {"PatientID": "ANON", "PatientName": "Anonymous", "PatientBirthDate": "19000101"}


@pytest.mark.parametrize(
    ("first", "second", "patient_count"),
    [
        ({}, {"PatientName": "Phantom^Beta"}, 2),
        ({}, {"PatientBirthDate": "19510607"}, 2),
        ({}, {"PatientID": "H-1002"}, 2),
        (NO_IDENTITY, NO_IDENTITY, 2),
        (ANONYMOUS, ANONYMOUS, 2),
        ({"SeriesInstanceUID": "1.2"}, {"SeriesInstanceUID": "1.2", "PatientID": "H-1002"}, 2),
        ({"PatientName": "Prüfkörper^Alpha"}, {"PatientName": "PRUEFKOERPER^ALPHA^X"}, 1),
        ({"PatientID": ""}, {"PatientID": ""}, 1),
        ({}, {"PatientName": "Dr. Alpha PHANTOM"}, 1),
        ({}, {"PatientBirthDate": ""}, 1),
        ({}, {"PatientName": "Married^Alpha"}, 1),
        ({}, {"PatientName": "Married^Alpha", "PatientBirthDate": ""}, 2),
        ({"PatientSex": "M"}, {"PatientSex": "F", "PatientBirthDate": ""}, 2),
        ({"PatientBirthDate": "19000101"}, {"PatientName": "B^Alpha", "PatientBirthDate": "19000101"}, 2),
        ({"PatientName": "Case1^Glioma"}, {"PatientName": "Case2^Glioma"}, 2),
    ],
)
def test_different_people_are_never_merged(tree, project, first, second, patient_count):
    write_series(tree / "a", **first)
    write_series(tree / "b", StudyDate="20220101", **second)
    assert len({series.patient for series in discover_series(tree).series}) == patient_count
    assert len(import_source(tree, project).patients) == patient_count
    assert not import_source(tree, project).series


def test_a_later_import_reports_merged_and_separated_patients(tmp_path, project):
    def import_study(date, same_patient=(), **tags):
        if not (tmp_path / date).exists():
            write_series(tmp_path / date, StudyDate=date, **tags)
        report = import_source(tmp_path / date, project, same_patient=same_patient)
        return report.patients[0], " ".join(report.format_lines())

    first, messages = import_study("20210101")
    assert not messages
    renamed, messages = import_study("20210201", PatientName="Married^Alpha")
    assert renamed == first and f"they are one patient, {first}" in messages
    mistyped, messages = import_study("20210301", PatientBirthDate="19500706")
    assert mistyped != first and "--same-patient H-1001" in messages
    assert import_study("20210401", PatientBirthDate="")[0] not in (first, mistyped)  # it fits both
    joined, messages = import_study("20210301", ["H-1001"])
    assert joined == first and mistyped in messages
    assert [visit.day for visit in Patient.open(project / first).record.visits] == [0, 31, 59]


@pytest.mark.parametrize(
    ("tags", "remaining", "note"),
    [
        ({"ImagesInAcquisition": 5}, slice(4), "4 of the 5 images"),
        ({}, slice(1, 5), "numbered from 2"),
        ({"ImagesInAcquisition": 5}, slice(5), ""),
        ({"ImagesInAcquisition": 10}, slice(5), ""),  # one of two echoes
        ({"ImagesInAcquisition": 7, "ImageType": ["DERIVED", "PRIMARY"]}, slice(5), ""),
    ],
)
def test_slices_missing_at_an_end_are_noted_where_headers_show_it(tree, project, tags, remaining, note):
    paths = write_series(tree, **tags)
    for path in set(paths) - set(paths[remaining]):
        path.unlink()
    import_source(tree, project)
    notes = "".join(open_only_patient(project).record.visits[0].images[0].notes)
    assert note in notes and bool(note) == bool(notes)


def test_the_echoes_of_perfusion_get_their_own_roles(tree):
    for echo, time in enumerate((7, 18, 30), 1):
        tags = {"SeriesInstanceUID": "1.2.3", "EchoNumbers": echo, "EchoTime": time}
        write_series(tree / str(echo), "dsc", depths=[0] * 20, **tags)
    assert [series.role for series in discover_series(tree).series] == ["dsc_short", None, "dsc"]


@needs_data
@pytest.mark.parametrize("name", ["SVS_30.IMA", "SVS_XA60.dcm"])
def test_real_spectroscopy_arrives_as_when_opened_alone(tree, project, name):
    path = DATA / "physiology/svs_siemens_formats" / name
    tree.mkdir()
    shutil.copy(path, tree / "a")
    import_source(tree, project)
    (scan,) = open_only_patient(project).load("visit1").scans
    assert scan.role == "mrsi" and np.array_equal(scan.stored.fids.signal, read_scan(path).stored.fids.signal)
    for description, roles in (("svs water ref", ["mrsi", None]), ("svs contralateral", [None, None])):
        other = pydicom.dcmread(path)
        other.SeriesInstanceUID, other.SeriesDescription = "1.2.3", description
        other.save_as(tree / "b")
        assert [series.role for series in discover_series(tree).series] == roles


def test_the_report_lists_problems_before_routine_skips(tree, project):
    write_series(tree / "good")
    write_series(tree / "z gap", "flair", depths=(0, 3, 9))
    for number in range(30):
        (tree / f"{number:02}.pdf").write_bytes(b"%PDF-1.4")
    problem, routine_line = import_source(tree, project).format_lines()
    assert problem.startswith("Skipped z gap (flair): a slice is missing")
    assert routine_line == "Skipped 30 (00.pdf, 01.pdf and 28 more): a PDF document"


def test_a_project_and_its_progress_hold_no_identity(tmp_path, project, capfd, caplog):
    texts = ("InstitutionName", "ImageComments", "ProtocolName", "Manufacturer", "SequenceName", "StudyID")
    tags = dict.fromkeys(texts, "Zebrafinch") | {"PatientName": "Zebrafinch^Q", "PatientID": "ZX81337"}
    paths = write_series(tmp_path / "Zebrafinch" / "ZX81337", "T1 post Zebrafinch", **tags)
    header = pydicom.dcmread(paths[0])
    messages = []
    report = import_source(tmp_path / "Zebrafinch", project, progress=lambda _, text: messages.append(text))
    assert get_pseudonyms_by_hospital_id() == {"ZX81337": report.patients}
    content = repr([messages, report.series, capfd.readouterr(), caplog.text]).encode()
    for path in project.rglob("*"):
        content += str(path.relative_to(project)).encode()
        if path.is_file():
            content += gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    uids = (header.StudyInstanceUID, header.SeriesInstanceUID, header.SOPInstanceUID)
    for identifier in ("Zebrafinch", "ZX81337", "19500607", "20210304", "2021-03-04", tmp_path.name, *uids):
        assert identifier.lower().encode() not in content.lower()


def test_cancelling_keeps_the_patients_that_are_done(tree, project):
    def cancel_at_second(fraction, message):
        if list_patient_directories(project):
            raise Cancelled

    for number in range(12):
        write_series(tree / str(number), PatientID=f"H-{number + 1}")
    with pytest.raises(Cancelled):
        import_source(tree, project, progress=cancel_at_second)
    remaining = list_patient_directories(project)
    assert remaining and all(Patient.open(directory).load("visit1").scan("t2") for directory in remaining)
    assert len(import_source(tree, project).series) == 12 - len(remaining)


def test_series_are_shown_early_and_a_cancelled_scan_leaves_no_worker(tree, monkeypatch):
    def cancel_once_shown(fraction, message):
        if previews:
            assert fraction < 0.9
            raise Cancelled

    write_series(tree / "a")
    write_series(tree / "b", "flair", depths=range(20))
    monkeypatch.setattr(parallel, "MIN_POOL_SECONDS", 0)
    monkeypatch.setattr(parallel, "_BATCH_SECONDS", 0)
    previews = []
    with pytest.raises(Cancelled):
        discover_series(tree, cancel_once_shown, previews.append, workers=2)
    assert [(item.patient, item.visit, item.image_count, item.role) for item in previews] == [
        ("H-1001", "2021-03-04", 5, "t2")
    ]
    assert not multiprocessing.active_children()


def test_files_deleted_after_discovery_stop_no_other_series(tree, project):
    write_series(tree / "a", "flair")
    write_series(tree / "b")
    write_series(tree / "c", "T1 post")
    discovery = discover_series(tree)
    shutil.rmtree(tree / "a")
    (tree / "c" / "IM004").unlink()
    assert not render_thumbnail(discovery.series[0]).any()
    assert len(import_discovered(discovery, project).skipped) == 2
    assert get_values_by_role(project) == {"t2": 800}


def test_a_project_inside_the_tree_is_not_imported_into_itself(tree):
    write_series(tree / "a")
    import_source(tree, tree / "project")
    assert len(discover_series(tree).series) == 1


def test_a_source_without_images_is_refused(tree, project):
    with pytest.raises(InputError, match="no such file"):
        import_source(tree, project)
    write_series(tree, Modality="CT")
    with pytest.raises(InputError, match="not MR but CT"):
        import_source(tree, project)


def test_a_table_keeps_its_ids_and_records_dicom_sources(tree, project):
    paths = write_series(tree / "series")
    (tree / "list.csv").write_text("patient,visit,role,path\nP7,baseline,t2,series\n")
    assert import_source(tree / "list.csv", project).patients == ["P7"]
    assert get_source_files(open_only_patient(project).get_visit("baseline").images[0].hash) == paths
