import numpy as np
import pytest

from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.core.volume import Volume
from gbmviewer.io.nifti import write_nifti
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.importing.tree import import_source
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    TUMOUR,
    create_maps,
    read_directory_contents,
    save_nifti,
)
from tests.support.geometry_strategies import create_grid, reorient_mask
from tests.support.roi_cases import AXIS_ORDERS

FIRST_ROW = "007,baseline,t1ce,t1ce.nii.gz,0,\n"


@pytest.fixture
def import_rows(tmp_path):
    save_nifti(tmp_path / "t1ce.nii.gz", create_maps()["t1ce"])
    save_nifti(tmp_path / "maps" / "adc.nii", create_maps()["adc"] / 1e6)
    save_nifti(tmp_path / "seg.nii.gz", (4 * TUMOUR.full() + GROWTH.full()).astype(np.uint8))
    permuted = reorient_mask(TUMOUR, AXIS_ORDERS[29])
    save_nifti(tmp_path / "turned.nii.gz", permuted.full(), permuted.grid)
    save_nifti(tmp_path / "far.nii.gz", TUMOUR.full(), create_grid(GRID.shape, origin_mm=(500, 0, 0)))
    write_nifti(tmp_path / "synthetic.nii.gz", Volume(create_maps()["t1ce"], GRID, synthetic=True))
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / "t1ce.nii.gz").read_bytes()[:900])

    def import_rows(rows, project="project", **options):
        (tmp_path / "table.csv").write_text("patient,visit,role,path,day,label\n" + rows, encoding="utf-8")
        return import_source(tmp_path / "table.csv", tmp_path / project, **options)

    return import_rows


def test_rows_become_visits_images_and_masks(import_rows, tmp_path):
    save_nifti(tmp_path / "dwi.nii.gz", np.ones((*GRID.shape, 2), np.float32))
    (tmp_path / "dwi.bval").write_text("0 1000")
    (tmp_path / "dwi.bvec").write_text("0 1\n0 0\n0 0")
    report = import_rows(
        "007,later,enhancing,seg.nii.gz,63,1\n007,Later,T1CE,t1ce.nii.gz,,\n007,baseline,enhancing,turned.nii.gz,,\n"
        f"{FIRST_ROW}007,baseline,adc,maps\\adc.nii,,\n007,baseline,dwi,dwi.nii.gz,,\n007,baseline,map:My,t1ce.nii.gz,,\n"
    )
    patient = Patient.open(tmp_path / "project" / "007")
    assert (report.patients, len(report.series), report.skipped) == (["007"], 7, [])
    assert [
        (visit_record.name, visit_record.day, visit_record.get_status())
        for visit_record in patient.record.visits
    ] == [
        ("baseline", 0, "imported"),
        ("later", 63, "imported"),
    ]
    visit = patient.load("baseline")
    np.testing.assert_allclose(visit.scan("adc").volume.data, create_maps()["adc"], rtol=1e-5)
    assert visit.scan("dwi").diffusion.bvals == (0, 1000) and visit.scan("map:My")
    assert visit.mask("enhancing").hash == TUMOUR.hash
    assert patient.load("later").mask("enhancing").hash == GROWTH.hash


def test_a_repeated_import_adds_only_new_rows_and_reports_conflicts(import_rows, tmp_path):
    import_rows(FIRST_ROW)
    report = import_rows("007,Baseline,t1ce,maps/adc.nii,5,\n007,Baseline,enhancing,turned.nii.gz,,\n")
    assert [(record.visit, record.role) for record in report.series] == [("baseline", "enhancing")]
    assert [record.reason for record in report.skipped] == [
        "the visit already has day 0, which was kept",
        "the visit already has a different T1CE, which was kept",
    ]
    before = read_directory_contents(tmp_path / "project")
    assert [record.reason for record in import_rows(FIRST_ROW).skipped] == ["already imported"]
    assert read_directory_contents(tmp_path / "project") == before


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("P2,v,t1ce,gone.nii.gz,,", "line 3: there is no file"),
        (f"P2,v,t1ce,~nobody-at-all/{'x' * 300},,", "line 3: there is no file"),
        ("P2,v,t1ce,cut.nii.gz,,", r"cut\.nii\.gz: the file is truncated"),
        ("P2,v,t1ce,table.csv,,", "the file is not an image"),
        ("P2,v,pet,t1ce.nii.gz,,", "line 3: 'pet' is not a role"),
        ("../P2,v,t1ce,t1ce.nii.gz,,", "line 3: '../P2' cannot name"),
        ("P2,v,t1ce,t1ce.nii.gz,,\np2,v,t1,t1ce.nii.gz,,", "letter case"),
        ("P2,v,enhancing,seg.nii.gz,,", r"seg\.nii\.gz: the file contains the labels 1, 4"),
        ("P2,v,enhancing,seg.nii.gz,,2", "no label 2"),
        ("P2,v,enhancing,t1ce.nii.gz,,", "not a mask"),
        ("P2,v,enhancing,seg.nii.gz,,4\nP2,v,enhancing,turned.nii.gz,,", "overlaps another"),
        ("007,baseline,enhancing,far.nii.gz,,", "wholly outside"),
        ("007,baseline,t1ce,maps/adc.nii,,", "line 3: .* a second t1ce"),
        ("007,baseline,t1,t1ce.nii.gz,4,", "line 3: .* two days"),
        ("P2,a,t1ce,t1ce.nii.gz,,\nP2,b,t1ce,t1ce.nii.gz,,", "order of the visits a, b is unclear"),
        ("007,followup,t1ce,synthetic.nii.gz,9,", "real and synthetic"),
    ],
)
def test_one_bad_row_leaves_no_project(import_rows, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        import_rows(FIRST_ROW + rows)
    assert not (tmp_path / "project").exists()


def test_synthetic_images_stay_labelled_and_apart(import_rows, tmp_path):
    import_rows("S,baseline,t1ce,synthetic.nii.gz,,\n")
    import_rows("S,baseline,enhancing,turned.nii.gz,,\n")
    assert Patient.open(tmp_path / "project" / "S").record.synthetic
    before = read_directory_contents(tmp_path / "project")
    with pytest.raises(InputError, match="real and synthetic"):
        import_rows(FIRST_ROW + "S,baseline,t1,t1ce.nii.gz,,\n")
    assert read_directory_contents(tmp_path / "project") == before


def test_a_cancelled_import_leaves_no_project_and_a_patient_is_no_project(import_rows, tmp_path):
    def cancel(fraction, message):
        if fraction > 0.4:
            raise Cancelled

    with pytest.raises(Cancelled):
        import_rows(FIRST_ROW + "P2,v,t1ce,t1ce.nii.gz,,", progress=cancel)
    assert not (tmp_path / "project").exists()
    import_rows(FIRST_ROW)
    with pytest.raises(InputError, match="not a project"):
        import_rows(FIRST_ROW, "project/007")
