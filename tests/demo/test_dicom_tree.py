import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.demo.dicom_tree import write_dicom_tree
from gbmviewer.demo.patients import create_synthetic_patient
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.importing.tree import import_source


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tree")
    write_dicom_tree(directory, 1, seed=3)
    return directory


def to_canonical(scan):
    return nib.as_closest_canonical(nib.Nifti1Image(scan.stored.data, scan.stored.grid.affine))


def test_the_tree_imports_to_the_source_patient(tree, tmp_path):
    report = import_source(tree, tmp_path / "project")
    (pseudonym,) = report.patients
    patient = Patient.open(tmp_path / "project" / pseudonym)
    assert patient.record.synthetic
    for record, truth in zip(patient.record.visits, create_synthetic_patient(0, 3), strict=True):
        visit = patient.load(record.name)
        assert record.day == truth.day
        for role in ("t1ce", "adc"):
            imported, expected = to_canonical(visit.scan(role)), to_canonical(truth.visit.scan(role))
            np.testing.assert_allclose(imported.affine, expected.affine, atol=2e-3)
            assert np.array_equal(imported.dataobj, expected.dataobj)
        rim = truth.visit.mask("enhancing").get_points_mm()[::50]
        before, after = (
            np.mean([visit.scan(role).stored.get_value_at(point) for point in rim]) for role in ("t1", "t1ce")
        )
        assert after > 1.4 * before
    reasons = " ".join(skipped.reason for skipped in report.skipped)
    assert all(
        expected_reason in reasons for expected_reason in ("PDF", "localiser", "duplicate", "truncated")
    )


def test_series_imported_by_table_are_synthetic(tree, tmp_path):
    (tmp_path / "list.csv").write_text(f"patient,visit,role,path\nP1,a,adc,{min(tree.glob('*/*/SE0003'))}\n")
    import_source(tmp_path / "list.csv", tmp_path / "project")
    assert Patient.open(tmp_path / "project" / "P1").record.synthetic


def test_a_directory_with_other_files_is_rejected(tmp_path):
    (tmp_path / "scan.dcm").touch()
    with pytest.raises(InputError, match="directory of its own"):
        write_dicom_tree(tmp_path, 1)
