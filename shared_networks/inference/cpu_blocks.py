"""GETNet's blocks for inference on a CPU. They work on as many tokens at a time as stay in its cache."""

import torch
from torch import Tensor, nn

from ..networks.blocks.resolution import SegmentationHead
from ..networks.blocks.window_blocks import DecoderBlock, EncoderBlock, WindowBlock
from .cpu_attention import GroupedWindowAttention, get_cache_capacity

MIN_CHUNK_TOKEN_COUNT = 256


def _split_tokens(x: Tensor, hidden_width: int) -> tuple[Tensor, ...]:
    """Chunks of shape (tokens, C) that fit in the cache when a layer widens them to `hidden_width`."""
    chunk_size = max(MIN_CHUNK_TOKEN_COUNT, get_cache_capacity() // hidden_width)
    return x.reshape(-1, x.shape[-1]).split(chunk_size)


class _ChunkedBlock(WindowBlock):
    def apply_residuals(self, x: Tensor, attended: Tensor) -> Tensor:
        hidden_width = 4 * x.shape[-1]
        chunks = map(super().apply_residuals, _split_tokens(x, hidden_width), _split_tokens(attended, hidden_width))
        return torch.cat(list(chunks)).view(x.shape)


class _ChunkedEncoderBlock(_ChunkedBlock, EncoderBlock):
    pass


class _ChunkedDecoderBlock(_ChunkedBlock, DecoderBlock):
    """Also keeps the last position term, which depends on the grid size and the weights alone."""

    _position_term: Tensor | None = None

    def compute_position_term(self, x: Tensor) -> Tensor:
        position_term = self._position_term
        if position_term is None or position_term.shape != x.shape[1:]:
            position_term = self._position_term = super().compute_position_term(x)
        return position_term


class _ChunkedSegmentationHead(SegmentationHead):
    def compute_voxel_variance(self, tokens: Tensor, centered_weight: Tensor) -> Tensor:
        compute_variance = super().compute_voxel_variance
        chunks = _split_tokens(tokens, 64 * tokens.shape[1])
        return torch.cat([compute_variance(chunk, centered_weight) for chunk in chunks])


_CPU_CLASSES: dict[type, type] = {
    EncoderBlock: _ChunkedEncoderBlock,
    DecoderBlock: _ChunkedDecoderBlock,
    SegmentationHead: _ChunkedSegmentationHead,
}


def substitute_cpu_blocks(network: nn.Module) -> None:
    """Convert the blocks of `network` in place. Its weights must not change afterwards."""
    for module in list(network.modules()):
        if isinstance(module, WindowBlock):
            module.attention = GroupedWindowAttention(module.attention, cache_bias=True)
        if type(module) in _CPU_CLASSES:
            module.__class__ = _CPU_CLASSES[type(module)]
