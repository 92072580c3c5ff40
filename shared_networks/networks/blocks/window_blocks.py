"""VT-UNet's encoder and decoder blocks, as GETNet uses them. Both keep the shape (B, D, H, W, C)."""

import math
from typing import NamedTuple

import torch
from monai.networks.blocks import MLPBlock
from monai.networks.layers import DropPath
from torch import Tensor, nn

from .position_encoding import compute_fourier_encoding
from .window_attention import WindowAttention


class KeyValues(NamedTuple):
    """The keys and values of a block, in the layout of its `WindowAttention.partition`."""

    key: Tensor
    value: Tensor


class WindowBlock(nn.Module):
    """The layers and steps that the encoder and decoder blocks share: a pre-norm Swin block.

    Args:
        channels: Width of a token.
        num_heads: Number of attention heads.
        window_size: Side of an attention window, in tokens.
        shifted: Whether the windows are displaced by half their side.
        drop_path: Rate of stochastic depth.
    """

    def __init__(self, channels: int, num_heads: int, window_size: int, shifted: bool, drop_path: float) -> None:
        super().__init__()
        self.scale = 1 / math.sqrt(channels // num_heads)
        self.attention_norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.relative_position_bias_table = nn.Parameter(torch.zeros((2 * window_size - 1) ** 3, num_heads))
        self.attention = WindowAttention(num_heads, window_size, shifted)
        self.proj = nn.Linear(channels, channels)
        self.mlp_norm = nn.LayerNorm(channels)
        self.mlp = MLPBlock(channels, 4 * channels)
        self.drop_path = DropPath(drop_path)

    def project_windows(self, x: Tensor) -> tuple[Tensor, KeyValues]:
        """The queries, keys and values of each window."""
        windows = self.attention.partition(self.attention_norm(x))
        query, key, value = self.qkv(windows).chunk(3, dim=-1)
        return query, KeyValues(key, value)

    def apply_residuals(self, x: Tensor, attended: Tensor) -> Tensor:
        """Add the projected attention output to `x`, and then the MLP's."""
        x = x + self.drop_path(self.proj(attended))
        return x + self.drop_path(self.mlp(self.mlp_norm(x)))


class EncoderBlock(WindowBlock):
    """Window self-attention. Also returns its keys and values, for the decoder block of the same stage and shift."""

    def forward(self, x: Tensor) -> tuple[Tensor, KeyValues]:
        grid_size = [x.shape[1], x.shape[2], x.shape[3]]
        query, key_values = self.project_windows(x)
        bias = self.attention.compute_bias(self.relative_position_bias_table, query, grid_size)
        attended = self.attention(query, key_values.key, key_values.value, bias, self.scale, grid_size)
        return self.apply_residuals(x, attended), key_values


class DecoderBlock(WindowBlock):
    """Self- and cross-attention with shared weights, fused with a Fourier positional term (Section 3.2).

    Args:
        fusion: The weights of the self- and the cross-attention path, or None to learn them.
        cross_scale: The factor of the cross-attention scores: "1/d" or "1/sqrt(d)", for heads of width d.
        fpe_base: The base of the Fourier positional encoding.
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        window_size: int,
        shifted: bool,
        drop_path: float,
        fusion: tuple[float, float] | None,
        cross_scale: str,
        fpe_base: float,
    ) -> None:
        super().__init__(channels, num_heads, window_size, shifted, drop_path)
        self.cross_scale = self.scale**2 if cross_scale == "1/d" else self.scale
        self.fpe_base = fpe_base
        self.fixed_fusion = list(fusion or (0.5, 0.5))
        self.learned_fusion = None if fusion else nn.Parameter(torch.full((2,), 0.5))

    def compute_position_term(self, x: Tensor) -> Tensor:
        """Shape: (B, D, H, W, C) -> (D, H, W, C)."""
        encoding = compute_fourier_encoding(x, self.fpe_base).to(self.mlp_norm.weight.dtype)
        return self.mlp(self.mlp_norm(encoding))

    def forward(self, x: Tensor, encoded: KeyValues) -> Tensor:
        grid_size = [x.shape[1], x.shape[2], x.shape[3]]
        query, key_values = self.project_windows(x)
        bias = self.attention.compute_bias(self.relative_position_bias_table, query, grid_size)
        self_attended = self.attention(query, key_values.key, key_values.value, bias, self.scale, grid_size)
        cross_attended = self.attention(query, encoded.key, encoded.value, bias, self.cross_scale, grid_size)
        self_path = self.apply_residuals(x, self_attended)
        cross_path = self.apply_residuals(x, cross_attended)
        position_term = self.compute_position_term(x)
        learned_fusion = self.learned_fusion
        if learned_fusion is not None:
            return learned_fusion[0] * self_path + learned_fusion[1] * cross_path + position_term
        return position_term.add(self_path, alpha=self.fixed_fusion[0]).add(cross_path, alpha=self.fixed_fusion[1])
