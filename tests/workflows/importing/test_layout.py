"""Patients and visits from paths alone. Each case lists files, and the PATIENT:VISIT of each."""

import re
from pathlib import Path

import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.workflows.importing.layout import infer_layout
from gbmviewer.workflows.importing.layout_pattern import apply_layout_pattern
from gbmviewer.workflows.importing.visit_labels import create_visit_keys, normalise_label, sort_labels


def create_paths(source, names):
    source.mkdir(parents=True, exist_ok=True)
    return [source / f"{name}.nii.gz" for name in names.split()]


def describe(files, paths):
    by_path = {file.path: file for file in files}
    return " ".join(f"{by_path[path].patient}:{by_path[path].visit}".rstrip(":") for path in paths)


CLEAR_TREES = {
    "P7/1/t1 P7/2/t1 P8/1/t1": "P7:1 P7:2 P8:1",
    "P7/1/t1 P8/1/t1": "P7:1 P8:1",
    "P7/scanA/t1 P7/scanB/t1": "P7:scanA P7:scanB",
    "Smith/1/t1 Smith/2/t1 Jones/1/t1": "Smith:1 Smith:2 Jones:1",
    "1/1/t1 1/2/t1 2/1/t1": "1:1 1:2 2:1",
    "0017/red/t1 0017/blue/t1 0018/red/t1": "0017:red 0017:blue 0018:red",
    "alice/before/t1 alice/after/t1 bob/before/t1": "alice:before alice:after bob:before",
    "GBM-017/MR1/t1 GBM-017/MR2/t1 GBM-018/MR3/t1": "GBM-017:MR1 GBM-017:MR2 GBM-018:MR3",
    "10234/001/t1 10234/002/t1 10235/001/t1": "10234:001 10234:002 10235:001",
    "P7/T0/t1ce P7/T1/t1ce P7/T2/flair": "P7:T0 P7:T1 P7:T2",
    "P7/T1/t1ce P7/T2/t1ce": "P7:T1 P7:T2",
    "P7/T1/t1ce P7/T2/flair P7/masks/lesion": "P7 P7 P7",
    "P7/P7_1/t1 P7/P7_2/t1": "P7:1 P7:2",
    "x17/1/a81/t1 x17/2/b92/t1 x18/1/c33/t1": "x17:1 x17:2 x18:1",
    "LGG-104/1/t1 LGG-104/2/t1 LGG-203/1/t1": "LGG-104:1 LGG-104:2 LGG-203:1",
    "P7/2019/t1 P7/2021/t1": "P7:2019 P7:2021",
    "P7/t1 P8/1/t1 P8/2/t1": "P7 P8:1 P8:2",
    "Smith/20210304/t1 Smith/20210601/t1 Jones/20200102/t1": "Smith:20210304 Smith:20210601 Jones:20200102",
    "Smith/MRI_2021_03_04/t1 Smith/MRI_2021_06_01/t1 Jones/MRI_2020_01_02/t1": "Smith:MRI_2021_03_04 "
    "Smith:MRI_2021_06_01 Jones:MRI_2020_01_02",
    "Smith/nifti/baseline/t1 Smith/nifti/fu1/t1 Jones/nifti/baseline/t1": "Smith:baseline "
    "Smith:fu1 Jones:baseline",
    "site1/A/1/t1 site1/A/2/t1 site2/B/1/t1": "A:1 A:2 B:1",
    "h1/A/baseline/t1 h1/B/baseline/t1 h2/C/baseline/t1": "A:baseline B:baseline C:baseline",
    "baseline/t1 followup/t1": "source:baseline source:followup",
    "baseline/P7/t1 followup/P7/t1 baseline/P8/t1": "P7:baseline P7:followup P8:baseline",
    "baseline/Smith/t1 followup/Jones/t1": "Smith:baseline Jones:followup",
    "baseline/P7_t1 followup/P7_t1 baseline/P8_t1": "P7:baseline P7:followup P8:baseline",
    "images/P7/t1 labels/P7/seg images/P8/t1": "P7 P7 P8",
    "P7/5_t1_mprage/image P7/7_t2_tse/image P8/5_t1_mprage/image": "P7 P7 P8",
    "P7_t1/t1 P8_t1/t1 P7_flair/flair": "P7 P8 P7",
    # Groups are no patients.
    "site1/001/t1 site1/002/t1 site2/001/t1": "001 002 001",
    "HGG/1/t1 HGG/2/t1 LGG/1/t1": "1 2 1",
    "siteA/01/t1 siteA/02/t1 siteB/01/t1": "01 02 01",
    "Zurich/ZH001/t1 Zurich/ZH002/t1 Bern/BE001/t1": "ZH001 ZH002 BE001",
    "1/P1/t1 1/P2/t1 2/P1/t1": "P1 P2 P1",
    "Bern/1/v1/t1 Bern/1/v2/t1 Chur/1/a/t1 Chur/2/a/t1": "1:v1 1:v2 1:a 2:a",
    "Bern/S1/t1 Bern/S2/t1 Chur/S3/t1": "S1 S2 S3",
    "export/1/t1 export/2/t1": "1 2",
    "HGG/20010315/t1 HGG/20020412/t1": "20010315 20020412",
    "20010315/t1 20020412/t1": "20010315 20020412",
    "scan1/t1 scan2/t1": "scan1 scan2",
    "Post/t1 Smith/t1 Jones/t1": "Post Smith Jones",
    "tumor/001/t1 normal/001/t1": "001 001",
    # Patient and visit in one name.
    "P7_1/t1 P7_2/t1 P8_1/t1": "P7:1 P7:2 P8:1",
    "P7_baseline/t1 P7_followup/t1": "P7:baseline P7:followup",
    "P7_1_t1 P7_2_t1 P8_1_t1 P8_1_flair": "P7:1 P7:2 P8:1 P8:1",
    "t1ce_P7_1 t1ce_P7_2 t1ce_P8_1": "P7:1 P7:2 P8:1",
    "GBM_001_V1_t1 GBM_001_V2_t1 GBM_002_V1_t1": "GBM_001:V1 GBM_001:V2 GBM_002:V1",
    "0017-scan_1-t1 0017-scan_2-t1 0018-scan_1-t1": "0017:scan_1 0017:scan_2 0018:scan_1",
    "AB12_red_t1 AB12_blue_t1 AB13_red_t1": "AB12:red AB12:blue AB13:red",
    "P7_T0_t1ce P7_T1_t1ce P8_T0_t1ce": "P7:T0 P7:T1 P8:T0",
    "P7_pre_t1ce P7_post_t1ce P8_pre_t1ce": "P7:pre P7:post P8:pre",
    "Smith_scan1_t1 Smith_scan2_t1 Jones_scan1_t1": "Smith:scan1 Smith:scan2 Jones:scan1",
    "P7v1_t1 P7v2_t1 P8v1_t1": "P7:v1 P7:v2 P8:v1",
    "V1_P7_t1 V2_P7_t1 V1_P8_t1": "P7:V1 P7:V2 P8:V1",
    "Smith_20210304_t1 Smith_20210601_t1 Jones_20200102_t1": "Smith:20210304 Smith:20210601 Jones:20200102",
    "P7/1_t1 P7/1_flair P7/2_t1 P7/2_flair": "P7:1 P7:1 P7:2 P7:2",
    "P7/t1ce_primary P7/t1ce_recurrence": "P7:primary P7:recurrence",
    "P7/t1ce_red P7/flair_red P7/t1ce_blue P7/flair_blue": "P7:red P7:red P7:blue P7:blue",
    # IDs have separators too.
    "GBM_001_t1 GBM_002_t1 LGG_001_t1": "GBM_001 GBM_002 LGG_001",
    "GBM_1_t1 GBM_2_t1 GBM_2_flair": "GBM_1 GBM_2 GBM_2",
    "patient_1_t1 patient_2_t1": "patient_1 patient_2",
    "TCGA-02-0003/t1 TCGA-02-0006/t1 TCGA-06-0003/t1": "TCGA-02-0003 TCGA-02-0006 TCGA-06-0003",
    "01_001_t1 01_002_t1 02_001_t1": "01_001 01_002 02_001",
    "Smith_John_t1 Smith_Jane_t1 Jones_John_t1": "Smith_John Smith_Jane Jones_John",
    "Smith_19500607_t1 Smith_19610203_t1": "Smith_19500607 Smith_19610203",
    "X_12_1/t1 X_13_1/t1": "X_12_1 X_13_1",
    "B1_t1 B2_t1 E1_t1": "B1 B2 E1",
    "t1_Smith t1_Jones": "Smith Jones",
    "x/P7_t1 x/P8_flair y/P9_t1": "P7 P8 y",
    "t1/Smith t2/Jones": "Smith Jones",
    # One examination's files differ in more than their role.
    "P7/T1_pre P7/T1_post P7/FLAIR_pre P7/FLAIR_post": "P7 P7 P7 P7",
    "Smith/5_t1 Smith/9_t1 Smith/7_flair Jones/4_t1": "Smith Smith Smith Jones",
    "t1_mprage_sag_p2_iso_5 t2_tse_tra_512_7 ep2d_diff_4scan_ADC_9": "source source source",
    "P7/t1_1 P7/t1_2 P7/flair": "P7 P7 P7",
    "P7/reg_t1 P7/orig_t1 P7/seg_final P7/t1_flair P7/t2_flair": "P7 P7 P7 P7 P7",
    "P7/T1_post_contrast P7/T1_pre_contrast": "P7 P7",
    "P7/image1 P7/image2 P8/image1": "P7 P7 P8",
}


@pytest.mark.parametrize(("names", "expected"), CLEAR_TREES.items(), ids=list(CLEAR_TREES))
def test_patients_and_visits_follow_from_the_structure(tmp_path, names, expected):
    paths = create_paths(tmp_path / "source", names)
    layout = infer_layout(paths, tmp_path / "source")
    assert (describe(layout.files, paths), layout.ambiguity) == (expected, "")


@pytest.mark.parametrize(
    ("names", "person_count"),
    [
        ("site1/001/t1 site2/001/t2", 2),
        ("primary/1/t1 primary/2/t1 recurrent/1/t1", 3),
        ("images/P7/t1 labels/P7/seg", 1),
        ("baseline/P7/t1 followup/P7/t1", 1),
    ],
)
def test_one_id_in_two_directories_is_one_person_only_if_they_are_no_groups(tmp_path, names, person_count):
    files = infer_layout(create_paths(tmp_path / "source", names), tmp_path / "source").files
    assert len({(file.scope, file.patient) for file in files}) == person_count


@pytest.mark.parametrize(
    ("source", "names", "expected"),
    [
        ("P7", "1/t1 2/t1", "P7:1 P7:2"),
        ("P7", "20210304/t1 20210601/t1", "P7:20210304 P7:20210601"),
        ("patient_cohort", "1/t1 2/t1", "1 2"),
        ("case_series", "1/t1 2/t1", "1 2"),
        ("P7/2", "t1 flair", "P7:2 P7:2"),
        ("Smith/baseline/nifti", "t1", "Smith:baseline"),
        ("Smith", "baseline_t1ce followup_t1ce", "Smith:baseline Smith:followup"),
    ],
)
def test_the_source_may_be_a_patient_or_a_visit(tmp_path, source, names, expected):
    paths = create_paths(tmp_path / source, names)
    assert describe(infer_layout(paths, tmp_path / source).files, paths) == expected


@pytest.mark.parametrize(
    ("names", "as_visits"),
    [
        ("Boston/001/t1 Boston/002/t1 Paris/001/t1", "Boston:001 Boston:002 Paris:001"),
        ("Boston/01/t1 Boston/02/t1 Paris/01/t1", "Boston:01 Boston:02 Paris:01"),
        ("10234/88213/t1 10234/88977/t1 10235/90001/t1", "10234:88213 10234:88977 10235:90001"),
        ("x/Smith/alpha/t1 x/Smith/beta/t1 x/Jones/gamma/t1", "Smith:alpha Smith:beta Jones:gamma"),
        ("01_01_t1 01_02_t1 02_01_t1", "01:01 01:02 02:01"),
        ("GBM017/red/t1 GBM017/blue/t1", "GBM017:red GBM017:blue"),
        ("A-1/t1 A-2/t1 B-1/t1", "A:1 A:2 B:1"),
    ],
)
def test_an_ambiguous_tree_merges_nobody_and_offers_both_layouts(tmp_path, names, as_visits):
    source = tmp_path / "source"
    paths = create_paths(source, names)
    layout = infer_layout(paths, source)
    visit_layout, patient_layout = re.search(
        "is '(.+)' for visits, and '(.+)' for", layout.ambiguity
    ).groups()
    assert describe(apply_layout_pattern(paths, source, visit_layout)[0], paths) == as_visits
    for files in (layout.files, apply_layout_pattern(paths, source, patient_layout)[0]):
        assert len({(file.scope, file.patient) for file in files}) == len(paths)
        assert {file.content for file in files} == {"t1"}


@pytest.mark.parametrize(
    "pattern", ["*", "{patient}{visit}", "{person}/{visit}", "_".join(["{patient}"] * 7)]
)
def test_an_invalid_layout_is_refused(pattern):
    with pytest.raises(InputError, match="The layout"):
        apply_layout_pattern([], Path(), pattern)


@pytest.mark.parametrize(
    "labels",
    [
        "2 10",
        "scanA scanB",
        "T0 T1 T2",
        "I II IV",
        "first second third",
        "before after",
        "preop postop preRT postRT recurrence",
        "baseline FU1 FU2 FU10",
        "baseline week-6 month-2 1year",
        "week-000-1 week-000-2 week-013",
        "1_surgery 2_control",
        "baseline anything",
        "术前 术后 复发",
    ],
)
def test_labels_give_their_order(labels):
    expected = list(map(normalise_label, labels.split()))
    assert sort_labels(expected[::-1]) == sort_labels(expected) == expected


@pytest.mark.parametrize("labels", ["red blue", "88213 88977", "followup recurrence", "screening baseline"])
def test_no_order_is_guessed(labels):
    assert sort_labels(labels.split()) is None
    assert sort_labels(labels.split(), labels.split()[::-1]) == labels.split()[::-1]


def test_the_whole_tree_tells_day_first_from_month_first_dates():
    def parse_first(*labels):
        return str(create_visit_keys(labels)[labels[0]].day)

    assert parse_first("04.03.2021", "25.06.2021") == "2021-03-04"
    assert parse_first("04-03-2021", "06-25-2021") == "2021-04-03"
    assert parse_first("04.03.2021", "05.06.2021") == "None"
    assert parse_first("4Mar2021") == parse_first("MRI_2021_03_04") == "2021-03-04"
