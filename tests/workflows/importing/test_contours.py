"""SEG and RTSTRUCT files in a DICOM tree."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.alignment import Alignment, create_rigid_transform, to_matrix
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Roi
from gbmviewer.io.images import read_scan, write_scan
from gbmviewer.io.patient import Patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.io.rois.formats import write_rois
from gbmviewer.workflows.importing.contours import get_neutral_name
from gbmviewer.workflows.importing.discovery import discover_series
from gbmviewer.workflows.importing.thumbnail import render_thumbnail
from gbmviewer.workflows.importing.tree import import_discovered, import_source
from tests.support.dicom_builders import write_series
from tests.support.dicom_cases import FORMATS
from tests.support.real_data import needs_data


@pytest.fixture
def tree(tmp_path):
    return tmp_path / "tree"


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


def write_contours(series, path, format, names):
    """Write a block for each of `names`, the nth on slice n, and return the masks."""
    grid, rois = read_scan(series).stored.grid, []
    for index, name in enumerate(names):
        voxels = np.zeros(grid.shape, bool)
        voxels[2:5, 3:7, index] = name != "undrawn"
        rois.append(Roi(Mask.of(grid, voxels), name, number=index + 1))
    write_rois(path, rois, grid, format, source=sorted(series.iterdir()))
    return [roi.mask for roi in rois]


def open_patient(project):
    return Patient.open(*list_patient_directories(project))


@pytest.mark.parametrize("format", ["seg", "rtstruct"])
def test_contours_arrive_at_the_visit_they_refer_to_without_names_of_people(tree, project, format):
    write_series(tree / "first", "t1 post")
    write_series(tree / "second", "t1 post", StudyDate="20210601")
    write_series(tree / "repeat", "t1 post", StudyDate="20210601", SeriesNumber=2, value=5)
    masks = write_contours(
        tree / "second", tree / "a", format, ["enhancing tumor", "GTV_1", "GTV Zebrafinch", "undrawn"]
    )
    assert render_thumbnail(next(series for series in discover_series(tree).series if series.label)).any()
    report = import_source(tree, project)
    first, second = (open_patient(project).load(name) for name in ("visit1", "visit2"))
    assert not first.rois and second.scans[0].stored.data.max() == 804
    assert [(roi.name, roi.role, roi.mask.hash) for roi in second.rois] == [
        ("Enhancing tumour", "enhancing", masks[0].hash),
        ("GTV_1", None, masks[1].hash),
        ("Label 3", None, masks[2].hash),
    ]
    assert "Zebrafinch" not in open_patient(project).record.model_dump_json()
    assert "Zebrafinch" in report.notes[0] and "the contour is empty" in " ".join(report.format_lines())


def test_an_edited_contour_is_not_imported_again_and_keeps_its_edit_in_a_new_role(tree, project):
    write_series(tree / "a", "t1 post")
    (mask,) = write_contours(tree / "a", tree / "rs", "rtstruct", ["GTV"])
    import_source(tree, project)
    edited = Mask.of(mask.grid, np.roll(mask.full(), 1, 0))
    with open_patient(project).commit() as draft:
        draft.put_roi(
            draft.visit("visit1"), replace(open_patient(project).load("visit1").rois[0], mask=edited)
        )
    assert not import_source(tree, project).series
    import_source(tree, project, {"RTSTRUCT GTV": "enhancing"})
    (roi,) = open_patient(project).load("visit1").rois
    assert (roi.role, roi.mask.hash) == ("enhancing", edited.hash)


@pytest.mark.parametrize("by_table", [False, True])
def test_a_late_mask_goes_where_its_image_was_moved(tree, project, by_table):
    write_series(tree / "a", "t1 post", depths=range(5))
    write_series(tree / "b", "flair")
    import_source(tree, project)
    moved = Alignment(to_matrix(create_rigid_transform((4, 0, 0), (0, 0, 0), (0, 0, 0))))
    with open_patient(project).commit() as draft:
        draft.visit("visit1").get_image("flair").alignment = moved
    (mask,) = write_contours(tree / "b", tree / "seg", "seg", ["Cavity"])
    if by_table:
        flair = read_scan(tree / "b")
        write_scan(tree / "m.nii", replace(flair, stored=replace(flair.stored, data=mask.full())))
        (tree / "t.csv").write_text(
            f"patient,visit,role,path\n{open_patient(project).id},visit1,cavity,m.nii"
        )
    import_source(tree / "t.csv" if by_table else tree, project)
    stored = open_patient(project).load("visit1").mask("cavity")
    assert stored.centre_mm() == pytest.approx(mask.centre_mm() + np.array([4, 0, 0]))


def test_contours_of_a_ct_or_of_a_skipped_series_are_not_guessed_onto_another(tree, project):
    write_series(tree / "mr", "t1 post")
    write_series(tree / "ct", Modality="CT")
    write_series(tree / "swi", "swi")
    for name in ("ct", "swi"):
        write_contours(tree / name, tree / f"{name}.dcm", "rtstruct", ["Enhancing tumour"])
    messages = " ".join(import_source(tree, project).format_lines())
    assert not open_patient(project).record.visits[0].rois
    assert "do not refer to one MR series" in messages and "source series is not imported" in messages


@needs_data
@pytest.mark.parametrize("case", ["rtstruct-mr-islands", "rtstruct-mr-ring"])
def test_real_structure_sets_arrive_with_their_voxels(project, case):
    discovery = discover_series(FORMATS / case / "input")
    import_discovered(
        discovery, project, {series.protocol: "t1" for series in discovery.series if series.files}
    )
    (roi,) = open_patient(project).load("visit1").rois
    actual = nib.as_closest_canonical(nib.Nifti1Image(roi.mask.full().view(np.uint8), roi.mask.grid.affine))
    expected = nib.as_closest_canonical(nib.load(FORMATS / case / "expected.nii.gz"))
    assert np.array_equal(actual.get_fdata(), expected.get_fdata().squeeze() > 0)


def test_only_names_of_contouring_terms_are_neutral():
    for name in ("GTV_Mass_MR_T1", "Optic Nerve (L)", "PTV60", "CTV 2"):
        assert get_neutral_name(name) == name
    for name in ("GTV Smith", "GTV 04-03-21", "GTV_20210304", "GTV 张", "GTV.J.S", ""):
        assert get_neutral_name(name) is None
