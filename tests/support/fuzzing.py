"""Fuzzing of the project's own file readers. Each must return a usable result or raise InputError.

python -m tests.support.fuzzing [CASES] [SEED]

It caps its own memory, so it runs as a process of its own, on Linux. It prints what it finds as JSON.
"""

import copy
import io
import json
import math
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import ExplicitVRBigEndian, ImplicitVRLittleEndian

from gbmviewer.analysis.enhancement.baseline_classifiers import BoostingClassifier, ThresholdClassifier
from gbmviewer.analysis.enhancement.knn import Knn
from gbmviewer.analysis.response.logistic import Logistic
from gbmviewer.analysis.trees import TreeEnsemble
from gbmviewer.core.alignment import Alignment, BSplineTransform, to_matrix
from gbmviewer.core.errors import InputError
from gbmviewer.core.provenance import Provenance
from gbmviewer.core.visit import Diameters, Display, Drawings, Scan, View, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.dicom.index import index_file
from gbmviewer.io.dicom.stack import select_usable_files
from gbmviewer.io.patient import MANIFEST, Patient
from gbmviewer.io.rois.formats import read_rois, write_rois
from gbmviewer.workflows.enhancement.model import EnhancementModel, FeatureStatistics, ModelCard
from gbmviewer.workflows.maps.visit import MAP_KINDS, map_status
from gbmviewer.workflows.response.model import ResponseCard, ResponseModel
from gbmviewer.workflows.worklist import read_patient_rows
from tests.support import batch_projects, dicom_builders, enhancement_projects, roi_cases

MEMORY_BYTES = 2**30
"""The memory limit, in addition to the process's size after its libraries are loaded."""
CPU_SECONDS = 5

EDGE_CASE_BYTES = [
    b"\0" * 4,
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\xfe\xff\x00\xe0",
    b"\xfe\xff\xdd\xe0",
    b"SQ",
    b"UN",
]
EDGE_CASE_NUMBERS = [b"nan", b"inf", b"1e308", b"-1e99", b"9e4", b"0", b"-1", b"1e-99", b" ", b"\\", b"x"]
EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    10**400,
    1e308,
    math.nan,
    math.inf,
    "",
    "x",
    "\ud800",
    "../x",
    [],
    {},
    [[]],
    [1],
]


def corrupt_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 6))):
        offset, span = rng.randrange(len(content) or 1), rng.choice((1, 2, 4, 40, 400))
        match rng.randrange(7):
            case 0:
                del content[offset:]
            case 1:
                del content[offset : offset + span]
            case 2:
                content[offset:offset] = content[offset : offset + span] * rng.choice((1, 500))
            case 3:
                replacement = rng.choice(EDGE_CASE_BYTES)
                content[offset : offset + len(replacement)] = replacement
            case 4 if number := re.compile(rb"-?\d+\.\d+").search(content, offset):
                size = len(number[0])
                content[slice(*number.span())] = rng.choice(EDGE_CASE_NUMBERS).ljust(size)[:size]
            case _:
                content[offset : offset + 1] = rng.randbytes(1)
    return bytes(content)


def corrupt_json(content, rng):
    """Return `content` with one value changed, still well-formed so that it passes the parser."""
    container = root = json.loads(content)
    while True:
        key = rng.choice(list(container) if isinstance(container, dict) else range(len(container)))
        if not (container[key] and isinstance(container[key], dict | list)):
            if container is not root or rng.random() < 0.2:
                break
        elif rng.random() < 0.1:
            break
        else:
            container = container[key]
    match rng.randrange(6):
        case 0:
            del container[key]
        case 1 if isinstance(container, list):
            container.append(container[key])
        case _:
            container[key] = rng.choice(EDGE_CASE_VALUES)
    return json.dumps(root).encode()


def corrupt_array(content, rng):
    array, stream = np.load(io.BytesIO(content)), io.BytesIO()
    if array.size and rng.random() < 0.5:
        array = array.astype(rng.choice((array.dtype, float)))
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(rng.choice((0, -1, 0.5, 1e9, 1e308))).astype(
                array.dtype
            )
    else:
        kinds = (bool, "i1", ">i4", ">f8", "f2", "g", "u1", complex, "U3")
        forms = [array.ravel()[:0], array.ravel()[1:], array[None], array.T, *map(array.astype, kinds)]
        array = rng.choice(forms)
    np.save(stream, array)
    return stream.getvalue()


def corrupt_model(content, rng):
    """Return the archive `content` with one member corrupted, and valid checksums."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice(["card.json"] * 3 + list(members))
    corrupt = rng.choice([corrupt_bytes] + [corrupt_json if name == "card.json" else corrupt_array] * 2)
    members[name], stream = corrupt(members[name], rng), io.BytesIO()
    method = rng.choice((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA))
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, method)
    return corrupt_bytes(stream.getvalue(), rng) if rng.random() < 0.1 else stream.getvalue()


def corrupt_elements(content, rng):
    """Return the DICOM `content` with one element corrupted, and valid lengths."""
    container = dataset = pydicom.dcmread(io.BytesIO(content))
    while (sequences := [e for e in container if e.VR == "SQ" and e.value]) and rng.random() < 0.8:
        items = rng.choice(sequences).value
        container = rng.choice(items)
        if rng.random() < 0.1:
            items.append(copy.deepcopy(container))
    element = rng.choice(list(container))
    if element.VR in ("DS", "IS") and rng.random() < 0.8:
        parts = [str(part).encode() for part in np.ravel(element.value)]
        parts[rng.randrange(len(parts))] = rng.choice(EDGE_CASE_NUMBERS)
        value = b"\\".join(parts[: rng.choice((None, None, None, 0, 3, -1))])
        value += b" " * (len(value) % 2)
        # As bytes of unknown form, which pydicom writes unchecked.
        container.add_new(element.tag, "OB", value)
    else:
        del container[element.tag]
    dataset.save_as(stream := io.BytesIO())
    return re.sub(rb"(?s)(\x06\x30..|\x20\x00..)OB\0\0", rb"\1UN\0\0", stream.getvalue())


def create_manifest_target(directory):
    alignment = Alignment(
        to_matrix(np.eye(4)), warp=BSplineTransform.from_coefficients((1,), np.ones((1, 4, 4, 4)))
    )
    adc = Scan(
        "adc",
        Volume(enhancement_projects.create_maps()["adc"], enhancement_projects.GRID),
        2.0,
        provenance=Provenance({"dwi": "a"}, {}, {}),
    )
    line = ((0.0, 0.0, 0.0), (1.0, 2.0, 3.0))
    visit = Visit(
        "baseline",
        (batch_projects.create_dwi_scan(), adc, Scan("t1ce", adc.stored, alignment=alignment)),
        (enhancement_projects.create_roi(enhancement_projects.TUMOUR, key="a"),),
        View(line[0], {"adc": Display("grey", 0, 1)}),
        Drawings((line,), {"a": Diameters(line, line)}),
    )
    with Patient.open_or_create(directory).commit() as transaction:
        transaction.put_changes(Visit(visit.name), visit)
        transaction.visit("baseline", 0).alignments["a"] = [alignment]
        transaction.visit("later", 30)

    def read_and_check(path):
        patient = Patient.open(directory)
        read_patient_rows(directory)
        patient.record.model_dump_json()
        for record in patient.record.visits:
            visit = patient.load(record.name)
            for kind in MAP_KINDS:
                map_status(visit, kind)
            assert all(np.isfinite(scan.volume.data).all() for scan in visit.scans)
            points = [point for ruler in visit.drawings.rulers for point in ruler]
            points += [
                p
                for diameters in visit.drawings.diameters.values()
                for p in diameters.longest + diameters.perpendicular
            ]
            for point in points + ([visit.view.cursor_mm] if visit.view else []):
                enhancement_projects.GRID.to_nearest_index(point)

    return [(directory / MANIFEST).read_bytes()], directory / MANIFEST, corrupt_json, read_and_check


def create_model_target(directory):
    values, path, seeds = np.random.default_rng(0).normal(size=(20, 2)), directory / "model.gbmmodel", []
    card = {"features": ["adc", "cni"], "units": ["", ""], "synthetic": True, "trained_on": {"P": ""}}
    card |= {"seed": 0, "versions": {}}
    task_fields = {
        "k": 3,
        "grid": "adc",
        "header_only": False,
        "held_out": [],
        "design": None,
        "holdout": None,
    }
    nodes = {"feature": [1, 0, 0], "left": [1, 1, 2], "right": [2, 1, 2], "roots": [0], "logistic": False}
    trees = TreeEnsemble.from_arrays(
        {k: np.array(v) for k, v in (nodes | {"threshold": [0.0] * 3, "value": [0, 0.2, 0.9]}).items()}, 2
    )
    classifiers = {
        "knn": Knn(values, values[:, 0] > 0, np.ones(2), np.ones(2), 3),
        "boosting": BoostingClassifier(trees, True),
        "cni": ThresholdClassifier(1, 0.5, 2.0),
    }
    models = [
        EnhancementModel(
            ModelCard(kind=kind, **card, **task_fields), classifier, FeatureStatistics(*[np.eye(2)] * 4)
        )
        for kind, classifier in classifiers.items()
    ]
    task_fields = {"paper": False, "labels": "table", "validation": {"az": 0.5}, "ranges": [(0, 1)] * 2}
    for kind, classifier in (
        ("logistic", Logistic(*np.ones((3, 2)), np.array(0.0))),
        ("random_forest", trees),
    ):
        models.append(ResponseModel(ResponseCard(kind=kind, **card, **task_fields), classifier))
    for model in models:
        model.save(path)
        seeds.append(path.read_bytes())

    def read_and_check(path):
        try:
            scores = EnhancementModel.load(path).classifier.predict_scores(values, np.ones(len(values)))
        except InputError:
            scores = ResponseModel.load(path).classifier.predict_scores(values)
        assert scores.shape == (len(values),) and ((scores >= 0) & (scores <= 1)).all()

    return seeds, path, corrupt_model, read_and_check


def create_rtstruct_target(directory):
    path, source = directory / "rois.dcm", roi_cases.write_series(directory / "series")
    write_rois(path, roi_cases.create_edge_case_rois(), roi_cases.GRID, "rtstruct", source=source)

    def read_and_check(path):
        for grid in (roi_cases.GRID, enhancement_projects.GRID):
            assert all(math.isfinite(roi.mask.volume_ml) for roi in read_rois(path, grid).rois)

    return [path.read_bytes()], path, corrupt_elements, read_and_check


def create_header_target(directory):
    first, *others = dicom_builders.write_series(directory / "series")
    neighbours = list(map(index_file, others))
    seeds = [first.read_bytes()] + [
        dicom_builders.write_enhanced(directory / "enhanced", undefined_lengths=undefined).read_bytes()
        for undefined in (False, True)
    ]
    for syntax in (ImplicitVRLittleEndian, ExplicitVRBigEndian):
        seeds.append(dicom_builders.write_enhanced(directory / "enhanced", syntax=syntax).read_bytes())

    def read_and_check(path):
        file = index_file(path)
        assert np.isfinite([x for plane in file.planes for x in plane.position + plane.orientation]).all()
        select_usable_files([file] if file.frames else [file, *neighbours])

    return seeds, first, corrupt_bytes, read_and_check


TARGETS = {
    "manifest": create_manifest_target,
    "model": create_model_target,
    "rtstruct": create_rtstruct_target,
    "header": create_header_target,
}


class CpuTimeout(BaseException):
    """The CPU time limit was exceeded. Not an Exception, so that no reader catches it."""


def _raise_timeout(*_):
    raise CpuTimeout


def get_outcome(read_and_check, path):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            read_and_check(path)
        return f"warned at {Path(caught[0].filename).name}:{caught[0].lineno}" if caught else "read"
    except InputError as error:
        return "ran out of memory" if isinstance(error.__cause__, MemoryError) else "refused"
    except (Exception, CpuTimeout) as error:
        project_frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if "site-packages" not in frame.filename
        ]
        last_frame = ([frame for frame in project_frames if "gbmviewer" in frame.filename] or project_frames)[
            -1
        ]
        location = f"{Path(last_frame.filename).name}:{last_frame.lineno}"
        return f"{type(error).__name__} at {location}: {str(error)[:40]}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main(case_count=2000, seed=0):
    signal.signal(signal.SIGPROF, _raise_timeout)
    outcomes = {}
    with tempfile.TemporaryDirectory() as scratch:
        targets = {
            name: create_target(Path(tempfile.mkdtemp(dir=scratch)))
            for name, create_target in TARGETS.items()
        }
        for seeds, path, _, read_and_check in targets.values():
            for content in seeds:
                path.write_bytes(content)
                read_and_check(path)
        used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + MEMORY_BYTES,) * 2)
        for name, (seeds, path, corrupt, read_and_check) in targets.items():
            outcomes[name], rng = Counter(), random.Random(seed)
            for _ in range(case_count):
                path.write_bytes(rng.choice((corrupt_bytes, corrupt, corrupt))(rng.choice(seeds), rng))
                outcomes[name][get_outcome(read_and_check, path)] += 1
    print(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
