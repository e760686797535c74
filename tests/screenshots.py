"""Generates docs/images from the synthetic demo.

QT_QPA_PLATFORM=offscreen python -m tests.screenshots
"""

import gc
import os
import tempfile
from pathlib import Path

import numpy as np

from gbmviewer.demo.patients import RAW_PATIENTS, build_demo
from gbmviewer.gui.app import start_application
from tests.support.window_driver import WindowDriver

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"


def run_tutorial(driver):
    """Perform the tutorial's steps, and yield each image's name when the window shows it."""
    window, workspace = driver.window, driver.workspace
    centre_mm = workspace.cursor_mm
    driver.show_panel("Maps")
    driver.drag("axial", centre_mm + np.array([0, -15, 0]))
    driver.press_keys("F5")
    yield "window"
    driver.press_keys("F2")
    workspace.isolate_overlay("t1ce")
    driver.editor.delete_roi(driver.editor.active.key)
    driver.press_keys("2")
    driver.drag("axial", centre_mm, centre_mm + np.array([-24, 6, 0]))
    yield "contour"
    driver.press_keys("Return", "1")
    driver.click(window.contour.review)
    driver.show_panel("Response")
    driver.click(window.response.adc.highlight)
    yield "response"
    window.response.tabs.setCurrentIndex(2)
    driver.click(window.response.classifier.train)
    assert window.response.classifier.model_selector.model, driver.message
    driver.activate()
    driver.show_panel("Predict")
    driver.click(window.predict.training.train)
    driver.activate()
    for control in (window.predict.prediction.predict, window.predict.prediction.compare):
        driver.click(control)
    driver.drag("axial", centre_mm + np.array([-16, 0, 0]))
    yield "prediction"


if __name__ == "__main__":
    application = start_application()
    gc.disable()
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["GBMVIEWER_HOME"] = directory
        build_demo(Path(directory, "demo"), raw_patients=RAW_PATIENTS)
        driver = WindowDriver((1366, 800))
        driver.open(Path(directory, "demo"))
        for name in run_tutorial(driver):
            driver.wait_until_idle()
            driver.window.banner.hide()
            driver.window.grab().save(str(IMAGE_DIRECTORY / f"{name}.png"))
        driver.close()
