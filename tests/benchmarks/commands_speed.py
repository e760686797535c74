"""Whole commands, from starting Python to its exit: python -m tests.benchmarks.commands_speed"""

import tempfile
from pathlib import Path

from tests.benchmarks.timing import Timing, print_timings, time_command
from tests.benchmarks.viewer_speed import SIZES, write_scene

COMMANDS = {
    "convert": "t1ce.nii.gz -o out.nii.gz",
    "render": "t1ce.nii.gz adc.nii.gz --roi tumour_mask.nii.gz -o out.png",
    "roi convert": "tumour_mask.nii.gz --reference t1ce.nii.gz -o out.seg.nrrd",
    "roi measure": "tumour_mask.nii.gz --adc adc.nii.gz",
}


def measure_timings():
    yield Timing("`--help`", "command", "", time_command("--help"))
    for title, size in SIZES.items():
        with tempfile.TemporaryDirectory() as directory:
            write_scene(Path(directory), *size)
            for name, arguments in COMMANDS.items():
                seconds = time_command(*f"{name} {arguments}".split(), directory=directory)
                yield Timing(f"`{name}`", "command", f"{title}, synthetic", seconds)


if __name__ == "__main__":
    print_timings(measure_timings())
