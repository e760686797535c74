"""SEG and RTSTRUCT, on series and files that the tests make."""

import copy

import highdicom
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Polygon
from pydicom.sr.codedict import codes
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, RLELossless, generate_uid

from gbmviewer.core.errors import InputError
from gbmviewer.core.sampling import resample_mask
from gbmviewer.io.rois import dicom
from gbmviewer.io.rois.formats import is_roi_file, read_rois, write_rois
from gbmviewer.io.rois.polygons import fill_polygons, trace_outlines
from tests.support.external_tools import get_dciodvfy_errors
from tests.support.roi_cases import (
    GRID,
    create_edge_case_rois,
    create_oblique_grid,
    create_ring_with_island,
    summarize_rois,
    write_series,
)

for_both_formats = pytest.mark.parametrize("format", ["seg", "rtstruct"])


@pytest.fixture
def export_dataset(tmp_path, source):
    def export(format):
        write_rois(tmp_path / "export", create_edge_case_rois(), GRID, format, source=source)
        return pydicom.dcmread(tmp_path / "export")

    return export


@pytest.fixture
def reread(tmp_path):
    def read(dataset, reference=GRID):
        dataset.save_as(tmp_path / "changed")
        return read_rois(tmp_path / "changed", reference)

    return read


def replace_contours(dataset, *polygons, type_name="CLOSED_PLANAR"):
    """Replace the first ROI's contours by `polygons`, each (n, 3) indices on `GRID`."""
    dataset.ROIContourSequence[0].ContourSequence = []
    for polygon in polygons:
        contour = pydicom.Dataset()
        contour.ContourGeometricType = type_name
        contour.ContourData = (GRID.to_world(polygon) * (-1, -1, 1)).round(4).ravel().tolist()
        dataset.ROIContourSequence[0].ContourSequence.append(contour)
    return dataset


def create_square(low, high, depth):
    return np.array([(low, low, depth), (high, low, depth), (high, high, depth), (low, high, depth)])


@for_both_formats
def test_exports_copy_the_patient_and_study_of_their_source(export_dataset, source, format):
    dataset, image = export_dataset(format), pydicom.dcmread(source[0])
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "StudyDate"):
        assert dataset.get(keyword) == image.get(keyword)
    assert dataset.SeriesInstanceUID != image.SeriesInstanceUID


@for_both_formats
def test_dciodvfy_finds_no_error(export_dataset, tmp_path, format):
    export_dataset(format)
    assert get_dciodvfy_errors(tmp_path / "export") == set()


def test_each_contour_refers_to_the_image_that_it_lies_in(tmp_path, source):
    write_rois(tmp_path / "a", create_edge_case_rois(), GRID, "rtstruct", source=source[::-1])
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in source]
    for contour in pydicom.dcmread(tmp_path / "a").ROIContourSequence[0].ContourSequence:
        depths = GRID.to_index(np.reshape(contour.ContourData, (-1, 3)) * (-1, -1, 1))[:, 2]
        assert np.allclose(
            depths, uids.index(contour.ContourImageSequence[0].ReferencedSOPInstanceUID), atol=1e-4
        )


def test_highdicom_finds_each_frame_by_its_source_image(export_dataset, source):
    seg = highdicom.seg.Segmentation.from_dataset(export_dataset("seg"))
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in source]
    pixels = seg.get_pixels_by_source_instance(uids, ignore_spatial_locations=True)
    assert np.array_equal(pixels.T, [roi.mask.full() for roi in create_edge_case_rois()])


@for_both_formats
def test_a_missing_or_wrong_source_offers_other_formats(tmp_path, source, format):
    shifted = GRID.crop((slice(1, 14), slice(0, 11), slice(0, 6)))
    others = [shifted, create_oblique_grid((0, 0, 0)), create_oblique_grid(spacing_mm=(0.9, 1.1, 4))]
    wrong_series = [write_series(tmp_path / str(index), grid) for index, grid in enumerate(others)]
    for files in ([], source[:-1], [tmp_path / "gone"], source + wrong_series[0], *wrong_series):
        with pytest.raises(InputError, match="NIfTI or NRRD"):
            write_rois(tmp_path / "a.dcm", create_edge_case_rois(), GRID, format, source=files)
    assert not (tmp_path / "a.dcm").exists()


@pytest.mark.parametrize(
    ("type_name", "syntax"),
    [
        ("BINARY", ExplicitVRLittleEndian),
        ("FRACTIONAL", ExplicitVRLittleEndian),
        ("FRACTIONAL", RLELossless),
        ("LABELMAP", RLELossless),
    ],
)
@pytest.mark.parametrize("reference", [GRID, None], ids=["with reference", "alone"])
def test_segmentations_from_highdicom(source, reread, type_name, syntax, reference):
    voxels = create_ring_with_island()
    tissue = codes.SCT.Tissue
    seg = highdicom.seg.Segmentation(
        [pydicom.dcmread(path) for path in source],
        np.where(voxels.T, 0.6, 0.4 * (np.arange(13) < 5)) if type_name == "FRACTIONAL" else voxels.T,
        type_name,
        [highdicom.seg.SegmentDescription(1, "Cavity", tissue, tissue, "MANUAL")],
        *(generate_uid(), 1, generate_uid(), 1, "test", "test", "1", "1"),
        transfer_syntax_uid=syntax,
    )
    (roi,) = reread(seg, reference).rois
    assert roi.role == "cavity" and roi.mask.count == voxels.sum()
    assert np.array_equal(resample_mask(roi.mask, GRID).full(), voxels)


@pytest.mark.parametrize("reference", [GRID, None], ids=["with reference", "alone"])
def test_slice_spacing_comes_from_positions(export_dataset, reread, reference):
    dataset = export_dataset("seg")
    measures = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    del measures.SpacingBetweenSlices
    measures.SliceThickness = 2.5
    assert reread(dataset, reference).rois[0].mask.volume_ml == pytest.approx(
        create_edge_case_rois()[0].mask.volume_ml
    )


def test_a_name_changed_in_another_tool_is_preserved(export_dataset, reread):
    dataset = export_dataset("seg")
    dataset.SegmentSequence[1].SegmentLabel = "Renamed"
    assert reread(dataset).rois[1].name == "Renamed"


def test_an_rtstruct_without_preamble(export_dataset, reread, tmp_path):
    dataset = export_dataset("rtstruct")
    dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
    assert summarize_rois(reread(dataset).rois) == summarize_rois(create_edge_case_rois())
    assert is_roi_file(tmp_path / "changed")


def test_an_rtstruct_needs_a_reference(export_dataset, reread):
    with pytest.raises(InputError, match="image that it was drawn on"):
        reread(export_dataset("rtstruct"), None)


def test_nested_contours_alternate(export_dataset, reread):
    dataset = replace_contours(
        export_dataset("rtstruct"), *(create_square(n - 0.3, 8.3 - n, 2) for n in (1, 2, 4))
    )
    assert reread(dataset).rois[0].mask.count == 7 * 7 - 5 * 5 + 1


def test_contours_through_voxel_centres_keep_their_area(export_dataset, reread):
    dataset = replace_contours(
        export_dataset("rtstruct"), *(create_square(2, 6, depth) for depth in range(6))
    )
    voxels = reread(dataset).rois[0].mask.voxels
    assert voxels.shape == (4, 4, 6) and voxels.all()


def test_contours_in_another_plane_of_the_reference(export_dataset, reread):
    mask = (
        reread(replace_contours(export_dataset("rtstruct"), create_square(0.5, 3.5, 7)[:, ::-1])).rois[0].mask
    )
    assert mask.box == (slice(7, 8), slice(1, 4), slice(1, 4)) and mask.count == 9


@pytest.mark.parametrize(
    "reference", [GRID, create_oblique_grid((0, 0, 0), (0.5, 0.5, 2))], ids=["parallel", "tilted"]
)
@pytest.mark.parametrize("step", [0.1, 0.7, 1.3])
def test_contours_of_another_series_keep_their_volume_and_position(export_dataset, reread, reference, step):
    dataset = replace_contours(
        export_dataset("rtstruct"), *(create_square(0.5, 9.5, n * step) for n in range(3))
    )
    del dataset.StructureSetROISequence[1:]
    file = reread(dataset, reference)
    assert file.rois[0].mask.volume_ml == pytest.approx(81 * 3 * step * GRID.voxel_ml, rel=0.05)
    assert np.allclose(file.rois[0].mask.centre_mm(), GRID.to_world((5, 5, step)), atol=0.25)
    assert "own planes" in file.notes[0]


def test_skipped_slices_are_reported(export_dataset, reread):
    file = reread(
        replace_contours(export_dataset("rtstruct"), *(create_square(0.5, 2.5, depth) for depth in (0, 2, 4)))
    )
    assert file.rois[0].mask.count == 12 and "skip slices" in file.notes[0]


def test_points_are_left_out_with_a_note(export_dataset, reread):
    file = reread(replace_contours(export_dataset("rtstruct"), [(1, 1, 1)], type_name="POINT"))
    assert [roi.number for roi in file.rois] == [300, 2] and "ROI 4" in file.notes[0]


@settings(deadline=None)
@given(arrays(bool, (9, 10), fill=None))
def test_outlines_enclose_their_pixels_by_union_and_by_even_odd_rule(pixels):
    pixels = np.pad(pixels, 1, constant_values=True)  # so that most gaps are holes
    polygons = trace_outlines(pixels)
    centres = np.argwhere(np.ones_like(pixels))
    covers = sum(Polygon(polygon).contains_points(centres).astype(int) for polygon in polygons)
    assert np.array_equal(covers.reshape(pixels.shape), pixels)
    area = sum(np.linalg.det(np.stack([p, np.roll(p, -1, axis=0)], axis=1)).sum() for p in polygons) / 2
    assert abs(area) == pytest.approx(pixels.sum())


def test_fill_agrees_with_matplotlib():
    rng = np.random.default_rng(0)
    for _ in range(50):
        polygon = rng.uniform(0, 19, (7, 2))
        expected = Polygon(polygon).contains_points(np.argwhere(np.ones((20, 20))))
        assert np.array_equal(fill_polygons([polygon], (20, 20)).ravel(), expected)


def test_oversized_segmentations_are_rejected(export_dataset, reread):
    dataset = export_dataset("seg")
    wide, far, many = (copy.deepcopy(dataset) for _ in range(3))
    wide.Rows = wide.Columns = 65535
    position = far.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0]
    position.ImagePositionPatient = (GRID.to_world((0, 0, 1e7)) * (-1, -1, 1)).round(4).tolist()
    many.SegmentSequence = list(dataset.SegmentSequence) * 100
    for damaged, message in ((wide, "limit"), (far, "span more than"), (many, "300 ROIs")):
        with pytest.raises(InputError, match=message):
            reread(damaged)


def test_oversized_contours_are_rejected(export_dataset, reread):
    def create_zigzag(point_count):
        return np.column_stack(
            [np.linspace(0, 5, point_count), np.arange(point_count) % 2 * 20_000, np.zeros(point_count)]
        )

    cases = {
        "span more": create_square(-2e4, 2e4, 0),
        "cross pixel rows": create_zigzag(100),
        "too long": create_zigzag(3000),
    }
    for message, polygon in cases.items():
        with pytest.raises(InputError, match=message):
            reread(replace_contours(export_dataset("rtstruct"), polygon))


def test_too_many_items_are_rejected_before_parsing(export_dataset, tmp_path):
    export_dataset("rtstruct")
    with (tmp_path / "export").open("ab") as stream:
        stream.write(b"\xfe\xff\x00\xe0\0\0\0\0" * dicom.MAX_ITEMS)
    with pytest.raises(InputError, match="DICOM items"):
        read_rois(tmp_path / "export", GRID)


def test_deflated_files_are_read_up_to_the_limit(export_dataset, reread, monkeypatch):
    dataset = export_dataset("seg")
    dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    assert summarize_rois(reread(dataset).rois) == summarize_rois(create_edge_case_rois())
    dataset.PixelData = bytes(1_000_000)
    monkeypatch.setattr(dicom, "MAX_BYTES", 100_000)
    with pytest.raises(InputError, match="100,000 bytes"):
        reread(dataset)
