"""The entry point of line-seeded segmentation. Importing it loads neither numba, SciPy nor ONNX Runtime."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from gbmviewer.analysis.segmentation.inputs import NetworkInputs
from gbmviewer.analysis.segmentation.network import load_network
from gbmviewer.analysis.segmentation.profile import sample_profile
from gbmviewer.analysis.segmentation.proposal import Line, Proposal
from gbmviewer.core.errors import InputError
from gbmviewer.core.grid import Grid
from gbmviewer.core.progress import Progress, ignore_progress
from gbmviewer.core.volume import Volume

if TYPE_CHECKING:
    from gbmviewer.analysis.segmentation.prompted import PromptedSegmenter

Method = Literal["auto", "otsu"]


class LineSegmenter:
    """Segments enhancing tumour in one image. Reusing it makes each further line or exclusion cheaper."""

    def __init__(self, inputs: NetworkInputs) -> None:
        self.inputs = inputs

    @cached_property
    def _prompted(self) -> "PromptedSegmenter":
        from gbmviewer.analysis.segmentation.prompted import PromptedSegmenter

        return PromptedSegmenter(self.inputs)

    def propose(
        self,
        lines: Sequence[Line],
        exclusions: Sequence[Line] = (),
        method: Method = "auto",
        progress: Progress = ignore_progress,
    ) -> Proposal:
        """See `segment_tumour` for the parameters."""
        if method not in get_args(Method):
            raise InputError(f"method must be {' or '.join(get_args(Method))}; got {method!r}.")
        if not lines:
            raise InputError("There is no line yet. Draw one from inside the tumour to outside its edge.")
        for line in lines:
            sample_profile(self.inputs.image, line)
        progress(0.0, "Contouring")
        if method == "auto":
            return self._prompted.propose(lines, exclusions, progress)
        from gbmviewer.analysis.segmentation.otsu import OtsuProposal

        return OtsuProposal(self.inputs.image, lines, exclusions)

    def warm_up(self) -> None:
        """Do the work of `auto` that does not depend on a line."""
        load_network()
        _ = self._prompted, self.inputs.t1ce, self.inputs.flair, self.inputs.precontrast


def compile_otsu_kernels() -> None:
    """Compile, or load from numba's cache, the kernels for the usual voxel types."""
    grid = Grid((16, 16, 16), np.diag([2.0, 2.0, 2.0, 1.0]))
    ball = np.linalg.norm(np.indices(grid.shape) - 8, axis=0) < 4
    centre, outside, edge = grid.to_world([(8, 8, 8), (15, 8, 8), (5, 8, 8)])
    for dtype in (np.int16, np.uint16, np.float32):
        segmenter = LineSegmenter(NetworkInputs(Volume(ball.astype(dtype), grid)))
        segmenter.propose([Line(centre, outside)], [Line(edge, edge)], "otsu")
