"""Segmentation against SimpleITK and scikit-image, on a synthetic head with skull.

python -m tests.benchmarks.segmentation_speed
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.methods import LineSegmenter, compile_otsu_kernels
from gbmviewer.analysis.segmentation.profile import sample_profile
from gbmviewer.core.sampling import resample_mask
from gbmviewer.workflows.segmenting import segment_compartments
from tests.benchmarks.timing import Timing, print_timings, time_command, time_function
from tests.support.registration_cases import format_shape, save_volume, upsample_volume
from tests.support.segmentation_cases import build_demo_cases, draw_random_lines, segment_case
from tests.support.segmentation_peers import (
    convert_to_itk,
    get_true_box,
    run_connected_threshold,
    run_random_walker,
)


def time_case(case, line):
    image, size = case.image, format_shape(case.image)
    otsu, auto = (
        LineSegmenter(NetworkInputs(image)).propose([line], method=name) for name in ("otsu", "auto")
    )
    seconds = time_function(partial(segment_case, case, [line], method="otsu"), 9)
    grow = partial(
        run_connected_threshold, convert_to_itk(image), sample_profile(image, line), otsu.threshold
    )
    yield Timing(
        "Contour, `otsu`", "API", size, seconds, "SimpleITK ConnectedThreshold", time_function(grow, 9)
    )
    peer_seconds = time_function(partial(run_random_walker, image, line, get_true_box(case, line)))
    seconds = time_function(partial(segment_case, case, [line]), 5)
    yield Timing(
        "Contour, `auto`", "API", size, seconds, "Random walker, told the lesion's box", peer_seconds
    )
    yield Timing(
        "Drag the threshold",
        "API",
        size,
        time_function(partial(auto.apply_threshold, 0.9 * auto.threshold), 9),
    )
    yield Timing("Auto-contour", "API", size, time_function(partial(segment_compartments, image)))
    with tempfile.TemporaryDirectory() as directory:
        save_volume(Path(directory) / "t1ce.nii", image)
        ends = ",".join(map(str, [*line.start_mm, *line.end_mm]))
        for task, option in (("`segment --line`", f"--line={ends}"), ("`segment --all`", "--all")):
            arguments = "segment", "t1ce.nii", option, "-o", "mask.nii.gz"
            seconds, peak_gb = (
                time_command(*arguments, directory=directory),
                measure_peak_memory(arguments, directory),
            )
            yield Timing(task, "command", size, seconds, note=f"Peak memory {peak_gb:.2f} GB")


def measure_peak_memory(arguments, directory):
    """Return the command's peak resident size in GB. Linux's `ru_maxrss` would include this process's own."""
    script = "import atexit; from gbmviewer.cli import main; "
    script += "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=directory, text=True)
    return int(re.search(r"VmHWM:\s*(\d+) kB", output)[1]) * 1024 / 1e9


def timings():
    compile_otsu_kernels()
    case = build_demo_cases(0)[1]
    line, fine = draw_random_lines(case, 1)[0], upsample_volume(case.image)
    yield from time_case(case, line)
    yield from time_case(replace(case, image=fine, core=resample_mask(case.core, fine.grid)), line)


if __name__ == "__main__":
    print_timings(timings())
