import re

import nibabel as nib
import numpy as np
import pydicom
import pytest

from gbmviewer.core.grid import Grid
from gbmviewer.core.volume import Volume
from gbmviewer.demo.dicom_tree import synthetic_study
from tests.support import signals
from tests.support.signals import AFFINE, compute_median_error, write_mrs, write_series

SHAPE = (5, 4, 3)
DSC_TAGS = {
    "EchoTime": 30,
    "RepetitionTime": 1500,
    "ScanningSequence": "EP",
    "ImageType": ["ORIGINAL", "PRIMARY"],
}
PERFUSION = {"cbv", "peak_height", "peak_time", "peak_width", "recirculation", "recovery", "cbv_corrected"}
INDICES = {"cni", "crni", "ccri"}
SPECTRAL = {"cho", "cr", "naa", "lactate", "lipid", "cho_width", "cr_width", "naa_width", "noise"} | INDICES


@pytest.fixture
def run_maps(tmp_path, cli):
    def command(kind, source, *options, out="out"):
        command.figures = cli.run_json(f"maps {kind} -o {out}", source, *options)
        images = {path.name.removesuffix(".nii.gz"): nib.load(path) for path in (tmp_path / out).iterdir()}
        command.affine = next(iter(images.values())).affine
        command.notes = cli.err
        return {name: image.get_fdata() for name, image in images.items()}

    return command


def test_diffusion(tmp_path, run_maps):
    bvals, bvecs = np.r_[0, [1000] * 6], np.r_[[[0, 0, 0]], signals.create_directions(6)]
    series, truth = signals.simulate_dwi(SHAPE, bvals, bvecs)
    np.savetxt(tmp_path / "dwi.bval", bvals)
    np.savetxt(tmp_path / "dwi.bvec", bvecs.T)
    images = run_maps("diffusion", write_series(tmp_path / "dwi.nii.gz", series))
    assert set(images) == {"adc", "fa"} and np.array_equal(run_maps.affine, AFFINE)
    np.testing.assert_allclose(images["adc"], truth["adc"], rtol=1e-3)


def test_perfusion(tmp_path, run_maps):
    series, truth = signals.simulate_dsc(SHAPE, echo_ms=45, step=2)
    images = run_maps("perfusion", write_series(tmp_path / "a.nii", series, 2), "--te-ms", "45")
    assert set(images) == PERFUSION | {"perfusion_quality"} and np.array_equal(run_maps.affine, AFFINE)
    np.testing.assert_allclose(images["cbv"], truth["cbv"], rtol=0.02)
    assert (run_maps.figures["echo_ms"], run_maps.figures["frame_seconds"]) == (45, 2)


def test_a_frame_time_without_a_unit_gives_a_warning(tmp_path, run_maps):
    run_maps(
        "perfusion",
        write_series(tmp_path / "a.nii", signals.simulate_dsc(SHAPE)[0], 1.5, "unknown"),
        "--te-ms",
        "30",
    )
    assert "read as 1.5 s apart" in run_maps.notes


def test_perfusion_from_dicom_and_from_its_conversion(tmp_path, cli, run_maps):
    series, truth = signals.simulate_dsc((16, 16, 3), frames=40)
    grid = Grid(series.shape[:3], np.diag([-2, -2, 5, 1]))
    frames = [Volume(series[..., frame] * 4, grid) for frame in range(40)]
    directory = synthetic_study(tmp_path / "tree", 0, 0, 0).write_series(1, "perfusion", DSC_TAGS, frames)
    cli("convert -o dsc.nii.gz", directory)
    for source in (directory, tmp_path / "dsc.nii.gz"):
        cbv = run_maps("perfusion", source)["cbv"]
        index = Grid(cbv.shape, run_maps.affine).to_nearest_index(grid.to_world(np.argwhere(truth["cbv"])))
        np.testing.assert_allclose(cbv[tuple(index.T)], truth["cbv"].ravel(), rtol=0.03)


def test_two_echoes_remove_t1_leakage(tmp_path, run_maps):
    echoes, cbv = signals.simulate_leaking_echoes(SHAPE)
    short, long = (write_series(tmp_path / f"{ms}.nii", series, 1.5) for ms, series in echoes.items())
    images = run_maps("perfusion", long, "--te-ms", "30", "--short-echo", str(short), "--short-te-ms", "5")
    np.testing.assert_allclose(images["cbv"], cbv, rtol=0.02)


def test_both_echoes_of_a_dicom_series_are_used_by_default(tmp_path, run_maps):
    echoes, cbv = signals.simulate_leaking_echoes((16, 16, 2), 36)
    study = synthetic_study(tmp_path / "tree", 0, 0, 0)
    grid = Grid(cbv.shape, np.diag([-2, -2, 5, 1]))
    for number, (ms, series) in enumerate(echoes.items(), start=1):
        tags = DSC_TAGS | {"EchoTime": ms, "EchoNumbers": number}
        study.write_series(number, "perfusion", tags, [Volume(series[..., n] * 3, grid) for n in range(36)])
    for path in (tmp_path / "tree").rglob("IM*"):
        header = pydicom.dcmread(path)
        header.SeriesInstanceUID, header.SeriesNumber = "1.2.3", 1
        header.save_as(path)
    assert np.median(run_maps("perfusion", tmp_path / "tree")["cbv"]) == pytest.approx(
        np.median(cbv), rel=0.03
    )
    assert (run_maps.figures["echo_ms"], run_maps.figures["short_echo_ms"]) == (30, 5)


def test_spectroscopy_maps_can_be_reused_as_input(tmp_path, run_maps):
    tumour = np.indices(SHAPE)[0] == 4
    signal, truth = signals.simulate_fids(SHAPE, naa=np.where(tumour, 30, 100), cho=np.where(tumour, 130, 60))
    images = run_maps("spectroscopy", write_mrs(tmp_path / "a.nii.gz", signal))
    assert set(images) == SPECTRAL | {"spectral_quality"} and np.array_equal(run_maps.affine, AFFINE)
    assert compute_median_error(images["cho"], truth["cho"]) < 0.05 and (images["cni"][tumour] > 2).all()
    assert 0.7 < run_maps.figures["kept_share"]["cni"] <= 0.8
    indices = run_maps("spectroscopy", tmp_path / "out", out="again")
    assert set(indices) == INDICES
    np.testing.assert_allclose(indices["cni"], images["cni"], atol=1e-4)


def test_a_single_voxel_has_heights_but_no_index(tmp_path, run_maps):
    signal, truth = signals.simulate_fids((1, 1, 1), 50, lactate=50)
    source = write_mrs(tmp_path / "a.nii", signal, EchoTime=None)
    images = run_maps("spectroscopy", source)
    assert np.isnan(images["lactate"]) and np.isnan(images["cni"]) and "--te-ms" in run_maps.notes
    assert run_maps("spectroscopy", source, "--te-ms", "144")["lactate"] == pytest.approx(
        truth["lactate"], rel=0.15
    )


@pytest.mark.parametrize(
    ("kind", "file", "options", "message"),
    [
        ("diffusion", "dsc", (), "b-values"),
        ("diffusion", "spectra", (), "b-values"),
        ("perfusion", "anatomy", ("--te-ms", "30"), "frame count is 1"),
        ("perfusion", "spectra", ("--te-ms", "30"), "spectroscopy"),
        ("perfusion", "dsc", (), "echo time.*--te-ms"),
        ("perfusion", "dsc", ("--te-ms", "0.03"), "in ms"),
        ("perfusion", "dsc", ("--te-ms", "nan"), "in ms"),
        ("perfusion", "untimed", ("--te-ms", "30"), "--frame-seconds"),
        ("perfusion", "conflicting", (), "repetition time is 2 s"),
        ("perfusion", "flat", ("--te-ms", "30"), "no bolus"),
        ("spectroscopy", "dsc", (), "no spectra"),
        ("spectroscopy", "phosphorus", (), "31P"),
        ("spectroscopy", "absent", (), "no such file"),
    ],
)
def test_invalid_input_is_named_and_writes_nothing(tmp_path, cli, kind, file, options, message):
    series, signal = signals.simulate_dsc((2, 2, 2))[0], np.ones((1, 1, 1, 512), np.complex64)
    for name, data, step in (
        ("dsc", series, 1.5),
        ("conflicting", series, 1.5),
        ("untimed", series, None),
        ("anatomy", series[..., 0], None),
        ("flat", 0 * series + 500, 1.5),
    ):
        write_series(tmp_path / f"{name}.nii", data, step)
    (tmp_path / "conflicting.json").write_text('{"EchoTime": 0.03, "RepetitionTime": 2}')
    write_mrs(tmp_path / "spectra.nii", signal)
    write_mrs(tmp_path / "phosphorus.nii", signal, ResonantNucleus=["31P"])
    assert re.search(
        f"{file}.nii: .*{message}", cli.run_expecting_error(f"maps {kind} {file}.nii -o out", *options)
    )


def test_a_source_is_never_overwritten(tmp_path, cli):
    write_series(tmp_path / "cbv.nii.gz", signals.simulate_dsc(SHAPE)[0], 1.5)
    assert "also an input" in cli.run_expecting_error("maps perfusion cbv.nii.gz --te-ms 30 -o .")
