"""GETNet's changes of resolution. Token grids have shape (B, D, H, W, C)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .patches import fold_patches, unfold_patches


class PatchEmbedding(nn.Module):
    """A 4x4x4 convolution of stride 4, computed as a linear layer.

    Shape: (B, in_channels, D, H, W) -> (B, D / 4, H / 4, W / 4, channels).
    """

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.proj = nn.Linear(64 * in_channels, channels)
        self.norm = nn.LayerNorm(channels)

    def forward(self, x: Tensor) -> Tensor:
        patches = fold_patches(x.permute(0, 2, 3, 4, 1), [4, 4, 4])
        return self.norm(self.proj(patches))


class PatchMerging(nn.Module):
    """Merge each patch of `patch_size` tokens into one token of twice the width."""

    def __init__(self, channels: int, patch_size: list[int]) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.norm = nn.LayerNorm(math.prod(patch_size) * channels)
        self.proj = nn.Linear(math.prod(patch_size) * channels, 2 * channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.proj(self.norm(fold_patches(x, self.patch_size)))


class PatchExpanding(nn.Module):
    """Expand each token of width 2 * `channels` into a patch of `patch_size` tokens, and fuse them with the skip."""

    def __init__(self, channels: int, patch_size: list[int]) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.proj = nn.Linear(2 * channels, math.prod(patch_size) * channels, bias=False)
        self.norm = nn.LayerNorm(channels)
        self.skip_proj = nn.Linear(2 * channels, channels, bias=False)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = unfold_patches(self.proj(x), self.patch_size)
        x = x[:, : skip.shape[1], : skip.shape[2], : skip.shape[3]]
        return self.skip_proj(torch.cat([self.norm(x), skip], dim=4))


class SegmentationHead(nn.Module):
    """Expand each token to 4x4x4 voxels, normalize each voxel and classify it: `head(norm(expand(x)))`.

    Centering the expansion's weights centers every voxel. The classifier then folds into those weights, and the
    expanded volume is needed only for each voxel's variance.

    Shape: (B, D, H, W, channels) -> (B, out_channels, 4 * D, 4 * H, 4 * W).
    """

    def __init__(self, channels: int, out_channels: int) -> None:
        super().__init__()
        self.expand = nn.Linear(channels, 64 * channels, bias=False)
        self.norm = nn.LayerNorm(channels)
        self.head = nn.Linear(channels, out_channels, bias=False)

    def compute_voxel_variance(self, tokens: Tensor, centered_weight: Tensor) -> Tensor:
        """Shape: (N, C) and (64, C, C) -> (N, 64)."""
        channels = tokens.shape[1]
        voxels = F.linear(tokens, centered_weight.flatten(0, 1)).view(-1, 64, channels)
        return torch.linalg.vector_norm(voxels, dim=2).square() / channels

    def forward(self, x: Tensor) -> Tensor:
        batch_size, depth, height, width, channels = x.shape
        tokens = x.reshape(-1, channels)  # (N, C)
        weight = self.expand.weight.view(64, channels, channels)
        centered_weight = weight - weight.mean(1, keepdim=True)
        folded_weight = (self.head.weight * self.norm.weight) @ centered_weight  # (64, out_channels, C)
        folded_bias = self.head.weight @ self.norm.bias
        inverse_std = torch.rsqrt(self.compute_voxel_variance(tokens, centered_weight) + self.norm.eps)
        logits = F.linear(tokens, folded_weight.transpose(0, 1).flatten(0, 1)).view(tokens.shape[0], -1, 64)
        logits = torch.addcmul(folded_bias[:, None], logits, inverse_std[:, None])  # (N, out_channels, 64)
        logits = logits.view(batch_size, depth, height, width, -1, 4, 4, 4).permute(0, 4, 1, 5, 2, 6, 3, 7)
        return logits.reshape(batch_size, -1, 4 * depth, 4 * height, 4 * width)
