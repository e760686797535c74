"""Export to ONNX with 8-bit convolutions, calibrated on training batches."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from training.batches import generate_batch
from training.cases import Case
from training.network import PromptUNet, encode_inputs
from training.prompts import simulate_first_line

_INPUT_NAMES = ("t1ce", "flair", "segments", "channels")
_CALIBRATION_BATCH_COUNT = 24
# A fixed range spends the 8 bits of a logit near the decision boundary.
_LOGIT_ENCODING = {"scale": np.array(0.1, np.float32), "zero_point": np.array(128, np.uint8)}


class _InferenceGraph(nn.Module):
    def __init__(self, network: PromptUNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, t1ce: Tensor, flair: Tensor, segments: Tensor, channels: Tensor) -> Tensor:
        return self.network(encode_inputs(t1ce, flair, segments, channels)).permute(0, 2, 3, 4, 1)


def _generate_inputs(cases: Sequence[Case], count: int) -> Iterator[dict[str, np.ndarray]]:
    for _ in range(count):
        batch = generate_batch(cases, 1, 96)
        prompts = simulate_first_line(batch, 0.6)
        tensors = batch.t1ce, batch.flair, prompts.segments, prompts.channels
        yield {name: x.cpu().numpy() for name, x in zip(_INPUT_NAMES, tensors, strict=True)}


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, cases: Sequence[Case]) -> None:
        self._inputs = _generate_inputs(cases, _CALIBRATION_BATCH_COUNT)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def export_float_model(network: PromptUNet, cases: Sequence[Case], model_path: Path) -> None:
    example = tuple(map(torch.from_numpy, next(_generate_inputs(cases, 1)).values()))
    full, half, count = {2: "x", 3: "y", 4: "z"}, {2: "i", 3: "j", 4: "k"}, {1: "segment_count"}
    axes = dict(
        zip((*_INPUT_NAMES, "logits"), (full, half, count, count, {1: "i", 2: "j", 3: "k"}), strict=True)
    )
    graph = _InferenceGraph(network).cpu().eval()
    torch.onnx.export(
        graph,
        example,
        model_path,
        input_names=list(_INPUT_NAMES),
        output_names=["logits"],
        dynamic_axes=axes,
        dynamo=False,
    )


def _remove_output_dequantization(model_path: Path) -> None:
    model = onnx.load(model_path)
    (output,) = model.graph.output
    node = next(node for node in model.graph.node if node.output == [output.name])
    model.graph.node.remove(node)
    output.name, output.type.tensor_type.elem_type = node.input[0], onnx.TensorProto.UINT8
    onnx.save(model, model_path)


def export_model(network: PromptUNet, cases: Sequence[Case], model_path: Path) -> None:
    """Write a model whose output is (1, X/2, Y/2, Z/2, 40) logits, as uint8 in `_LOGIT_ENCODING`."""
    with tempfile.TemporaryDirectory() as directory:
        float_path = Path(directory) / "float.onnx"
        export_float_model(network, cases, float_path)
        nodes = onnx.load(float_path).graph.node
        head, transpose = nodes[-2:]
        quantization.quantize_static(
            float_path,
            model_path,
            _CalibrationReader(cases),
            quant_format=quantization.QuantFormat.QOperator,
            nodes_to_quantize=[node.name for node in nodes if node.name.startswith("/network/")]
            + [transpose.name],
            per_channel=True,
            reduce_range=True,  # 8-bit weights overflow the accumulator of processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": {head.output[0]: [_LOGIT_ENCODING]}},
        )
    _remove_output_dequantization(model_path)
