"""The Fourier positional encoding of GETNet's decoder (Section 3.2)."""

import torch
from torch import Tensor


def compute_fourier_encoding(x: Tensor, base: float) -> Tensor:
    """Encode each token's coordinates as sines and cosines, with a third of the channels for each axis.

    Shape: (B, D, H, W, C) -> (D, H, W, C). Only the shape, device and precision of `x` are used.
    """
    _, depth, height, width, channels = x.shape
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    frequency_count = (channels + 5) // 6
    frequencies = base ** (torch.arange(frequency_count, device=x.device, dtype=dtype) / -frequency_count)
    coordinates = torch.arange(max(depth, max(height, width)), device=x.device, dtype=dtype)
    angles = coordinates[:, None] * frequencies
    waves = torch.cat([angles.sin(), angles.cos()], dim=1)  # (longest axis, 2 * frequency_count)
    per_axis = [
        waves[:depth, None, None].expand(depth, height, width, -1),
        waves[None, :height, None].expand(depth, height, width, -1),
        waves[None, None, :width].expand(depth, height, width, -1),
    ]
    return torch.cat(per_axis, dim=3)[..., :channels]
