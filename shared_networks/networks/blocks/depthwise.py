"""The 3D depthwise convolution of the GNS and ECSA blocks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .cpu_autocast import convolve_with_safe_gradient


class DepthwiseConv3d(nn.Conv3d):
    """A depthwise convolution that keeps the grid size, and skips the kernel taps that could only meet padding."""

    def __init__(self, channels: int, kernel_size: int, bias: bool) -> None:
        super().__init__(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels, bias=bias)

    def _convolve(self, x: Tensor) -> Tensor:
        radius = self.kernel_size[0] // 2
        padding = [min(radius, length - 1) for length in x.shape[2:]]
        weight: Tensor = self.weight
        for axis in range(3):
            if padding[axis] < radius:
                weight = weight.narrow(axis + 2, radius - padding[axis], 2 * padding[axis] + 1)
        return F.conv3d(x, weight, self.bias, padding=padding, groups=self.groups)

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return convolve_with_safe_gradient(self, self._convolve, input)
        return self._convolve(input)
