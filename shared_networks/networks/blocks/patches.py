"""Conversion between a token grid of shape (B, D, H, W, C) and its non-overlapping patches."""

from torch import Tensor
from torch.nn import functional as F


def pad_to_multiple(x: Tensor, multiple: list[int]) -> Tensor:
    """Zero-pad the end of each spatial axis to a multiple of `multiple`."""
    padding = [0, 0, 0, -x.shape[3] % multiple[2], 0, -x.shape[2] % multiple[1], 0, -x.shape[1] % multiple[0]]
    if sum(padding) == 0:
        return x
    return F.pad(x, padding)


def fold_patches(x: Tensor, patch_size: list[int]) -> Tensor:
    """Stack the tokens of each patch along the channel axis, after padding the grid to whole patches.

    Shape: (B, D, H, W, C) -> (B, D / a, H / b, W / c, a * b * c * C), where `patch_size` is (a, b, c).
    """
    a, b, c = patch_size
    x = pad_to_multiple(x, patch_size)
    batch_size, depth, height, width, channels = x.shape
    x = x.reshape(batch_size, depth // a, a, height // b, b, width // c, c, channels)
    return x.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4)


def unfold_patches(x: Tensor, patch_size: list[int]) -> Tensor:
    """The inverse of `fold_patches`, with the padding left in.

    Shape: (B, D, H, W, a * b * c * C) -> (B, D * a, H * b, W * c, C), where `patch_size` is (a, b, c).
    """
    a, b, c = patch_size
    batch_size, depth, height, width, _ = x.shape
    x = x.reshape(batch_size, depth, height, width, a, b, c, -1)
    return x.permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(batch_size, depth * a, height * b, width * c, -1)
