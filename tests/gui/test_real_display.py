"""Runs the application in a subprocess on an X server, with mouse events from xdotool."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageGrab
from scipy import ndimage

from gbmviewer.core.errors import InputError
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.opening import list_standalone_patients
from tests.support.phantoms import TUMOUR_MM

MAIN_SCRIPT = Path(__file__).parents[2] / "main.py"
DISPLAY_VARIABLES = {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"}


def make_environment(**overrides):
    return {name: value for name, value in os.environ.items() if name not in DISPLAY_VARIABLES} | overrides


def wait_until(get_result):
    deadline = time.monotonic() + 60
    while not (result := get_result()):
        assert time.monotonic() < deadline, "condition not met within 60 s"
        time.sleep(0.05)
    return result


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("Xvfb and xdotool are not installed")
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", "2400x1500x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


def find_tumour_on_screen(display):
    """Return the centroid of the largest white region, which is the tumour in the main pane."""
    regions, _ = ndimage.label(np.asarray(ImageGrab.grab(xdisplay=display)).min(axis=2) > 215)
    sizes = np.bincount(regions.ravel(), minlength=2)[1:]
    if sizes.max() < 5000:
        return None
    return np.argwhere(regions == sizes.argmax() + 1).mean(axis=0)[::-1].round().astype(int).tolist()


def load_stored_mask():
    try:
        return next(
            (
                Patient.open(directory).load("baseline").mask("enhancing")
                for directory in list_standalone_patients()
            ),
            None,
        )
    except InputError:
        return None


@pytest.mark.parametrize("scale", ["1", "1.5"])
def test_click_paints_the_voxel_under_the_pointer_and_survives_sigkill(display, t1ce, scale):
    environment = make_environment(DISPLAY=display, QT_SCALE_FACTOR=scale)

    def run_xdotool(*arguments):
        command = ["xdotool", *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30).stdout

    with subprocess.Popen([sys.executable, MAIN_SCRIPT, t1ce], env=environment) as process:
        try:
            window = wait_until(
                lambda: run_xdotool("search", "--name", "Standalone files.*gbmviewer")
            ).split()[0]
            run_xdotool("windowfocus", "--sync", window)
            x, y = wait_until(lambda: find_tumour_on_screen(display))
            run_xdotool("mousemove", x, y, "key", "3", "click", "1")
            wait_until(load_stored_mask)
        finally:
            process.kill()
    # The initial slice is the central one, which intersects the tumour off its centre.
    assert load_stored_mask().centre_mm() == pytest.approx([*TUMOUR_MM[:2], 0], abs=0.4)


def test_the_window_starts_without_the_slow_libraries():
    script = "import sys, gbmviewer.gui.app; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=MAIN_SCRIPT.parent, capture_output=True, text=True, check=True
    )
    slow_modules = {"scipy.ndimage", "pandas", "numba", "SimpleITK", "sklearn", "matplotlib", "pydicom"}
    assert not slow_modules & set(result.stdout.split())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_missing_display_prints_a_one_line_error(t1ce):
    result = subprocess.run(
        [sys.executable, MAIN_SCRIPT, t1ce], env=make_environment(), capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "there is no display" in result.stderr and len(result.stderr.splitlines()) == 1
