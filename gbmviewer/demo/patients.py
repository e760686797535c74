"""Synthetic patients, and a project of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from gbmviewer.analysis.response.criteria import RULES
from gbmviewer.core.alignment import IDENTITY_ALIGNMENT, Alignment, transform_grid
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.progress import Progress, ignore_progress, scale_progress
from gbmviewer.core.visit import Scan, Visit
from gbmviewer.core.volume import Volume
from gbmviewer.core.workers import start_workers
from gbmviewer.demo import raw as signals
from gbmviewer.demo.head import create_normal_head
from gbmviewer.demo.scanner import Scanner
from gbmviewer.demo.treatment import SITES, simulate_treatment
from gbmviewer.demo.tumour import Lesion, grow_tumour
from gbmviewer.io.files import get_user_directory
from gbmviewer.io.patient import Patient, is_patient
from gbmviewer.io.project import list_patient_directories
from gbmviewer.workflows.registration.images import get_reference_scan, with_alignments

DEFAULT_PATIENTS = 8
RAW_PATIENTS = DEFAULT_PATIENTS
"""The number of patients with raw signals in the window's and the command's demo."""
MAX_PATIENTS = 999


@dataclass(frozen=True, eq=False)
class Truth:
    """The ground truth of a visit with raw signals."""

    to_baseline: np.ndarray
    """4×4, from this visit's T1CE to the baseline's, in RAS millimetres."""
    to_t1ce: dict[str, np.ndarray] = field(default_factory=dict)
    """By role, the 4×4 transform from an image with head motion to this visit's T1CE."""
    shifts_mm: dict[str, np.ndarray] = field(default_factory=dict)
    """By role, each voxel's displacement by distortion along the second voxel axis."""
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    """By role, on the voxels of their raw series; NaN where there is nothing."""


@dataclass(frozen=True)
class SyntheticVisit:
    day: int
    visit: Visit
    """Its ROIs are the ground truth from which its images were simulated."""
    truth: Truth | None = None


def get_demo_directory() -> Path:
    return get_user_directory().resolve() / "demo"


def get_synthetic_id(index: int) -> str:
    return f"synthetic-{index + 1:02}"


def create_synthetic_patient(
    index: int, seed: int = 0, raw: bool = False, treated: bool = False
) -> list[SyntheticVisit]:
    """Return a baseline visit with T1CE, ADC and MRSI maps, and a follow-up with T1CE and ADC.

    With `raw`, the baseline also has DWI, DSC and FIDs, the head moves between sequences and visits, and
    echo-planar images are distorted. With `treated`, an early visit lies between the two, and about half of
    the patients respond.
    """
    rng, raw_rng = np.random.default_rng([seed, index]), np.random.default_rng([seed, index, 1])
    head = create_normal_head()
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(rng.uniform(-3, 3, 3), degrees=True).as_matrix() * rng.uniform(
        0.9, 0.98, 3
    )
    head_grid = Grid(head.grid.shape, pose @ head.grid.affine)
    tumour = grow_tumour(head, rng, index)
    visits = []
    last_day = int(rng.integers(56, 71))
    plan: list[tuple[str, int, Lesion, np.ndarray | None]] = [
        ("baseline", 0, tumour.baseline, None),
        ("followup", last_day, tumour.followup, None),
    ]
    if treated:
        treatment = simulate_treatment(tumour, index, np.random.default_rng([seed, index, 2]))
        # The early visit is drawn last, so that the others' motion and noise are the same without it.
        plan = [
            ("baseline", 0, tumour.baseline, treatment.adc_before),
            ("followup", last_day, treatment.outcome, treatment.adc_after),
            ("early", last_day - 21, treatment.early, treatment.adc_after),
        ]
    for name, day, lesion, tumour_adc in plan:
        is_baseline = name == "baseline"
        motion = signals.draw_head_motion(raw_rng, 4, 4) if raw and not is_baseline else np.eye(4)
        scanner = Scanner(head, transform_grid(head_grid, motion), tumour, lesion, rng, tumour_adc)
        truth = Truth(np.linalg.inv(motion)) if raw else None
        scans = [scanner.simulate_t1ce()]
        if truth:
            scans += _simulate_moved_scans(scanner, is_baseline, truth, raw_rng)
        else:
            scans.append(scanner.simulate_adc(scanner.compute_true_adc()))
            scans += scanner.simulate_metabolite_maps(scanner.compute_metabolites()) if is_baseline else ()
        rois = [replace(roi, filled=False) for roi in scanner.create_true_rois(scans[0].stored.grid)]
        visits.append(SyntheticVisit(day, Visit(name, tuple(scans), tuple(rois)), truth))
    return sorted(visits, key=lambda synthetic_visit: synthetic_visit.day)


def _simulate_moved_scans(
    scanner: Scanner, is_baseline: bool, truth: Truth, rng: np.random.Generator
) -> list[Scan]:
    """Return the images acquired after the T1CE, with head motion: raw signals and the scanner's maps."""

    def move_head(*roles: str) -> Scanner:
        motion = signals.draw_head_motion(rng, 2, 2.5)
        truth.to_t1ce.update(dict.fromkeys(roles, np.linalg.inv(motion)))
        return replace(scanner, head_grid=transform_grid(scanner.head_grid, motion))

    diffusion = move_head("adc", "dwi") if is_baseline else move_head("adc")
    undistorted = diffusion.compute_true_adc()
    adc = Volume(signals.Distortion(undistorted.grid).distort(undistorted.data)[0], undistorted.grid)
    scans = [replace(scanner.simulate_adc(adc), tags=dict(signals.EPI_TAGS))]
    if is_baseline:
        metabolites = scanner.compute_metabolites()
        scans += scanner.simulate_metabolite_maps(metabolites)
        for scan, maps in (
            signals.simulate_dwi(replace(diffusion, rng=rng), adc),
            signals.simulate_dsc(replace(move_head("dsc"), rng=rng)),
            signals.simulate_mrsi(metabolites, rng),
        ):
            scans.append(scan)
            truth.maps.update(maps)
    for scan in scans:
        if scan.role in truth.to_t1ce:
            truth.shifts_mm[scan.role] = signals.Distortion(scan.stored.grid).shifts_mm
    return scans


def _create_patient(directory: Path, index: int, seed: int, raw: bool) -> None:
    if not is_patient(directory):
        _store_patient(
            directory, create_synthetic_patient(index, seed, raw, treated=True), SITES[index % len(SITES)]
        )


def _store_patient(directory: Path, visits: list[SyntheticVisit], site: str) -> None:
    """Store `visits`. Those without motion get their true registrations, so they are ready for analysis."""
    with Patient.open_or_create(directory).commit() as transaction:
        transaction.record.synthetic, transaction.record.site = True, site
        earlier_transforms: list[Alignment] = []
        for synthetic_visit in visits:
            visit = synthetic_visit.visit
            record = transaction.visit(synthetic_visit.visit.name, synthetic_visit.day)
            if synthetic_visit.truth is None:
                digest = get_reference_scan(visit).registered_hash
                identity = replace(
                    IDENTITY_ALIGNMENT,
                    reference="t1ce",
                    reference_hash=digest,
                    quality=1.0,
                    status="accepted",
                )
                visit = with_alignments(visit, {"adc": identity})
                record.alignments, earlier_transforms = (
                    {digest: earlier_transforms} if earlier_transforms else {},
                    [*earlier_transforms, identity],
                )
            transaction.put_changes(Visit(visit.name), visit)
        first, last = transaction.record.visits[0], transaction.record.visits[-1]
        last.marks = ["followup", "outcome"]
        before_ml, after_ml = (record.get_rois("enhancing")[0].volume_ml for record in (first, last))
        transaction.record.response = 0 if RULES["volume"].has_grown(after_ml, before_ml) else 1


def check_patient_count(patient_count: int) -> None:
    if not 1 <= patient_count <= MAX_PATIENTS:
        raise InputError(f"The demo has from 1 to {MAX_PATIENTS} patients, not {patient_count}.")


def build_demo(
    project: Path,
    patients: int = DEFAULT_PATIENTS,
    seed: int = 0,
    progress: Progress = ignore_progress,
    on_patient: Callable[[Path], None] | None = None,
    raw_patients: int = 0,
) -> list[Path]:
    """Write a project of synthetic patients. Existing patients are left unchanged.

    Parameters
    ----------
    project : pathlib.Path
        The project directory, which is created if needed.
    patients : int
        The number of patients, from 1 to 999.
    seed : int
        The random seed. The same seed gives the same patients.
    progress : callable, optional
        Called with the fraction done and a message. It may raise `Cancelled`.
    on_patient : callable, optional
        Called with the directory of each of the first eight patients, and of the last, once written.
    raw_patients : int
        How many of the first patients have raw DWI, DSC and MRSI, head motion and distortion.

    Returns
    -------
    list of pathlib.Path
        The patients' directories.

    Raises
    ------
    InputError
        If `patients` is out of range, or `project` holds real patients.
    """
    check_patient_count(patients)
    if any(not Patient.open(directory).record.synthetic for directory in list_patient_directories(project)):
        raise InputError(f"{project}: the project holds real patients. Give the demo its own directory.")
    directories = [project / get_synthetic_id(index) for index in range(patients)]
    tasks = [(directory, index, seed, index < raw_patients) for index, directory in enumerate(directories)]
    # The first are made here, since workers take seconds to start and the window shows each as it comes.
    for index, task in enumerate(tasks[:DEFAULT_PATIENTS]):
        progress(index / patients, f"Making synthetic patient {index + 1} of {patients}")
        _create_patient(*task)
        if on_patient:
            on_patient(directories[index])
    if remaining_tasks := tasks[DEFAULT_PATIENTS:]:
        with start_workers() as workers:
            workers.map(
                _create_patient,
                remaining_tasks,
                scale_progress(progress, DEFAULT_PATIENTS / patients, 1),
                "Making synthetic patients",
            )
        if on_patient:
            on_patient(directories[-1])
    return directories
