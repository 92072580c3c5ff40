"""Which tokens share an attention window, for attention without padded queries.

Swin pads a grid to whole windows, rolls it and masks the seams. Here the real tokens are gathered into their windows,
and windows with the same pattern of padding and wrapping form a group that shares one bias.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, product

import torch
from torch import Tensor

REAL, WRAPPED, PADDING = 0, 1, 2
MAX_UNALIGNED_QUERY_COUNT = 64
KEY_ALIGNMENT = 32  # softmax is twice as fast on rows of whole SIMD vectors


@dataclass(frozen=True)
class WindowGroup:
    """Windows of one pattern.

    Attributes:
        window_count: Windows in the group, over the whole batch.
        query_count: Real tokens in a window.
        key_count: Keys in a window: the real tokens, one for all its padding, and any that align the row.
        token_order: The positions in a window, with the real tokens first. Shape: (tokens in a window,).
        seam_mask: True for pairs on opposite sides of a seam. Shape: (query_count, tokens in a window).
    """

    window_count: int
    query_count: int
    key_count: int
    token_order: Tensor
    seam_mask: Tensor


@dataclass(frozen=True)
class WindowLayout:
    """The windows of a batch of N tokens.

    Attributes:
        gather_index: The token in each key slot, by group and then by window. N stands for a zero token.
        scatter_index: For each token, its row among the queries. Shape: (N,).
    """

    groups: list[WindowGroup]
    gather_index: Tensor
    scatter_index: Tensor


def _group_axis(length: int, window_length: int, shift: int) -> list[tuple[Tensor, Tensor]]:
    """For each pattern along one axis: the pattern, and the coordinates of each window, of shape (windows, length)."""
    padded_length = -(-length // window_length) * window_length
    positions = torch.arange(shift, padded_length + shift, device="cpu").view(-1, window_length)
    patterns = torch.where(positions >= length, PADDING, REAL).masked_fill(positions >= padded_length, WRAPPED)
    groups = []
    for _, members in groupby(range(len(patterns)), key=lambda index: patterns[index].tolist()):
        indices = list(members)
        groups.append((patterns[indices[0]], positions[indices] % padded_length))
    return groups


def _count_keys(query_count: int, token_count: int) -> int:
    key_count = query_count + 1 if token_count > query_count else query_count
    if query_count > MAX_UNALIGNED_QUERY_COUNT:
        key_count += -key_count % KEY_ALIGNMENT
    return key_count


@lru_cache(maxsize=24)
@torch.inference_mode(False)  # the cached tensors may later serve a training step
def build_window_layout(
    batch_size: int, grid_size: tuple[int, ...], window_shape: tuple[int, ...], shifts: tuple[int, ...]
) -> WindowLayout:
    depth, height, width = grid_size
    token_count = batch_size * depth * height * width
    sample_offsets = torch.arange(0, token_count, depth * height * width, device="cpu")
    groups, key_slots, queries = [], [], []
    for axes in product(*map(_group_axis, grid_size, window_shape, shifts)):
        pattern = torch.cartesian_prod(*(axis_pattern for axis_pattern, _ in axes))  # (tokens in a window, 3)
        is_padding = (pattern == PADDING).any(1)
        token_order = is_padding.argsort(stable=True)
        query_count = int((~is_padding).sum())
        key_count = _count_keys(query_count, len(pattern))
        is_wrapped = (pattern == WRAPPED)[token_order]
        seam_mask = (is_wrapped[:query_count, None] != is_wrapped).any(2)

        z, y, x = (coordinates for _, coordinates in axes)
        rows = z[:, None, None, :, None, None] * height + y[None, :, None, None, :, None]
        tokens = (rows * width + x[None, None, :, None, None, :]).reshape(-1, len(pattern))
        tokens = (sample_offsets[:, None, None] + tokens[:, token_order[:query_count]]).flatten(0, 1)
        queries.append(tokens.flatten())
        key_slots.append(torch.nn.functional.pad(tokens, [0, key_count - query_count], value=token_count).flatten())
        groups.append(WindowGroup(len(tokens), query_count, key_count, token_order, seam_mask))
    return WindowLayout(groups, torch.cat(key_slots), torch.cat(queries).argsort())
