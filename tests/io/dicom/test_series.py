import numpy as np
import pydicom
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.io.images import is_image_file, read_scan
from tests.support.dicom_builders import write_enhanced, write_series
from tests.support.dicom_cases import FORMATS, assert_as_expected, case_names
from tests.support.real_data import needs_data

IRREGULAR_STACKS = [
    ((0, 3, 9, 12), "missing or the spacing is uneven"),
    ((0, 3, 6, 9.6, 12.6), "missing or the spacing is uneven"),
    ((0, 3, 3, 6, 9), "missing or doubled"),
]


@needs_data
@pytest.mark.parametrize("case", case_names())
def test_real_cases_read_to_their_values_and_geometry(case):
    input_directory = FORMATS / case / "input"
    assert_as_expected(
        read_scan(min(filter(is_image_file, input_directory.iterdir()), default=input_directory)), case
    )


def test_voxel_positions_match_the_headers(tmp_path):
    write_series(tmp_path)
    volume = read_scan(tmp_path).stored
    assert volume.get_value_at((10, 20, 6)) == 0  # the first pixel, at LPS (-10, -20)
    assert volume.get_value_at((-8, -2, 6)) == 802


@pytest.mark.parametrize(("depths", "message"), IRREGULAR_STACKS)
def test_an_irregular_stack_of_files_is_rejected(tmp_path, depths, message):
    write_series(tmp_path, depths=depths)
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


@pytest.mark.parametrize(("depths", "message"), IRREGULAR_STACKS)
def test_an_irregular_stack_of_frames_is_rejected(tmp_path, depths, message):
    with pytest.raises(InputError, match=message):
        read_scan(write_enhanced(tmp_path / "enhanced", depths))


@needs_data
@pytest.mark.parametrize("case", ["adc-siemens-xa30-enh", "dwi-philips-enh"])
def test_a_frame_removed_from_a_real_enhanced_file_is_detected(tmp_path, case):
    file = pydicom.dcmread(next((FORMATS / case / "input").iterdir()))
    del file.PerFrameFunctionalGroupsSequence[5]
    file.PixelData = file.PixelData[len(file.PixelData) // file.NumberOfFrames :]
    file.NumberOfFrames -= 1
    file.save_as(tmp_path / "enhanced")
    with pytest.raises(InputError, match="a slice is missing"):
        read_scan(tmp_path)


def test_a_truncated_slice_is_rejected_unless_an_intact_copy_exists(tmp_path):
    last = write_series(tmp_path)[-1]
    intact = last.read_bytes()
    last.write_bytes(intact[:-20])
    with pytest.raises(InputError, match="IM004 is truncated"):
        read_scan(tmp_path)
    (tmp_path / "copy").write_bytes(intact)
    assert read_scan(tmp_path).stored.grid.shape == (10, 12, 5)


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"MRAcquisitionType": "3D", "ImageOrientationPatient": [0, 1, 0, 0, 0, -1]},
        {"MRAcquisitionType": "3D", "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]},
        {"Modality": "CT", "GantryDetectorTilt": 16.26, "ImageOrientationPatient": [1, 0, 0, 0, 0.96, -0.28]},
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_sheared_stack_preserves_slice_positions(tmp_path, tags, direction):
    headers = [pydicom.dcmread(path) for path in write_series(tmp_path, **tags)]
    row_direction, column_direction = np.reshape(headers[0].ImageOrientationPatient, (2, 3))
    for index, header in enumerate(headers):
        position = (
            direction * index * (3 * np.cross(row_direction, column_direction) - 0.875 * column_direction)
        )
        header.ImagePositionPatient = position.round(4).tolist()
        header.save_as(header.filename)
    volume = read_scan(tmp_path).stored
    for header in headers:
        for row, column in ((0, 0), (2, 2), (3, 2), (11, 9)):
            point = (header.ImagePositionPatient + 2 * (column * row_direction + row * column_direction)) * (
                -1,
                -1,
                1,
            )
            np.testing.assert_allclose(
                volume.grid.to_index(point), volume.grid.to_nearest_index(point), atol=0.01
            )
            assert volume.get_value_at(point) == header.pixel_array[row, column]


def test_non_collinear_slice_positions_are_rejected(tmp_path):
    header = pydicom.dcmread(write_series(tmp_path)[2])
    header.ImagePositionPatient[0] += 0.6
    header.save_as(header.filename)
    with pytest.raises(InputError, match="shifted against each other"):
        read_scan(tmp_path)


def set_tags(paths, **values):
    """Set tags in the files `paths`. Each keyword argument has one value per file."""
    for index, path in enumerate(paths):
        file = pydicom.dcmread(path)
        file.update({keyword: file_values[index] for keyword, file_values in values.items()})
        file.save_as(path)


@pytest.mark.parametrize("manufacturer", ["SIEMENS", "GE MEDICAL SYSTEMS", "Philips"])
def test_each_slice_keeps_its_own_slope(tmp_path, manufacturer):
    set_tags(
        write_series(tmp_path, Manufacturer=manufacturer), RescaleSlope=range(1, 6), RescaleIntercept=[10] * 5
    )
    assert read_scan(tmp_path).stored.data[5, 5].tolist() == [(800 + n) * (n + 1) + 10 for n in range(5)]


@pytest.mark.parametrize("spacings", [[None] * 5, [[2, 2]] * 4 + [[3, 3]]])
def test_absent_or_varying_pixel_spacing_is_rejected(tmp_path, spacings):
    set_tags(write_series(tmp_path), PixelSpacing=spacings)
    with pytest.raises(InputError, match="pixel spacing"):
        read_scan(tmp_path)


def test_the_phase_encode_axis_of_an_enhanced_file_is_read(tmp_path):
    assert read_scan(write_enhanced(tmp_path / "enhanced")).tags["InPlanePhaseEncodingDirection"] == "COL"


@pytest.mark.parametrize(("acquisition", "expected"), [("2D", "ROW"), ("3D", "COL")])
def test_the_phase_encode_axis_follows_permuted_voxel_axes(tmp_path, acquisition, expected):
    # Sagittal slices, encoded from anterior to posterior. dcm2niix reorients only the 3D acquisition.
    paths = write_series(
        tmp_path,
        MRAcquisitionType=acquisition,
        ImageOrientationPatient=[0, 1, 0, 0, 0, -1],
        InPlanePhaseEncodingDirection="ROW",
    )
    set_tags(paths, ImagePositionPatient=[[3 * index, 0, 0] for index in range(5)])
    scan = read_scan(tmp_path)
    assert scan.tags["InPlanePhaseEncodingDirection"] == expected
    assert abs(scan.stored.grid.affine[1, ("ROW", "COL").index(expected)]) == 2
