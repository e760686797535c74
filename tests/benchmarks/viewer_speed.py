"""The window beside napari, on the same scene and display.

    xvfb-run -s "-screen 0 1600x1000x24" python -m tests.benchmarks.viewer_speed

NAPARI_PYTHON names a Python that has napari, if this one has not.
Each timing is from a fresh process. The scene is a T1CE, an oblique ADC, a coarse choline map and a mask,
each on its own grid. A frame runs from the change of state until it is painted.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.benchmarks.timing import Timing, print_timings

SIZES = {"256×256×176": ((256, 256, 176), 1.0), "512×512×440": ((512, 512, 440), 0.5)}
FILES = ("t1ce", "adc", "cho", "tumour_mask")
WINDOW = (1500, 940)
FRAMES, RUNS = 40, 3


def write_scene(directory, shape, side_mm):
    import nibabel as nib
    import numpy as np

    from tests.support.phantoms import make_centred_affine

    def write(name, shape, spacing_mm, degrees, values):
        axes = np.ogrid[tuple(slice(-1, 1, size * 1j) for size in shape)]
        radius = np.sqrt(sum(np.square(axis, dtype=np.float32) for axis in axes))
        noise = np.random.default_rng(0).standard_normal(shape, np.float32)
        image = nib.Nifti1Image(values(radius, noise), make_centred_affine(shape, spacing_mm, degrees))
        nib.save(image, directory / f"{name}.nii.gz")

    fine = (shape, [side_mm] * 3, (0, 0, 0))
    write("t1ce", *fine, lambda r, noise: ((r < 0.85) * (400 + 500 * (r < 0.25) + 20 * noise)).astype("i2"))
    write("tumour_mask", *fine, lambda r, noise: (r < 0.25).astype("u1"))
    write(
        "adc", (128, 128, 36), (2, 2, 4), (12, 0, 7), lambda r, n: ((r < 0.8) * (800 + 90 * n)).astype("i2")
    )
    write("cho", (16, 16, 8), (10, 10, 10), (0, 0, 0), lambda r, noise: 5 + noise)


def time_frames(change, paint):
    times = []
    for index in range(FRAMES):
        start = time.perf_counter()
        change(index)
        paint()
        times.append(time.perf_counter() - start)
    return median(times)


def get_peak_mb():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def run_napari(paths, started):
    import napari
    import nibabel as nib
    import numpy as np
    from qtpy.QtWidgets import QApplication

    viewer = napari.Viewer()
    viewer.window.resize(*WINDOW)
    for path, colours in zip(paths, ("gray", "viridis", "plasma", None), strict=True):
        image = nib.load(path)
        voxels, affine = np.asarray(image.dataobj).T, image.affine[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])]
        if colours:
            viewer.add_image(voxels, affine=affine, colormap=colours, opacity=1 if colours == "gray" else 0.5)
        else:
            viewer.add_labels(voxels, affine=affine)
    canvas = viewer.window._qt_viewer.canvas.native

    def paint():
        canvas.update()
        QApplication.processEvents()

    paint()
    first, centre = time.time() - started, viewer.dims.current_step[0]
    scroll = time_frames(lambda index: viewer.dims.set_current_step(0, centre + index - FRAMES // 2), paint)
    return {"First image": first, "Scroll": scroll, "MB": get_peak_mb()}


def run_gbmviewer(paths, started):
    from PySide6.QtCore import QPoint
    from PySide6.QtWidgets import QApplication

    from gbmviewer.gui.app import confine_gc_to_gui_thread, start_application
    from tests.support.window_driver import WindowDriver, wait_until

    application = start_application()
    driver = WindowDriver(WINDOW)
    confine_gc_to_gui_thread(application)
    driver.window.opener.open(paths)
    wait_until(lambda: driver.editor.rois)
    paint = QApplication.processEvents
    paint()
    metrics = {"First image": time.time() - started}
    driver.wait_until_idle()
    centre = driver.get_pixel("axial", (0, 0, 0))
    driver.scroll_wheel(centre, -FRAMES // 2)
    metrics["Scroll"] = time_frames(lambda index: driver.scroll_wheel(centre, 1), paint)
    for name, key in (("Crosshair", "1"), ("Brush", "3")):
        driver.press_keys(key)
        driver.press(centre)
        metrics[name] = time_frames(
            lambda index: driver.move(centre + QPoint(4 * index + 4, 3 * index)), paint
        )
        driver.release(centre)
    driver.wait_until_idle()
    metrics["MB"] = get_peak_mb()
    driver.close()
    return metrics


def measure_viewer(python, viewer, directory):
    runs = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as home:
            command = [python, "-m", __spec__.name, viewer, directory, str(time.time())]
            environment = os.environ | {"GBMVIEWER_HOME": home}
            output = subprocess.run(
                command, env=environment, capture_output=True, text=True, check=True
            ).stdout
        runs.append(json.loads(output.splitlines()[-1]))
    return {name: median(run[name] for run in runs) for name in runs[0]}


def measure_timings():
    for title, (shape, side_mm) in SIZES.items():
        with tempfile.TemporaryDirectory() as directory:
            write_scene(Path(directory), shape, side_mm)
            own_metrics = measure_viewer(sys.executable, "gbmviewer", directory)
            peer_metrics = measure_viewer(
                os.environ.get("NAPARI_PYTHON", sys.executable), "napari", directory
            )
        memory = {"First image": f"Peak {own_metrics.pop('MB'):.0f} MB; napari {peer_metrics['MB']:.0f}"}
        for task, seconds in own_metrics.items():
            yield Timing(
                task, "window", title, seconds, "napari", peer_metrics.get(task), memory.get(task, "")
            )


if __name__ == "__main__":
    if len(sys.argv) == 4:
        run = {"napari": run_napari, "gbmviewer": run_gbmviewer}[sys.argv[1]]
        scene = [Path(sys.argv[2], f"{name}.nii.gz") for name in FILES]
        print(json.dumps(run(scene, float(sys.argv[3]))), flush=True)
        os._exit(0)
    print_timings(measure_timings())
