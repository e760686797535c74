import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from gbmviewer.analysis.segmentation import compartments, network
from gbmviewer.core.mask import Mask
from gbmviewer.core.visit import Scan, create_roi
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.worklist import worklist
from tests.support import segmentation_phantoms as phantoms
from tests.support.segmentation_phantoms import CORE, EDEMA, GRID, RIM, SECOND

LINE = "--line=13,0,0,26,0,0"


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def read_labels(name):
    return np.asarray(nib.load(name).dataobj)


@pytest.fixture
def images(cli):
    volumes = {
        "t1ce": phantoms.make_ring_case().image,
        "flair": phantoms.make_flair(),
        "normal": phantoms.make_normal_image(),
    }
    for name, volume in volumes.items():
        nib.save(nib.Nifti1Image(volume.data, GRID.affine), f"{name}.nii")
    return volumes


def test_all_writes_brats_labels_with_edema_only_from_flair(cli, images):
    metrics = cli.run_json("segment t1ce.nii --all --flair flair.nii -o labels.nii.gz")
    labels = read_labels("labels.nii.gz")
    for value, expected in ((1, CORE & ~RIM), (3, RIM | SECOND)):
        assert compute_dice(labels == value, expected) > 0.8
    # Real oedema is also dark on T1, so only part of the phantom's is found. Real scans test the rest.
    assert (labels == 2).sum() > 0.2 * EDEMA.sum() and EDEMA[labels == 2].mean() > 0.95
    assert metrics["volumes_ml"]["edema"] == pytest.approx((labels == 2).sum() / 1000)
    assert metrics["model_version"] == network.load_network().version
    cli("segment t1ce.nii --all -o labels.nii.gz")
    assert set(np.unique(read_labels("labels.nii.gz"))) == {0, 1, 3}


def test_all_with_a_line_gives_that_lesion_and_the_lines_own_mask(cli, images):
    cli(f"segment t1ce.nii --all {LINE} -o labels.nii.gz")
    threshold = cli.run_json(f"segment t1ce.nii {LINE} -o mask.nii.gz")["threshold"]
    labels = read_labels("labels.nii.gz")
    assert np.array_equal(labels == 3, read_labels("mask.nii.gz") == 1)
    assert not labels[SECOND].any() and compute_dice(labels == 1, CORE & ~RIM) > 0.9
    cli(f"segment t1ce.nii {LINE} --threshold {threshold!r} -o again.nii.gz")
    assert np.array_equal(read_labels("again.nii.gz"), read_labels("mask.nii.gz"))


def test_no_enhancement_writes_an_empty_label_map(cli, images):
    assert cli.run_json("segment normal.nii --all -o labels.nii.gz")["volume_ml"] == 0
    assert read_labels("labels.nii.gz").shape == GRID.shape and not read_labels("labels.nii.gz").any()


def test_conflicting_options_are_refused(cli, images):
    assert "--all needs the network" in cli.run_expecting_error(
        "segment t1ce.nii --all --method otsu -o a.nii"
    )
    assert "also an input" in cli.run_expecting_error("segment t1ce.nii --all --flair flair.nii -o flair.nii")


@pytest.mark.parametrize("fault", ["missing weights", "truncated weights", "no runtime"])
def test_otsu_is_offered_and_works_without_the_network(cli, images, monkeypatch, tmp_path_factory, fault):
    path = tmp_path_factory.mktemp("weights") / "segmenter-tumour.onnx"
    if fault == "truncated weights":
        path.write_bytes(network.get_resource_path(path.name).read_bytes()[:100_000])
    if fault == "no runtime":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(network, "get_resource_path", lambda name: path)
    network._create_network.cache_clear()
    for options in (LINE, "--all"):
        assert "--method otsu" in cli.run_expecting_error(f"segment t1ce.nii {options} -o mask.nii")
    assert cli.run_json(f"segment t1ce.nii {LINE} --method otsu -o mask.nii")["volume_ml"] > 10


@pytest.fixture
def project(images, tmp_path):
    """P1 needs contours, P2 has its own, P3 has no enhancement, and P4 has no T1CE."""
    scans = {
        "P1": ("t1ce", "t1ce"),
        "P2": ("t1ce", "t1ce"),
        "P3": ("t1ce", "normal"),
        "P4": ("flair", "flair"),
    }
    for patient_id, (role, name) in scans.items():
        with Patient.open_or_create(tmp_path / "study" / patient_id).commit() as draft:
            draft.put_scan(draft.visit("baseline"), Scan(role, images[name]))
    store_own_contour(tmp_path / "study" / "P2")
    return tmp_path / "study"


def store_own_contour(directory):
    with Patient.open(directory).commit() as draft:
        draft.put_roi(draft.visit("baseline"), create_roi(Mask.of(GRID, SECOND), (), role="enhancing"))


def test_a_project_gets_drafts_that_replace_nothing_and_enter_no_table(cli, project):
    before = (project / "P2" / "patient.json").read_bytes()
    summary = cli.run_json("segment study --all --workers 1")
    assert (summary["done"], summary["failed"], summary["up_to_date"]) == (["P1", "P3"], [], ["P2", "P4"])
    assert (project / "P2" / "patient.json").read_bytes() == before
    visit = Patient.open(project / "P1").load("baseline")
    assert compute_dice(visit.mask("enhancing").full(), RIM | SECOND) > 0.9
    assert {(roi.status, roi.auto_contour.model_version) for roi in visit.rois} == {
        ("draft", network.load_network().version)
    }
    rows = [(row.status, row.uncertainty is not None) for row in worklist(project)]
    assert rows == [("draft", True), ("draft", False), ("draft", True), ("none", False)]
    cli("measurements study -o table.csv")
    assert set(pd.read_csv("table.csv").patient) == {"P2"}
    assert cli.run_json("segment study --all")["done"] == []


def test_a_contour_drawn_during_inference_is_kept(cli, project, monkeypatch):
    find_compartments = compartments.find_compartments
    monkeypatch.setattr(
        compartments,
        "find_compartments",
        lambda *args: store_own_contour(project / "P1") or find_compartments(*args),
    )
    assert cli.run_json("segment study/P1 --all --workers 0")["done"] == []
    (roi,) = Patient.open(project / "P1").load("baseline").rois
    assert np.array_equal(roi.mask.full(), SECOND)
