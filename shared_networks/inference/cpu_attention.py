"""Window attention tuned for CPUs, on which padded windows and torch's fused kernel take twice as long."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..networks.blocks.window_attention import WindowAttention
from ..networks.blocks.window_blocks import WindowBlock
from .window_groups import WindowGroup, WindowLayout, build_window_layout

CACHED_VALUES_PER_CORE = 1_500_000
MIN_SINGLE_WINDOW_SCORE_COUNT = 50_000


def get_cache_capacity() -> int:
    """About how many values the caches of the cores in use hold."""
    return CACHED_VALUES_PER_CORE * torch.get_num_threads()


def _attend_batch(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    return ((query * scale) @ key.mT).add_(bias).softmax(3) @ value


def _attend_each_window(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Normalize after the product with the values, which halves softmax's passes over the scores.

    Scores so extreme that they need softmax's subtraction of the maximum are detected from their sums.
    """
    attended = query.new_empty(query.shape)
    weight_sums = query.new_empty(*query.shape[:3], 1)
    log2_e = 1 / math.log(2)
    for index in range(len(query)):
        weights = torch.baddbmm(bias, query[index], key[index].mT, beta=log2_e, alpha=scale * log2_e).exp2_()
        torch.sum(weights, 2, keepdim=True, out=weight_sums[index])
        torch.bmm(weights, value[index], out=attended[index])
    max_exponent = 10.0 if query.dtype == torch.float16 else 60.0
    if weight_sums.log2().abs().max() < max_exponent:
        return attended.div_(weight_sums)
    return _attend_batch(query, key, value, bias, scale)


def attend_in_chunks(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> list[Tensor]:
    """Attention over as many windows at a time as have their scores in the cache.

    Args:
        query, key, value: Each of shape (windows, heads, tokens, head width).
        bias: Of shape (heads, queries, keys).

    Returns:
        Consecutive chunks of the result, each of shape (tokens, C).
    """
    chunk_size = max(1, get_cache_capacity() // bias.numel())
    if torch.is_grad_enabled() or chunk_size >= len(query):
        chunks = [_attend_batch(query, key, value, bias, scale)]
    elif bias.numel() > MIN_SINGLE_WINDOW_SCORE_COUNT:
        chunks = [_attend_each_window(query, key, value, bias, scale)]
    else:
        inputs = zip(query.split(chunk_size), key.split(chunk_size), value.split(chunk_size), strict=True)
        chunks = [_attend_batch(*chunk, bias, scale) for chunk in inputs]
    return [chunk.transpose(1, 2).flatten(2).flatten(0, 1) for chunk in chunks]


class GroupedWindowAttention(WindowAttention):
    """Gives the output of `WindowAttention` without computing anything for padding tokens.

    All padding tokens have the same key and value, so they act as one key whose bias is the log-sum-exp of theirs.
    Queries, keys and values have the shape (key slots, C) of a `WindowLayout`, and the bias is a list by group.

    Args:
        attention: The module to replace.
        cache_bias: Whether to keep the last bias, which is valid only while the table does not change.
    """

    def __init__(self, attention: WindowAttention, cache_bias: bool = False) -> None:
        super().__init__(attention.num_heads, attention.window_size, attention.shifted)
        self.cache_bias = cache_bias
        self._cached_bias: tuple[list[int], list[Tensor]] | None = None

    def _get_layout(self, batch_size: int, grid_size: list[int]) -> WindowLayout:
        window_shape = self.get_window_shape(grid_size)
        return build_window_layout(batch_size, tuple(grid_size), tuple(window_shape), tuple(self.get_shifts(grid_size)))

    def partition(self, x: Tensor) -> Tensor:
        layout = self._get_layout(len(x), list(x.shape[1:4]))
        tokens = x.reshape(-1, x.shape[4])
        if len(layout.gather_index) > len(tokens):
            tokens = F.pad(tokens, [0, 0, 0, 1])
        return tokens.index_select(0, layout.gather_index)

    def _compute_group_bias(self, table: Tensor, position_index: Tensor, group: WindowGroup) -> Tensor:
        """Shape: (heads, queries, keys)."""
        index = position_index[group.token_order[: group.query_count]][:, group.token_order]
        bias = table.index_select(1, index.flatten()).view(-1, *index.shape)
        bias = bias.add(group.seam_mask.to(bias), alpha=self.seam_bias)
        padding_count = bias.shape[2] - group.query_count
        if padding_count > 0:
            real_bias, padding_bias = bias.split([group.query_count, padding_count], 2)
            bias = torch.cat([real_bias, padding_bias.logsumexp(2, keepdim=True)], dim=2)
        return F.pad(bias, [0, group.key_count - bias.shape[2]], value=self.alignment_bias)

    def compute_bias(self, table: Tensor, query: Tensor, grid_size: list[int]) -> Any:
        if self._cached_bias and self._cached_bias[0] == grid_size:
            return self._cached_bias[1]
        position_index = self.compute_position_index(grid_size, table.device)
        table = table.t().contiguous()
        groups = self._get_layout(1, grid_size).groups
        biases = [self._compute_group_bias(table, position_index, group).to(query.dtype) for group in groups]
        if self.cache_bias:
            self._cached_bias = (grid_size, biases)
        return biases

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Any, scale: float, grid_size: list[int]
    ) -> Tensor:
        batch_size = len(query) // len(self._get_layout(1, grid_size).gather_index)
        layout = self._get_layout(batch_size, grid_size)
        sizes = [group.window_count * group.key_count for group in layout.groups]
        by_group = zip(layout.groups, bias, query.split(sizes), key.split(sizes), value.split(sizes), strict=True)
        chunks = []
        for group, group_bias, *projections in by_group:
            shape = (group.window_count, group.key_count, -1)
            queries, keys, values = (self._split_heads(rows.view(shape)) for rows in projections)
            chunks += attend_in_chunks(queries[:, :, : group.query_count], keys, values, group_bias, scale)
        return torch.cat(chunks).index_select(0, layout.scatter_index).view(batch_size, *grid_size, -1)


@contextmanager
def use_grouped_attention(network: nn.Module) -> Iterator[None]:
    """Within the context, the window blocks of `network` use `GroupedWindowAttention`."""
    originals = {block: block.attention for block in network.modules() if isinstance(block, WindowBlock)}
    for block, attention in originals.items():
        block.attention = GroupedWindowAttention(attention)
    try:
        yield
    finally:
        for block, attention in originals.items():
            block.attention = attention
