from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample
from gbmviewer.core.visit import Scan, Visit, create_roi
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from gbmviewer.workflows import tissue
from gbmviewer.workflows.registration.images import nudge_scan
from tests.support import registration_cases as cases
from tests.support.geometry_strategies import create_ball, create_grid
from tests.support.real_data import needs_data
from tests.support.tissue_cases import compute_dice_against_fast

GRID = cases.T1_GRID
OEDEMA = create_ball(GRID, (-25, 0, 22), 12)


def create_visit(**images):
    scans = tuple(Scan(role, Volume(data, GRID)) for role, data in images.items())
    return Visit("baseline", scans, (create_roi(cases.create_tumour_mask(GRID), (), role="enhancing"),))


@cache
def segment_phantom():
    head = cases.create_synthetic_head()
    bias_field = np.linspace(0.75, 1.25, GRID.shape[1])[:, None]
    flair = np.random.default_rng(0).normal(100, 3, GRID.shape) + 40 * OEDEMA.full()
    visit = create_visit(t1ce=head["t1ce"].data * bias_field, flair=flair)
    return visit, tissue.find_tissue(visit)


def test_fractions_sum_to_one_despite_a_bias_field():
    fractions, head = segment_phantom()[1].fractions, cases.create_synthetic_head()
    total = fractions.white.data + fractions.grey.data + fractions.fluid.data
    assert np.isnan(total[(head["brain"].data == 0) | cases.create_tumour_mask(GRID).full()]).all()
    assert np.nanmax(np.abs(total - 1)) < 1e-5
    assert cases.compute_dice(fractions.white.data > 0.5, head["white"].data > 0.5) > 0.85


def test_normal_white_matter_excludes_tumour_and_oedema():
    roi = tissue.create_white_matter_roi(*segment_phantom())
    assert (roi.role, roi.status) == ("nawm", "draft") and roi.mask.volume_ml > 50
    assert np.linalg.norm(roi.mask.get_points_mm() - cases.TUMOUR_MM, axis=1).min() > cases.RADIUS_MM + 18
    assert not roi.mask & OEDEMA and cases.create_synthetic_head()["white"].data[roi.mask.full()].mean() > 0.9


def test_pure_values_are_recovered_from_mixed_voxels():
    visit, maps = segment_phantom()
    mixed = np.nan_to_num(2 * maps.fractions.white.data + 5 * maps.fractions.grey.data)
    mixed[cases.create_tumour_mask(GRID).full()] = 50
    coarse = mixed.reshape(21, 4, 26, 4, 21, 4).mean(axis=(1, 3, 5))
    cbv = Volume(coarse, create_grid(coarse.shape, (8, 8, 8), GRID.to_world((1.5, 1.5, 1.5))))
    values = tissue.compute_pure_tissue_values(replace(visit, scans=(Scan("cbv", cbv),)), "cbv", maps)
    assert (values.white, values.grey) == pytest.approx((2, 5), rel=0.02)
    with pytest.raises(InputError, match="too few"):
        tissue.compute_pure_tissue_values(
            replace(visit, scans=(Scan("cbv", cases.translate_volume(cbv)),)), "cbv", maps
        )


def test_a_fine_image_is_downsampled_to_one_millimetre():
    head = cases.create_synthetic_head()
    grid = Grid(
        (336, *GRID.shape[1:]), GRID.affine @ cases.from_matvec(np.diag([0.25, 1, 1]), (-0.375, 0, 0))
    )
    t1ce = Volume(head["t1ce"].data.repeat(4, axis=0), grid, synthetic=True)
    white = tissue.find_tissue(replace(segment_phantom()[0], scans=(Scan("t1ce", t1ce),))).fractions.white
    assert white.synthetic and white.grid.spacing_mm == pytest.approx((1, 2, 2))
    assert cases.compute_dice(resample(white, GRID) > 0.5, head["white"].data > 0.5) > 0.85


def test_the_skull_and_scalp_are_left_out():
    head = cases.create_synthetic_head()
    brain, t1ce = head["brain"].data > 0, head["t1ce"].data
    outside_mm = ndimage.distance_transform_edt(~brain, 2)
    layers = np.interp(outside_mm, (2, 6, 9, 13, 16), (0.15, 0.05, 1.6, 1.2, 0.01)) * np.median(t1ce[brain])
    noise = np.random.default_rng(0).uniform(0.9, 1.1, GRID.shape)
    mask = tissue.find_brain(create_visit(t1ce=np.where(brain, t1ce, layers * noise))).mask.full()
    assert cases.compute_dice(mask, brain) > 0.95 and outside_mm[mask].max() < 9


def test_without_tissue_contrast_the_template_separates_them():
    t1ce = cases.create_synthetic_head()["t1ce"].data
    flat = np.minimum(t1ce, 0.75 * np.median(t1ce[t1ce > 0])) * np.random.default_rng(0).normal(
        1, 0.02, GRID.shape
    )
    maps = tissue.find_tissue(visit := create_visit(t1ce=flat))
    assert cases.create_synthetic_head()["white"].data[maps.white_matter.full()].mean() > 0.85
    with pytest.raises(InputError, match="look alike"):
        tissue.compute_pure_tissue_values(visit, "t1ce", maps)


def test_wrong_images_are_refused():
    adc = cases.create_synthetic_head()["adc"]
    with pytest.raises(InputError, match="no T1 or T1CE"):
        tissue.find_tissue(create_visit(adc=adc.data))
    with pytest.raises(InputError, match="does not look T1-weighted"):
        tissue.find_tissue(create_visit(t1=adc.data))
    with pytest.raises(InputError, match="no brain was found"):
        tissue.find_brain(create_visit(t1=cases.create_noise_like(adc).data))


def test_a_scanner_with_a_high_adc_is_flagged(tmp_path):
    head = cases.create_synthetic_head()
    white = create_roi(Mask.of(GRID, head["white"].data > 0.98), (), role="nawm")
    for name, manufacturer, gain in (
        ("A", "GE", 1),
        ("B", "GE", 1.02),
        ("C", "SIEMENS", 1.4),
        ("D", "PHILIPS", 0.99),
    ):
        adc = Scan("adc", Volume(head["adc"].data * gain, GRID), tags={"Manufacturer": manufacturer})
        visit = nudge_scan(Visit("baseline", (Scan("t1ce", head["t1ce"]), adc), (white,)), "adc")
        with Patient.open_or_create(tmp_path / name).commit() as transaction:
            transaction.put_changes(Visit("baseline"), visit)
    (tmp_path / "E").mkdir()
    (tmp_path / "E" / "patient.json").write_text("{")
    check = tissue.check_scanners(tmp_path)
    assert [(s.scanner, s.visits, s.differs) for s in check.scanners] == [
        ("GE", 2, False),
        ("PHILIPS", 1, False),
        ("SIEMENS", 1, True),
    ]
    assert check.visits[0].adc == pytest.approx(cases.WHITE_ADC, rel=0.03)
    assert [visit_adc.patient for visit_adc in check.visits if visit_adc.unusual] == ["C"] and list(
        check.skipped
    ) == ["E"]


@needs_data
def test_a_real_t1_agrees_with_its_published_fractions():
    assert min(compute_dice_against_fast()) > 0.85


@needs_data
def test_a_real_brain_mask_includes_the_tumour_and_excludes_the_scalp():
    directory = "formats/nrrd-brain-tumour-label/input/"
    image = cases.read_real_volume(directory + "image/brain1_image.nrrd")
    brain = tissue.find_brain(Visit("", (Scan("t1ce", image),))).mask
    fat = image.data > 2.2 * np.median(image.data[brain.full()])
    assert brain.full()[cases.read_real_volume(directory + "brain1_label.nrrd").data > 0].mean() > 0.99
    assert 1200 < brain.volume_ml < 1800 and brain.full()[fat].mean() < 0.03
