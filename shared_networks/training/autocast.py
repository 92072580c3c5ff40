"""Mixed precision for any network."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from ..networks.blocks.cpu_autocast import convolve_with_safe_gradient


@contextmanager
def use_mixed_precision(network: nn.Module, device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Autocast to `dtype`. On a CPU, torch's own 3D convolutions go through `convolve_with_safe_gradient`."""
    enabled = dtype != torch.float32
    convs = []
    if enabled and device.type == "cpu":
        convs = [module for module in network.modules() if type(module) in (nn.Conv3d, nn.ConvTranspose3d)]
    for conv in convs:
        conv.forward = partial(convolve_with_safe_gradient, conv, conv.forward)  # type: ignore[arg-type]
    try:
        with torch.autocast(device.type, dtype, enabled=enabled):
            yield
    finally:
        for conv in convs:
            del conv.forward
