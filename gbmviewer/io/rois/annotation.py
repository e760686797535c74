"""ROI metadata that DICOM has no attribute for, stored as JSON in the ROI's description.

A SEG must number its segments 1, 2, 3; neither format has roles; and a name may have only 64 bytes.
"""

import json
from dataclasses import replace

from gbmviewer.core.visit import Roi
from gbmviewer.io.rois.labels import Label

_PREFIX = "gbmviewer "
_NAME_BYTES = 64


def shorten_name(name: str) -> str:
    """Return the name as a DICOM long string, in which a backslash would start a second value."""
    return name.replace("\\", "/").encode()[:_NAME_BYTES].decode(errors="ignore").strip() or "ROI"


def format_annotation(roi: Roi) -> str:
    metadata: dict[str, str | int] = {"number": roi.number}
    if roi.role:
        metadata["role"] = roi.role
    if shorten_name(roi.name) != roi.name:
        metadata["name"] = roi.name
    return _PREFIX + json.dumps(metadata, ensure_ascii=False)


def apply_annotation(label: Label, description: str) -> Label:
    """Return `label` with the metadata in `description`. A name changed by another tool is preserved."""
    if not description.startswith(_PREFIX):
        return label
    try:
        metadata = json.loads(description.removeprefix(_PREFIX))
        number = int(metadata["number"])
        role = str(metadata.get("role", ""))
        name = str(metadata.get("name", ""))
    except (ValueError, TypeError, KeyError):
        return label
    return replace(
        label,
        number=number,
        role=role,
        name=name if shorten_name(name) == label.name and name else label.name,
    )
