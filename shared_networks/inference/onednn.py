"""Layers with prepacked weights and fused activations, through torch's private oneDNN operators.

No other module calls those operators. `supports_packed_layers` tries them once, and the plain layers stay otherwise.
"""

from functools import cache
from itertools import pairwise

import torch
from monai.networks.blocks import MLPBlock
from torch import Tensor, nn

from ..networks.blocks.resnet import BackboneConv
from ..runtime.device import is_bf16_supported

PACKAGE_NAME = __name__.partition(".")[0]


class PackedConv(nn.Module):
    """A 2D convolution and an optional ReLU as one oneDNN call."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.conv = conv
        self.activation = "relu" if relu else "none"
        self.conv_arguments = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self._packed: tuple[torch.Size, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self._packed is None or self._packed[0] != x.shape[2:]:
            weight = torch.ops.mkldnn._reorder_convolution_weight(self.conv.weight, *self.conv_arguments, x.shape)
            self._packed = (x.shape[2:], weight)
        return torch.ops.mkldnn._convolution_pointwise(
            x, self._packed[1], self.conv.bias, *self.conv_arguments, self.activation, [], ""
        )


class PackedLinear(nn.Module):
    """A linear layer and an optional GELU as one oneDNN call."""

    def __init__(self, linear: nn.Linear, gelu: bool) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = linear.bias
        self.activation: tuple = ("gelu", [], "none") if gelu else ("none", [], "")
        self._packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self._packed is None:
            self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, x.numel() // x.shape[-1])
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), self._packed, self.bias, *self.activation)


@cache
@torch.no_grad()
def supports_packed_layers(dtype: torch.dtype) -> bool:
    """Whether this CPU has fast packed layers in `dtype`, and this version of torch runs them correctly."""
    is_native_dtype = dtype == torch.float32 or (dtype == torch.bfloat16 and is_bf16_supported(torch.device("cpu")))
    if not is_native_dtype or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    with torch.random.fork_rng(devices=[]):
        conv = nn.Conv2d(8, 8, 3, padding=1, dtype=dtype)
        linear = nn.Linear(8, 8, dtype=dtype)
        x = torch.randn(1, 8, 8, 8, dtype=dtype).contiguous(memory_format=torch.channels_last)
    try:
        actual = PackedLinear(linear, gelu=True)(PackedConv(conv, relu=True)(x))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(actual, nn.functional.gelu(linear(conv(x).relu())), atol=0.05)


def _is_packable_conv(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d) or type(layer) not in (nn.Conv2d, BackboneConv):
        return False
    return layer.in_channels > 3 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _pack_children(module: nn.Module) -> None:
    children = [(name, child) for name, child in module.named_children() if not isinstance(child, nn.Identity)]
    for (name, child), (next_name, next_child) in pairwise([*children, ("", module)]):
        if type(child) is nn.Linear:
            setattr(module, name, PackedLinear(child, gelu=False))
        elif isinstance(child, nn.Conv2d) and _is_packable_conv(child):
            has_relu = type(module) is nn.Sequential and type(next_child) is nn.ReLU
            setattr(module, name, PackedConv(child, has_relu))
            if has_relu:
                setattr(module, next_name, nn.Identity())


def _pack_mlp(mlp: nn.Module) -> None:
    if type(mlp.fn) is nn.GELU and mlp.fn.approximate == "none" and type(mlp.linear1) is nn.Linear:
        mlp.linear1 = PackedLinear(mlp.linear1, gelu=True)
        mlp.fn = nn.Identity()


def pack_layers(network: nn.Module) -> None:
    """Replace layers in place, but only in containers known to call them: others may read their weights instead."""
    for module in list(network.modules()):
        if type(module) is MLPBlock:
            _pack_mlp(module)
        if type(module) in (nn.Sequential, MLPBlock) or type(module).__module__.startswith(f"{PACKAGE_NAME}."):
            _pack_children(module)
