"""The memory format of a network's convolution kernels."""

import torch
from torch import nn


def convert_to_channels_last(network: nn.Module) -> nn.Module:
    """Convert the 2D kernels in place, so that the output of every 2D convolution is channels-last."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network
