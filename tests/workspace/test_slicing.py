import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Display, Scan
from gbmviewer.core.volume import Volume
from gbmviewer.workspace.planes import ORIENTATIONS, ViewFrame
from gbmviewer.workspace.slicing import Layer, Slicer
from tests.support.phantoms import AXIS_ORDERS, make_centred_affine

GREY = Display("grey", 0, 255, smooth=False)
VALUES = np.random.default_rng(0).integers(1, 255, (9, 11, 7)).astype(np.int16)


def make_layer(image, display=GREY, role="t1ce"):
    return Layer(Scan(role, Volume(np.asarray(image.dataobj), Grid(image.shape, image.affine))), display)


def make_slicer(layers, orientation, cursor_mm):
    frame, slicer = ViewFrame.from_grid(layers[0].scan.stored.grid), Slicer(orientation)
    slicer.move_to(frame, frame.snap_to_voxel(np.array(cursor_mm, float)), layers)
    return slicer


@pytest.mark.parametrize("degrees", [(0, 0, 0), (11, -17, 23)])
def test_every_axis_order_is_displayed_in_radiological_convention(degrees):
    image = nib.Nifti1Image(VALUES, make_centred_affine(VALUES.shape, (1, 1, 1), degrees))
    # Rows are bottom-up, and the patient's right, or anterior, is on the left.
    expected = {"axial": VALUES[::-1, :, 3].T, "coronal": VALUES[::-1, 5].T, "sagittal": VALUES[4, ::-1].T}
    for order in AXIS_ORDERS:
        layers = [make_layer(image.as_reoriented(order))]
        for orientation in ORIENTATIONS:
            pixels = make_slicer(layers, orientation, (0, 0, 0)).render_layers(layers).rgba[..., 0]
            assert pixels == pytest.approx(expected[orientation], abs=1)


@given(st.tuples(*[st.floats(-40, 40)] * 3), st.integers(0, 47), st.sampled_from(ORIENTATIONS))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_coarse_overlay_voxel_covers_exactly_its_extent(degrees, order, orientation):
    base = nib.Nifti1Image(np.zeros((61, 61, 61), np.int16), make_centred_affine((61, 61, 61), (1, 1, 1)))
    values = np.full((5, 5, 3), np.nan, np.float32)
    values[3, 1, 2] = 255
    affine = make_centred_affine(values.shape, (10, 10, 15), degrees)
    layers = [
        make_layer(base),
        make_layer(nib.Nifti1Image(values, affine).as_reoriented(AXIS_ORDERS[order]), role="cho"),
    ]
    centre_mm = np.round(nib.affines.apply_affine(affine, (3, 1, 2)))
    slice_image = make_slicer(layers, orientation, centre_mm).render_layers(layers)
    horizontal, vertical = np.meshgrid(30 - np.arange(61), np.arange(61) - 30)
    x, y, z = centre_mm
    coordinates = {
        "axial": (horizontal, vertical, z),
        "coronal": (horizontal, y, vertical),
        "sagittal": (x, horizontal, vertical),
    }[orientation]
    index = nib.affines.apply_affine(np.linalg.inv(affine), np.stack(np.broadcast_arrays(*coordinates), -1))
    offset = np.abs(index - (3, 1, 2)).max(axis=-1)
    is_coloured = slice_image.rgba[..., 0] > 0
    assert is_coloured[offset < 0.499].all() and not is_coloured[offset > 0.501].any()


def test_outline_follows_voxel_edges():
    image = nib.Nifti1Image(VALUES, np.diag([2.0, 3.0, 1.0, 1.0]))
    layers, voxels = [make_layer(image)], np.zeros(VALUES.shape, bool)
    voxels[2:4, 5, 3] = True
    (section,) = make_slicer(layers, "axial", (0, 0, 3)).get_sections(
        [Mask.of(layers[0].scan.stored.grid, voxels)]
    )
    assert section.extent == pytest.approx((-7, -3, 13.5, 16.5))
    assert sorted(np.linalg.norm(np.diff(section.edges, axis=1), axis=2).ravel()) == [3, 3, 4, 4]
