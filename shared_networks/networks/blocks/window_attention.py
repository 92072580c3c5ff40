"""Attention within regular or shifted 3D windows, as Swin and VT-UNet define it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .patches import fold_patches, pad_to_multiple, unfold_patches


class WindowAttention(nn.Module):
    """Multi-head attention within windows, with a relative position bias.

    The projections and the bias table belong to the block, so this module has no parameters, and an implementation
    that is tuned for one device can replace it. Below, `grid_size` is (D, H, W), and L is the number of tokens in a
    window, rounded up to a multiple of `alignment`.

    Args:
        num_heads: Number of attention heads.
        window_size: Side of a window, in tokens. An axis that is no longer than this is one unshifted window.
        shifted: Whether the windows are displaced by half their side.
    """

    def __init__(self, num_heads: int, window_size: int, shifted: bool) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.window_size = window_size
        self.shifted = shifted
        self.alignment = 8  # the fused GPU kernels copy a bias whose rows are not a multiple of this
        self.seam_bias = -100.0
        self.alignment_bias = -1e4

    def get_window_shape(self, grid_size: list[int]) -> list[int]:
        return [min(length, self.window_size) for length in grid_size]

    def get_shifts(self, grid_size: list[int]) -> list[int]:
        shift = self.window_size // 2 if self.shifted else 0
        return [shift if length > self.window_size else 0 for length in grid_size]

    def count_windows(self, grid_size: list[int]) -> list[int]:
        return [(length + self.window_size - 1) // self.window_size for length in grid_size]

    def _split_windows(self, x: Tensor, window_shape: list[int]) -> Tensor:
        """Shape: (B, D, H, W, C) -> (B * windows, L, C)."""
        token_count = window_shape[0] * window_shape[1] * window_shape[2]
        windows = fold_patches(x, window_shape).reshape(-1, token_count, x.shape[4])
        if token_count % self.alignment == 0:
            return windows
        return F.pad(windows, [0, 0, 0, -token_count % self.alignment])

    def partition(self, x: Tensor) -> Tensor:
        """Pad the grid to whole windows, roll it and split it. Shape: (B, D, H, W, C) -> (B * windows, L, C)."""
        grid_size = [x.shape[1], x.shape[2], x.shape[3]]
        window_shape = self.get_window_shape(grid_size)
        shifts = self.get_shifts(grid_size)
        x = pad_to_multiple(x, window_shape)
        if sum(shifts) > 0:
            x = x.roll([-shift for shift in shifts], [1, 2, 3])
        return self._split_windows(x, window_shape)

    def _merge(self, windows: Tensor, grid_size: list[int]) -> Tensor:
        """The inverse of `partition`. Shape: (B * windows, L, C) -> (B, D, H, W, C)."""
        window_shape = self.get_window_shape(grid_size)
        shifts = self.get_shifts(grid_size)
        counts = self.count_windows(grid_size)
        token_count = window_shape[0] * window_shape[1] * window_shape[2]
        patches = windows[:, :token_count].reshape(-1, counts[0], counts[1], counts[2], token_count * windows.shape[2])
        x = unfold_patches(patches, window_shape)
        if sum(shifts) > 0:
            x = x.roll(shifts, [1, 2, 3])
        return x[:, : grid_size[0], : grid_size[1], : grid_size[2]]

    def compute_position_index(self, grid_size: list[int], device: torch.device) -> Tensor:
        """The row of the bias table for each pair of tokens in a window. Shape: (tokens, tokens)."""
        depth, height, width = self.get_window_shape(grid_size)
        span = 2 * self.window_size - 1
        table_size = span * span * span
        positions = torch.arange(table_size, device=device).view(span, span, span)[:depth, :height, :width].flatten()
        return (positions + table_size // 2)[:, None] - positions

    def _compute_seam_mask(self, grid_size: list[int], device: torch.device) -> Tensor:
        """True for pairs of tokens that share a window only because of the roll. Shape: (windows, L, L)."""
        window_shape = self.get_window_shape(grid_size)
        shifts = self.get_shifts(grid_size)
        counts = self.count_windows(grid_size)
        padded_size = [counts[axis] * window_shape[axis] for axis in range(3)]
        regions = torch.zeros(padded_size, device=device)  # (D, H, W), with one bit for each axis that has wrapped
        regions[padded_size[0] - shifts[0] :].add_(1)
        regions[:, padded_size[1] - shifts[1] :].add_(2)
        regions[:, :, padded_size[2] - shifts[2] :].add_(4)
        regions = self._split_windows(regions[None, :, :, :, None], window_shape)  # (windows, L, 1)
        return regions != regions.transpose(1, 2)

    def compute_bias(self, table: Tensor, query: Tensor, grid_size: list[int]) -> Tensor:
        """What is added to the attention scores. Shape: (1 or B * windows, heads, L, L).

        Args:
            table: Relative position biases, of shape ((2 * window_size - 1) ** 3, heads).
            query: The queries of the windows, which decide the batch size and the precision.
        """
        index = self.compute_position_index(grid_size, table.device)
        token_count = index.shape[0]
        bias = table.t().index_select(1, index.flatten()).view(1, self.num_heads, token_count, token_count)
        bias = bias.to(query.dtype)
        padding = -token_count % self.alignment
        if padding > 0:
            bias = F.pad(bias, [0, padding, 0, padding], value=self.alignment_bias)
        if sum(self.get_shifts(grid_size)) == 0:
            return bias
        seam_mask = self._compute_seam_mask(grid_size, table.device)
        batch_size = query.shape[0] // seam_mask.shape[0]
        seam_mask = seam_mask[None, :, None].to(bias.dtype).expand(batch_size, -1, -1, -1, -1)
        return torch.add(bias, seam_mask, alpha=self.seam_bias).flatten(0, 1)

    def _split_heads(self, x: Tensor) -> Tensor:
        """Shape: (B * windows, L, C) -> (B * windows, heads, L, C / heads)."""
        return x.reshape(x.shape[0], x.shape[1], self.num_heads, -1).transpose(1, 2)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float, grid_size: list[int]
    ) -> Tensor:
        """Attend, and put the windows back on the grid. Shape: three of (B * windows, L, C) -> (B, D, H, W, C)."""
        attended = F.scaled_dot_product_attention(
            self._split_heads(query), self._split_heads(key), self._split_heads(value), bias, scale=scale
        )
        return self._merge(attended.transpose(1, 2).flatten(2), grid_size)
