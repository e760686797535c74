"""render, convert, segment and roi."""

import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from gbmviewer.io.images import is_image_file, read_scan
from tests.support.dicom_cases import FORMATS, assert_as_expected, case_names
from tests.support.enhancement_projects import GRID, GROWTH, TUMOUR, create_maps, save_nifti
from tests.support.geometry_strategies import create_grid
from tests.support.real_data import DATA, needs_data
from tests.support.roi_cases import write_series

LINE = "--line=-5,1,-1,9,1,-1"
IMAGE_COMMANDS = [
    "render {} -o out/a.png",
    "render t1ce.nii.gz {} -o out/a.png",
    "render t1ce.nii.gz --roi {} -o out/a.png",
    "convert {} -o out/a.nii.gz",
    f"segment {{}} {LINE} -o out/a.nii.gz",
    f"segment t1ce.nii.gz --precontrast {{}} {LINE} -o out/a.nii.gz",
    "roi convert {} --reference t1ce.nii.gz -o out/a.nii.gz",
    "roi convert mask.nii.gz --reference {} -o out/a.nii.gz",
    "roi measure {}",
    "roi compare mask.nii.gz {}",
]


@pytest.fixture(autouse=True)
def input_files(tmp_path):
    images = create_maps() | {
        "mask": TUMOUR.full(),
        "seg": (4 * TUMOUR.full() + GROWTH.full()).astype(np.uint8),
        "empty": np.zeros(GRID.shape, bool),
        "constant": np.full(GRID.shape, 7, np.float32),
        "nan": np.full(GRID.shape, np.nan, np.float32),
        "gaps": np.where(np.indices(GRID.shape)[2] < 2, np.float32("nan"), create_maps()["t1ce"]),
        "frames": np.stack(list(create_maps().values()), -1),
    }
    for name, data in images.items():
        save_nifti(tmp_path / f"{name}.nii.gz", data)
    save_nifti(tmp_path / "far.nii.gz", TUMOUR.full(), create_grid(GRID.shape, origin_mm=(500, 0, 0)))
    save_nifti(
        tmp_path / "coarse.nii.gz", np.ones((2, 2, 2), bool), create_grid((2, 2, 2), (40, 40, 40), (-20,) * 3)
    )
    (tmp_path / "truncated.nii.gz").write_bytes((tmp_path / "t1ce.nii.gz").read_bytes()[:900])
    header = nib.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
    for name in ("text.nii", "text.nrrd", "text.mha", "text.dcm"):
        (tmp_path / name).write_text("Dear colleague,\n" * 40)


@pytest.mark.parametrize("command", IMAGE_COMMANDS)
def test_an_unreadable_image_is_named_in_the_error(cli, command):
    for name in (
        "missing.nii.gz",
        "truncated.nii.gz",
        "huge.nii",
        "text.nii",
        "text.nrrd",
        "text.mha",
        "text.dcm",
    ):
        assert cli.run_expecting_error(command.format(name)).startswith(f"gbmviewer: {name}: ")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("render t1ce.nii.gz --at 500,0,0 -o a.png", "outside the image"),
        ("render t1ce.nii.gz --at 1,2 -o a.png", "--at takes 3 numbers"),
        ("render t1ce.nii.gz far.nii.gz -o a.png", "far.nii.gz: the image lies wholly outside"),
        ("render t1ce.nii.gz -o a.doc", "must end in .png"),
        ("convert t1ce.nii.gz -o a.mha", "must end in .nii"),
        ("convert t1ce.nii.gz -o t1ce.nii.gz", "would be overwritten"),
        ("convert t1ce.nii.gz -o mask.nii.gz/a.nii.gz", "cannot be written"),
        ("segment t1ce.nii.gz --line=1,2,3,4,5,nan -o a.nii.gz", "--line takes 6 numbers"),
        ("segment t1ce.nii.gz --line=500,0,0,510,0,0 -o a.nii.gz", "t1ce.nii.gz: "),
        *(
            (f"segment {name}.nii.gz {LINE} --method {method} -o a.nii.gz", f"{name}.nii.gz: ")
            for name in ("constant", "nan", "frames")
            for method in ("auto", "otsu")
        ),
        (f"segment t1ce.nii.gz {LINE} --method otsu -o a.seg.dcm", "export NIfTI or NRRD"),
        ("roi measure seg.nii.gz", "seg.nii.gz: the file contains the labels 1, 4. Choose one with --label"),
        ("roi compare mask.nii.gz seg.nii.gz", "seg.nii.gz: the file contains the labels 1, 4"),
        ("roi measure seg.nii.gz --label 2", "no label 2"),
        ("roi measure t1ce.nii.gz", "not a mask"),
        ("roi measure mask.nii.gz --image far.nii.gz", "wholly outside"),
        ("roi convert mask.nii.gz -o a.nrrd", "--reference"),
        ("roi convert far.nii.gz --reference t1ce.nii.gz -o a.nrrd", "wholly outside"),
        ("roi convert mask.nii.gz --reference coarse.nii.gz -o a.nrrd", "would be empty"),
        ("roi convert mask.nii.gz --reference t1ce.nii.gz -o a.dcm", "--format"),
        ("roi convert mask.nii.gz --reference t1ce.nii.gz --format stl -o a.nii.gz", "says nifti, not stl"),
        ("roi convert empty.nii.gz --reference t1ce.nii.gz -o a.stl", "no surface"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(cli, command, message):
    assert message in cli.run_expecting_error(command)


def test_a_real_process_fails_without_a_traceback(tmp_path):
    main = Path(__file__).parents[2] / "main.py"
    command = [sys.executable, main, "convert", "truncated.nii.gz", "-o", "a.nii.gz"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert (
        result.stderr
        == "gbmviewer: truncated.nii.gz: the file is truncated or damaged. Copy or export it again.\n"
    )


def test_render_shows_an_roi_only_where_the_planes_intersect_it(cli):
    def count_coloured_pixels(options):
        cli(f"render t1ce.nii.gz --roi mask.nii.gz {options} -o a.png")
        pixels = np.asarray(Image.open("a.png").convert("RGB"), int)[:540]
        return np.count_nonzero(np.ptp(pixels, axis=-1) > 40)

    assert count_coloured_pixels("") > 1000 and count_coloured_pixels("--at 11,11,11") == 0


def test_render_takes_images_without_contrast_or_values(cli):
    cli("render nan.nii.gz constant.nii.gz gaps.nii.gz frames.nii.gz adc.nii.gz --roi empty.nii.gz -o a.png")
    assert Image.open("a.png").width > 1000 and "stored in 10⁻⁶ mm²/s" in cli.err


@needs_data
@pytest.mark.parametrize("case", case_names())
def test_convert_writes_each_real_case_as_expected(cli, case):
    directory = FORMATS / case / "input"
    cli("convert -o a.nii.gz", min(filter(is_image_file, directory.iterdir()), default=directory))
    assert_as_expected(read_scan(Path("a.nii.gz")), case)
    assert Path("a.bvec").exists() == (FORMATS / case / "expected.bvec").exists()


@pytest.mark.parametrize("image", ["t1ce.nii.gz", "gaps.nii.gz"])
def test_segment_writes_the_mask_on_the_images_grid(cli, image):
    metrics = cli.run_json(f"segment {image} {LINE} --method otsu -o a.nii.gz")
    mask = nib.load("a.nii.gz")
    regions = ndimage.label(nib.load(image).get_fdata() > metrics["threshold"])[0]
    expected = regions == regions[5, 9, 5]  # where the line starts
    assert np.array_equal(mask.get_fdata(), expected) and np.array_equal(mask.affine, GRID.affine)
    assert 500 < metrics["threshold"] < 1100 and metrics["volume_ml"] == pytest.approx(expected.sum() * 0.012)


def test_measure_and_compare(cli):
    metrics = cli.run_json("roi measure seg.nii.gz --label 4 --image adc.nii.gz")
    assert metrics["volume_ml"] == pytest.approx(TUMOUR.count * 0.012)
    assert (metrics["longest_mm"], metrics["perpendicular_mm"]) == pytest.approx((10.5, 10.5), abs=1)
    assert metrics["image"]["mean"] == pytest.approx(create_maps()["adc"][TUMOUR.full()].mean())
    empty_metrics = cli.run_json("roi measure empty.nii.gz")
    assert empty_metrics == {"volume_ml": 0, "longest_mm": 0, "perpendicular_mm": 0, "lesions": []}
    agreement = cli.run_json("roi compare seg.nii.gz mask.nii.gz --label 4 --second-label 1")
    assert agreement == {"dice": 1, "hausdorff95_mm": 0, "volume_difference_ml": 0}
    assert cli.run_json("roi compare mask.nii.gz empty.nii.gz")["hausdorff95_mm"] is None


def test_measure_warns_when_qform_and_sform_disagree(cli):
    image = nib.load("mask.nii.gz")
    image.set_qform(np.eye(4), code=1)
    image.set_sform(GRID.affine, code=1)
    nib.save(image, "ambiguous.nii.gz")
    cli("roi measure ambiguous.nii.gz")
    assert cli.err.startswith("ambiguous.nii.gz: The qform and sform disagree")


def test_labels_survive_a_chain_of_every_format(cli, tmp_path):
    write_series(tmp_path / "series", GRID)
    source = "seg.nii.gz"
    for output in ("a.seg.nrrd", "a.dcm --format seg", "b.rtstruct.dcm", "c.nii.gz"):
        cli(f"roi convert {source} --reference series -o {output}")
        assert ("carry the name" in cli.err) == (".dcm" in output)
        source = output.split()[0]
    result, original = nib.as_closest_canonical(nib.load(source)), nib.load("seg.nii.gz")
    assert np.array_equal(result.get_fdata(), original.get_fdata()) and np.allclose(
        result.affine, original.affine
    )


def test_dicom_output_prints_the_identity_notice(cli, tmp_path):
    write_series(tmp_path / "series", GRID)
    for output in ("a.rtstruct.dcm", "a.nii.gz"):
        cli(f"roi map mask.nii.gz --source t1ce.nii.gz --target series --header-only -o {output}")
        assert ("carry the name" in cli.err) == (".dcm" in output)


@pytest.mark.parametrize("roi_name", ["a.seg.dcm", "a.rtstruct.dcm"])
def test_contours_in_another_frame_of_reference_are_refused(cli, tmp_path, roi_name):
    for name in ("series", "other"):
        write_series(tmp_path / name, GRID)
    cli(f"roi convert mask.nii.gz --reference series -o {roi_name}")
    assert "another frame of reference" in cli.run_expecting_error(
        f"roi convert {roi_name} --reference other -o b.nii.gz"
    )
    for command in (
        f"roi measure {roi_name} --reference other",
        f"roi measure {roi_name} --reference series --adc other",
        f"roi map {roi_name} --source other --target other --header-only -o b.seg.dcm",
    ):
        assert "another frame of reference" in cli.run_expecting_error(command)


def test_convert_warns_about_cropping(cli):
    save_nifti(
        Path("half.nii.gz"), create_maps()["t1ce"][:6], create_grid((6, 18, 12), (2, 2, 3), (-15, -17, -16))
    )
    cli("roi convert mask.nii.gz --reference half.nii.gz -o a.nii.gz")
    assert "was cut" in cli.err and np.array_equal(nib.load("a.nii.gz").get_fdata(), TUMOUR.full()[:6])


@needs_data
def test_a_real_mask_in_another_axis_order_matches_its_oblique_image(cli):
    image, mask = (DATA / "thick-oblique" / name for name in ("t1ce.nii.gz", "seg.nii.gz"))
    cli("roi convert -o a.nii.gz", mask, "--reference", image)
    converted, original = (nib.as_closest_canonical(nib.load(path)) for path in ("a.nii.gz", mask))
    assert np.array_equal(converted.get_fdata(), original.get_fdata())
    np.testing.assert_allclose(nib.load("a.nii.gz").affine, nib.load(image).affine, atol=1e-4)
