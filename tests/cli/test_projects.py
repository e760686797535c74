"""demo, import, clinical, measurements and enhancement."""

import gzip
import io
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from gbmviewer.io.dicom.tags import SYNTHETIC_MANUFACTURER
from tests.support.dicom_builders import write_series
from tests.support.enhancement_projects import (
    GRID,
    GROWTH,
    HEAD,
    TUMOUR,
    add_patient,
    add_visit,
    create_maps,
    make_project,
    read_directory_contents,
    save_nifti,
)
from tests.support.real_data import DATA, needs_data

METRIC_KEYS = {"sensitivity", "specificity", "az"}


def write_import_table(rows):
    pd.DataFrame(rows, columns=["patient", "visit", "role", "path"]).to_csv("table.csv", index=False)


def test_every_output_of_the_demo_is_labelled_synthetic(cli):
    assert cli.run_json("demo demo --patients 1 --no-window")["synthetic"]
    cli("measurements demo -o all.csv")
    table = pd.read_csv("all.csv")
    assert (table.synthetic == 1).all() and set(table.visit) == {"baseline", "early", "followup"}
    cli("roi convert demo -o rois")
    assert b"synthetic" in nib.load("rois/synthetic-01_baseline.nii.gz").header["descrip"].item()
    add_visit(Path("real/P1"))
    assert "real patients" in cli.run_expecting_error("demo real --no-window")


def test_a_synthetic_series_stays_labelled_when_converted(cli):
    write_series(Path("series"), Manufacturer=SYNTHETIC_MANUFACTURER)
    cli("convert series -o a.nii.gz")
    assert b"synthetic" in nib.load("a.nii.gz").header["descrip"].item()


def test_score_train_and_predict(cli):
    make_project(Path("project"))
    cli("enhancement features project --workers 0 -o voxels.csv")
    assert Path("voxels.csv").read_text().startswith("patient,label,t1ce,adc,distance_mm\nP1,0,")
    score = cli.run_json("enhancement score voxels.csv --weights 0,1")
    assert score.keys() >= {"cost", "k", *METRIC_KEYS} and score["az"] > 0.95
    assert cli.run_json("enhancement score voxels.csv --weights 1,0")["az"] < 0.65
    trained = cli.run_json(
        "enhancement train project --bits 1 --generations 0 --holdout 1 --seed 3 --workers 0 -o model"
    )
    assert (trained["weights"], trained["evaluations"]) == ({"t1ce": 1, "adc": 1}, 1) and trained["k"] % 2
    assert trained["holdout"].keys() == METRIC_KEYS and Path("model/report.html").is_file()
    cli(f"enhancement predict {trained['model']} project/{trained['held_out'][0]} -o map.nii.gz")
    scores, tissue = nib.load("map.nii.gz").get_fdata(), (HEAD - TUMOUR).full()
    assert roc_auc_score(GROWTH.full()[tissue], scores[tissue]) == pytest.approx(trained["holdout"]["az"])
    assert (
        cli.run_json("enhancement train voxels.csv --paper --holdout 0 --workers 0 -o model")["holdout"]
        is None
    )


def test_bad_input_gets_one_message_and_no_output(cli):
    make_project(Path("project"), 3)
    add_patient(Path("lone/P1"))
    add_visit(Path("lone/bare"), images={"t1ce": create_maps()["t1ce"]})
    cli("enhancement train project --generations 0 --workers 0 -o model")
    Path("truncated.gbmmodel").write_bytes(Path("model/model.gbmmodel").read_bytes()[:300])
    Path("voxels.csv").write_text("patient,label,x\na,0,1\na,1,2\nb,0,1\nb,1,2\n")
    Path("label.csv").write_text("patient,label,x\na,2,1\n")
    Path("flat.csv").write_text("patient,label,x\na,0,1\na,1,1\nb,0,1\nb,1,1\n")
    Path("nan.csv").write_text("patient,label,x\na,1,NaN\n")
    save_nifti(Path("image.nii.gz"), create_maps()["adc"])
    for command, message in {
        "enhancement score missing.csv": "missing.csv: there is no such file",
        "enhancement score image.nii.gz": "image.nii.gz: the file is not UTF-8",
        "enhancement score label.csv": "label.csv: line 2: the label '2'",
        "enhancement score nan.csv": "nan.csv: line 2: 'NaN' under x has no number",
        "enhancement score voxels.csv --weights 1,1": "2 weights were given for 1",
        "enhancement score voxels.csv --weights 0": "must be positive",
        "enhancement score voxels.csv --weights a": "--weights takes",
        "enhancement train flat.csv -o out": "flat.csv: every feature is the same",
        "enhancement train voxels.csv --features y -o out": "no feature column y",
        "enhancement train voxels.csv -o nan.csv": "nan.csv: the path is a file",
        "enhancement train lone -o out": "lone: Leaving one patient out needs 2",
        "enhancement train model -o out": "model: the directory is not a project",
        "enhancement train project --holdout 2 -o out": "Choose from 0 to 1",
        "enhancement train project --model forest -o out": "Choose from knn",
        "enhancement predict truncated.gbmmodel project/P1 -o a.nii.gz": "truncated.gbmmodel: ",
        "enhancement predict model project -o a.nii.gz": "project: the directory holds no patient.json",
        "enhancement predict model lone/bare -o a.nii.gz": "bare: the visit baseline has no adc map",
        "import missing.csv out": "missing.csv: there is no such",
        "import voxels.csv out": "voxels.csv: no row has the headings patient, visit, role, path",
        "import voxels.csv nan.csv": "nan.csv: the path is a file",
        "clinical voxels.csv project": "voxels.csv: none of the table's IDs",
        "clinical missing.xlsx project": "missing.xlsx: there is no such file",
        "measurements project -o a.doc": "must end in .csv or .xlsx",
        "measurements model -o a.csv": "model: the directory is not a project",
        "roi convert project --label 1 -o out": "exported whole",
    }.items():
        assert message in cli.run_expecting_error(command)


def decompress(data):
    if data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        return b"".join(archive.read(name) for name in archive.namelist())
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def test_identifiers_reach_no_project_report_model_or_export(cli):
    identifiers, rows = ("Ostrakon", "MRN98765", "19470213", "20190821"), []
    for index in range(3):
        directory = Path(f"Ostrakon MRN98765 {index}")
        tags = {"PatientName": "Ostrakon^Ida", "PatientID": "MRN98765", "PatientBirthDate": "19470213"}
        tags |= dict.fromkeys(("InstitutionName", "ImageComments", "ProtocolName"), "Ostrakon")
        write_series(directory / "dicom", "Ostrakon", StudyDate="20190821", **tags)
        rows.append((f"P{index}", "baseline", "t2", directory / "dicom"))
        for role, data in (
            create_maps(index) | {"enhancing": TUMOUR.full(), "target": GROWTH.full()}
        ).items():
            image = nib.Nifti1Image(data.astype(np.float32), GRID.affine)
            for field in ("descrip", "aux_file", "intent_name", "db_name"):
                image.header[field] = b"Ostrakon"
            image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"MRN98765 19470213"))
            nib.save(image, path := directory / f"Ostrakon_{role}.nii.gz")
            rows.append((f"P{index}", "baseline", role, path))
    write_import_table(rows)
    Path("clinical.csv").write_text(
        "patient,name,mrn,born,site,age\nP1,Ostrakon,MRN98765,19470213,Bern,72\nX,,,,,"
    )
    imported = cli.run_json("import table.csv out/project")
    assert (imported["patients"], len(imported["series"]), imported["skipped"]) == (
        ["P0", "P1", "P2"],
        15,
        [],
    )
    joined = cli.run_json("clinical clinical.csv out/project --keep age")
    assert joined == {
        "matched": ["P1"],
        "stored": ["site", "age"],
        "unmatched": ["line 3: X"],
        "without_row": ["P0", "P2"],
    }
    assert "contains dates" in cli.run_expecting_error("clinical clinical.csv out/project --keep born")
    for command in (
        "enhancement train out/project --features t1ce,adc --generations 2 --workers 0 -o out/model",
        "enhancement predict out/model out/project/P1 -o out/map.nii.gz",
        "enhancement features out/project --features adc --workers 0 -o out/voxels.csv",
        "measurements out/project -o out/all.xlsx",
        "roi convert out/project -o out/rois",
        "roi convert out/project --format nrrd -o out/rois",
        "roi convert out/project --format stl -o out/rois",
    ):
        cli(command)
    cli("convert -o out/series.nii.gz", rows[0][-1])
    cli("convert -o out/image.nii.gz", rows[1][-1])
    cli("render -o out/figure.svg", rows[1][-1], "--roi", rows[3][-1])
    assert b"Ostrakon" in decompress(rows[1][-1].read_bytes())
    for name, data in read_directory_contents(Path("out")).items():
        leaked = [
            word
            for word in (*identifiers, str(Path.cwd()))
            if word.encode() in name.encode() + decompress(data)
        ]
        assert not leaked, name


@needs_data
def test_a_real_cohort_predicts_a_test_patient(cli):
    names = {"t1": "t1", "t2": "t2", "flair": "flair", "region": "abnormal", "target": "enhancing"}
    cases = sorted((DATA / "cohort-2mm").iterdir())[:4]
    write_import_table(
        [(c.name, "baseline", role, c / f"{name}.nii.gz") for c in cases for role, name in names.items()]
    )
    cli("import table.csv project")
    trained = cli.run_json(
        "enhancement train project --generations 0 --holdout 1 --header-only --workers 0 -o model"
    )
    (test_id,) = trained["held_out"]
    cli(f"enhancement predict {trained['model']} project/{test_id} -o map.nii.gz")
    region, target = (
        nib.load(DATA / "cohort-2mm" / test_id / f"{names[role]}.nii.gz") for role in ("region", "target")
    )
    image, inside = nib.load("map.nii.gz"), region.get_fdata() > 0
    assert np.allclose(image.affine, region.affine) and np.array_equal(np.isfinite(image.get_fdata()), inside)
    auc = roc_auc_score(target.get_fdata()[inside] > 0, image.get_fdata()[inside])
    assert auc == pytest.approx(trained["holdout"]["az"]) and "trained on this patient" not in cli.err
