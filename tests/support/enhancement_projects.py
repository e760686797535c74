"""Small synthetic patients, as files and as a project. New enhancement appears where ADC is low."""

import nibabel as nib
import numpy as np

from gbmviewer.core.visit import Roi, Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.io.patient import Patient
from tests.support.geometry_strategies import create_ball, create_grid

GRID = create_grid((16, 18, 12), (2, 2, 3), (-15, -17, -16))
TUMOUR = create_ball(GRID, (-5, 1, -1), 5)
GROWTH = create_ball(GRID, (3, 1, -1), 7) - TUMOUR
HEAD = create_ball(GRID, (0, 0, 0), 16)


def create_maps(seed=0):
    noise = np.random.default_rng(seed).normal(size=(2, *GRID.shape))
    t1ce = (500 + 20 * noise[0] + 600 * TUMOUR.full()) * HEAD.full()
    adc = (1100 + 80 * noise[1] - 400 * GROWTH.full()) * HEAD.full()
    return {"t1ce": t1ce.astype(np.float32), "adc": adc.astype(np.float32)}


def save_nifti(path, data, grid=GRID):
    image = nib.Nifti1Image(data.astype(np.uint8) if data.dtype == bool else data, grid.affine)
    image.header.set_xyzt_units("mm")
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def create_roi(mask, status="reviewed", role="enhancing", name="Tumour", **fields):
    return Roi(mask, name, role, status=status, **fields)


def add_visit(directory, name="baseline", day=None, images=None, rois=(), reader="first"):
    scans = tuple(Scan(role, Volume(data, GRID)) for role, data in (images or {}).items())
    with Patient.open_or_create(directory).commit() as transaction:
        transaction.visit(name, day)
        transaction.put_changes(Visit(name), Visit(name, scans, tuple(rois)), reader)
    return Patient.open(directory)


def add_patient(directory, seed=0, later=TUMOUR | GROWTH, status="reviewed"):
    """`later` is the follow-up's contour, or None if there is none yet."""
    add_visit(directory, "baseline", 0, create_maps(seed), [create_roi(TUMOUR)])
    rois = [] if later is None else [create_roi(later, status)]
    return add_visit(directory, "followup", 60, {"t1ce": create_maps(seed)["t1ce"]}, rois)


def make_project(directory, patients=5):
    for index in range(patients):
        add_patient(directory / f"P{index + 1}", index)
    return directory


def read_directory_contents(directory):
    """Return every file's bytes by relative path, except lock files."""
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}
