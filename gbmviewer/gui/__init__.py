"""The Qt application."""

import sys

# nibabel imports pydicom for a header extension that is never read, which costs 10% of start-up time.
if "pydicom" not in sys.modules:
    sys.modules["pydicom"] = None  # type: ignore[assignment]
    try:
        import nibabel  # noqa: F401
    finally:
        del sys.modules["pydicom"]
