"""Dice of the segmentation network on real gliomas, which GBMVIEWER_TEST_DATA must contain.

python -m tests.benchmarks.segmentation_accuracy [methods|scans|heads|corrections|compartments|surgery]
"""

import argparse
from functools import partial

import numpy as np
from scipy import stats

from gbmviewer.analysis.segmentation.compartments import find_compartments
from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.core.mask import Mask
from gbmviewer.core.progress import ignore_progress
from tests.benchmarks.tables import print_table
from tests.support import segmentation_cases as cases
from tests.support.segmentation_cases import compute_dice, draw_random_lines, read_nifti, segment_case
from tests.support.segmentation_peers import get_true_box, run_random_walker

DICE_COLUMNS = ("Lines", "Mean Dice", "Median", "Under 0.5")
SEED = 100
CONVERSIONS = {
    "As stored": lambda case: case,
    "Synthetic skull and scalp": cases.add_skull,
    "z-scored, background NaN": partial(cases.convert_to_z_scores, background=np.nan),
    "8 bits": cases.convert_to_uint8,
    "Another axis order": cases.permute_axes,
    "0.5 × 0.5 × 1 mm": partial(cases.change_voxel_size, voxel_mm=(0.5, 0.5, 1)),
    "1 × 1 × 5 mm, synthetic skull": lambda case: cases.change_voxel_size(cases.add_skull(case), (1, 1, 5)),
}


def summarize_scores(scores):
    return len(scores), np.mean(scores), np.median(scores), f"{np.mean(np.less(scores, 0.5)):.0%}"


def print_scores(heading, scores):
    print_table(
        (heading, *DICE_COLUMNS), [(name, *summarize_scores(values)) for name, values in scores.items()]
    )


def iterate_tumours():
    for name in cases.list_tumour_names():
        yield cases.read_tumour(name), cases.read_lines(name)


def evaluate_methods():
    scores = {}
    for case, lines in iterate_tumours():
        t1 = read_nifti(cases.TUMOURS / case.name / "t1.nii.gz")
        masks = {
            "`otsu`": [segment_case(case, [line], method="otsu").mask for line in lines],
            "Random walker": [run_random_walker(case.image, x, get_true_box(case, x)) for x in lines],
            "`auto`": [segment_case(case, [line]).mask for line in lines],
            "`auto` with the pre-contrast T1": [segment_case(case, [x], precontrast=t1).mask for x in lines],
            "`auto`, fresh lines": [segment_case(case, [x]).mask for x in draw_random_lines(case, 6, SEED)],
        }
        for name, results in masks.items():
            scores.setdefault(name, []).extend(compute_dice(mask, case.lesion) for mask in results)
    print_scores("Method", scores)


def evaluate_scans():
    scores = {name: [] for name in CONVERSIONS}
    for original, lines in iterate_tumours():
        for name, convert in CONVERSIONS.items():
            case = convert(original)
            scores[name] += [
                compute_dice(segment_case(case, [line]).mask, case.lesion) for line in lines[1:3]
            ]
    print_scores("Scan", scores)


def evaluate_heads():
    rows = []
    for name, case in {
        "Oblique, 6 mm slices": cases.read_thick_oblique(),
        "Real skull, 6.5 mm slices, loose label": cases.read_head_with_skull(),
    }.items():
        lines = draw_random_lines(case, 10, SEED, int(case.image.grid.spacing_mm.argmax()))
        line_dice = np.mean([compute_dice(segment_case(case, [line]).mask, case.lesion) for line in lines])
        mask = find_compartments(NetworkInputs(case.image), ignore_progress).masks["enhancing"]
        rows.append((name, line_dice, compute_dice(mask, case.lesion), (mask - case.lesion).volume_ml))
    print_table(("Scan", "Dice, 10 lines", "Dice, no line", "Outside the label, ml"), rows)


def evaluate_corrections():
    scores, undo_counts = zip(
        *(cases.simulate_corrections(case, line, 3) for case, lines in iterate_tumours() for line in lines),
        strict=True,
    )
    print_scores("Corrections", dict(enumerate(np.transpose(scores))))
    print(f"{sum(undo_counts)} of {3 * len(undo_counts)} did not help and were undone.")


def evaluate_compartments():
    scores, uncertainties, precontrast_ml = {}, [], []
    for name in cases.list_tumour_names():
        images = {path.name.split(".")[0]: read_nifti(path) for path in (cases.TUMOURS / name).iterdir()}
        for title, flair in {
            "T1CE": None,
            **({"T1CE and FLAIR": images["flair"]} if "flair" in images else {}),
        }.items():
            result = find_compartments(NetworkInputs(images["t1ce"], flair), ignore_progress)
            mask, values, row = Mask.empty(images["t1ce"].grid), [], []
            for role, value in (("enhancing", 4), ("necrosis", 1), ("edema", 2))[: 3 if flair else 2]:
                mask, values = mask | result.masks[role], [*values, value]
                row.append(compute_dice(mask, Mask.of(mask.grid, np.isin(images["seg"].data, values))))
            scores.setdefault(title, []).append(row)
            if flair is None:
                uncertainties.append(result.uncertainty)
        masks = find_compartments(NetworkInputs(images["t1"]), ignore_progress).masks
        precontrast_ml.append(sum(mask.volume_ml for mask in masks.values()))
    rows = [(title, len(values), *np.mean(values, axis=0), "")[:5] for title, values in scores.items()]
    print_table(("Images", "Cases", "Enhancing", "Core", "Whole tumour"), rows)
    correlation = stats.spearmanr(uncertainties, np.array(scores["T1CE"])[:, 0]).statistic
    print(f"Spearman's correlation of uncertainty and enhancing Dice: {correlation:.2f}")
    print(f"Given the pre-contrast T1 as T1CE, ml: {np.round(precontrast_ml, 2).tolist()}")


def evaluate_surgery():
    rows, roles = [], ("enhancing", "necrosis", "cavity", "edema")
    for directory in sorted((cases.DATA / "six-visits").glob("week-*")):
        *images, labels = (
            read_nifti(directory / f"{name}.nii.gz") for name in ("t1ce", "flair", "t1", "seg")
        )
        masks = find_compartments(NetworkInputs(*images), ignore_progress).masks
        dice = compute_dice(masks["necrosis"] | masks["cavity"], Mask.of(labels.grid, labels.data == 1))
        rows.append((directory.name, *(f"{masks[role].volume_ml:.1f}" for role in roles), dice))
    print_table(("Visit", *(f"{role}, ml" for role in roles), "Dice of necrosis and cavity"), rows)


if __name__ == "__main__":
    tables = {
        name.removeprefix("evaluate_"): value
        for name, value in dict(globals()).items()
        if name.startswith("evaluate_")
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=tables, default="methods")
    tables[parser.parse_args().table]()
