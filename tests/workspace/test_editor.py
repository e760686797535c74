from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.workspace.editor import RoiEditor

GRID = Grid((12, 10, 8), np.diag([1.0, -1.0, 2.0, 1.0]))


def make_cube(start, size=3):
    voxels = np.zeros(GRID.shape, bool)
    voxels[tuple(slice(low, low + size) for low in start)] = True
    return Mask.of(GRID, voxels)


def get_state(editor):
    return [(roi.key, roi.status, roi.mask.full().tobytes()) for roi in editor.rois]


corners = st.tuples(*(st.integers(0, size - 1) for size in GRID.shape))
edits = st.tuples(
    st.sampled_from(
        ["add_voxels", "add_voxels", "erase_voxels", "create", "delete_roi", "review", "select_roi"]
    ),
    corners,
    st.integers(0, 5),
)


@given(st.lists(edits, max_size=25))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_undo_and_redo_restore_every_previous_state(actions):
    editor = RoiEditor()
    states = [get_state(editor)]
    for action, corner, number in actions:
        if action in ("add_voxels", "erase_voxels"):
            getattr(editor, action)(make_cube(corner, number + 1))
        elif action == "create":
            editor.add_empty_roi(GRID, ["enhancing", "necrosis", None][number % 3])
        elif action == "review":
            editor.mark_reviewed(GRID)
        elif editor.rois:
            getattr(editor, action)(editor.rois[number % len(editor.rois)].key)
        if get_state(editor) != states[-1]:
            states.append(get_state(editor))
        tissues = sum(roi.mask.full().astype(int) for roi in editor.rois if roi.role)
        assert np.max(tissues) <= 1
    for expected in states[-2::-1]:
        editor.undo()
        assert get_state(editor) == expected
    assert not editor.can_undo
    for expected in states[1:]:
        editor.redo()
        assert get_state(editor) == expected


def test_more_than_a_hundred_steps_can_be_undone():
    editor = RoiEditor()
    for index in range(300):
        editor.add_voxels(make_cube(np.unravel_index(index, GRID.shape), 1))
    for _ in range(299):
        editor.undo()
    assert editor.active.mask.count == 1


def test_a_locked_tissue_keeps_its_voxels():
    editor = RoiEditor()
    editor.add_voxels(make_cube((0, 0, 0)))
    tumour = editor.active
    editor.set_properties(tumour.key, locked=True)
    editor.add_empty_roi(GRID, "necrosis")
    editor.add_voxels(make_cube((0, 0, 0), 4))
    assert [roi.mask.count for roi in editor.rois] == [27, 64 - 27]
    with pytest.raises(InputError, match="locked"):
        editor.delete_roi(tumour.key)


def test_edit_resets_a_reviewed_contour_to_draft():
    editor = RoiEditor()
    editor.add_voxels(make_cube((0, 0, 0)))
    editor.reset_rois([replace(editor.active, status="reviewed")])
    editor.add_voxels(make_cube((0, 0, 0), 2))
    assert editor.active.status == "reviewed"
    editor.erase_voxels(make_cube((0, 0, 0), 1))
    assert editor.active.status == "draft"
