"""The three-stage ResNet that ShiftTransUNet inherits from TransUNet."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class BackboneConv(nn.Conv2d):
    """A bias-free convolution with optional weight standardization.

    A one-channel image is convolved with an RGB kernel as if it were repeated three times, by summing the kernel.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int, standardize: bool) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
        self.standardize = standardize

    def compute_kernel(self) -> Tensor:
        weight: Tensor = self.weight
        if self.standardize:
            variance, mean = torch.var_mean(weight, dim=[1, 2, 3], keepdim=True, unbiased=False)
            weight = (weight - mean) * torch.rsqrt(variance + 1e-5)
        return weight

    def forward(self, input: Tensor) -> Tensor:
        weight = self.compute_kernel()
        if input.shape[1] == 1 and self.in_channels == 3:
            weight = weight.sum(1, keepdim=True)
            # The memory format of one channel is ambiguous; without explicit strides the output is not channels-last.
            input = input.squeeze(1).unsqueeze(3).contiguous().permute(0, 3, 1, 2)
        return self._conv_forward(input, weight, self.bias)


def _build_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int, norm: str, is_shortcut: bool = False
) -> nn.Sequential:
    conv = BackboneConv(in_channels, out_channels, kernel_size, stride, standardize=norm == "group")
    if norm == "batch":
        return nn.Sequential(conv, nn.BatchNorm2d(out_channels))
    if is_shortcut:
        return nn.Sequential(conv, nn.GroupNorm(out_channels, out_channels))
    return nn.Sequential(conv, nn.GroupNorm(math.gcd(32, out_channels), out_channels, eps=1e-6))


class Bottleneck(nn.Module):
    """A post-activation residual block. Shape: (B, in_channels, H, W) -> (B, 4 * width, H / stride, W / stride)."""

    def __init__(self, in_channels: int, width: int, stride: int, norm: str) -> None:
        super().__init__()
        self.conv1 = _build_conv_norm(in_channels, width, 1, 1, norm).append(nn.ReLU(inplace=True))
        self.conv2 = _build_conv_norm(width, width, 3, stride, norm).append(nn.ReLU(inplace=True))
        self.conv3 = _build_conv_norm(width, 4 * width, 1, 1, norm)
        self.shortcut: nn.Module = nn.Identity()
        if stride != 1 or in_channels != 4 * width:
            self.shortcut = _build_conv_norm(in_channels, 4 * width, 1, stride, norm, is_shortcut=True)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.conv3(self.conv2(self.conv1(x)))
        return residual.add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):
    """Returns features at strides 2, 4, 8 and 16, with 1, 4, 8 and 16 times `width` channels.

    Args:
        in_channels: Channels of the image. The stem of a one-channel network has three, to take ImageNet weights.
        width: Channels of the stem.
        blocks: Number of bottlenecks in each stage.
        norm: "batch", or "group" with weight standardization.
    """

    def __init__(self, in_channels: int, width: int, blocks: Sequence[int], norm: str) -> None:
        super().__init__()
        self.stem = _build_conv_norm(3 if in_channels == 1 else in_channels, width, 7, 2, norm)
        self.stages = nn.ModuleList()
        channels = width
        for level, block_count in enumerate(blocks):
            stage = nn.Sequential()
            stage_width = width * 2**level
            for index in range(block_count):
                stride = 2 if level > 0 and index == 0 else 1
                stage.append(Bottleneck(channels, stage_width, stride, norm))
                channels = 4 * stage_width
            self.stages.append(stage)

    def forward(self, x: Tensor) -> list[Tensor]:
        features = [self.stem(x).relu_()]
        x = F.max_pool2d(features[0], 3, 2, 1)
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features
