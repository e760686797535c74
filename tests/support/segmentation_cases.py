"""Labelled tumours and simulated gestures, for the segmentation tests and benchmarks."""

import csv
import zlib
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gbmviewer.analysis.editing.operations import keep_largest_island
from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.methods import LineSegmenter
from gbmviewer.analysis.segmentation.proposal import Line, SegmentationResult
from gbmviewer.core.grid import Grid, get_box_start
from gbmviewer.core.mask import Mask
from gbmviewer.core.sampling import resample, resample_mask
from gbmviewer.core.volume import Volume
from gbmviewer.demo.patients import create_synthetic_patient
from tests.support.real_data import DATA

TUMOURS = DATA / "tumours"


@dataclass(frozen=True)
class SegmentationCase:
    name: str
    image: Volume
    lesion: Mask
    """The enhancing voxels, which are the target."""
    core: Mask
    """The same with their necrosis."""


def read_nifti(path: Path) -> Volume:
    file = nib.load(path)
    return Volume(np.asanyarray(file.dataobj), Grid(file.shape, file.affine))


def list_tumour_names() -> list[str]:
    return sorted(folder.name for folder in TUMOURS.iterdir() if folder.is_dir())


def read_tumour(name: str) -> SegmentationCase:
    image, lesion, labels = (
        read_nifti(TUMOURS / name / f"{part}.nii.gz") for part in ("t1ce", "lesion", "seg")
    )
    enhancing = Mask.of(image.grid, lesion.data)
    return SegmentationCase(name, image, enhancing, enhancing | Mask.of(image.grid, labels.data == 1))


def read_lines(name: str) -> list[Line]:
    with (TUMOURS / "lines.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["case"] == name]
    return [Line(*(np.array([float(row[axis + end]) for axis in "xyz"]) for end in "01")) for row in rows]


def compute_dice(first: Mask, second: Mask) -> float:
    return 2 * (first & second).count / (first.count + second.count) if first or second else 1.0


def draw_outward_line(
    case: SegmentationCase, start_mm: np.ndarray, normal_axis: int, rng: np.random.Generator
) -> Line | None:
    """A line in a slice that crosses enhancement, heads roughly outward and ends 3-15 mm past the core."""
    grid = case.image.grid
    across = [grid.affine[:3, axis] / grid.spacing_mm[axis] for axis in range(3) if axis != normal_axis]
    outward = start_mm - case.core.centre_mm()
    spread = 0.6 if np.linalg.norm(outward) > 8 else np.pi
    angle = np.arctan2(outward @ across[1], outward @ across[0]) + rng.normal(0, spread)
    direction = np.cos(angle) * across[0] + np.sin(angle) * across[1]
    steps_mm = np.arange(0, 90, 0.5)
    in_core = steps_mm[[case.core.contains(start_mm + step * direction) for step in steps_mm]]
    crossed = [step for step in in_core if case.lesion.contains(start_mm + step * direction)]
    if len(crossed) < 3:
        return None
    end_mm = start_mm + (in_core[-1] + rng.uniform(3, 15)) * direction
    in_tissue = case.image.get_value_at(end_mm) > case.image.sample.min()
    return Line(start_mm, end_mm) if in_tissue else None


def draw_random_lines(
    case: SegmentationCase, count: int, seed: int = 0, normal_axis: int | None = None
) -> list[Line]:
    """Lines in all three planes. Two in three start in enhancement, and the third near the centre."""
    rng = np.random.default_rng([seed, zlib.crc32(case.name.encode())])
    enhancing, core = case.lesion.get_points_mm(), case.core.get_points_mm()
    central = core[np.argsort(np.linalg.norm(core - case.lesion.centre_mm(), axis=1))[: len(core) // 10]]
    lines: list[Line] = []
    while len(lines) < count:
        start_mm = rng.choice(central if len(lines) % 3 == 2 else enhancing)
        axis = int(rng.integers(3)) if normal_axis is None else normal_axis
        if line := draw_outward_line(case, start_mm, axis, rng):
            lines.append(line)
    return lines


def add_skull(case: SegmentationCase) -> SegmentationCase:
    """A skull-stripped scan inside synthetic fluid, enhancing dura, bone with marrow, and bright scalp."""
    data = case.image.data
    brain = ndimage.binary_fill_holes(data != 0)
    level = np.median(data[brain])
    outside_mm = ndimage.distance_transform_edt(~brain)
    layers = np.interp(
        outside_mm, (1, 2, 3, 4, 6, 8, 10, 14, 16), (0.6, 1.4, 0.3, 0.15, 0.8, 0.15, 2.2, 1.8, 0.05)
    )
    noise = np.random.default_rng(0).normal(0, 0.04, data.shape)
    head = np.where(brain, data, level * np.abs(layers + noise)).astype(np.float32)
    return replace(case, image=Volume(head, case.image.grid))


def convert_to_z_scores(case: SegmentationCase, background: float | None = 0.0) -> SegmentationCase:
    """The brain at zero mean and unit variance. With no `background` given, its zeros are scaled too."""
    data = case.image.data
    brain = data != 0
    scores = ((data - data[brain].mean()) / data[brain].std()).astype(np.float32)
    if background is not None:
        scores[~brain] = background
    return replace(case, image=Volume(scores, case.image.grid))


def convert_to_uint8(case: SegmentationCase) -> SegmentationCase:
    """In 256 levels, the brightest thousandth saturated."""
    data = case.image.data
    levels = np.clip(data * (255 / np.percentile(data[data != 0], 99.9)), 0, 255).round()
    return replace(case, image=Volume(levels.astype(np.uint8), case.image.grid))


def _resample_labels(case: SegmentationCase, image: Volume) -> SegmentationCase:
    return SegmentationCase(
        case.name, image, *(resample_mask(mask, image.grid) for mask in (case.lesion, case.core))
    )


def permute_axes(case: SegmentationCase) -> SegmentationCase:
    """The same voxels, stored with their axes rotated and one of them reversed."""
    affine = case.image.grid.affine[:, [2, 0, 1, 3]]
    data = case.image.data.transpose(2, 0, 1)[::-1]
    affine[:, 3] += affine[:, 0] * (len(data) - 1)
    affine[:, 0] *= -1
    return _resample_labels(case, Volume(data, Grid(data.shape, affine)))


def change_voxel_size(case: SegmentationCase, voxel_mm: tuple[float, ...]) -> SegmentationCase:
    """In other voxels: averaged where they are larger, interpolated where they are smaller."""
    steps = voxel_mm / case.image.grid.spacing_mm
    blurred = ndimage.uniform_filter(case.image.data.astype(np.float32), np.ceil(steps).astype(int))
    shape = tuple((np.array(case.image.grid.shape) - 1) // steps)
    grid = Grid(shape, case.image.grid.affine @ np.diag([*steps, 1]))
    return _resample_labels(case, Volume(resample(Volume(blurred, case.image.grid), grid), grid))


def _build_case(name: str, image: Volume, lesion: Mask) -> SegmentationCase:
    return SegmentationCase(
        name, image, lesion, Mask.of(image.grid, ndimage.binary_fill_holes(lesion.voxels), lesion.box)
    )


def read_thick_oblique() -> SegmentationCase:
    """An oblique scan with 6 mm slices, and the enhancing part of its automatic mask."""
    image, labels = (read_nifti(DATA / "thick-oblique" / f"{part}.nii.gz") for part in ("t1ce", "seg"))
    return _build_case(
        "thick-oblique", image, resample_mask(Mask.of(labels.grid, labels.data == 1), image.grid)
    )


def read_head_with_skull() -> SegmentationCase:
    """A head with skull in 6.5 mm slices, and a generous outline of its tumour."""
    folder = DATA / "formats" / "nrrd-brain-tumour-label"
    label = read_nifti(folder / "expected.nii.gz")
    file = sitk.ReadImage(folder / "input" / "image" / "brain1_image.nrrd")
    to_lps = np.eye(4)
    to_lps[:3] = np.c_[np.reshape(file.GetDirection(), (3, 3)) * file.GetSpacing(), file.GetOrigin()]
    image = Volume(sitk.GetArrayFromImage(file).T, Grid(file.GetSize(), np.diag([-1, -1, 1, 1]) @ to_lps))
    return _build_case(folder.name, image, resample_mask(Mask.of(label.grid, label.data), image.grid))


def build_demo_cases(index: int) -> list[SegmentationCase]:
    """The main lesion at both visits of one synthetic patient."""
    cases = []
    for synthetic in create_synthetic_patient(index):
        enhancing, necrosis = (roi.mask for roi in synthetic.visit.rois)
        core = keep_largest_island(enhancing | necrosis)
        image = next(scan.volume for scan in synthetic.visit.scans if scan.role == "t1ce")
        cases.append(SegmentationCase(f"{index} {synthetic.visit.name}", image, enhancing & core, core))
    return cases


def _find_densest_point(mask: Mask) -> tuple[np.ndarray, float]:
    """The centre of the mask's most solid part, and how much of the 10 mm around it the mask fills."""
    density = ndimage.gaussian_filter(
        mask.voxels.astype(np.float32), 4 / mask.grid.spacing_mm, mode="constant"
    )
    index = np.unravel_index(np.argmax(density * mask.voxels), density.shape)
    return mask.grid.to_world(get_box_start(mask.box) + index), float(density[index])


def draw_further_line(case: SegmentationCase, result: Mask, rng: np.random.Generator) -> Line | None:
    """A further seed line, from the most solid part of what was missed."""
    missed = case.lesion - result
    if not missed:
        return None
    start_mm, _ = _find_densest_point(missed)
    tries = (draw_outward_line(case, start_mm, int(rng.integers(3)), rng) for _ in range(20))
    return next(filter(None, tries), None)


def draw_exclusion(case: SegmentationCase, result: Mask) -> Line | None:
    """The longest stroke in a slice through the most solid wrong part that stays on wrong voxels."""
    wrong = result - case.lesion
    if not wrong:
        return None
    middle_mm, _ = _find_densest_point(wrong)

    def end_mm(direction: np.ndarray) -> np.ndarray:
        steps = takewhile(lambda step: wrong.contains(middle_mm + step * direction), range(25))
        return middle_mm + max(steps) * direction

    angles = np.linspace(0, np.pi, 8, endpoint=False)
    directions = [np.roll([np.cos(angle), np.sin(angle), 0], axis) for angle in angles for axis in range(3)]
    return max((Line(end_mm(-way), end_mm(way)) for way in directions), key=lambda line: line.length_mm)


def segment_case(case: SegmentationCase, lines, exclusions=(), method="auto", **images) -> SegmentationResult:
    """Segment at the method's own threshold. `images` are `flair` and `precontrast`, taken as registered."""
    proposal = LineSegmenter(NetworkInputs(case.image, **images)).propose(lines, exclusions, method)
    return proposal.apply_threshold(proposal.threshold)


def simulate_corrections(case: SegmentationCase, line: Line, count: int) -> tuple[list[float], int]:
    """Return Dice at first and after each correction, and how many did not help and were undone.

    Each aims at the denser error, false negative or false positive; after an undo, at the other kind.
    """
    rng, segmenter = np.random.default_rng(0), LineSegmenter(NetworkInputs(case.image))

    def segment(lines, exclusions):
        proposal = segmenter.propose(lines, exclusions)
        return proposal.apply_threshold(proposal.threshold).mask

    lines, exclusions, mask = [line], [], segment([line], [])
    scores, undo_count, is_addition = [compute_dice(mask, case.lesion)], 0, None
    for _ in range(count):
        if is_addition is None:
            missed, surplus = (
                _find_densest_point(e)[1] if e else 0 for e in (case.lesion - mask, mask - case.lesion)
            )
            is_addition = missed > surplus
        stroke = draw_further_line(case, mask, rng) if is_addition else draw_exclusion(case, mask)
        prompts = ([*lines, stroke], exclusions) if is_addition else (lines, [*exclusions, stroke])
        candidate = segment(*prompts) if stroke else mask
        if compute_dice(candidate, case.lesion) > scores[-1]:
            (lines, exclusions), mask, is_addition = prompts, candidate, None
        else:
            undo_count, is_addition = undo_count + 1, not is_addition
        scores.append(compute_dice(mask, case.lesion))
    return scores, undo_count
