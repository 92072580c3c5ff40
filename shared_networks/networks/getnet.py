"""GETNet, and VT-UNet as one of its settings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..errors import InputError, require_choice
from .blocks.ecsa import ChannelAttentionBlock
from .blocks.gns import GNS_UNITS, GroupNormShuffle
from .blocks.resolution import PatchEmbedding, PatchExpanding, PatchMerging, SegmentationHead
from .blocks.window_blocks import DecoderBlock, EncoderBlock, KeyValues, WindowBlock
from .metadata_buffer import register_metadata_hook, register_migration_hook

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {"width": 32, "heads": (1, 2, 4, 8), "window": 4},
    "vtunet": {"gns": False, "ecsa": False, "depth_merge": False},
}


class EncoderStage(nn.Module):
    """An unshifted and a shifted block, then downsampling. Also returns both blocks' keys and values."""

    def __init__(self, unshifted: EncoderBlock, shifted: EncoderBlock, gns: nn.Module, merge: PatchMerging) -> None:
        super().__init__()
        self.unshifted = unshifted
        self.shifted = shifted
        self.gns = gns
        self.merge = merge

    def forward(self, x: Tensor) -> tuple[Tensor, KeyValues, KeyValues]:
        x, unshifted_key_values = self.unshifted(x)
        x, shifted_key_values = self.shifted(x)
        return self.merge(self.gns(x)), unshifted_key_values, shifted_key_values


class DecoderStage(nn.Module):
    """Upsampling, then two blocks that attend to the keys and values of the encoder stage of the same level."""

    def __init__(self, expand: PatchExpanding, unshifted: DecoderBlock, shifted: DecoderBlock) -> None:
        super().__init__()
        self.expand = expand
        self.unshifted = unshifted
        self.shifted = shifted

    def forward(
        self, x: Tensor, skip: Tensor, unshifted_key_values: KeyValues, shifted_key_values: KeyValues
    ) -> Tensor:
        x = self.expand(x, skip)
        x = self.unshifted(x, unshifted_key_values)
        return self.shifted(x, shifted_key_values)


class WindowBottleneck(nn.Module):
    """VT-UNet's bottleneck: one encoder block, whose keys and values are discarded."""

    def __init__(self, block: EncoderBlock) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        return self.block(x)[0]


def _parse_fusion(fusion: float | Sequence[float] | str) -> tuple[float, float] | None:
    """The weights of the self- and the cross-attention path, or None if they are learned."""
    if isinstance(fusion, str):
        require_choice("fusion, when it is not a number or a pair,", fusion, ("learned",))
        return None
    weights: Sequence[Any] = fusion if isinstance(fusion, Sequence) else (fusion, 1 - fusion)
    if len(weights) != 2 or min(weights) < 0:
        raise InputError(f"fusion is {fusion}, but must be from 0 to 1, a pair of weights, or 'learned'.")
    return float(weights[0]), float(weights[1])


def _initialize_weights(module: nn.Module) -> None:
    """VT-UNet truncates these normal distributions at 100 standard deviations, which has no effect."""
    if isinstance(module, WindowBlock):
        nn.init.normal_(module.relative_position_bias_table, std=0.02)
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


class GETNet(nn.Module):
    """A 3D segmentation network. The defaults are the paper's. Shape: (B, in, D, H, W) -> logits (B, out, D, H, W).

    Args:
        in_channels: MRI sequences.
        out_channels: Regions or classes.
        width: Channels of the first stage; each later one doubles them.
        heads: Attention heads of the three stages and of VT-UNet's bottleneck.
        window: Side of an attention window, in tokens.
        gns: Whether a group normalization shuffle block precedes each merge.
        gns_units: What follows each of its three convolutions: "gn", "gn+gelu", "bn" or "bn+relu".
        ecsa: Two channel self-attention blocks as the bottleneck, instead of one window block.
        depth_merge: Whether merging halves the first spatial axis too.
        fusion: The self-attention path's weight, or the weights of both paths, or "learned".
        fpe_base: The base of the Fourier positional encoding.
        cross_scale: "1/d", as VT-UNet computes it, or "1/sqrt(d)".
        drop_path: The deepest block's rate of stochastic depth.
        checkpointing: Whether training recomputes each stage's activations instead of keeping them.
    """

    def __init__(
        self,
        in_channels: int = 4,
        out_channels: int = 3,
        width: int = 96,
        heads: Sequence[int] = (3, 6, 12, 24),
        window: int = 7,
        gns: bool = True,
        gns_units: Sequence[str] = ("gn+gelu", "gn", "gn+gelu"),
        ecsa: bool = True,
        depth_merge: bool = True,
        fusion: float | Sequence[float] | str = 0.5,
        fpe_base: float = 10_000.0,
        cross_scale: str = "1/d",
        drop_path: float = 0.1,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        require_choice("cross_scale", cross_scale, ("1/d", "1/sqrt(d)"))
        for unit in gns_units:
            require_choice("Each of gns_units", unit, GNS_UNITS)
        if len(heads) != 4 or len(gns_units) != 3:
            raise InputError(f"heads needs 4 numbers and gns_units 3 names, not {heads} and {gns_units}.")
        if min(in_channels, out_channels, width, window, *heads) < 1 or fpe_base <= 0 or not 0 <= drop_path < 1:
            raise InputError("GETNet's sizes and fpe_base must be positive, and drop_path from 0 to below 1.")
        if width % 2 or any(width * 2**level % num_heads for level, num_heads in enumerate(heads)):
            raise InputError(f"width {width} must be even, and each stage's width a multiple of its heads {heads}.")
        self.in_channels = in_channels
        self.checkpointing = checkpointing
        merge_size = [2 if depth_merge else 1, 2, 2]
        block_count = 8 if ecsa else 7
        drop_rates = [drop_path * index / (block_count - 1) for index in range(block_count)]
        fusion_arguments = (_parse_fusion(fusion), cross_scale, float(fpe_base))

        self.patch_embed = PatchEmbedding(in_channels, width)
        self.encoder = nn.ModuleList()
        self.decoder = nn.ModuleList()
        for level in range(3):
            channels = width * 2**level
            unshifted_arguments = (channels, heads[level], window, False, drop_rates[2 * level])
            shifted_arguments = (channels, heads[level], window, True, drop_rates[2 * level + 1])
            shuffle = GroupNormShuffle(channels, gns_units) if gns else nn.Identity()
            encoder_stage = EncoderStage(
                EncoderBlock(*unshifted_arguments),
                EncoderBlock(*shifted_arguments),
                shuffle,
                PatchMerging(channels, merge_size),
            )
            decoder_stage = DecoderStage(
                PatchExpanding(channels, merge_size),
                DecoderBlock(*unshifted_arguments, *fusion_arguments),
                DecoderBlock(*shifted_arguments, *fusion_arguments),
            )
            self.encoder.append(encoder_stage)
            self.decoder.insert(0, decoder_stage)
        self.bottleneck = nn.Sequential()
        if ecsa:
            self.bottleneck.extend(ChannelAttentionBlock(8 * width, drop_rate) for drop_rate in drop_rates[6:])
        else:
            self.bottleneck.append(WindowBottleneck(EncoderBlock(8 * width, heads[3], window, False, drop_rates[6])))
        self.bottleneck.append(nn.LayerNorm(8 * width))
        self.norm = nn.LayerNorm(width)
        self.output = SegmentationHead(width, out_channels)

        if not self.norm.weight.is_meta:  # sampling on the meta device imports torch's compiler, which takes a second
            self.apply(_initialize_weights)
        register_metadata_hook(self)
        register_migration_hook(self)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 5 or x.shape[1] != self.in_channels:
            raise ValueError(f"GETNet takes (batch, {self.in_channels}, depth, height, width), not {x.shape}.")
        depth, height, width = x.shape[2], x.shape[3], x.shape[4]
        x = self.patch_embed(x)
        skips = torch.jit.annotate(list[tuple[Tensor, KeyValues, KeyValues]], [])
        for encoder_stage in self.encoder:
            if not torch.jit.is_scripting() and self.checkpointing:
                merged, unshifted, shifted = checkpoint(encoder_stage, x, use_reentrant=False)
            else:
                merged, unshifted, shifted = encoder_stage(x)
            skips.append((x, unshifted, shifted))
            x = merged
        x = self.bottleneck(x)
        for decoder_stage in self.decoder:
            skip, unshifted, shifted = skips.pop()
            if not torch.jit.is_scripting() and self.checkpointing:
                x = checkpoint(decoder_stage, x, skip, unshifted, shifted, use_reentrant=False)
            else:
                x = decoder_stage(x, skip, unshifted, shifted)
        return self.output(self.norm(x))[:, :, :depth, :height, :width]
