"""Public scans that are kept beside the repository. Tests that need them skip without them."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("GBMVIEWER_TEST_DATA", Path(__file__).resolve().parents[3] / "shared" / "data"))

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="set GBMVIEWER_TEST_DATA to the real scans")
