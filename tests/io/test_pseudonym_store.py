import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from gbmviewer.core.errors import InputError, StorageError
from gbmviewer.io.pseudonym_store import (
    get_pseudonym_store_path,
    get_pseudonyms_by_hospital_id,
    get_source_files,
    open_pseudonym_store,
    record_source_files,
)
from tests.support.dicom_builders import write_series


def start_python(code):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [
        sys.executable,
        "-c",
        f"import os\nfrom gbmviewer.io.pseudonym_store import open_pseudonym_store\n{code}",
    ]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_reading_creates_no_store():
    assert (get_pseudonyms_by_hospital_id(), get_source_files("0")) == ({}, [])
    assert not get_pseudonym_store_path().parent.exists()


def test_a_pseudonym_is_persistent_and_independent_of_the_id(tmp_path, monkeypatch):
    with open_pseudonym_store() as store:
        first, same_id = store.get_or_create_pseudonym("a", "007"), store.get_or_create_pseudonym("b", "007")
    with open_pseudonym_store() as store:
        assert store.get_or_create_pseudonym("a", "007") == first
    assert get_pseudonyms_by_hospital_id() == {"007": [first, same_id]}
    monkeypatch.setenv("GBMVIEWER_HOME", str(tmp_path / "colleague"))
    with open_pseudonym_store() as store:
        assert store.get_or_create_pseudonym("a", "007") not in (first, same_id)


@pytest.mark.skipif(os.name == "nt", reason="Windows guards the user's folder by access lists")
def test_only_the_owner_can_read_the_store():
    record_source_files("0", [])
    assert (
        get_pseudonym_store_path().stat().st_mode & 0o777,
        get_pseudonym_store_path().parent.stat().st_mode & 0o777,
    ) == (0o600, 0o700)


def test_source_files_are_returned_only_while_their_uids_match(tmp_path):
    paths = write_series(tmp_path / "series")
    record_source_files("1", paths)
    assert get_source_files("1") == paths
    write_series(tmp_path / "series", depths=[0])
    assert get_source_files("1") == []
    record_source_files("1", paths)
    paths[2].unlink()
    assert get_source_files("1") == []


def test_two_processes_agree_on_every_pseudonym():
    code = (
        "for n in range(40):\n"
        " with open_pseudonym_store() as store: print(store.get_or_create_pseudonym(str(n), str(n)))"
    )
    first, second = (process.communicate()[0].split() for process in [start_python(code), start_python(code)])
    assert first == second == [get_pseudonyms_by_hospital_id()[str(n)][0] for n in range(40)]


def test_a_killed_writer_leaves_the_store_unchanged():
    with open_pseudonym_store() as store:
        expected = store.get_or_create_pseudonym("known", "1")
    # Enough to spill from SQLite's cache into the file.
    start_python(
        "with open_pseudonym_store() as store:\n"
        " for n in range(5000): store.get_or_create_pseudonym(str(n) * 200, '2')\n os._exit(9)"
    ).communicate()
    assert get_pseudonyms_by_hospital_id() == {"1": [expected]}


def test_a_newer_or_damaged_store_is_rejected_and_unchanged():
    record_source_files("0", [])
    with closing(sqlite3.connect(get_pseudonym_store_path())) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer gbmviewer"):
        get_pseudonyms_by_hospital_id()
    get_pseudonym_store_path().write_bytes(b"junk" * 500)
    with pytest.raises(StorageError, match="damaged"):
        record_source_files("0", [])
    assert get_pseudonym_store_path().read_bytes() == b"junk" * 500
