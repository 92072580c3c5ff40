"""The group normalization shuffle block (GETNet, Eq. 18 and Table 7)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .depthwise import DepthwiseConv3d

GNS_UNITS = ("gn", "gn+gelu", "bn", "bn+relu")


def _build_unit(name: str, channels: int) -> list[nn.Module]:
    """The normalization and optional activation that one of `GNS_UNITS` names."""
    norm, _, activation = name.partition("+")
    layers: list[nn.Module] = [
        nn.GroupNorm(math.gcd(channels, 8), channels) if norm == "gn" else nn.BatchNorm3d(channels)
    ]
    if activation:
        layers.append(nn.GELU() if activation == "gelu" else nn.ReLU())
    return layers


class GroupNormShuffle(nn.Module):
    """Convolve half of the channels, then interleave the halves. Keeps the shape (B, D, H, W, C).

    Args:
        channels: Width of a token.
        units: What follows each of the three convolutions, from `GNS_UNITS`.
    """

    def __init__(self, channels: int, units: Sequence[str]) -> None:
        super().__init__()
        branch_channels = channels // 2
        self.branch = nn.Sequential(
            nn.Conv3d(branch_channels, branch_channels, 1, bias=False),
            *_build_unit(units[0], branch_channels),
            DepthwiseConv3d(branch_channels, 3, bias=False),
            *_build_unit(units[1], branch_channels),
            nn.Conv3d(branch_channels, branch_channels, 1, bias=False),
            *_build_unit(units[2], branch_channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        identity, convolved = x.chunk(2, dim=4)  # each (B, D, H, W, C / 2)
        convolved = self.branch(convolved.contiguous().permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)
        return torch.stack([identity, convolved.to(identity.dtype)], dim=5).flatten(4)
