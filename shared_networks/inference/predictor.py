"""A network as the inferers call it: optimized, with test-time augmentation, and replaceable by a host copy."""

import copy
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import torch
from torch import Tensor, nn

from ..runtime.device import configure_cudnn
from .fallback import HOST
from .optimization import optimize_for_inference


def get_weights_version(network: nn.Module) -> list[tuple[int, int]] | None:
    """Return a value that changes when a parameter or buffer does, or None if changes cannot be detected."""
    tensors = [*network.parameters(), *network.buffers()]
    if any(tensor.is_inference() for tensor in tensors):
        return None
    return [(tensor.data_ptr(), tensor._version) for tensor in tensors]


class NetworkPredictor:
    """Maps a batch (B, C, *spatial) on any device to logits on the network's device.

    Args:
        dtype: The type that the network computes in.
        mirror_axes: Axes of the volume (slices, rows, columns). The logits are averaged over all their flips.
    """

    def __init__(self, network: nn.Module, dtype: torch.dtype, mirror_axes: Sequence[int]) -> None:
        self.network = network
        self.dtype = dtype
        self.mirror_axes = mirror_axes
        self.device = next(network.parameters()).device
        self.weights_version = get_weights_version(network)

    def matches(self, network: nn.Module) -> bool:
        """Return whether this predictor still computes what `network` does."""
        if network is not self.network or self.weights_version is None:
            return False
        return self.weights_version == get_weights_version(network)

    @cached_property
    def optimized_network(self) -> nn.Module:
        return optimize_for_inference(self.network, self.dtype)

    @cached_property
    def host_predictor(self) -> "NetworkPredictor":
        """A float32 copy on the host, made without allocating on the GPU."""
        copies: dict[int, Tensor] = {id(buffer): buffer.to(HOST) for buffer in self.network.buffers()}
        for parameter in self.network.parameters():
            copies[id(parameter)] = nn.Parameter(parameter.detach().to(HOST), requires_grad=False)
        return NetworkPredictor(copy.deepcopy(self.network, copies), torch.float32, self.mirror_axes)

    def _run_network(self, batch: Tensor) -> Tensor:
        with configure_cudnn(benchmark=False):
            return self.optimized_network(batch)

    def __call__(self, batch: Tensor) -> Tensor:
        batch = batch.to(self.device, self.dtype)
        logits = self._run_network(batch)
        first_axis = 5 - batch.dim()  # a batch of slices lacks the volume's axis 0
        dims = [axis - 3 for axis in self.mirror_axes if axis >= first_axis]
        flips = [flip for count in range(1, len(dims) + 1) for flip in combinations(dims, count)]
        if not flips:
            return logits
        logits = logits.to(torch.float32, copy=True)
        for flip in flips:
            logits += self._run_network(batch.flip(flip)).flip(flip)
        return logits.div_(len(flips) + 1)
