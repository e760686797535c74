"""ROI output, shared by all commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gbmviewer.cli.output import print_warnings
from gbmviewer.workflows.output_paths import check_not_an_input

if TYPE_CHECKING:
    from gbmviewer.core.visit import Roi
    from gbmviewer.core.volume import Volume
    from gbmviewer.io.rois.formats import RoiFormat


class RoiOutput:
    """An output file, validated on construction so that an invalid name fails before any computation."""

    def __init__(self, path: Path, inputs: Sequence[Path | None], format: "RoiFormat | None" = None) -> None:
        from gbmviewer.io.rois.formats import infer_format_from_name

        self.path, self.format = path, format or infer_format_from_name(path)
        check_not_an_input(path, inputs)

    def write(self, rois: "Sequence[Roi]", image: "Volume", image_path: Path) -> None:
        """Write `rois` on the grid of `image`, and print warnings on resampling and patient identity."""
        from gbmviewer.workflows.exporting import write_on_image

        print_warnings(write_on_image(self.path, rois, image, image_path, self.format), self.path)
        print_identity_notice(self.format)


def print_identity_notice(format: "RoiFormat") -> None:
    from gbmviewer.workflows.exporting import DICOM_FORMATS, IDENTITY_NOTICE

    if format in DICOM_FORMATS:
        print_warnings([IDENTITY_NOTICE])
