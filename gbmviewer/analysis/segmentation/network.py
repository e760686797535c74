"""The segmentation network, on ONNX Runtime's CPU provider. `training/network.py` defines its graph.

It has two sets of weights. "tumour" gives ENHANCING, CORE and WHOLE. "context" was trained further on
simulated heads and operations: it gives BRAIN and CAVITY, but outlines tumours slightly less well.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args

import numpy as np
import xxhash

from gbmviewer.analysis.segmentation.proposal import Line
from gbmviewer.core.errors import GbmError
from gbmviewer.core.grid import Grid
from gbmviewer.core.resources import get_resource_path
from gbmviewer.core.workers import get_default_worker_count

ENHANCING, CORE, WHOLE, CAVITY, BRAIN = range(5)
"""Indices of the regions in the logits."""
LOGIT_SCALE = 10
"""Logits are int8, in steps of 1 / LOGIT_SCALE."""
MIN_LOGIT = -128
MIN_UNCERTAIN_LOGIT = -4 * LOGIT_SCALE
"""Below this, a voxel counts as certainly outside the region."""
SIDE_MULTIPLE = 16

Weights = Literal["tumour", "context"]

_LINE, _START, _END, _EXCLUSION, _FURTHER_START = range(5)
_POLL_SECONDS = 0.05
_LOAD_LOCK = threading.Lock()


class NetworkUnavailableError(GbmError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The segmentation network is unavailable: {cause}. Reinstall gbmviewer, or draw a line with the "
            "Otsu method (--method otsu), which needs no network."
        )


@dataclass(frozen=True)
class Network:
    sessions: dict[Weights, Any]
    version: str
    """A hash of the weights files."""

    def compute_logits(
        self,
        window: Grid,
        t1ce: np.ndarray,
        flair: np.ndarray,
        lines: Sequence[Line],
        exclusions: Sequence[Line],
        check_cancelled: Callable[[], None],
        weights: Weights = "tumour",
    ) -> np.ndarray:
        """Return (5, *window.shape) int8 logits for the inputs that `NetworkInputs.compute_logits` builds.

        `check_cancelled` is polled during inference, and an exception from it stops the run.
        """
        from onnxruntime import RunOptions

        segments, channels = _encode_prompts(window, lines, exclusions)
        inputs = {"t1ce": t1ce[None], "flair": flair[None], "segments": segments, "channels": channels}
        feed = {name: np.ascontiguousarray(values[None], np.float32) for name, values in inputs.items()}
        options = RunOptions()
        with ThreadPoolExecutor(1, "inference") as executor:
            future = executor.submit(self.sessions[weights].run, None, feed, options)
            try:
                while wait([future], _POLL_SECONDS).not_done:
                    check_cancelled()
            finally:
                options.terminate = True
        return _unfold_logits(future.result()[0][0])


def _unfold_logits(codes: np.ndarray) -> np.ndarray:
    """Convert (X/2, Y/2, Z/2, 40) uint8 codes, of 2×2×2 voxels for each region, to (5, X, Y, Z) int8."""
    x, y, z, _ = codes.shape
    pairs = codes.view(np.uint16).reshape(x, y, z, -1, 2, 2)  # moving two voxels at a time halves the cost
    unfolded = np.ascontiguousarray(pairs.transpose(3, 0, 4, 1, 5, 2)).view(np.uint8)
    unfolded ^= 128
    return unfolded.view(np.int8).reshape(-1, 2 * x, 2 * y, 2 * z)


def _encode_prompts(
    window: Grid, lines: Sequence[Line], exclusions: Sequence[Line]
) -> tuple[np.ndarray, np.ndarray]:
    prompts = [(_EXCLUSION, line.start_mm, line.end_mm) for line in exclusions]
    for index, line in enumerate(lines):
        prompts += [
            (_LINE, line.start_mm, line.end_mm),
            (_FURTHER_START if index else _START, line.start_mm, line.start_mm),
            (_END, line.end_mm, line.end_mm),
        ]
    # The graph needs one row; a row without a channel has no effect.
    segments, channels = np.zeros((max(len(prompts), 1), 6)), np.zeros((max(len(prompts), 1), 5))
    for row, (channel, *ends_mm) in enumerate(prompts):
        segments[row], channels[row, channel] = window.to_index(ends_mm).ravel(), 1
    return segments, channels


def load_network() -> Network:
    """Return the process's one instance.

    Raises
    ------
    NetworkUnavailableError
        If ONNX Runtime cannot be imported, or the weights file is missing or invalid.
    """
    with _LOAD_LOCK:
        return _create_network()


@cache
def _create_network() -> Network:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # on by default; must be set before the import
    try:
        import onnxruntime
    except (ImportError, OSError) as error:
        raise NetworkUnavailableError(f"onnxruntime cannot be imported ({error})") from error
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    is_single_threaded = os.environ.get("OMP_NUM_THREADS") == "1"  # as in the workers of a batch
    options.intra_op_num_threads = 1 if is_single_threaded else get_default_worker_count()
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # they would retain the peak memory
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions, digest = {}, xxhash.xxh3_64()
    for weights in get_args(Weights):
        path = get_resource_path(f"segmenter-{weights}.onnx")
        try:
            digest.update(content := path.read_bytes())
            sessions[weights] = onnxruntime.InferenceSession(
                content, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's exceptions share no other base class
            raise NetworkUnavailableError(f"the weights file {path} is missing or invalid") from error
    return Network(sessions, digest.hexdigest()[:8])
