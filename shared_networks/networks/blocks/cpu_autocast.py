"""A workaround for oneDNN, whose bfloat16 weight gradient of a 3D convolution can read uninitialized memory."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def convolve_with_safe_gradient(
    conv: nn.Conv3d | nn.ConvTranspose3d, convolve: Callable[[Tensor], Tensor], x: Tensor
) -> Tensor:
    """Return `convolve(x)`, outside CPU autocast if `conv` is grouped or has a kernel larger than the grid of `x`."""
    if x.device.type != "cpu" or not torch.is_autocast_enabled("cpu"):
        return convolve(x)
    axes = zip(x.shape[-3:], conv.kernel_size, conv.dilation, strict=True)
    kernel_fits = all(length > (kernel_size - 1) * dilation for length, kernel_size, dilation in axes)
    if kernel_fits and conv.groups == 1:
        return convolve(x)
    with torch.autocast("cpu", enabled=False):
        return convolve(x.to(conv.weight.dtype))
