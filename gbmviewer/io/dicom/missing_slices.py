"""Detection of slices missing at an end of a stack. They leave no gap, so only the headers show them."""

import re
from collections.abc import Sequence
from contextlib import suppress

from pydicom.dataset import Dataset

from gbmviewer.io.dicom.index import DicomFile
from gbmviewer.io.dicom.tags import get_number, get_text

_PROTOCOL_BYTES = 1 << 19
_SIEMENS_SLICE_COUNT = re.compile(rb"\nsSliceArray\.lSize\s*=\s*(\d{1,4})\b")
_SIEMENS_PARTITION_COUNT = re.compile(rb"\nsKSpace\.lImagesPerSlab\s*=\s*(\d{1,4})\b")
_REMEDY = "Check that it covers the whole tumour, or export the series again."


def describe_missing_slices(files: Sequence[DicomFile], header: Dataset, position_count: int) -> str:
    """Return a note on slices that appear to be missing, or "". `header` is that of the first file."""
    if position_count < 2:  # a mosaic contains all its slices
        return ""
    image_count, image_type = (
        sum(len(file.planes) for file in files),
        get_text(header, "ImageType").split("\\"),
    )
    # A reformat or a projection inherits the counts of its source series.
    if image_type[0] == "ORIGINAL" or "DIFFUSION" in image_type:
        if (slice_count := _read_protocol_slice_count(files[0], header)) > position_count:
            return f"The series has {position_count} of the {slice_count} slices in its headers. {_REMEDY}"
        # The image count of one echo, or of the magnitude, divides the acquired count.
        acquired_count = int(get_number(header, "ImagesInAcquisition") or 0)
        if image_type[0] == "ORIGINAL" and acquired_count > image_count and acquired_count % image_count:
            return f"The series has {image_count} of the {acquired_count} images in its headers. {_REMEDY}"
    instance_numbers = sorted(int(file.instance_number) for file in files if file.instance_number.isdecimal())
    is_consecutive = (
        len(instance_numbers) == image_count and instance_numbers[-1] - instance_numbers[0] == image_count - 1
    )
    if is_consecutive and instance_numbers[0] > 1 and (instance_numbers[0] - 1) % image_count:
        return f"The images are numbered from {instance_numbers[0]}, so the first may be missing. {_REMEDY}"
    return ""


def _read_protocol_slice_count(file: DicomFile, header: Dataset) -> int:
    """Return the protocol's slice count from the private tags of Philips or Siemens, or 0."""
    manufacturer = get_text(header, "Manufacturer").upper()
    with suppress(Exception):  # pydicom raises many kinds of error on an absent or malformed private tag
        if "PHILIPS" in manufacturer:
            return int(header.get_private_item(0x2001, 0x18, "Philips Imaging DD 001").value)
        if "SIEMENS" in manufacturer:
            with file.path.open("rb") as stream:
                protocol = stream.read(_PROTOCOL_BYTES)
            slab_count = min(map(int, _SIEMENS_SLICE_COUNT.findall(protocol)))
            is_3d = get_text(header, "MRAcquisitionType") == "3D"
            return slab_count * (min(map(int, _SIEMENS_PARTITION_COUNT.findall(protocol))) if is_3d else 1)
    return 0
