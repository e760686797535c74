"""Frame order, b-values and rescale follow the headers, however an export has renumbered or stripped them."""

import numpy as np
import pydicom
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from gbmviewer.core.errors import InputError
from gbmviewer.io.images import read_scan
from gbmviewer.workflows.maps.files import _read_echoes
from gbmviewer.workflows.reading import read_image
from tests.support.dicom_builders import (
    build_frames,
    create_voxels,
    get_source_order,
    write_enhanced_frames,
    write_frames,
)
from tests.support.dicom_cases import FORMATS, assert_as_expected
from tests.support.real_data import needs_data

SIEMENS, GE, PHILIPS = MANUFACTURERS = "SIEMENS", "GE MEDICAL SYSTEMS", "Philips Medical Systems"
X, Y, Z, NO_DIRECTION = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), (0.0, 0.0, 0.0)
TRACE_SCHEME = [(0, NO_DIRECTION), (500, NO_DIRECTION), (1000, NO_DIRECTION)]
AXES_SCHEME = [(0, NO_DIRECTION), (1000, X), (1000, Y), (1000, Z)]
TIME_KEYWORDS = ("AcquisitionTime", "TemporalPositionIdentifier", "AcquisitionNumber", "TriggerTime")


def build_diffusion(manufacturer, scheme, has_public_tags=False):
    """Return the voxels and the datasets of tissue with an ADC of 800, as `manufacturer` encodes them."""
    voxels = create_voxels([1000 * np.exp(-800e-6 * b_value) for b_value, _ in scheme])
    frames = build_frames(
        voxels,
        Manufacturer=manufacturer,
        ScanningSequence="EP",
        InPlanePhaseEncodingDirection="COL",
        PatientPosition="HFS",
    )
    for index, (frame, (b_value, direction)) in enumerate(zip(frames, scheme, strict=True)):
        for dataset in frame:
            if manufacturer == SIEMENS:
                dataset.SequenceName = f"*ep_b{b_value}" + (f"#{index}" if any(direction) else "t")
                block = dataset.private_block(0x0019, "SIEMENS MR HEADER", create=True)
                block.add_new(0x0C, "IS", b_value)
                if any(direction):
                    block.add_new(0x0E, "FD", list(direction))
            elif manufacturer == GE:
                dataset.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(
                    0x39, "IS", [10**9 + b_value, 8, 0, 0]
                )
                for offset, component in enumerate(direction, 0xBB):
                    dataset.private_block(0x0019, "GEMS_ACQU_01", create=True).add_new(
                        offset, "DS", component
                    )
            else:
                dataset.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(3, "FL", b_value)
                for offset, component in enumerate(direction, 0xB0):
                    dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(
                        offset, "FL", component
                    )
            if has_public_tags and (b_value or manufacturer != GE):
                dataset.DiffusionBValue = b_value
    return voxels, frames


def build_dynamic(frame_count, keywords=TIME_KEYWORDS, start_seconds=36_000, is_rounded=False, **tags):
    """Return the voxels and the datasets of a series with 1.5 s between frames."""
    voxels, frame_tags = create_voxels(1000 + 7 * np.arange(frame_count)), []
    for index in range(frame_count):
        minutes, seconds = divmod((start_seconds + 1.5 * index) % 86_400, 60)
        time = f"{int(minutes // 60):02}{int(minutes % 60):02}{seconds:09.6f}"[: 6 if is_rounded else None]
        values = dict(zip(TIME_KEYWORDS, (time, index + 1, index + 1, 1500 * index), strict=True))
        frame_tags.append({keyword: values[keyword] for keyword in keywords})
    return voxels, build_frames(voxels, frame_tags, RepetitionTime=1500, EchoTime=30, **tags)


@st.composite
def export(draw, frames):
    """Modify `frames` as an export may. Return file names, and whether private tags were stripped."""
    datasets = [dataset for frame in frames for dataset in frame]
    indices, slice_count = list(range(len(datasets))), len(frames[0])
    numbers = draw(
        st.one_of(
            st.permutations(indices),
            st.just([index % slice_count for index in indices]),
            st.just([index % slice_count * len(frames) + index // slice_count for index in indices]),
            st.just(indices[::-1]),
            st.just([0] * len(indices)),
        )
    )
    is_stripped, is_compressed, is_implicit = (draw(st.booleans()) for _ in range(3))
    for dataset, number in zip(datasets, numbers, strict=True):
        dataset.InstanceNumber = number + 1
        if is_stripped:
            dataset.remove_private_tags()
        if is_compressed:
            dataset.compress(pydicom.uid.RLELossless)
        elif is_implicit:
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return draw(st.permutations(indices)), is_stripped


@settings(max_examples=25, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.data(), st.sampled_from(MANUFACTURERS), st.sets(st.sampled_from(TIME_KEYWORDS), min_size=1))
def test_an_export_does_not_change_a_time_series(tmp_path_factory, data, manufacturer, keywords):
    start_seconds = data.draw(st.sampled_from([36_000, 86_397]))  # the second passes midnight
    voxels, frames = build_dynamic(4, keywords, start_seconds, Manufacturer=manufacturer)
    names, _ = data.draw(export(frames))
    scan = read_scan(write_frames(tmp_path_factory.mktemp("series"), frames, names))
    np.testing.assert_array_equal(get_source_order(scan), voxels)


@settings(max_examples=40, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.data(), st.sampled_from(MANUFACTURERS), st.sampled_from([TRACE_SCHEME, AXES_SCHEME]), st.booleans())
def test_an_export_does_not_change_diffusion_or_is_refused(
    tmp_path_factory, data, manufacturer, scheme, has_public_tags
):
    voxels, frames = build_diffusion(manufacturer, scheme, has_public_tags)
    names, is_stripped = data.draw(export(frames))
    has_b_values = not is_stripped or has_public_tags or manufacturer == SIEMENS
    try:
        scan = read_scan(write_frames(tmp_path_factory.mktemp("series"), frames, names))
    except InputError as error:
        assert not has_b_values and "order of the" in str(error)
        return
    assert bool(scan.diffusion) == has_b_values
    if not has_b_values:
        return
    actual = get_source_order(scan)
    # Without directions, only the b-value of each image is known.
    for slice_index in range(voxels.shape[1]):
        assert sorted(zip(scan.diffusion.bvals, actual[:, slice_index].tolist(), strict=True)) == sorted(
            zip([b_value for b_value, _ in scheme], voxels[:, slice_index].tolist(), strict=True)
        )
    if not is_stripped:
        for frame, direction in zip(actual, scan.diffusion.bvecs, strict=True):
            (index,) = [index for index, source in enumerate(voxels) if np.array_equal(source, frame)]
            np.testing.assert_allclose(np.abs(direction), scheme[index][1], atol=1e-6)


@needs_data
@pytest.mark.parametrize("case", ["dwi-ge-oblique", "dwi-siemens-mosaic-sag", "ge-dynamic-4d"])
def test_a_renumbered_real_series_keeps_its_frames(tmp_path, case):
    paths = sorted((FORMATS / case / "input").iterdir())
    for path, number in zip(paths, np.random.default_rng(0).permutation(len(paths)), strict=True):
        dataset = pydicom.dcmread(path)
        dataset.InstanceNumber = int(number) + 1
        dataset.save_as(tmp_path / f"{number}.dcm")
    actual, expected = read_scan(tmp_path), read_scan(FORMATS / case / "input")
    assert actual.stored.grid.matches(expected.stored.grid)

    def describe_frames(scan):
        hashes = [scan.stored.get_frame(index).data.tobytes() for index in range(scan.stored.frame_count)]
        table = scan.diffusion
        return set(zip(hashes, table.bvals, table.bvecs, strict=True)) if table else hashes

    assert describe_frames(actual) == describe_frames(expected)


@needs_data
def test_a_mosaic_without_private_tags_is_unchanged_or_refused(tmp_path):
    for case in ("siemens-mosaic-ax-desc", "dwi-siemens-mosaic-sag"):
        (tmp_path / case).mkdir()
        for path in sorted((FORMATS / case / "input").iterdir())[:2]:
            dataset = pydicom.dcmread(path)
            dataset.remove_private_tags()
            dataset.save_as(tmp_path / case / path.name)
    assert_as_expected(read_scan(tmp_path / "siemens-mosaic-ax-desc"), "siemens-mosaic-ax-desc")
    with pytest.raises(InputError, match="direction of its slices is unknown"):
        read_scan(tmp_path / "dwi-siemens-mosaic-sag")


def test_irregular_numbers_without_other_evidence_are_refused(tmp_path):
    voxels, frames = build_dynamic(3, keywords=())
    np.testing.assert_array_equal(get_source_order(read_scan(write_frames(tmp_path, frames))), voxels)
    frames[0][0].InstanceNumber, frames[1][1].InstanceNumber = 5, 1
    with pytest.raises(InputError, match="order of the 3 images at each position is unknown"):
        read_scan(write_frames(tmp_path, frames))


def test_images_that_share_one_uid_are_not_taken_for_copies(tmp_path):
    voxels, frames = build_dynamic(3)
    for dataset in (dataset for frame in frames for dataset in frame):
        dataset.SOPInstanceUID = "1.2.3"
    np.testing.assert_array_equal(get_source_order(read_scan(write_frames(tmp_path, frames))), voxels)


def test_the_shuffled_frames_of_an_enhanced_file_are_ordered_and_rescaled(tmp_path):
    voxels, slopes = create_voxels([100, 200, 300, 400]), np.array([1, 0.5, 2, 3])
    groups = [
        {
            "FrameContentSequence": {"TemporalPositionIndex": index + 1},
            "PixelValueTransformationSequence": {"RescaleSlope": slope, "RescaleIntercept": 0},
        }
        for index, slope in enumerate(slopes)
    ]
    path = write_enhanced_frames(
        tmp_path / "file", voxels, groups, order=np.random.default_rng(0).permutation(12)
    )
    np.testing.assert_array_equal(get_source_order(read_scan(path)), voxels * slopes[:, None, None, None])


@pytest.mark.parametrize("manufacturer", MANUFACTURERS)
def test_tiny_slopes_are_applied_per_image(tmp_path, manufacturer):
    voxels, frames = build_dynamic(2, Manufacturer=manufacturer)
    slopes = np.arange(2, 8).reshape(2, 3) * 1e-8
    for index in np.ndindex(slopes.shape):
        frames[index[0]][index[1]].update({"RescaleSlope": f"{slopes[index]:.1e}", "RescaleIntercept": 0})
    actual = get_source_order(read_scan(write_frames(tmp_path, frames)))
    np.testing.assert_allclose(actual, voxels * slopes[..., None, None], rtol=1e-6)


def test_philips_frames_with_different_gains_get_one_scale(tmp_path):
    voxels, frames = build_dynamic(2, Manufacturer=PHILIPS, RescaleSlope=2, RescaleIntercept=0)
    for frame, scale_slope in zip(frames, (0.25, 0.5), strict=True):
        for dataset in frame:
            dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(
                0x0E, "FL", scale_slope
            )
    actual = get_source_order(read_scan(write_frames(tmp_path, frames)))
    np.testing.assert_array_equal(actual, voxels * np.array([2, 1])[:, None, None, None])


@pytest.mark.parametrize("manufacturer", MANUFACTURERS)
def test_an_appended_trace_image_is_never_unweighted(tmp_path, manufacturer):
    _, frames = build_diffusion(manufacturer, [*AXES_SCHEME, (1000, NO_DIRECTION)])
    b_values = read_scan(write_frames(tmp_path, frames)).diffusion.bvals
    assert b_values.count(0) == 1 and set(b_values) == {0, 1000}


@pytest.mark.parametrize("has_explicit_zero", [False, True])
def test_a_trace_image_without_a_b_value_is_omitted(tmp_path, has_explicit_zero):
    voxels = create_voxels([1000, 450, 450])
    tags = [{"DiffusionBValue": 0} if has_explicit_zero else {}, {"DiffusionBValue": 1000}, {}]
    scan = read_scan(write_frames(tmp_path, build_frames(voxels, tags, Manufacturer=GE)))
    assert scan.diffusion.bvals == (0, 1000) and "omitted" in scan.notes[0]
    np.testing.assert_array_equal(get_source_order(scan), voxels[:2])


def test_an_unweighted_ge_frame_under_the_nominal_b_value_stays_unweighted(tmp_path):
    _, frames = build_diffusion(GE, [*AXES_SCHEME, (0, NO_DIRECTION)])
    for dataset in frames[-1]:
        dataset[0x00431039].value = [1000, 8, 0, 0]
    assert read_scan(write_frames(tmp_path, frames)).diffusion.bvals == (0, 1000, 1000, 1000, 0)


def test_b_values_that_contradict_the_signal_are_refused(tmp_path):
    frames = build_frames(create_voxels([450, 1000]), [{"DiffusionBValue": 0}, {"DiffusionBValue": 1000}])
    with pytest.raises(InputError, match="b = 0 are darker"):
        read_scan(write_frames(tmp_path, frames))


@pytest.mark.parametrize(
    ("keywords", "is_rounded"),
    [*(([keyword], False) for keyword in TIME_KEYWORDS), (["AcquisitionTime"], True), ([], True)],
)
@pytest.mark.parametrize("missing", [[], [4, 8, 9]])
def test_frames_keep_their_times_when_others_are_missing(tmp_path, keywords, is_rounded, missing):
    voxels, frames = build_dynamic(15, keywords, is_rounded=is_rounded)
    scan = read_scan(
        write_frames(tmp_path, [frame for index, frame in enumerate(frames) if index not in missing])
    )
    expected = voxels.astype(float)
    expected[missing] = np.nan
    np.testing.assert_array_equal(get_source_order(scan), expected)
    if missing:
        assert scan.stored.frame_seconds == 1.5 and "3 of the 15 time points are missing" in scan.notes[0]


@pytest.mark.parametrize("keyword", TIME_KEYWORDS[:2])
def test_slices_that_are_missing_at_different_times_are_refused(tmp_path, keyword):
    _, frames = build_dynamic(12, [keyword])
    for slice_index, frame_index in enumerate((2, 5, 9)):
        del frames[frame_index][slice_index]
    with pytest.raises(InputError, match="missing at different time points"):
        read_scan(write_frames(tmp_path, frames))


def test_the_role_selects_one_image_of_a_series(tmp_path):
    voxels = create_voxels([2000, 900, 800, 449])
    tags = [{"DiffusionBValue": 0}, {"DiffusionBValue": 1000}]
    tags += [{"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", code]} for code in ("ADC", "EADC")]
    write_frames(tmp_path, build_frames(voxels, tags))
    np.testing.assert_array_equal(get_source_order(read_image(tmp_path, "adc")), voxels[2:3])
    np.testing.assert_array_equal(get_source_order(read_image(tmp_path, "dwi")), voxels[:2])
    with pytest.raises(InputError, match=r"3 different images .*ADC"):
        read_image(tmp_path)


def test_the_echoes_of_an_enhanced_file_are_separated_from_its_phase(tmp_path):
    voxels = create_voxels([900, 600, 2000])
    groups = [
        {
            "MREchoSequence": {"EffectiveEchoTime": echo_ms},
            "MRImageFrameTypeSequence": {"ComplexImageComponent": component},
        }
        for echo_ms, component in ((8.0, "MAGNITUDE"), (30.0, "MAGNITUDE"), (30.0, "PHASE"))
    ]
    long_echo, short_echo = _read_echoes(write_enhanced_frames(tmp_path / "file", voxels, groups))
    assert (long_echo.tags["EchoTime"], short_echo.tags["EchoTime"]) == ("30", "8")
    np.testing.assert_array_equal(get_source_order(long_echo), voxels[1:2])
    np.testing.assert_array_equal(get_source_order(short_echo), voxels[:1])


@pytest.mark.parametrize("keyword", ["StudyTime", "SeriesNumber", "ReceiveCoilName", "ImageType", "EchoTime"])
def test_a_tag_that_varies_between_slices_does_not_split_a_stack(tmp_path, keyword):
    voxels = create_voxels([800], slice_count=4)
    frames = build_frames(voxels, Manufacturer=SIEMENS)
    for index, dataset in enumerate(frames[0]):
        setattr(dataset, keyword, f"10000{index // 2}")
    np.testing.assert_array_equal(get_source_order(read_scan(write_frames(tmp_path, frames))), voxels)


def test_time_points_with_their_own_series_numbers_are_one_image(tmp_path):
    voxels, frames = build_dynamic(8)
    for number, frame in enumerate(frames):
        for dataset in frame:
            dataset.SeriesNumber = 20 - number
    np.testing.assert_array_equal(get_source_order(read_scan(write_frames(tmp_path, frames))), voxels)
