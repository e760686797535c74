"""A synthetic project as the first release stored it, with every kind of entry. Never write it again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from gbmviewer.core.provenance import is_stale
from gbmviewer.io.dicom.identity import compute_identity_hash, hash_identity_fields
from gbmviewer.io.patient import MANIFEST, Patient
from gbmviewer.io.pseudonym_store import get_pseudonym_store_path, open_pseudonym_store
from gbmviewer.workflows.lesions import measure_lesions
from gbmviewer.workflows.registration.visits import get_visit_transform
from gbmviewer.workflows.worklist import set_note, worklist

PROJECT = Path(__file__).parent / "format_1"
PATIENT_DIRECTORY = PROJECT / "SYNTHETIC-1"
RAMP = np.arange(120).reshape(6, 5, 4)


def test_images_keep_their_values_positions_and_hashes():
    patient = Patient.open(PATIENT_DIRECTORY)
    visit = patient.load("baseline")
    assert np.array_equal(visit.scan("map:Größe").volume.data, RAMP)
    assert visit.scan("t1ce").volume.get_value_at((3, -2, 0)) == RAMP[1, 1, 1]
    # Shifted by 2 mm, undistorted by one voxel, and scaled from mm²/s.
    assert visit.scan("adc").volume.get_value_at((5, -2, 0)) == pytest.approx(10 * RAMP[1, 2, 1])
    assert visit.scan("dwi").diffusion.bvals == (0, 1000)
    dsc, fids = visit.scan("dsc"), visit.scan("mrsi").stored.fids
    assert dsc.volume.frame_seconds == 1.5 and dsc.grid.matches(dsc.stored.grid)
    assert (fids.frequency_mhz, fids.echo_ms) == (123.25, 135)
    assert fids.signal[1, 1, 0, 4] == pytest.approx(np.exp(1j), abs=1e-6)
    assert visit.get_input_hashes() == patient.get_visit("baseline").get_input_hashes()
    provenances = [visit.scan("fa").provenance, visit.scan("prediction").provenance, visit.rois[2].mapped]
    assert all(provenances) and not any(
        is_stale(provenance, visit.get_input_hashes()) for provenance in provenances
    )
    assert get_visit_transform(patient, visit, patient.load("later")).rigid[2][3] == 3


def test_rois_drawings_and_worklist_rows_are_preserved():
    patient = Patient.open(PATIENT_DIRECTORY)
    first, second = (patient.load("baseline", reader=reader) for reader in ("first", "second"))
    counts = [(roi.name, roi.mask.count) for roi in (*first.rois, *second.rois)]
    assert counts == [("Läsion", 12), ("Plain", 6), ("On ADC", 12), ("Enhancing tumour", 18)]
    (lesion,) = measure_lesions(first.mask("enhancing"), first.drawings.diameters)
    assert lesion.adjusted and lesion.diameters.longest_mm == 5 and len(second.drawings.rulers) == 2
    assert first.view.displays["adc"].threshold == 300
    rows = [(row.day, row.marks, row.status, row.volume_ml, row.stale) for row in worklist(PROJECT)]
    assert rows == [
        (0, ("baseline",), "reviewed", pytest.approx(0.144), ()),
        (60, ("followup", "early"), "reviewed", 0, ()),
    ]


def collect_leaves(value, key_path=()):
    if not isinstance(value, dict | list):
        return {(key_path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in collect_leaves(item, (*key_path, key))}


def test_saving_preserves_every_field(tmp_path):
    directory = shutil.copytree(PATIENT_DIRECTORY, tmp_path / "P1")
    set_note(directory, "later", "new")
    before, after = (
        collect_leaves(json.loads((patient_directory / MANIFEST).read_bytes()))
        for patient_directory in (PATIENT_DIRECTORY, directory)
    )
    assert before - after == {(("visits", 1, "note"), ""), (("format",), 1)}
    assert all((directory / path.name).exists() for path in PATIENT_DIRECTORY.iterdir())


def test_a_format_1_pseudonym_store_returns_the_same_pseudonyms():
    person = "H-1001", "Phantom^Alpha", "19500607", ""
    with open_pseudonym_store() as store:
        expected = store.get_or_create_pseudonym(
            "f1cc6cf2dda124e25b05610ead4274f36ff9f07648a7802dbce5d4d7d0a794d9", person[0]
        )
    with closing(sqlite3.connect(get_pseudonym_store_path())) as database:
        database.execute("DROP TABLE traits")
    with open_pseudonym_store() as store:
        assert (
            store.get_or_create_pseudonym(
                compute_identity_hash(*person, ""), person[0], identity_hashes=hash_identity_fields(*person)
            )
            == expected
        )
