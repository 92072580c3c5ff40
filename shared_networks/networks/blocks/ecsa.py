"""Enhanced channel self-attention (GETNet, Eqs. 5 to 17). Both modules keep the shape (B, D, H, W, C)."""

import torch
from monai.networks.blocks import MLPBlock
from monai.networks.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional as F

from .depthwise import DepthwiseConv3d


class SqueezeExcite(nn.Module):
    """Scale each channel by a function of the channel means over the grid."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(1, channels // 16)
        self.squeeze = nn.Linear(channels, hidden_channels)
        self.excite = nn.Linear(hidden_channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        means = x.mean([1, 2, 3], keepdim=True)  # (B, 1, 1, 1, C)
        return x * torch.sigmoid(self.excite(F.relu(self.squeeze(means))))


class ChannelAttentionBlock(nn.Module):
    """Multiply gated queries and keys elementwise, and weight the values by a softmax over channels.

    Args:
        channels: Width of a token.
        drop_path: Rate of stochastic depth.
    """

    def __init__(self, channels: int, drop_path: float) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(channels)
        self.query = nn.Sequential(nn.Linear(channels, channels), SqueezeExcite(channels))
        self.key = nn.Sequential(nn.Linear(channels, channels), SqueezeExcite(channels))
        self.value = SqueezeExcite(channels)
        self.depthwise = DepthwiseConv3d(channels, 7, bias=True)
        self.pointwise = nn.Linear(channels, channels)
        self.proj = nn.Linear(channels, channels)
        self.mlp_norm = nn.LayerNorm(channels)
        self.mlp = MLPBlock(channels, 4 * channels)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.attention_norm(x)
        scores = self.query(normalized) * self.key(normalized)
        scores = self.depthwise(scores.permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)
        attention = self.pointwise(scores).softmax(4)
        x = x + self.drop_path(self.proj(attention * self.value(normalized)))
        return x + self.drop_path(self.mlp(self.mlp_norm(x)))
