"""The window, the commands and the API give the same numbers in any order, and see each other's commits."""

import errno
import shutil

import pandas as pd
import pytest

import gbmviewer as gbm
from gbmviewer.core.visit import Drawings, Scan
from gbmviewer.workflows.registration import policy
from gbmviewer.workspace.display import format_number
from tests.support import registration_cases as cases
from tests.support.batch_projects import store_scans
from tests.support.command_runner import cli  # noqa: F401
from tests.support.enhancement_projects import add_visit, create_roi
from tests.support.window_driver import wait_until


@pytest.fixture
def patient_directory(tmp_path):
    """The head moves between the T1CE and the ADC, and between the visits."""
    directory, t1ce = tmp_path / "project" / "P", cases.create_synthetic_head()["t1ce"]
    for name, day, motion in (("baseline", 0, None), ("early", 40, cases.MOTION)):
        scans = (
            Scan("t1ce", cases.simulate_scan(t1ce, cases.T1_GRID, motion)),
            Scan("adc", cases.create_moved_adc()),
        )
        add_visit(directory, name, day, rois=[create_roi(cases.create_tumour_mask(cases.T1_GRID, motion))])
        store_scans(directory, *scans, visit=name)
    return directory


def read_measure_panel(driver):
    driver.show_panel("Measure")
    values = driver.window.measure.values

    def get_rows():
        items = map(values.topLevelItem, range(values.topLevelItemCount()))
        return {item.text(0): (item.text(1), item.text(2)) for item in items}

    wait_until(lambda: get_rows().get("ADC", ("", ""))[1])
    return get_rows()["ADC"]


def test_all_entry_points_agree_in_any_order(driver, cli, patient_directory, tmp_path):  # noqa: F811
    def measure_without_window(directory):
        # Results must agree because the search is deterministic, not because it is cached.
        policy._cache.clear()
        cli("measurements", directory.parent, "-o", "table.csv")
        table = pd.read_csv("table.csv").query("visit == 'early'").set_index("measure").value
        response = cli.run_json("response adc", directory)
        features = gbm.tumour_adc(gbm.Patient.open(directory).load("early")).histogram.features
        assert table["mean"] == table["adc_mean"] == pytest.approx(features["mean"])
        assert response["after"]["mean"] == features["mean"]
        return table["mean"], table["sd"], response

    batch_directory = shutil.copytree(patient_directory, tmp_path / "batch" / "P")
    true_mean = gbm.statistics_inside(
        cases.create_moved_adc(), cases.create_tumour_mask(cases.EPI_GRID, cases.MOTION)
    ).mean
    mean, sd, response = expected = measure_without_window(patient_directory)
    assert (mean, response["before"]["mean"]) == pytest.approx((true_mean, true_mean), rel=0.02)
    driver.session.navigation.open_visit(patient_directory, "early")
    driver.wait_until_idle()
    assert read_measure_panel(driver) == (format_number(mean), format_number(sd))
    driver.show_panel("Response")
    page = driver.window.response.adc
    wait_until(lambda: page.result.diffusion_map)
    assert page.result.changes == response["change"]
    assert page.result.diffusion_map.volume_ml == response["fdm"]["volume_ml"]
    assert read_measure_panel(driver) == (format_number(mean), format_number(sd))
    cli("batch --workers 0", batch_directory.parent)
    assert measure_without_window(patient_directory) == measure_without_window(batch_directory) == expected


def test_a_read_only_project_is_measured_without_a_save_error(driver, patient_directory, monkeypatch):
    def raise_read_only_error(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    tumour = gbm.tumour_adc(gbm.Patient.open(patient_directory).load("baseline"))
    monkeypatch.setattr("filelock.FileLock.acquire", raise_read_only_error)
    driver.open(patient_directory)
    assert read_measure_panel(driver)[0] == format_number(tumour.histogram.features["mean"])
    assert not driver.message and not driver.session.saver.autosave.has_unsaved_work


def test_open_visit_applies_external_commits_and_keeps_its_undo_history(driver, patient_directory):
    driver.open(patient_directory)
    custom_roi = driver.editor.insert_roi(
        create_roi(cases.create_tumour_mask(cases.EPI_GRID, cases.MOTION), role=None)
    )
    driver.wait_until_idle()
    gbm.register_stored(patient_directory)
    necrosis, ruler = (
        create_roi(cases.create_tumour_mask(cases.T1_GRID), role="necrosis"),
        ((0, 0, 0), (3, 4, 0)),
    )
    with gbm.Patient.open(patient_directory).commit() as transaction:
        transaction.put_roi(transaction.visit("baseline"), necrosis)
        transaction.visit("baseline").drawings["first"] = Drawings((ruler,))
    wait_until(lambda: driver.workspace.drawings.rulers == (ruler,))
    assert driver.editor.find_roi(necrosis.key) and driver.workspace.get_layer("adc").scan.alignment.is_usable
    assert driver.editor.find_roi(custom_roi.key).mask.centre_mm() == pytest.approx(cases.TUMOUR_MM, abs=1)
    driver.press_keys("Ctrl+Z")
    stored = gbm.Patient.open(patient_directory).load("baseline")
    assert [roi.role for roi in stored.rois] == ["enhancing", "necrosis"] and stored.drawings.rulers == (
        ruler,
    )


def test_batch_action_stores_missing_registrations_and_shows_the_worklist(driver, patient_directory):
    driver.open(patient_directory)
    driver.window.menus.by_title["Compute what is missing"].trigger()
    driver.wait_until_idle()
    assert driver.window.pages.is_worklist_visible and driver.message.startswith("Computed 1 ")
    assert gbm.Patient.open(patient_directory).load("early").scan("adc").alignment.is_usable
