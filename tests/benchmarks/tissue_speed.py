"""The brain and its tissues in a synthetic head with skull.

python -m tests.benchmarks.tissue_speed
"""

import tempfile
from functools import partial
from pathlib import Path

from gbmviewer.core.visit import Scan, Visit
from gbmviewer.workflows.tissue import find_brain, find_tissue
from tests.benchmarks.timing import Timing, print_timings, time_command, time_function
from tests.support.registration_cases import format_shape, save_volume, upsample_volume
from tests.support.segmentation_cases import build_demo_cases


def measure_timings():
    typical = build_demo_cases(0)[0].image
    for image in (typical, upsample_volume(typical)):
        visit = Visit("", (Scan("t1ce", image),))
        for task, find in (("Brain mask", find_brain), ("Tissue fractions and white matter", find_tissue)):
            yield Timing(task, "API", format_shape(image), time_function(partial(find, visit), 2))
        with tempfile.TemporaryDirectory() as directory:
            save_volume(Path(directory) / "t1.nii", image)
            seconds = time_command("tissue", "fractions", "t1.nii", "-o", "tissue", directory=directory)
        yield Timing("`tissue fractions`", "command", format_shape(image), seconds)


if __name__ == "__main__":
    print_timings(measure_timings())
