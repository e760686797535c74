"""Training of the segmentation network. The application imports nothing from here."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this when it is imported
