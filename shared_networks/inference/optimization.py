"""A faster copy of a network, valid for as long as the network's weights do not change."""

import copy
from itertools import chain, pairwise

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..networks.blocks.depthwise import DepthwiseConv3d
from ..networks.blocks.resnet import BackboneConv
from ..networks.memory_format import convert_to_channels_last
from .cpu_blocks import substitute_cpu_blocks
from .onednn import pack_layers, supports_packed_layers

# Exact types: another subclass may compute its kernel from `weight`, so that folding would change its output.
FOLDABLE_CONV_TYPES = (nn.Conv2d, nn.Conv3d, BackboneConv, DepthwiseConv3d)


def _precompute_kernel(conv: BackboneConv) -> None:
    conv.weight = nn.Parameter(conv.compute_kernel(), requires_grad=False)
    conv.standardize = False


def _fold_batch_norms(layers: nn.Sequential) -> None:
    for index, (conv, norm) in enumerate(pairwise(list(layers))):
        if type(conv) in FOLDABLE_CONV_TYPES and type(norm) in (nn.BatchNorm2d, nn.BatchNorm3d):
            if norm.running_mean is not None and isinstance(conv.weight, nn.Parameter):
                statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
                folded = copy.deepcopy(conv)  # the same convolution may also be called without this normalization
                folded.weight, folded.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)  # type: ignore[arg-type]
                layers[index] = folded
                layers[index + 1] = nn.Identity()


@torch.no_grad()
def optimize_for_inference(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """An eval-mode copy in `dtype` with BatchNorm folded into the convolutions and, on a CPU, blocks tuned for it."""
    # The copy shares the parameters' storage, which the steps below replace and never write to.
    shared = {
        id(parameter): nn.Parameter(parameter.detach(), requires_grad=False) for parameter in network.parameters()
    }
    optimized = copy.deepcopy(network, shared).eval()
    for module in optimized.modules():
        if type(module) is BackboneConv:
            _precompute_kernel(module)
    for module in list(optimized.modules()):
        if type(module) is nn.Sequential:
            _fold_batch_norms(module)
    convert_to_channels_last(optimized.to(dtype))
    if all(tensor.is_cpu for tensor in chain(optimized.parameters(), optimized.buffers())):
        substitute_cpu_blocks(optimized)
        if supports_packed_layers(dtype):
            pack_layers(optimized)
    return optimized
