"""The training loop. It runs for a given time, with a learning rate that falls linearly."""

import copy
import random
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from training.batches import Batch, generate_batch
from training.cases import Case
from training.fields import DEVICE, copy_to_device
from training.network import PromptUNet, convert_space_to_depth, encode_inputs
from training.prompts import Prompts, simulate_correction, simulate_first_line, simulate_rater

# Side in mm, and samples per batch. The application's windows vary in size as well.
_BATCH_SHAPES = ((64, 24), (96, 10), (96, 10), (128, 5)) if DEVICE == "cuda" else ((64, 4), (96, 2))
_DICE_WEIGHTS = (1.0, 0.6, 0.1, 0.4, 0.0)
_CROSS_ENTROPY_WEIGHTS = (4.0, 2.4, 0.4, 4.0, 0.6)
_FLAIR_WEIGHT_FACTORS = (0, 0, 4, 0, 0)  # the whole tumour is hardly visible without FLAIR
_DICE_SMOOTHING_VOXELS = 50
_WARMUP_STEP_COUNT = 150
_LOG_INTERVAL_SECONDS = 30


def run_network(network: PromptUNet, batch: Batch, prompts: Prompts) -> Tensor:
    inputs = encode_inputs(batch.t1ce, batch.flair, prompts.segments, prompts.channels)
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        return network(inputs.to(dtype, memory_format=torch.channels_last_3d))


def compute_loss(logits: Tensor, batch: Batch) -> Tensor:
    shape = (*batch.targets.shape[:2], -1)
    logits = logits.to(torch.float32, memory_format=torch.contiguous_format).reshape(shape)
    targets, probabilities = convert_space_to_depth(batch.targets).reshape(shape), logits.sigmoid()
    overlap = 2 * (probabilities * targets).sum(2) + _DICE_SMOOTHING_VOXELS
    dice = overlap / (probabilities.sum(2) + targets.sum(2) + _DICE_SMOOTHING_VOXELS)
    cross_entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(2)
    weights = copy_to_device([_DICE_WEIGHTS, _CROSS_ENTROPY_WEIGHTS, _FLAIR_WEIGHT_FACTORS])
    losses = (weights[0] * (1 - dice) + weights[1] * cross_entropy) * (
        1 + weights[2] * batch.has_flair.view(-1, 1)
    )
    return losses.sum(1).mean()


@torch.no_grad()
def generate_example(network: PromptUNet, cases: Sequence[Case]) -> tuple[Batch, Prompts]:
    side, count = random.choice(_BATCH_SHAPES)
    batch, correction_count = generate_batch(cases, count, side), random.choice((0,) * 8 + (1, 1, 2, 3))
    if not correction_count:
        # A redundant further line must change nothing.
        return batch, simulate_first_line(batch, 0.55) + simulate_first_line(batch, 0.08, "further_start")
    batch = simulate_rater(batch, 0.55)
    prompts = simulate_first_line(batch, 1.0)
    for _ in range(correction_count):
        prompts += simulate_correction(batch, run_network(network, batch, prompts))
    return batch, prompts


def save_checkpoint(network: PromptUNet, path: Path) -> None:
    """Store convolution kernels as float16, which halves the file."""
    state = network.state_dict()
    torch.save({name: (x.half() if x.ndim == 5 else x).contiguous().cpu() for name, x in state.items()}, path)


def load_network(checkpoint_path: Path | None) -> PromptUNet:
    network = PromptUNet()
    if checkpoint_path:
        network.load_state_dict(torch.load(checkpoint_path, map_location="cpu"))
    return network.to(DEVICE, memory_format=torch.channels_last_3d)


def train_network(
    network: PromptUNet,
    cases: Sequence[Case],
    checkpoint_path: Path,
    seconds: float,
    learning_rates: tuple[float, float],
) -> PromptUNet:
    """Return the moving average of the weights, which is also saved to `checkpoint_path` at each log line."""
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)
    average = copy.deepcopy(network)
    averaged, current = (
        [x for x in net.state_dict().values() if x.is_floating_point()] for net in (average, network)
    )
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    start_time = log_time = time.monotonic()
    step, losses = 0, []
    while (fraction := (time.monotonic() - start_time) / seconds) < 1:
        step += 1
        rate = learning_rates[0] + (learning_rates[1] - learning_rates[0]) * fraction
        optimizer.param_groups[0]["lr"] = rate * min(1, step / _WARMUP_STEP_COUNT)
        batch, prompts = generate_example(network, cases)
        loss = compute_loss(run_network(network, batch, prompts), batch)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimizer.step()
        torch._foreach_lerp_(averaged, current, min(1.0, max(0.002, 10 / step)))
        losses.append(loss.detach())
        if time.monotonic() - log_time > _LOG_INTERVAL_SECONDS:
            log_time, mean_loss, losses = time.monotonic(), torch.stack(losses).mean().item(), []
            print(f"step {step}, {log_time - start_time:.0f} s, loss {mean_loss:.4f}", flush=True)
            save_checkpoint(average, checkpoint_path)
    save_checkpoint(average, checkpoint_path)
    return average.eval()
