"""The open visit's segmentation inputs and results, computed once and shared by background jobs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from gbmviewer.analysis.segmentation.methods import LineSegmenter
from gbmviewer.analysis.segmentation.network import load_network
from gbmviewer.core.progress import Progress, scale_progress
from gbmviewer.core.visit import Visit
from gbmviewer.workflows.segmenting import COMPANION_ROLES, prepare_network_inputs
from gbmviewer.workspace.state import Workspace

if TYPE_CHECKING:
    from gbmviewer.analysis.segmentation.compartments import Compartments

_INPUTS_CHANNEL, _COMPARTMENTS_CHANNEL = "prefetch-inputs", "prefetch-compartments"
_INPUT_ROLES = ("t1ce", *COMPANION_ROLES)


@contextmanager
def _acquire_cancellably(lock: threading.Lock, progress: Progress, message: str) -> Iterator[None]:
    while not lock.acquire(timeout=0.05):
        progress(0.1, message)
    try:
        yield
    finally:
        lock.release()


class VisitSegmenter:
    """Caches results for one version of the T1CE, FLAIR and T1. Concurrent jobs share one computation."""

    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self._line_segmenter: LineSegmenter | None = None
        self._compartments: Compartments | None = None
        self._inputs_lock, self._compartments_lock = threading.Lock(), threading.Lock()

    def get_line_segmenter(self, progress: Progress) -> LineSegmenter:
        with _acquire_cancellably(self._inputs_lock, progress, "Preparing the images"):
            if self._line_segmenter is None:
                load_network()
                segmenter = LineSegmenter(prepare_network_inputs(self.visit, progress))
                segmenter.warm_up()
                self._line_segmenter = segmenter
            return self._line_segmenter

    def get_compartments(self, progress: Progress) -> "Compartments":
        from gbmviewer.analysis.segmentation.compartments import find_compartments

        inputs = self.get_line_segmenter(scale_progress(progress, 0, 0.3)).inputs
        with _acquire_cancellably(self._compartments_lock, progress, "Auto-contouring"):
            self._compartments = self._compartments or find_compartments(
                inputs, scale_progress(progress, 0.3, 1)
            )
            return self._compartments


class SegmenterCache:
    """Not thread-safe: use it on the GUI thread only."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._segmenter: VisitSegmenter | None = None
        workspace.loaded.connect(self._clear_cache)

    def get_segmenter(self) -> VisitSegmenter:
        visit, cached = self._workspace.get_snapshot(), self._segmenter
        if cached is None or any(cached.visit.scan(role) is not visit.scan(role) for role in _INPUT_ROLES):
            cached = self._segmenter = VisitSegmenter(visit)
        return cached

    def prefetch_inputs(self) -> None:
        """Load the network, and register and normalise the images, before the first line is drawn."""
        self._start_prefetch(_INPUTS_CHANNEL, VisitSegmenter.get_line_segmenter)

    def prefetch_compartments(self) -> None:
        self._start_prefetch(_COMPARTMENTS_CHANNEL, VisitSegmenter.get_compartments)

    def cancel_compartments(self) -> None:
        self._workspace.runner.cancel(_COMPARTMENTS_CHANNEL)

    def _start_prefetch(self, channel: str, compute: Callable[[VisitSegmenter, Progress], object]) -> None:
        """Errors are ignored here, and reported when the user requests the result."""
        if self._workspace.get_layer("t1ce"):
            task = partial(compute, self.get_segmenter())
            self._workspace.runner.start(
                channel, task, lambda result: None, on_error=lambda error: None, quiet=True
            )

    def _clear_cache(self) -> None:
        self._workspace.runner.cancel(_INPUTS_CHANNEL)
        self.cancel_compartments()
        self._segmenter = None
