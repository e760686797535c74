import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.workflows.exporting import export_project_rois, export_rois
from tests.support.enhancement_projects import GRID, GROWTH, TUMOUR, add_patient, add_visit, create_roi
from tests.support.geometry_strategies import create_ball, create_grid

FINE = create_grid((70, 20, 20), origin_mm=(-10.5, -10.5, -10.5))


@pytest.mark.parametrize(
    ("centre_mm", "radius_mm", "note"),
    [
        ((16, 0, 0), 5, "Other reaches past the image, and was cut"),
        ((40, 0, 0), 5, "Other is empty in the file"),
        ((0.5, 0.5, 0.5), 0.1, "Other is empty in the file"),
        ((4.5, 0.5, 1.5), 0.1, "Other was resampled to the image's voxels: 0.001 ml became 0.012 ml."),
    ],
)
def test_an_roi_that_the_grid_changes_is_reported(tmp_path, centre_mm, radius_mm, note):
    other = create_roi(create_ball(FINE, centre_mm, radius_mm), name="Other", role=None, number=2)
    (actual_note,) = export_rois(tmp_path / "a.seg.nrrd", [create_roi(TUMOUR), other], [])
    assert actual_note.startswith(note)


def test_a_project_gives_a_file_for_each_contoured_visit(tmp_path):
    add_patient(tmp_path / "project" / "P1")
    directory = add_patient(tmp_path / "project" / "P2", later=None).folder
    add_visit(
        directory, rois=[create_roi(create_ball(FINE, (16, 0, 0), 5), name="Cyst", role=None, number=2)]
    )
    add_visit(directory, rois=[create_roi(GROWTH)], reader="second")
    export = export_project_rois(tmp_path / "project", tmp_path / "out")
    assert [path.name for path in export.files] == [
        "P1_baseline.nii.gz",
        "P1_followup.nii.gz",
        "P2_baseline.nii.gz",
    ]
    assert [note[:31] for note in export.notes] == ["P2, baseline: Cyst reaches past"]
    (second,) = export_project_rois(tmp_path / "project", tmp_path / "out", reader="second").files
    for path, mask in ((export.files[2], TUMOUR), (second, GROWTH)):
        image = nib.load(path)
        assert np.array_equal(image.get_fdata() == 1, mask.full()) and np.allclose(image.affine, GRID.affine)


@pytest.mark.parametrize("images", [{}, {"t1ce": np.ones(GRID.shape, np.float32)}])
def test_dicom_export_needs_its_source_and_an_output_outside_the_project(tmp_path, images):
    add_visit(tmp_path / "project" / "P1", images=images, rois=[create_roi(TUMOUR)])
    with pytest.raises(InputError, match="export NIfTI or NRRD"):
        export_project_rois(tmp_path / "project", tmp_path / "out", "seg")
    with pytest.raises(InputError, match="inside the project"):
        export_project_rois(tmp_path / "project", tmp_path / "project" / "out", "seg")
    assert not list(tmp_path.rglob("out"))
