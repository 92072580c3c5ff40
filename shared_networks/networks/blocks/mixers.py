"""Token mixers for ShiftTransUNet's deepest level. Both keep the shape (B, H, W, C)."""

import torch
from monai.networks.blocks import MLPBlock
from torch import Tensor, nn
from torch.nn import functional as F


def shift_channels(x: Tensor) -> Tensor:
    """Move a twelfth of the channels each one pixel left, right, up and down (Eq. 7). Vacated pixels are zero."""
    group_size = x.shape[3] // 12
    padded = F.pad(x[..., : 4 * group_size], (0, 0, 1, 1, 1, 1))  # (B, H + 2, W + 2, 4 * group_size)
    left = padded[:, 1:-1, 2:, :group_size]
    right = padded[:, 1:-1, :-2, group_size : 2 * group_size]
    up = padded[:, 2:, 1:-1, 2 * group_size : 3 * group_size]
    down = padded[:, :-2, 1:-1, 3 * group_size :]
    return torch.cat([left, right, up, down, x[..., 4 * group_size :]], dim=3)


class ShiftBlock(nn.Module):
    """A channel shift followed by an MLP (Eq. 6). The residual is the shifted tensor."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.mlp_norm = nn.LayerNorm(channels, eps=1e-6)
        self.mlp = MLPBlock(channels, 4 * channels, dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = shift_channels(x)
        return x + self.mlp(self.mlp_norm(x))


class AttentionBlock(nn.Module):
    """TransUNet's pre-norm transformer layer, with heads of width 64 if `channels` is a multiple of that."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.num_heads = channels // 64 if channels % 64 == 0 else 1
        self.attention_norm = nn.LayerNorm(channels, eps=1e-6)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)
        self.mlp_norm = nn.LayerNorm(channels, eps=1e-6)
        self.mlp = MLPBlock(channels, 4 * channels, dropout)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, height, width, _ = x.shape
        qkv = self.qkv(self.attention_norm(x)).reshape(batch_size, height * width, 3, self.num_heads, -1)
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)  # each (B, heads, H * W, C / heads)
        attended = F.scaled_dot_product_attention(query, key, value)
        x = x + self.proj(attended.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(self.mlp_norm(x))
