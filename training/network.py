"""A promptable 3D U-Net that runs on 2 mm blocks of a 1 mm image and predicts at 1 mm.

Input encoding is part of the module, so the exported graph and the training loop share one implementation.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

REGIONS = ("enhancing", "core", "whole", "cavity", "brain")
PROMPT_CHANNELS = ("line", "start", "end", "exclusion", "further_start")
_INPUT_CHANNEL_COUNT = 16  # 8 T1CE sub-voxels, FLAIR, FLAIR coverage, the prompts, and a constant
_WIDTHS = (32, 64, 96, 128)
_BLOCK_COUNTS = (1, 1, 2)
_MAX_INTENSITY = 5.0


def convert_space_to_depth(volume: Tensor) -> Tensor:
    """Fold (N, C, X, Y, Z) into (N, 8C, X/2, Y/2, Z/2)."""
    n, c, x, y, z = volume.shape
    blocks = volume.reshape(n, c, x // 2, 2, y // 2, 2, z // 2, 2)
    return blocks.permute(0, 1, 3, 5, 7, 2, 4, 6).reshape(n, 8 * c, x // 2, y // 2, z // 2)


def _add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    """Return relu(fine + coarse), with each voxel of `coarse` repeated twice along each axis.

    Broadcasting in channels-last order is several times as fast as ONNX Runtime's Resize.
    """
    n, c, x, y, z = coarse.shape
    blocks = fine.permute(0, 2, 3, 4, 1).reshape(n * x, 2, y, 2, z, 2, c)
    total = F.relu(blocks + coarse.permute(0, 2, 3, 4, 1).reshape(n * x, 1, y, 1, z, 1, c))
    return total.reshape(n, 2 * x, 2 * y, 2 * z, c).permute(0, 4, 1, 2, 3)


def _compress_intensity(image: Tensor) -> Tensor:
    centred = 2 * (image.clamp(0, _MAX_INTENSITY) - 1)
    return torch.log(centred + torch.sqrt(centred * centred + 1))  # asinh, in operators that are vectorised


def _rasterize_prompts(segments: Tensor, channels: Tensor, shape: torch.Size) -> Tensor:
    """Draw (N, K, 6) segments, in 1 mm voxel indices, as Gaussian tubes (sigma 2 mm) on the 2 mm grid."""
    blocks = ((segments - 0.5) / 2)[..., None, None, None]
    x, y, z = (torch.arange(size, device=segments.device, dtype=segments.dtype) for size in shape)
    ox, oy, oz = x[:, None, None] - blocks[:, :, 0], y[:, None] - blocks[:, :, 1], z - blocks[:, :, 2]
    dx, dy, dz = (blocks[:, :, axis + 3] - blocks[:, :, axis] for axis in range(3))
    squared_length = dx * dx + dy * dy + dz * dz + 1e-6
    projection = ox * dx + oy * dy + oz * dz
    along = (projection / squared_length).clamp(0, 1)
    squared_distance = ox * ox + oy * oy + oz * oz + along * (along * squared_length - 2 * projection)
    tubes = torch.exp(-0.5 * squared_distance.clamp(0, 40))
    prompts = channels.transpose(1, 2) @ tubes.flatten(2)
    return 2 * prompts.clamp(max=1).reshape(segments.shape[0], -1, *shape)


def encode_inputs(t1ce: Tensor, flair: Tensor, segments: Tensor, channels: Tensor) -> Tensor:
    """Build the (N, 16, X/2, Y/2, Z/2) input of `PromptUNet`.

    Parameters
    ----------
    t1ce
        (N, 1, X, Y, Z) at 1 mm in RAS order, with air at 0 and brain at 1. Sides are multiples of 16.
    flair
        (N, 1, X/2, Y/2, Z/2) on the same scale; negative where it is missing.
    segments
        (N, K, 6) start and end points, as voxel indices of `t1ce`.
    channels
        (N, K, 5), one-hot in `PROMPT_CHANNELS`. A row of zeros disables its segment.
    """
    coverage = (flair >= 0).to(flair.dtype)
    parts = [
        convert_space_to_depth(_compress_intensity(t1ce)),
        _compress_intensity(flair) * coverage,
        coverage,
        _rasterize_prompts(segments, channels, flair.shape[2:]),
        torch.ones_like(flair),  # distinguishes the window's zero padding from brain, which also encodes to 0
    ]
    return torch.cat(parts, 1)


def _build_convolution(in_channels: int, out_channels: int, stride: int = 1, size: int = 3) -> nn.Module:
    convolution = nn.Conv3d(in_channels, out_channels, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(out_channels))


def _build_double_convolution(in_channels: int, out_channels: int) -> nn.Module:
    first, second = (_build_convolution(count, out_channels) for count in (in_channels, out_channels))
    return nn.Sequential(first, nn.ReLU(inplace=True), second)


class ResidualStage(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, block_count: int) -> None:
        super().__init__()
        self.down = _build_convolution(in_channels, out_channels, stride=2)
        self.blocks = nn.ModuleList(
            _build_double_convolution(out_channels, out_channels) for _ in range(block_count)
        )

    def forward(self, features: Tensor) -> Tensor:
        features = F.relu(self.down(features))
        for block in self.blocks:
            features = F.relu(features + block(features))
        return features


class PromptUNet(nn.Module):
    """Batch normalisation, unlike instance normalisation, keeps logits independent of the window size."""

    def __init__(self) -> None:
        super().__init__()
        levels = list(pairwise(_WIDTHS))
        self.stem = _build_double_convolution(_INPUT_CHANNEL_COUNT, _WIDTHS[0])
        self.stages = nn.ModuleList(
            ResidualStage(*widths, count) for widths, count in zip(levels, _BLOCK_COUNTS, strict=True)
        )
        self.reducers = nn.ModuleList(_build_convolution(coarse, fine, size=1) for fine, coarse in levels)
        self.decoders = nn.ModuleList(_build_convolution(width, width) for width in _WIDTHS[:-1])
        self.hidden = nn.Conv3d(2 * _WIDTHS[0] + _INPUT_CHANNEL_COUNT, 64, 1)
        self.head = nn.Conv3d(64, 8 * len(REGIONS), 1)
        nn.init.constant_(self.head.bias, -3.0)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `encode_inputs`' result to logits of `REGIONS`, folded as by `convert_space_to_depth`."""
        skips = [F.relu(self.stem(inputs))]
        for stage in self.stages:
            skips.append(stage(skips[-1]))
        features = skips.pop()
        for level in reversed(range(len(skips))):
            features = F.relu(
                self.decoders[level](_add_upsampled(skips[level], self.reducers[level](features)))
            )
        return self.head(F.relu(self.hidden(torch.cat([features, skips[0], inputs], 1))))
