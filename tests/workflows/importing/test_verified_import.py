"""Importing split series, zip archives and masks whose headers may be wrong."""

import shutil

import numpy as np
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.volume import Volume
from gbmviewer.io.nifti import write_nifti
from gbmviewer.io.patient import Patient
from gbmviewer.io.pseudonym_store import get_source_files
from gbmviewer.workflows.importing.tree import import_source
from gbmviewer.workflows.opening import read_standalone_files
from tests.support.dicom_builders import (
    build_frames,
    create_voxels,
    get_source_order,
    write_enhanced_frames,
    write_frames,
    write_series,
)

SHAPE = (40, 40, 12)
AFFINE = np.array([[-4, 0, 0, 80], [0, 4, 0, -100], [0, 0, 10, -50], [0, 0, 0, 1.0]])
LABELS = np.zeros(SHAPE, np.uint8)
LABELS[10:15, 20:24, 5:7] = 1


def load_visit(project, report):
    return Patient.open(project / report.patients[0]).load(report.series[0].visit)


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_each_image_of_a_series_gets_its_own_role(tmp_path, is_enhanced):
    voxels = create_voxels([449, 800, 2000, 900])
    types = [["DERIVED", "PRIMARY", "DIFFUSION", code] for code in ("EADC", "ADC", "NONE", "TRACEW")]
    b_values = [{"DiffusionBValue": value} for value in (1000.0, 1000.0, 0.0, 1000.0)]
    if is_enhanced:
        groups = [
            {"MRImageFrameTypeSequence": {"FrameType": codes}, "MRDiffusionSequence": tags}
            for codes, tags in zip(types, b_values, strict=True)
        ]
        write_enhanced_frames(tmp_path / "tree/file", voxels, groups, "DWI")
    else:
        frame_tags = [{"ImageType": codes} | tags for codes, tags in zip(types, b_values, strict=True)]
        write_frames(tmp_path / "tree", build_frames(voxels, frame_tags, "DWI"))
    report = import_source(tmp_path / "tree", tmp_path / "project")
    visit = load_visit(tmp_path / "project", report)
    np.testing.assert_array_equal(get_source_order(visit.scan("adc")), voxels[1:2])
    np.testing.assert_array_equal(get_source_order(visit.scan("dwi")), voxels[2:])
    assert visit.scan("dwi").diffusion.bvals == (0, 1000)
    assert [skipped.source.endswith("(DWI, EADC)") for skipped in report.skipped] == [True]
    assert not import_source(tmp_path / "tree", tmp_path / "project").series


def test_an_archive_is_imported_like_its_directory(tmp_path):
    write_series(tmp_path / "study/a", "t2_tse")
    write_series(tmp_path / "study/b", "flair", value=500)
    (tmp_path / "study/LICENSE").write_text("text")
    archive = tmp_path / shutil.make_archive(tmp_path / "export", "zip", tmp_path / "study")
    report = import_source(archive, tmp_path / "project")
    assert sorted(series.role for series in report.series) == ["flair", "t2"]
    assert [skipped.source for skipped in report.skipped] == [str(archive / "LICENSE")]
    source_files = get_source_files(load_visit(tmp_path / "project", report).scan("t2").stored.hash)
    assert [path.read_bytes() for path in source_files] == [
        path.read_bytes() for path in sorted((tmp_path / "study/a").iterdir())
    ]
    assert not import_source(tmp_path / "study", tmp_path / "project").series


def test_the_archives_of_a_tree_are_imported_and_a_damaged_one_is_listed(tmp_path):
    for index in range(6):
        write_series(tmp_path / str(index), StudyDate=f"2021010{index + 1}")
        shutil.make_archive(tmp_path / "tree" / str(index), "zip", tmp_path / str(index))
    (tmp_path / "tree/damaged.zip").write_bytes(b"PK")
    report = import_source(tmp_path / "tree", tmp_path / "project")
    assert len(report.series) == 6 and "truncated or damaged" in report.skipped[0].reason


def write_case(directory, mask_affine, labels=LABELS):
    image = np.random.default_rng(0).integers(600, 1000, SHAPE).astype(np.int16)
    write_nifti(directory / "flair.nii", Volume(image, Grid(SHAPE, AFFINE)))
    write_nifti(directory / "enhancing.nii", Volume(labels, Grid(labels.shape, mask_affine)))
    (directory.parent / "table.csv").write_text(
        "patient,visit,role,path\nP,v,flair,P7/flair.nii\nP,v,enhancing,P7/enhancing.nii"
    )


@pytest.mark.parametrize(
    ("affine", "labels"),
    [(np.eye(4), LABELS), (AFFINE + np.outer((0, 0, 113, 0), (0, 0, 0, 1)), np.ones((9, 9, 5), np.uint8))],
)
def test_a_mask_that_is_not_on_its_image_is_not_imported(tmp_path, affine, labels):
    write_case(tmp_path / "tree/P7", affine, labels)
    with pytest.raises(InputError, match="does not lie on its image"):
        import_source(tmp_path / "tree/table.csv", tmp_path / "table project")
    for _ in range(2):  # the second time, the image is already in the project
        report = import_source(tmp_path / "tree", tmp_path / "project")
        assert "enhancing" not in [series.role for series in report.series]
        assert sum("does not lie on its image" in skipped.reason for skipped in report.skipped) == 1


def test_a_mask_with_an_identity_affine_is_not_opened(tmp_path):
    write_case(tmp_path / "P7", np.eye(4))
    with pytest.raises(InputError, match="does not lie on its image"):
        read_standalone_files(sorted((tmp_path / "P7").iterdir()))


def test_a_mask_may_be_on_any_image_of_its_visit(tmp_path):
    moved = AFFINE + np.outer((40, 0, 0, 0), (0, 0, 0, 1))
    write_case(tmp_path / "tree/P7", moved)
    write_nifti(
        tmp_path / "tree/P7/t2.nii",
        Volume(np.random.default_rng(1).random(SHAPE, np.float32), Grid(SHAPE, moved)),
    )
    assert "enhancing" in [
        series.role for series in import_source(tmp_path / "tree", tmp_path / "project").series
    ]


def test_series_that_share_one_uid_are_separated(tmp_path):
    for number, description in enumerate(("T1 pre", "T1 post"), start=1):
        write_series(
            tmp_path / "tree" / description,
            description,
            value=100 * number,
            SeriesInstanceUID="1.2",
            SeriesNumber=number,
        )
    visit = load_visit(tmp_path / "project", import_source(tmp_path / "tree", tmp_path / "project"))
    assert {scan.role: scan.stored.data[5, 5, 0] for scan in visit.scans} == {"t1": 100, "t1ce": 200}
