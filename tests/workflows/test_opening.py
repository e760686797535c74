from gbmviewer.workflows.opening import read_standalone_files
from tests.support.enhancement_projects import GRID, TUMOUR, save_nifti


def test_a_mask_is_offered_as_the_tumour_only_if_its_name_allows(tmp_path):
    roles = {
        "seg": "enhancing",
        "brain_tumor_mask": "enhancing",
        "brain_cavity": "cavity",
        "brain_seg": "brain",
        "non_enhancing_seg": None,
        "edema_roi": "edema",
        "tumour_oedema": "edema",
        "enhancing_and_edema_seg": None,
    }
    paths = [tmp_path / f"{name}.nii" for name in roles]
    for path in paths:
        save_nifti(path, TUMOUR.full())
    assert [roi_file.role for roi_file in read_standalone_files(paths, GRID).rois] == list(roles.values())
