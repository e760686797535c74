import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from gbmviewer.analysis.registration.bspline import compute_min_jacobian
from gbmviewer.analysis.registration.mutual_information import BIN_COUNT, compute_mutual_information
from gbmviewer.analysis.registration.pipeline import register_images
from gbmviewer.analysis.registration.preprocessing import downsample_volume
from gbmviewer.core.alignment import BSplineTransform
from gbmviewer.core.errors import Cancelled, InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.sampling import resample
from gbmviewer.core.volume import Volume
from tests.support import registration_cases as cases
from tests.support.geometry_strategies import create_grid, get_centres_mm
from tests.support.real_data import needs_data


@pytest.fixture
def t1ce():
    return cases.create_synthetic_head()["t1ce"]


def test_the_transform_is_independent_of_the_thread_count(t1ce):
    alignments, default_thread_count = [], sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    for thread_count in (1, 5, default_thread_count):
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(thread_count)
        alignments += [register_images(t1ce, cases.create_moved_adc())] if len(alignments) < 2 else []
    assert alignments[0] == alignments[1] and alignments[0].is_usable
    assert cases.compute_error_mm(alignments[0], cases.MOTION, cases.sample_tissue_points(t1ce)) < 0.5


def test_registration_tolerates_axis_order_nan_and_bias_field(t1ce):
    adc = cases.create_moved_adc()
    data = np.where(adc.data > 0, adc.data * np.linspace(0.6, 1.4, 76)[:, None], np.nan)
    grid = Grid((34, 64, 76), adc.grid.affine[:, [2, 0, 1, 3]])
    alignment = register_images(t1ce, Volume(data.transpose(2, 0, 1), grid))
    assert (
        alignment.is_usable
        and cases.compute_error_mm(alignment, cases.MOTION, cases.sample_tissue_points(t1ce)) < 0.7
    )


@pytest.mark.parametrize("max_displacement_mm", [10, 5])
def test_distortion_is_removed_without_folding(t1ce, max_displacement_mm):
    warped, true_points_mm = cases.distort_volume(cases.create_moved_adc(), "waves", max_displacement_mm)
    is_tissue = cases.get_tissue_mask(warped)
    alignment = register_images(t1ce, warped, deformable=True, phase_axis=1)
    points_mm = cases.apply_affine(np.linalg.inv(cases.MOTION), true_points_mm[is_tissue])
    recorded_mm = get_centres_mm(warped.grid)[is_tissue]
    residual_mm = np.linalg.norm(cases.map_to_moving_image(points_mm, alignment, warped.grid) - recorded_mm)
    assert alignment.is_usable and residual_mm < 0.3 * np.linalg.norm(true_points_mm[is_tissue] - recorded_mm)
    assert alignment.warp.axes == (1,)
    assert np.diff(alignment.warp.compute_shifts_mm(warped.grid)[0], axis=1).min() > -2.8


def test_an_undistorted_image_gets_no_warp(t1ce):
    alignment = register_images(t1ce, cases.create_moved_adc(), deformable=True, phase_axis=1)
    assert alignment.is_usable and alignment == register_images(t1ce, cases.create_moved_adc())


def test_no_warp_is_applied_without_a_phase_encode_axis(t1ce):
    distorted = cases.distort_volume(cases.create_moved_adc(), "waves")[0]
    alignment = register_images(t1ce, distorted, deformable=True)
    assert alignment.is_usable and alignment.warp is None


@needs_data
def test_a_warp_that_only_follows_contrast_fails_on_held_out_samples():
    # Of the real undistorted pairs, this one is fitted with the largest warp, of 2.9 mm.
    t1, flair = (
        cases.read_real_volume(f"cohort-2mm/Brats18_2013_20_1/{role}.nii.gz") for role in ("t1", "flair")
    )
    alignment = register_images(t1, flair, deformable=True, phase_axis=1)
    assert alignment.is_usable and alignment.warp is None


def test_a_folding_warp_has_a_negative_jacobian():
    ramp = np.broadcast_to(np.arange(5.0)[:, None], (1, 5, 5, 5))
    grid = create_grid((20, 20, 20))
    assert compute_min_jacobian(BSplineTransform.from_coefficients((1,), -15 * ramp), grid) == pytest.approx(
        -0.5, abs=0.01
    )


def test_the_mutual_information_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    image = np.asfortranarray(rng.random((6, 7, 8), np.float32))
    indices = rng.uniform(0, 5, (3, 500))
    fixed_bins = rng.integers(BIN_COUNT, size=500)
    step = rng.normal(0, 1e-6, (3, 500))
    forward, backward = (
        compute_mutual_information(fixed_bins, image, indices + sign * step)[0] for sign in (1, -1)
    )
    assert forward - backward == pytest.approx(
        2 * (compute_mutual_information(fixed_bins, image, indices)[1] * step).sum(), rel=1e-3
    )


def test_registering_noise_fails(t1ce):
    alignment = register_images(
        t1ce, cases.create_noise_like(cases.create_moved_adc()), deformable=True, phase_axis=1
    )
    assert alignment.status == "failed" and "confirms" in alignment.problem


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (cases.translate_volume, "do not overlap"),
        (lambda adc: Volume(np.zeros_like(adc.data), adc.grid), "blank"),
        (lambda adc: Volume(np.full_like(adc.data, np.nan), adc.grid), "blank"),
        (lambda adc: Volume(adc.data > 0, adc.grid), "a mask"),
        (lambda adc: downsample_volume(adc, 10), "too coarse"),
        (lambda adc: Volume(adc.data[..., 15:17], adc.grid.crop(np.s_[0:64, 0:76, 15:17])), "too few slices"),
    ],
)
def test_an_unusable_image_is_rejected_with_the_reason(t1ce, corrupt, message):
    with pytest.raises(InputError, match=f"the moving image.*{message}"):
        register_images(t1ce, corrupt(cases.create_moved_adc()))


def test_distortion_correction_can_be_cancelled(t1ce):
    def progress(fraction, message):
        if fraction > 0.35:
            raise Cancelled

    with pytest.raises(Cancelled):
        register_images(t1ce, cases.create_moved_adc(), deformable=True, phase_axis=1, progress=progress)


@needs_data
def test_a_known_motion_of_a_real_adc_is_recovered():
    t1ce, adc = (cases.read_real_volume(f"tumours/UCSF-PDGM-0004/{role}.nii.gz") for role in ("t1ce", "adc"))
    motion = cases.draw_head_motion(np.random.default_rng(0), t1ce.grid.centre_mm)
    alignment = register_images(t1ce, cases.simulate_scan(adc, adc.grid, motion))
    assert (
        alignment.is_usable
        and cases.compute_error_mm(alignment, motion, cases.sample_tissue_points(t1ce)) < 0.7
    )


@needs_data
def test_another_patient_and_a_mirrored_image_fail():
    t1, t2 = (cases.read_real_volume(f"cohort-2mm/BraTS2021_01481/{role}.nii.gz") for role in ("t1", "t2"))
    assert not register_images(
        t1, cases.read_real_volume("cohort-2mm/Brats18_CBICA_AQN_1/t1.nii.gz")
    ).is_usable
    assert "left and right" in register_images(t1, Volume(t2.data[::-1], t2.grid)).problem


@needs_data
@pytest.mark.parametrize("role", ["t1ce", "t1"])
def test_a_mirrored_image_of_a_symmetric_head_is_detected(role):
    t1ce, image = (cases.read_real_volume(f"tumours/UCSF-PDGM-0004/{name}.nii.gz") for name in ("t1ce", role))
    flipped = Volume(np.flip(image.data, image.grid.anatomical_axes[0]), image.grid)
    alignment = register_images(t1ce, flipped)
    assert alignment.is_mirrored and alignment.status == "failed"


@needs_data
def test_the_ventricles_of_two_real_visits_overlap():
    """The ventricles have grown by the second visit, so the earlier ones should lie within the later."""
    baseline, followup = (
        cases.read_real_volume(f"two-visits/{name}_t1ce.nii.gz") for name in ("baseline", "followup")
    )
    motion = cases.draw_head_motion(np.random.default_rng(0), followup.grid.centre_mm)
    moved = Volume(followup.data, Grid(followup.grid.shape, motion @ followup.grid.affine))
    is_deep = ndimage.distance_transform_cdt(baseline.data > 0, "taxicab") > 28

    def compute_overlap_fraction(later):
        deep_values = baseline.data[is_deep], resample(later, baseline.grid)[is_deep]
        earlier_ventricles, later_ventricles = (values < 0.5 * np.nanmedian(values) for values in deep_values)
        return (earlier_ventricles & later_ventricles).sum() / earlier_ventricles.sum()

    # The reference is the publishers' registration. The tumour is also dark, and lowers both overlaps.
    assert (
        compute_overlap_fraction(register_images(baseline, moved).transform_volume(moved))
        > compute_overlap_fraction(followup)
        > 3 * compute_overlap_fraction(moved)
    )
