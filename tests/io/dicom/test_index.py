import os
import random
import subprocess
import sys

import pydicom
import pytest
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from gbmviewer.io.dicom import index, parallel
from gbmviewer.io.dicom.index import TRUNCATED, index_file, walk_files
from gbmviewer.io.dicom.series_metadata import read_series_metadata
from tests.support.dicom_builders import DEPTHS, write_enhanced, write_series
from tests.support.real_data import DATA, needs_data


@needs_data
def test_every_real_file_is_indexed_as_pydicom_reads_it():
    compared_count = 0
    for path in walk_files(DATA):
        if not pydicom.misc.is_dicom(path):
            continue
        file, header = index_file(path), pydicom.dcmread(path, defer_size=1000)
        assert (file.problem, file.has_pixels) == ("", "PixelData" in header), path
        assert (file.series_uid, file.instance_uid) == (header.SeriesInstanceUID, header.SOPInstanceUID)
        assert file.position == tuple(header.get("ImagePositionPatient") or ())
        assert file.orientation == tuple(header.get("ImageOrientationPatient") or ())
        if file.has_pixels:
            frames = header.get("PerFrameFunctionalGroupsSequence", ())
            positions = [tuple(frame.PlanePositionSequence[0].ImagePositionPatient) for frame in frames]
            assert [plane.position for plane in file.frames] == positions
        compared_count += 1
    assert compared_count > 600


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_frames_and_timings_are_read_from_an_enhanced_file(tmp_path, syntax, undefined_lengths):
    depths = range(400)
    path = write_enhanced(tmp_path / "file", depths, undefined_lengths, syntax)
    assert index_file(path).frames == tuple(((-10, -20, depth), (1, 0, 0, 0, 1, 0)) for depth in depths)
    metadata = read_series_metadata(path)
    assert (metadata.repetition_ms, metadata.echo_ms, metadata.inversion_ms) == (9000, 95, 2500)


def test_a_file_without_preamble_is_read(tmp_path):
    path = write_series(tmp_path)[1]
    header = pydicom.dcmread(path)
    header.preamble = None
    del header.file_meta
    header.save_as(path, implicit_vr=True)
    assert (index_file(path).position, index_file(path).problem) == ((-10, -20, 3), "")


@pytest.mark.parametrize("compressed", [False, True])
def test_truncation_is_detected_at_every_length(tmp_path, compressed):
    path = write_enhanced(tmp_path / "file", DEPTHS[:2], undefined_lengths=True)
    if compressed:
        header = pydicom.dcmread(path)
        header.compress(pydicom.uid.RLELossless)
        header.save_as(path)
    assert not index_file(path).problem
    for length in reversed(range(132, path.stat().st_size)):
        os.truncate(path, length)
        assert index_file(path).problem == TRUNCATED, length


def test_a_truncated_file_without_pixels_is_detected_and_keeps_its_series(tmp_path):
    path = write_series(tmp_path, SOPClassUID=pydicom.uid.RTStructureSetStorage)[0]
    header = pydicom.dcmread(path)
    del header.PixelData
    header.ApprovalStatus = "APPROVED"
    header.save_as(path)
    assert not index_file(path).problem
    size = path.stat().st_size
    for length in range(size - 1, size - 16, -1):  # the last element has 16 bytes
        os.truncate(path, length)
        file = index_file(path)
        assert (file.problem, file.series_uid) == (TRUNCATED, header.SeriesInstanceUID), length


def test_an_unfinished_copy_is_not_parsed_to_its_end(tmp_path, monkeypatch):
    path = write_enhanced(tmp_path / "file", undefined_lengths=True)
    os.truncate(path, path.read_bytes().index(b"\x20\x00\x32\x00"))  # within the first frame's groups
    os.truncate(path, 20_000_000)
    offsets, readinto = [], index._ZeroRunLimitedFile.readinto
    monkeypatch.setattr(
        index._ZeroRunLimitedFile,
        "readinto",
        lambda file, buffer: offsets.append(file.tell()) or readinto(file, buffer),
    )
    assert index_file(path).problem == TRUNCATED
    assert max(offsets) < 2_000_000


def test_damaged_bytes_never_raise(tmp_path):
    intact = write_enhanced(tmp_path / "file", undefined_lengths=True).read_bytes()
    rng = random.Random(0)
    for _ in range(1500):
        damaged = bytearray(intact)
        for _ in range(3):
            damaged[rng.randrange(132, 1800)] = rng.randrange(256)
        (tmp_path / "file").write_bytes(damaged)
        index_file(tmp_path / "file")
    (tmp_path / "file").write_bytes(intact[:132] + bytes(100_000))
    assert index_file(tmp_path / "file").problem == TRUNCATED


def test_workers_give_the_same_files_in_the_same_order(tmp_path, monkeypatch):
    paths = write_series(tmp_path, depths=range(30))
    expected = [index_file(path) for path in paths]
    local_paths = []
    monkeypatch.setattr(parallel, "MIN_POOL_SECONDS", 0)
    monkeypatch.setattr(parallel, "_BATCH_SECONDS", 0)
    monkeypatch.setattr(parallel, "index_file", lambda path: local_paths.append(path) or index_file(path))
    assert [file for batch in parallel.index_files(paths, 2) for file in batch] == expected
    assert local_paths == paths[:1]


def test_files_are_indexed_in_process_if_workers_cannot_start(tmp_path, monkeypatch):
    def raise_os_error(connection):
        raise OSError("no more processes")

    paths = write_series(tmp_path)
    monkeypatch.setattr(parallel, "MIN_POOL_SECONDS", 0)
    monkeypatch.setattr(parallel, "_BATCH_SECONDS", 0)
    monkeypatch.setattr("gbmviewer.core.workers._start_process", raise_os_error)
    assert [file.path for batch in parallel.index_files(paths, 2) for file in batch] == paths


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    write_series(tmp_path / "tree")
    (tmp_path / "script.py").write_text(
        "import pathlib\n"
        "from gbmviewer.io.dicom import parallel\n"
        "print('started')\n"
        "parallel.MIN_POOL_SECONDS = parallel._BATCH_SECONDS = 0\n"
        "print(sum(map(len, parallel.index_files(list(pathlib.Path('tree').iterdir()), 2))))\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout.split(), result.stderr) == (["started", "5"], "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_short_job_is_shared_with_a_forked_process(tmp_path):
    write_series(tmp_path / "tree", depths=range(21))
    script = (
        "import pathlib\n"
        "from gbmviewer.io.dicom import index, parallel\n"
        "parallel.MIN_FORK_SECONDS, parallel._BATCH_SECONDS, parallel.MIN_POOL_SECONDS = 0, 0, 1e9\n"
        "paths, local_paths = sorted(pathlib.Path('tree').iterdir()), []\n"
        "parallel.index_file = lambda path: local_paths.append(path) or index.index_file(path)\n"
        "files = sum(parallel.index_files(paths, 2), [])\n"
        "print(files == list(map(index.index_file, paths)), len(local_paths))\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert (result.stdout.split(), result.stderr) == ([b"True", b"11"], b"")
