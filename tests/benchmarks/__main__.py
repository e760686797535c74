"""Runs every speed benchmark. Requires the `peers` extra, napari and the public scans.

xvfb-run -s "-screen 0 1600x1000x24" python -m tests.benchmarks
"""

import subprocess
import sys
from pathlib import Path

from tests.benchmarks.timing import HEADER

print(HEADER, flush=True)
failed = [
    path.stem
    for path in sorted(Path(__file__).parent.glob("*_speed.py"))
    if subprocess.run([sys.executable, "-m", f"tests.benchmarks.{path.stem}", "--rows"]).returncode
]
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
