import gzip
import zlib

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.io.pseudonym_store import get_pseudonyms_by_hospital_id
from gbmviewer.workflows.importing.discovery import discover_series
from gbmviewer.workflows.importing.thumbnail import render_thumbnail
from gbmviewer.workflows.importing.tree import import_source
from tests.support.real_data import DATA, needs_data


def write_images(tree, *names, labels=()):
    """Write images that all differ; or, with `labels`, label maps in which label n has n voxels."""
    for name in names:
        data = np.random.default_rng(zlib.crc32(name.encode())).integers(500, 999, (6, 6, 4), np.int16)
        if labels:
            data[:] = 0
            data.ravel()[: sum(labels)] = np.repeat(labels, labels)
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(data, np.eye(4)), tree / f"{name}.nii.gz")


def import_rows(tmp_path, roles=None):
    """Import the tree, and return (hospital ID, visit, day, role) rows, with a mask's voxel count."""
    import_source(tmp_path / "tree", tmp_path / "project", roles or {})
    ids = {
        pseudonym: name
        for name, pseudonyms in get_pseudonyms_by_hospital_id().items()
        for pseudonym in pseudonyms
    }
    rows = []
    for patient in map(Patient.open, list_patient_directories(tmp_path / "project")):
        for visit in patient.record.visits:
            location = (ids[patient.id], visit.name, visit.day)
            rows += [(*location, image.role) for image in visit.images]
            rows += [(*location, roi.role, roi.mask.count) for roi in patient.load(visit.name).rois]
    return sorted(rows)


@pytest.mark.parametrize(
    ("name", "patient", "visit", "role"),
    [
        ("HGG/Brats17_TCIA_105_1/Brats17_TCIA_105_1_t1ce", "Brats17_TCIA_105_1", "visit1", "t1ce"),
        ("BraTS19_2013_2_1/BraTS19_2013_2_1_flair", "BraTS19_2013_2_1", "visit1", "flair"),
        ("BraTS20_Training_001/BraTS20_Training_001_t2", "BraTS20_Training_001", "visit1", "t2"),
        ("BraTS2021_00495_t1", "BraTS2021_00495", "visit1", "t1"),
        ("BraTS-GLI-00008-001/BraTS-GLI-00008-001-t1c", "BraTS-GLI-00008", "visit1", "t1ce"),
        ("BraTS-GLI-02063-100/BraTS-GLI-02063-100-t2f", "BraTS-GLI-02063", "visit100", "flair"),
        (
            "brats_tcia_pat153_0002/VSD.Brain.XX.O.MR_T1c.40/VSD.Brain.XX.O.MR_T1c.40",
            "brats_tcia_pat153",
            "visit2",
            "t1ce",
        ),
        ("UPENN-GBM-00001_11/UPENN-GBM-00001_11_T1GD", "UPENN-GBM-00001", "visit11", "t1ce"),
        ("UCSF-PDGM-0004_nifti/UCSF-PDGM-0004_ADC", "UCSF-PDGM-0004", "visit1", "adc"),
        ("sub-01/anat/sub-01_ce-gad_T1w", "sub-01", "visit1", "t1ce"),
        ("sub-01/anat/sub-01_ce-none_T1w", "sub-01", "visit1", "t1"),
        ("sub-01/ses-post/anat/sub-01_ses-post_T1w", "sub-01", "post", "t1"),
        ("sub-01/ses-02/dwi/sub-01_ses-02_run-1_dwi", "sub-01", "visit2", "dwi"),
        ("P7/followup/T1_post", "P7", "followup", "t1ce"),
        ("P7/P7_baseline_flair", "P7", "baseline", "flair"),
        ("P7/week-012/FLAIR/image", "P7", "week12", "flair"),
        ("20010315/t2", "20010315", "visit1", "t2"),
    ],
)
def test_names_give_patient_visit_and_role(tmp_path, name, patient, visit, role):
    write_images(tmp_path / "tree", name)
    assert import_rows(tmp_path) == [(patient, visit, None, role)]


@pytest.mark.parametrize(
    ("names", "patient_count"),
    [
        (["P01_t1", "P02_t2"], 2),
        (["all/alpha_t1", "all/beta_t1", "all/beta_t2"], 2),
        (["t1/P01", "t2/P01", "t1/P02"], 2),
        (["P01/MPRAGE_T1", "P01/TSE_T2", "P01/5_flair"], 1),
        (["site1/sub-01/anat/sub-01_T1w", "site2/sub-01/anat/sub-01_T2w"], 2),
        (["sub-01/anat/sub-01_T1w", "derivatives/fsl/sub-01/dwi/sub-01_FA"], 1),
    ],
)
def test_files_are_grouped_into_patients(tmp_path, names, patient_count):
    write_images(tmp_path / "tree", *names)
    assert len(import_rows(tmp_path)) == len(names)
    assert len(list_patient_directories(tmp_path / "project")) == patient_count


@pytest.mark.parametrize(
    ("name", "labels", "masks"),
    [
        ("BraTS2021_00001_seg", (1, 2, 4), {"edema": 2, "necrosis": 1, "enhancing": 4}),
        ("BraTS2021_00001_seg", (1, 2), {"edema": 2, "necrosis": 1, "enhancing": 0}),
        ("BraTS-GLI-00001-100-seg", (1, 2, 3, 4), {"edema": 2, "necrosis": 1, "enhancing": 3, "cavity": 4}),
        ("BraTS2021_00001_seg", (1, 2, 3), {}),
        ("BraTS-PED-00001-000-seg", (1, 2, 3), {}),
        ("BraTS-GLI-00008-000-seg", (1, 2, 4), {"edema": 2, "necrosis": 1, "enhancing": 4}),
        ("BraTS-GLI-00008-000-seg", (1, 2, 3, 4), {}),
        ("BraTS-GLI-00008-100-seg", (1, 2, 4), {}),
        ("BraTS2021_00001_seg", (1,), {}),
        ("P7/seg", (1, 2, 4), {}),
        ("P7/enhancing", (1, 2), {}),
        ("P7/enhancing", (5,), {"enhancing": 5}),
        ("P7/brain_tumour_mask", (1,), {}),
        ("sub-1/anat/sub-1_desc-brain_mask", (1,), {"brain": 1}),
    ],
)
def test_labels_get_a_role_only_where_it_is_certain(tmp_path, name, labels, masks):
    write_images(tmp_path / "tree", name, labels=labels)
    assert dict(row[3:] for row in import_rows(tmp_path)) == masks
    assert all(bool(series.ambiguity) != bool(masks) for series in discover_series(tmp_path / "tree").series)


def test_labels_are_answered_and_corrected_one_by_one(tmp_path):
    write_images(tmp_path / "tree", "P7/seg", labels=(1, 2, 3))
    first = import_rows(tmp_path, {"seg, label 1": "enhancing", "seg, label 3": "enhancing"})
    assert [row[3:] for row in first] == [("enhancing", 1), ("enhancing", 3)]
    assert [row[3:] for row in import_rows(tmp_path, {"seg, label 1": "cavity"})] == [
        ("cavity", 1),
        ("enhancing", 3),
    ]


def test_a_sidecar_that_names_an_agent_makes_a_plain_t1_ambiguous(tmp_path):
    write_images(tmp_path, "sub-1_T1w")
    (tmp_path / "sub-1_T1w.json").write_text('{"ContrastBolusIngredient": "GADOLINIUM"}')
    discovery = discover_series(tmp_path)
    assert (discovery.series[0].candidates, discovery.skipped) == (("t1ce", "t1"), [])


def test_sessions_in_an_unknown_order_and_broken_files_are_listed(tmp_path):
    write_images(tmp_path / "tree", "sub-1/sub-1_ses-red_T2w", "sub-1/sub-1_ses-blue_T2w", "P7/t2", "P7/t1")
    (tmp_path / "tree/P7/t1.nii.gz").write_bytes(b"junk")
    report = import_source(tmp_path / "tree", tmp_path / "project")
    assert [item.role for item in report.series] == ["t2"]
    assert sorted("unclear" in item.reason for item in report.skipped) == [False, True, True]


def test_a_moved_tree_adds_only_what_is_new(tmp_path):
    write_images(tmp_path / "old", "P7/2021-03-04/t2")
    import_source(tmp_path / "old", tmp_path / "project")
    write_images((tmp_path / "old").rename(tmp_path / "tree"), "P7/2021-03-14/t2")
    assert import_rows(tmp_path) == [("P7", "visit1", 0, "t2"), ("P7", "visit2", 10, "t2")]


def test_no_identity_is_copied_from_names_text_fields_or_extensions(tmp_path):
    directory = tmp_path / "tree" / "Zebrafinch" / "20210304"
    directory.mkdir(parents=True)
    for name in ("Zebrafinch_t1ce", "enhancing_Zebrafinch"):
        image = nib.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.eye(4))
        for field in ("descrip", "aux_file", "intent_name", "db_name"):
            image.header[field] = b"Zebrafinch"
        image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Zebrafinch 20210304"))
        nib.save(image, directory / f"{name}.nii")
    assert len(import_rows(tmp_path)) == 2
    for path in (tmp_path / "project").glob("*/*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        content += str(path.relative_to(tmp_path)).encode()
        assert not any(identifier in content for identifier in (b"Zebrafinch", b"20210304", b"2021-03-04"))


def test_a_thumbnail_has_the_front_at_the_top_and_the_right_on_the_left(tmp_path):
    data = np.zeros((20, 20, 5), np.int16)
    data[15:, 15:] = 100
    nib.save(nib.Nifti1Image(data, np.diag([1, 2, 1, 1])), tmp_path / "t2.nii")
    thumbnail = render_thumbnail(discover_series(tmp_path).series[0])
    assert thumbnail.shape == (128, 64)
    assert (thumbnail[:32, :16].min(), thumbnail[32:].max(), thumbnail[:, 16:].max()) == (255, 0, 0)


@needs_data
def test_a_real_case_gets_its_images_and_labels(tmp_path):
    case = DATA / "tumours" / "UCSF-PDGM-0004"
    report = import_source(case, tmp_path / "project")
    assert {item.role for item in report.series} == {
        "t1",
        "t1ce",
        "flair",
        "adc",
        "brain",
        "enhancing",
        "necrosis",
        "edema",
    }
    visit = Patient.open(tmp_path / "project" / report.patients[0]).load("visit1")
    labels = np.asarray(nib.load(case / "seg.nii.gz").dataobj)
    assert np.array_equal(visit.mask("enhancing").full(), labels == 4)
    assert np.array_equal(visit.mask("necrosis").full(), labels == 1)
    assert np.array_equal(visit.mask("edema").full(), labels == 2)
