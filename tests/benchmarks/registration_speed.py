"""Registration of a real T1CE and ADC with synthetic motion and distortion, beside itk-elastix's defaults.

python -m tests.benchmarks.registration_speed
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from gbmviewer.analysis.registration.pipeline import register_images
from gbmviewer.analysis.registration.preprocessing import downsample_volume
from gbmviewer.core.mask import Mask
from gbmviewer.core.volume import Volume
from tests.benchmarks import registration_elastix as elastix
from tests.benchmarks.timing import Timing, print_timings, time_command, time_function
from tests.support import registration_cases as cases

COMMANDS = {
    "register": "register t1ce.nii adc.nii -o out.nii",
    "register --deformable": "register t1ce.nii adc.nii --deformable --phase-axis j -o out.nii",
    "roi map": "roi map mask.nii --source t1ce.nii --target adc.nii -o out.nii",
    "subtract": "subtract t1ce.nii t1ce.nii -o out.nii",
}


def time_against_elastix(task, fixed, moving, kind, **options):
    seconds = time_function(partial(register_images, fixed, moving, **options))
    peer_seconds = time_function(partial(elastix.register, fixed, moving, kind))
    return Timing(
        task,
        "API",
        f"{cases.format_shape(moving)} onto {cases.format_shape(fixed)}",
        seconds,
        "elastix",
        peer_seconds,
    )


def time_commands(t1ce, adc, names):
    with tempfile.TemporaryDirectory() as directory:
        bright = Mask.of(t1ce.grid, t1ce.data > np.percentile(t1ce.sample, 99.8))
        mask = Volume(bright.full().view(np.uint8), t1ce.grid)
        for name, volume in {"t1ce": t1ce, "adc": adc, "mask": mask}.items():
            cases.save_volume(Path(directory) / f"{name}.nii", volume)
        for name in names:
            seconds = time_command(*COMMANDS[name].split(), directory=directory)
            yield Timing(f"`{name}`", "command", cases.format_shape(t1ce), seconds)


def measure_timings():
    t1ce, adc = (cases.read_real_volume(f"tumours/UCSF-PDGM-0004/{role}.nii.gz") for role in ("t1ce", "adc"))
    motion = cases.draw_head_motion(np.random.default_rng(0), cases.sample_tissue_points(t1ce).mean(axis=0))
    moved, fine = cases.simulate_scan(adc, cases.create_thick_grid(adc), motion), cases.upsample_volume(t1ce)
    warped, _ = cases.distort_volume(downsample_volume(adc, 2), "waves")
    for fixed in (t1ce, fine):
        yield time_against_elastix("Rigid registration", fixed, moved, "rigid")
    yield time_against_elastix(
        "Distortion correction", t1ce, warped, "bspline", deformable=True, phase_axis=1
    )
    yield from time_commands(t1ce, moved, COMMANDS)
    yield from time_commands(fine, moved, ("register", "register --deformable", "subtract"))


if __name__ == "__main__":
    print_timings(measure_timings())
