"""Use an installed gbmviewer as a new user would, from the demo to the 3D pane.

    .venv/bin/python packaging/check_install.py PROGRAM [FOLDER]

PROGRAM gets an empty home in FOLDER, which keeps its outputs and a screenshot. Needs Xvfb and xdotool.
With GBMVIEWER_TEST_DATA, it also reads scanners' own spectroscopy files.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import psutil
from PIL import Image, ImageGrab

PROGRAM = Path(sys.argv[1]).absolute()
WORK = Path(sys.argv[2] if sys.argv[2:] else tempfile.mkdtemp(prefix="gbmviewer-check-")).absolute()
ENVIRONMENT = {"HOME": str(WORK / "home"), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
PATIENT = "project/synthetic-01"
SCREEN = (1600, 1000)
# Inside the upper right pane of the 2×2 layout.
PANE_3D = (800, 220, 1000, 420)


def run(command: str, folder: Path = WORK) -> Any:
    """The figures, if the command has --json."""
    start = time.monotonic()
    done = subprocess.run(
        [PROGRAM, *command.split()], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True
    )
    print(f"{time.monotonic() - start:6.1f} s  {command.replace(f'{WORK}/', '')}", flush=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "Warning:" not in done.stderr, done.stderr
    return json.loads(done.stdout) if "--json" in command else None


def true_tumour() -> tuple[np.ndarray, float]:
    """The centre in mm and the volume in mL that the demo gave its first patient."""
    visit = json.loads((WORK / PATIENT / "patient.json").read_text("utf-8"))["visits"][0]
    file = next(roi["file"] for roi in visit["rois"] if roi["role"] == "enhancing")
    mask = nibabel.load(WORK / PATIENT / file)
    voxels = np.argwhere(mask.get_fdata())
    centre_mm = nibabel.affines.apply_affine(mask.affine, voxels.mean(axis=0))
    return centre_mm, len(voxels) * abs(np.linalg.det(mask.affine)) / 1000


def compiled_code() -> dict[Path, int]:
    folders = (WORK / "home", PROGRAM.resolve().parents[1] / "lib")
    return {path: path.stat().st_mtime_ns for folder in folders for path in folder.rglob("*.nbc")}


def check_contouring() -> None:
    run("demo tree --dicom --patients 1")
    imported = run("import tree imported --json")
    assert {"t1", "t1ce", "adc"} == {series["role"] for series in imported["series"]}
    series = min(WORK.glob("tree/*/*/SE0004"))
    centre_mm, true_ml = true_tumour()
    line = ",".join(f"{mm:.0f}" for mm in (*centre_mm, *(centre_mm - (25, 0, 0))))
    segment = f"segment {series} --line={line} -o {WORK}/tumour.nii.gz --json"
    assert 0.5 < run(segment)["volume_ml"] / true_ml < 2
    assert 0.5 < run(f"segment {series} --all -o labels.nii.gz --json")["volume_ml"] / true_ml < 2
    otsu = f"segment {series} --line={line} --method otsu -o {WORK}/otsu.nii.gz"
    run(otsu)
    compiled = compiled_code()
    run(otsu, WORK / "home")
    assert compiled and compiled == compiled_code(), "the second line was compiled again"
    for kind, name in {"seg": "seg.dcm", "rtstruct": "rt.dcm", "nrrd": "tumour.seg.nrrd"}.items():
        run(f"roi convert tumour.nii.gz --reference {series} --format {kind} -o {name}")
        assert run(f"roi compare tumour.nii.gz {name} --reference {series} --json")["dice"] > 0.99
    run(f"roi convert tumour.nii.gz --reference {series} -o tumour.stl")
    run(f"tissue brain {series} -o brain.nii.gz")
    for kind in ("png", "svg", "pdf"):
        run(f"render {series} --roi tumour.nii.gz -o figure.{kind}")


def check_models() -> None:
    four = ",".join(f"synthetic-0{number}" for number in range(1, 5))
    small = f"--patients {four} --header-only --generations 2 --restarts 1"
    trained = run(f"enhancement train project {small} --workers 2 -o e --json")
    assert trained["evaluations"] > 1
    run(f"enhancement predict {trained['model']} {PATIENT} -o predicted.nii.gz")
    trained = run("response train project --folds 2 --repeats 1 --permutations 2 --workers 2 -o r --json")
    assert 0 <= run(f"response predict {trained['model']} {PATIENT} --json")["probability"] <= 1
    run(f"response report {PATIENT} -o patient.html")
    for page in ("e/report.html", "r/report.html", "patient.html"):
        assert "<svg" in (WORK / page).read_text("utf-8"), page
    assert run("measurements project -o measurements.xlsx --json")["rows"]


def check_real_files(data: Path) -> None:
    """Each needs a reader that the demo does not."""
    for name in ("physiology/svs_brain_3t", "physiology/svs_siemens_formats", "formats/ts-jpeg2000"):
        shutil.copytree(data / name, WORK / name)
    for path in sorted(WORK.glob("physiology/*/*")):
        if path.suffix in (".sdat", ".rda", ".IMA", ".dcm"):
            run(f"maps spectroscopy {path} -o spectra{path.suffix}")
    run("convert formats/ts-jpeg2000 -o jpeg.nii.gz")


def check_batch() -> None:
    run("demo pair --patients 2 --no-window")
    assert len(run("batch pair --workers 2 --json")["done"]) == 2


@contextmanager
def running(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, cwd=WORK, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def eventually(find: Callable[[], Any], what: str) -> Any:
    deadline = time.monotonic() + 90
    while not (found := find()):
        assert time.monotonic() < deadline, f"waited in vain for {what}; see {WORK}"
        time.sleep(0.2)
    return found


def check_window() -> None:
    screen = ("-screen", "0", "{}x{}x24".format(*SCREEN))
    with running("Xvfb", "-displayfd", "1", "-noreset", *screen, stdout=subprocess.PIPE) as server:
        settings = ENVIRONMENT | {"DISPLAY": f":{server.stdout.readline().strip()}"}

        def xdotool(command: str) -> str:
            return subprocess.run(
                ["xdotool", *command.split()], env=settings, capture_output=True
            ).stdout.decode()

        def pane() -> np.ndarray:
            picture: Image.Image = ImageGrab.grab(xdisplay=settings["DISPLAY"])
            picture.save(WORK / "window.png", compress_level=1)
            return np.asarray(picture.crop(PANE_3D).convert("L"), int)

        with running(PROGRAM, PATIENT, env=settings) as program:

            def has_opengl() -> bool:
                children = psutil.Process(program.pid).children(recursive=True)
                return any("libLLVM" in part.path for child in children for part in child.memory_maps())

            found = eventually(lambda: xdotool("search --name synthetic-01.*gbmviewer"), "the window")
            window = found.split()[0]
            xdotool(f"windowmove {window} 0 0 windowsize --sync {window} {SCREEN[0]} {SCREEN[1]}")
            xdotool(f"windowfocus --sync {window} key F3")
            eventually(has_opengl, "the drawing process to load Mesa")
            eventually(lambda: (pane() > 20).mean() > 0.3, "the 3D pane to draw")
            before, (x, y) = pane(), PANE_3D[:2]
            xdotool(f"mousemove {x} {y} mousedown 1 mousemove {x + 90} {y + 20} mouseup 1")
            eventually(lambda: (abs(pane() - before) > 10).mean() > 0.2, "the 3D pane to turn")
            assert has_opengl() and (pane() > 20).mean() > 0.3
        assert program.returncode == 0, "the window did not close cleanly"
    assert not list(WORK.glob("home/**/errors.log")), "the window logged an error"
    print(f"          the window and its 3D pane: {WORK / 'window.png'}")


if __name__ == "__main__":
    os.umask(0)  # the program may run as another user
    (WORK / "home").mkdir(parents=True)
    run("demo project --patients 8 --no-window")
    check_window()
    check_contouring()
    if data := os.environ.get("GBMVIEWER_TEST_DATA"):
        check_real_files(Path(data))
    check_models()
    check_batch()
    print("All is well.")
