import gzip
import shutil
import sys
from dataclasses import replace
from functools import partial
from types import ModuleType, SimpleNamespace

import nibabel as nib
import numpy as np
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.core.sampling import resample
from gbmviewer.io import mrs_vendors
from gbmviewer.io.images import read_scan, write_scan
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.importing.table import import_table
from gbmviewer.workflows.maps.fits import get_dsc_timing
from gbmviewer.workflows.reading import read_image, read_named_image
from tests.support import signals
from tests.support.physiology_data import PHYSIOLOGY_DIRECTORY
from tests.support.real_data import needs_data
from tests.support.signals import AFFINE, write_mrs

VOI = (AFFINE @ [[4, 0, 0, 2.5], [0, 2, 0, 1.5], [0, 0, 1, 1], [0, 0, 0, 1]]).tolist()


@pytest.fixture(scope="module")
def signal():
    return signals.simulate_fids((6, 4, 3), point_count=512)[0]


def test_raw_series_are_stored_without_patient_identifiers(tmp_path, signal):
    write_mrs(tmp_path / "a.nii.gz", signal, VOI=VOI, PatientName="Doe^Jane", OriginalFile=["Doe.rda"])
    signals.write_series(tmp_path / "b.nii", signals.simulate_dsc((3, 3, 2))[0], 1500, "msec")
    (tmp_path / "b.json").write_text(
        '{"EchoTime": 0.032, "PatientName": "Doe", "PhaseEncodingDirection": "j-"}'
    )
    (tmp_path / "table.csv").write_text("patient,visit,role,path\np,v,mrsi,a.nii.gz\np,v,dsc,b.nii\n")
    import_table(tmp_path / "table.csv", tmp_path / "project")
    patient = Patient.open(tmp_path / "project" / "p")
    visit = patient.load("v")
    fids = visit.scan("mrsi").stored.fids
    np.testing.assert_array_equal(fids.signal, signal)
    assert (fids.dwell_seconds, fids.frequency_mhz, fids.echo_ms) == (1e-3, 127.7, 144)
    assert np.argwhere(fids.excited).tolist() == [[x, y, 1] for x in range(1, 5) for y in (1, 2)]
    assert get_dsc_timing(visit.scan("dsc")) == (32, 1.5)
    assert visit.scan("dsc").tags["InPlanePhaseEncodingDirection"] == "COL"
    assert visit.get_input_hashes() == patient.get_visit("v").get_input_hashes()
    for path in patient.folder.iterdir():
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert b"Doe^" not in content and b"Doe." not in content and b'"Doe' not in content


def test_spectra_are_shown_and_sampled_as_a_real_image(tmp_path, signal):
    scan = read_named_image(write_mrs(tmp_path / "anything.nii", signal, VOI=VOI))
    assert scan.role == "mrsi" and scan.volume.frame_count == 1 and scan.volume.fids is scan.stored.fids
    np.testing.assert_array_equal(resample(scan.volume, scan.grid) > 0, scan.stored.fids.excited)
    assert replace(scan.stored, data=scan.stored.data * 2).fids is None


@pytest.mark.parametrize("change", [{"EchoTime": 0.288}, {"VOI": VOI}, {"SpectrometerFrequency": [63.9]}])
def test_acquisition_parameters_change_the_hash(tmp_path, signal, change):
    first, second = write_mrs(tmp_path / "a.nii", signal), write_mrs(tmp_path / "b.nii", signal, **change)
    assert read_scan(first).stored.hash != read_scan(second).stored.hash


def test_the_written_file_is_valid_nifti_mrs(tmp_path, signal):
    from nifti_mrs.nifti_mrs import NIFTI_MRS

    write_scan(tmp_path / "out.nii.gz", read_scan(write_mrs(tmp_path / "in.nii", signal, VOI=VOI)))
    reference_image = NIFTI_MRS(str(tmp_path / "out.nii.gz"))
    assert reference_image.dwelltime == 1e-3 and reference_image.hdr_ext["EchoTime"] == 0.144
    np.testing.assert_allclose(reference_image.hdr_ext["VOI"], VOI, atol=1e-6)
    np.testing.assert_array_equal(reference_image[:].conj(), signal)


def test_coils_add_in_phase_and_repetitions_are_averaged(tmp_path, signal):
    gains = np.array([0.6, -0.48j, -0.64])
    data = (signal[..., None, None] * gains[:, None] * (0.5, 1.5)).astype(np.complex64)
    scan = read_scan(write_mrs(tmp_path / "a.nii", data, dim_5="DIM_COIL", dim_6="DIM_DYN"))
    ratio = scan.stored.fids.signal / signal
    np.testing.assert_allclose(ratio * ratio[..., :1].conj(), 1, atol=1e-3)
    assert scan.notes == ("2 repetitions were averaged.", "3 coils were combined.")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ResonantNucleus": ["31P"]}, "nucleus is 31P.*1H"),
        ({"ResonantNucleus": None}, "ResonantNucleus"),
        ({"SpectrometerFrequency": None}, "SpectrometerFrequency"),
        ({"SpectrometerFrequency": [127.7e6]}, "MHz"),
        ({"EchoTime": 144}, "EchoTime"),
        ({"EchoTime": "long"}, "EchoTime"),
        ({"dwell": 1}, "dwell time"),
        ({"kSpace": [True, True, False]}, "k-space"),
        ({"VOI": [1, 2]}, "VOI"),
        ({"dim_5": "DIM_EDIT"}, "edits"),
    ],
)
def test_an_invalid_header_field_is_named(tmp_path, fields, message):
    path = write_mrs(tmp_path / "bad.nii", np.ones((1, 1, 1, 256, 2), np.complex64), **fields)
    with pytest.raises(InputError, match=f"bad.nii: .*{message}"):
        read_image(path, "mrsi")


def test_complex_values_without_the_extension_are_refused(tmp_path, signal):
    nib.save(nib.Nifti1Image(signal, AFFINE), tmp_path / "a.nii")
    with pytest.raises(InputError, match="NIfTI-MRS"):
        read_scan(tmp_path / "a.nii")


@pytest.mark.parametrize("suffix", ["rda", "SDAT", "7", "dat"])
def test_a_damaged_vendor_file_is_refused(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(b"not spectroscopy\n" * 9)
    with pytest.raises(InputError, match=f"a.{suffix}: "):
        read_scan(tmp_path / f"a.{suffix}")


def test_only_the_conversion_libraries_stdout_is_suppressed(capsys, monkeypatch):
    library = ModuleType("spec2nii.verbose")
    exec("def convert(meanwhile): print('converting'); meanwhile()", vars(library))
    monkeypatch.setitem(sys.modules, library.__name__, library)
    mrs_vendors._call_without_stdout(library.convert, lambda: print("elsewhere"))
    assert capsys.readouterr().out == "elsewhere\n"


@needs_data
def test_vendor_files_give_the_same_fid_silently(tmp_path, capsys):
    shutil.copy(PHYSIOLOGY_DIRECTORY / "svs_siemens_formats" / "SVS_30.IMA", tmp_path)
    for first_path, second_path in (
        (
            PHYSIOLOGY_DIRECTORY / "svs_brain_3t" / "sub-01_PRESS_35_act.spar",
            PHYSIOLOGY_DIRECTORY / "svs_brain_3t" / "niftimrs.nii.gz",
        ),
        (tmp_path, PHYSIOLOGY_DIRECTORY / "svs_siemens_formats" / "SVS_30.rda"),
    ):
        first, second = read_scan(first_path).stored, read_scan(second_path).stored
        np.testing.assert_allclose(first.fids.signal, second.fids.signal, rtol=1e-5)
        np.testing.assert_allclose(first.grid.centre_mm, second.grid.centre_mm, atol=0.1)
    assert capsys.readouterr() == ("", "")


@needs_data
def test_philips_mrsi_is_not_averaged_into_one_voxel(tmp_path):
    shutil.copy(PHYSIOLOGY_DIRECTORY / "mrsi3d_oryx" / "geometry.spar", tmp_path)
    (tmp_path / "geometry.sdat").touch()
    with pytest.raises(InputError, match="the file is MRSI"):
        read_scan(tmp_path / "geometry.sdat")


@pytest.mark.parametrize("suffix", ["_ref", "_wref", "_ecc", "_quant", "_rf_off", "_vapor_ovs_rfoff"])
def test_water_references_are_excluded_by_name(tmp_path, signal, monkeypatch, suffix):
    images = [SimpleNamespace(save=partial(write_mrs, signal=signal * gain)) for gain in (100, 1)]
    monkeypatch.setattr(mrs_vendors, "_convert_files", lambda *_: (images, [f"spectra{suffix}", "spectra"]))
    np.testing.assert_allclose(
        mrs_vendors.read_vendor_spectroscopy([tmp_path])[0].fids.signal, signal, rtol=1e-5
    )


def test_the_receiver_offset_shifts_the_axis_as_in_the_reference_library(tmp_path, signal):
    from nifti_mrs.axes import Axes
    from nifti_mrs.nifti_mrs import NIFTI_MRS

    scan = read_scan(write_mrs(tmp_path / "in.nii", signal, RxOffset=-1.7))
    assert scan.stored.fids.centre_ppm == pytest.approx(4.65 - 1.7)
    write_scan(tmp_path / "out.nii", scan)
    assert Axes.from_nifti_mrs(NIFTI_MRS(str(tmp_path / "out.nii"))).ppmshift == pytest.approx(4.65 - 1.7)


@needs_data
@pytest.mark.parametrize(("rotation", "expected_shape"), [("-2.893191", (2, 4)), ("-1,322395", (4, 2))])
def test_the_excited_box_of_rda_mrsi_is_honoured(tmp_path, rotation, expected_shape):
    # A real oblique voxel of 20×40 mm becomes the box of an 8×8 grid of 10 mm with the same centre.
    content = (PHYSIOLOGY_DIRECTORY / "svs_siemens_formats" / "SVS_30.rda").read_bytes()
    header, end, fid = content.partition(b">>> End of header <<<\r\n")
    fields = dict(line.split(": ", 1) for line in header.decode("latin-1").split("\r\n")[1:-1])
    centre = np.array([float(fields[f"VOIPosition{axis}"]) for axis in ("Sag", "Cor", "Tra")])
    for axis in range(3):
        offset = float(fields[f"RowVector[{axis}]"]) + float(fields[f"ColumnVector[{axis}]"])
        fields[f"PositionVector[{axis}]"] = centre[axis] - 40 * offset
    fields |= {"CSIMatrixSize[0]": 8, "CSIMatrixSize[1]": 8, "PixelSpacingRow": 10, "PixelSpacingCol": 10}
    fields["VOIRotationInPlane"] = rotation
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    (tmp_path / "a.rda").write_bytes(
        b">>> Begin of header <<<\r\n" + lines.encode("latin-1") + end + fid * 64
    )
    volume = read_scan(tmp_path / "a.rda").stored
    excited = np.argwhere(volume.fids.excited)
    assert tuple(np.ptp(excited, axis=0)[:2] + 1) == expected_shape and len(excited) == 8
    np.testing.assert_allclose(volume.grid.to_world(excited.mean(axis=0)), centre * (-1, -1, 1), atol=0.01)
