import numpy as np
import pytest
from scipy import ndimage

from gbmviewer.core.alignment import transform_grid, transform_points
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume
from gbmviewer.demo.patients import build_demo, create_synthetic_patient
from gbmviewer.io.patient import Patient
from gbmviewer.workflows.maps.visit import MAP_KINDS, compute_maps
from tests.support.physiology_data import get_data_by_role
from tests.support.signals import compute_median_error


@pytest.fixture(scope="module")
def visits():
    return create_synthetic_patient(0, raw=True)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """Compute the maps of the stored demo, as a user would."""
    directory = build_demo(tmp_path_factory.mktemp("demo"), 1, raw_patients=1)[0]
    visit = Patient.open(directory).load("baseline")
    scans = [scan for kind in MAP_KINDS for scan in compute_maps(visit, kind, replace_imported=True)]
    assert all(scan.stored.synthetic for scan in scans)
    return get_data_by_role(scans)


@pytest.mark.parametrize(
    ("role", "limit"),
    [
        ("adc", 0.02),
        *((role, 0.05) for role in ("cbv", "peak_height", "naa", "cr", "cho", "noise")),
        *((role, 0.1) for role in ("naa_width", "cr_width", "cho_width")),
        ("recirculation", 0.15),
    ],
)
def test_each_map_is_recovered(visits, maps, role, limit):
    truth = visits[0].truth.maps[role]
    is_measured = np.isfinite(truth)
    assert compute_median_error(maps[role][is_measured], truth[is_measured]) < limit
    assert np.isnan(maps[role][~is_measured]).all()


def test_anisotropy_timing_and_the_tumour_are_recovered(visits, maps):
    truth = visits[0].truth.maps
    assert np.nanmedian(np.abs(maps["fa"] - truth["fa"])) < 0.02
    assert np.nanstd((maps["peak_time"] - truth["peak_time"])[truth["peak_height"] > 4]) < 0.3
    necrotic = truth["lactate"] > 600
    for role in ("lactate", "lipid"):
        assert compute_median_error(maps[role][necrotic], truth[role][necrotic]) < 0.2
    assert (maps["cni"][truth["cho"] > truth["naa"]] > 2).all()


def test_the_true_motion_and_distortion_match_the_images(visits):
    baseline, followup = visits
    motionless = create_synthetic_patient(0)
    centres = [
        synthetic_visit.visit.mask("necrosis").centre_mm() for synthetic_visit in (followup, motionless[1])
    ]
    assert np.linalg.norm(centres[0] - centres[1]) > 2
    np.testing.assert_allclose(transform_points(centres[0], followup.truth.to_baseline), centres[1], atol=0.2)

    adc, reference = baseline.visit.scan("adc").stored, motionless[0].visit.scan("adc").stored
    shifts_mm, rigid = baseline.truth.shifts_mm["adc"], baseline.truth.to_t1ce["adc"]
    assert 4 < shifts_mm.max() < 5.5

    def compute_mismatch(shift_scale, rigid):
        index = np.indices(adc.grid.shape, float)
        index[1] += shift_scale * shifts_mm / adc.grid.spacing_mm[1]
        corrected = Volume(
            ndimage.map_coordinates(adc.data, index, float, 1), transform_grid(adc.grid, rigid)
        )
        return np.nanmean(np.abs(resample(corrected, reference.grid) - reference.data))

    assert compute_mismatch(1, rigid) < 0.8 * min(
        compute_mismatch(0, rigid), compute_mismatch(-1, rigid), compute_mismatch(1, np.eye(4))
    )
