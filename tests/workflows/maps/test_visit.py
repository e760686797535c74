import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gbmviewer.core.alignment import Alignment, BSplineTransform, to_matrix
from gbmviewer.core.errors import InputError
from gbmviewer.core.fids import Fids
from gbmviewer.core.grid import Grid
from gbmviewer.core.visit import Diffusion, Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.maps.timing import override_timing
from gbmviewer.workflows.maps.visit import MAP_KINDS, compute_maps, map_status, with_maps
from gbmviewer.workflows.maps.voxel import get_excited_box_mm, get_voxel_curve, get_voxel_spectrum
from tests.support import signals

GRID = Grid((5, 4, 3), signals.AFFINE)
TRANSLATION = Alignment(to_matrix(np.eye(4) + 30 * np.eye(4, k=3)), "t1ce", "")


def create_scan(role, seed=0, grid=GRID):
    return Scan(role, Volume(np.random.default_rng(seed).uniform(500, 900, grid.shape), grid))


@pytest.fixture(scope="module")
def visit():
    bvals, bvecs = np.r_[0, [1000.0] * 8], np.r_[[[0, 0, 0]], signals.create_directions(8)]
    table = Diffusion(tuple(bvals.tolist()), tuple(map(tuple, bvecs.tolist())))
    box = np.array([[5, 0, 0, 2], [0, 2, 0, 1.5], [0, 0, 3, 1], [0, 0, 0, 1]])
    fids = Fids(signals.simulate_fids(GRID.shape, lactate=60)[0], 1e-3, 127.7, 144, box=box)
    scans = (
        Scan("dwi", Volume(signals.simulate_dwi(GRID.shape, bvals, bvecs)[0], GRID), diffusion=table),
        override_timing(Scan("dsc", Volume(signals.simulate_dsc(GRID.shape, 30)[0], GRID)), 30, 1.5),
        Scan("mrsi", Volume.from_fids(fids, GRID)),
    )
    return Visit("baseline", scans)


def with_scans(visit, *scans):
    return replace(visit, scans=tuple({scan.role: scan for scan in (*visit.scans, *scans)}.values()))


def get_statuses(visit):
    return [map_status(visit, kind) for kind in MAP_KINDS]


def get_states(visit):
    return [status.state for status in get_statuses(visit)]


def compute_all_maps(visit):
    return with_maps(visit, [scan for kind in MAP_KINDS for scan in compute_maps(visit, kind)])


def test_maps_go_from_missing_to_current_and_stay_so_on_disk(visit, tmp_path):
    assert get_states(visit) == ["missing"] * 3
    for status in get_statuses(visit):
        assert {scan.role for scan in compute_maps(visit, status.kind)} == set(status.roles)
    with Patient.open_or_create(tmp_path / "p").commit() as transaction:
        transaction.put_changes(Visit("baseline"), compute_all_maps(visit))
    assert get_states(Patient.open(tmp_path / "p").load("baseline")) == ["current"] * 3


def test_changed_voxels_timing_or_b_values_make_maps_stale_but_registration_does_not(visit):
    complete, dwi, dsc = compute_all_maps(visit), visit.scan("dwi"), visit.scan("dsc")
    doubled = replace(dwi.diffusion, bvals=tuple(2 * b for b in dwi.diffusion.bvals))
    for changed, expected in (
        (replace(dwi, stored=Volume(dwi.stored.data + 1, GRID)), "diffusion"),
        (replace(dwi, diffusion=doubled), "diffusion"),
        (override_timing(dsc, 45), "perfusion"),
        (override_timing(dsc, frame_seconds=2), "perfusion"),
        (override_timing(visit.scan("mrsi"), 288), "spectroscopy"),
    ):
        assert [status.kind for status in get_statuses(with_scans(complete, changed)) if status.due] == [
            expected
        ]
    assert get_states(with_scans(complete, replace(dsc, alignment=TRANSLATION))) == ["current"] * 3


def test_a_corrected_echo_time_is_used(visit):
    halved = with_scans(visit, override_timing(visit.scan("dsc"), 15))
    before, after = (compute_maps(variant, "perfusion")[0].stored.data for variant in (visit, halved))
    np.testing.assert_allclose(after, 2 * before, rtol=0.01)


def test_a_short_echo_is_used_as_soon_as_the_visit_has_one():
    echoes, cbv = signals.simulate_leaking_echoes(GRID.shape)
    short, long = (
        override_timing(Scan(role, Volume(series, GRID)), ms, 1.5)
        for role, (ms, series) in zip(("dsc_short", "dsc"), echoes.items(), strict=True)
    )
    single = Visit("v", (long,))
    both = with_scans(with_maps(single, compute_maps(single, "perfusion")), short)
    assert map_status(both, "perfusion").state == "stale"
    both = with_maps(both, compute_maps(both, "perfusion"))
    np.testing.assert_allclose(both.scan("cbv").stored.data, cbv, rtol=0.02)
    corrected, leaking = (get_voxel_curve(variant, GRID.centre_mm).measured[-1] for variant in (both, single))
    assert corrected > 0 > leaking
    changes = (short, override_timing(short, 8), override_timing(short, 40))
    assert [get_states(with_scans(both, echo))[1] for echo in changes] == ["current", "stale", "unavailable"]


def test_missing_inputs_are_named(visit):
    assert "no DWI" in map_status(Visit("v"), "diffusion").reason
    invalid = with_scans(visit, replace(visit.scan("dsc"), tags={}), create_scan("dwi"), create_scan("mrsi"))
    for status, message in zip(get_statuses(invalid), ("b-values", "echo time", "no spectra"), strict=True):
        assert status.state == "unavailable" and message in status.reason
        with pytest.raises(InputError, match=f"visit baseline: .*{message}"):
            compute_maps(invalid, status.kind)


def test_an_imported_map_is_replaced_only_on_request_and_then_kept(visit):
    imported = with_scans(visit, adc := create_scan("adc"))
    assert map_status(imported, "diffusion").imported == ("adc",)
    assert [scan.role for scan in compute_maps(imported, "diffusion")] == ["fa"]
    assert with_maps(imported, compute_maps(visit, "diffusion")).scan("adc") is adc
    replaced = with_maps(imported, compute_maps(imported, "diffusion", replace_imported=True))
    assert replaced.scan("adc").provenance and replaced.scan("map:Imported ADC").stored is adc.stored
    assert map_status(with_scans(imported, create_scan("fa")), "diffusion").state == "imported"


def test_imported_heights_give_indices_and_never_mix_with_fitted_ones(visit):
    imported = with_scans(visit, create_scan("cho", 1), create_scan("naa", 2))
    assert [scan.role for scan in compute_maps(imported, "spectroscopy")] == ["cni"]
    complete = compute_all_maps(with_scans(imported, create_scan("cr", 3)))
    assert complete.scan("noise") is None and complete.scan("ccri") and get_states(complete)[2] == "current"
    assert get_states(with_scans(complete, create_scan("cho", 4)))[2] == "stale"
    mismatched = Visit("v", (create_scan("cho"), create_scan("naa", grid=Grid((5, 4, 3), np.eye(4)))))
    assert "one grid" in map_status(mismatched, "spectroscopy").reason


def test_maps_plots_and_box_follow_the_registration(visit):
    moved = with_scans(visit, *(replace(scan, alignment=TRANSLATION) for scan in visit.scans))
    cbv = compute_maps(moved, "perfusion")[0]
    assert cbv.stored.grid is GRID and cbv.alignment == TRANSLATION
    point = GRID.to_world((3, 1, 2)) + np.array([30, 0, 0])
    assert get_voxel_curve(moved, point).index == get_voxel_spectrum(moved, point).index == (3, 1, 2)
    corners = GRID.to_index(get_excited_box_mm(moved.scan("mrsi")) - (30, 0, 0))
    np.testing.assert_allclose(corners[[0, -1]], [(-0.5, 0.5, -0.5), (4.5, 2.5, 2.5)], atol=1e-9)
    warp = BSplineTransform.from_coefficients((1,), np.full((1, 4, 4, 4), 10.0))
    warped = with_scans(visit, replace(visit.scan("dsc"), alignment=replace(TRANSLATION, warp=warp)))
    assert get_voxel_curve(warped, point).index == (3, 2, 2)


def test_a_voxels_plots_show_its_maps(visit):
    complete, point = compute_all_maps(visit), GRID.to_world((3, 1, 2))
    spectrum, curve = get_voxel_spectrum(visit, point), get_voxel_curve(visit, point)
    assert spectrum.is_x_reversed and np.std(spectrum.measured - spectrum.fit) < 5
    expected = {"NAA": 2.01, "Cr": 3.03, "Cho": 3.21, "Lac": 1.31}
    assert spectrum.marks == pytest.approx(expected, abs=0.015)
    assert spectrum.measured.max() == pytest.approx(complete.scan("naa").stored.get_value_at(point), rel=0.12)
    assert spectrum.x[spectrum.measured.argmin()] == pytest.approx(1.31, abs=0.05)
    assert curve.x[-1] == 59 * 1.5 and np.nanstd(curve.measured - curve.fit) < 0.05 * curve.measured.max()
    assert get_voxel_spectrum(visit, GRID.to_world((3, 0, 2))) is None
    assert get_voxel_curve(visit, (900, 0, 0)) is None and get_voxel_curve(Visit("v"), point) is None


def test_map_status_imports_neither_numba_nor_spec2nii():
    code = "import sys, gbmviewer.workflows.maps.visit, gbmviewer.workflows.maps.voxel; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "spec2nii"} & set(loaded.split())
