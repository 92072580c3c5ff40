"""ShiftTransUNet, and TransUNet as one of its settings."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.networks.blocks import MLPBlock
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError, require_choice
from .blocks.conv import Upsample, build_conv_layers, build_fusion_unit
from .blocks.mixers import AttentionBlock, ShiftBlock
from .blocks.resnet import ResNet
from .blocks.skips import FullScaleDecoder, PlainDecoder
from .metadata_buffer import register_metadata_hook, register_migration_hook

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "light": {"blocks": (3, 4, 6), "separable": "all"},
    "small": {
        "width": 32,
        "blocks": (2, 2, 2),
        "mixer_width": 192,
        "decoder_widths": (128, 64, 32, 16, 16),
        "branch_width": 16,
    },
    "transunet": {"mixer": "attention", "skips": "plain", "separable": "none", "backbone_norm": "group"},
}
AUXILIARY_LOGIT_GAIN = 3.0  # from rectified features of unit variance to logits


@torch.no_grad()
def _initialize_background_bias(classifier: Any, margin: float) -> None:
    classifier.weight.mul_(3)
    classifier.bias.fill_(-margin)
    classifier.bias[:1].zero_()


class ShiftTransUNet(nn.Module):
    """A 2D segmentation network. The defaults are the paper's. Shape: (B, in, H, W) -> logits (B, out, H, W).

    Args:
        in_channels: Channels of the image. With 1, the stem has ImageNet's three and treats them as equal.
        out_channels: Classes, the background included.
        width: The stem's width; the three ResNet stages end 4, 8 and 16 times as wide.
        blocks: Bottlenecks in each stage.
        backbone_norm: "batch", which can load ImageNet weights, or TransUNet's "group".
        mixer: "shift" or "attention".
        mixer_width: Channels at the deepest level.
        mixer_depth: Blocks there; by default 1 for "shift" and 12 for "attention".
        skips: "full" for full-scale progressive skips, or "plain".
        decoder_widths: Channels of the nodes D4 to D0.
        branch_width: Channels of each upsampling branch of a full-scale node.
        separable: Which decoder convolutions are depthwise separable: "none", "paper" or "all".
        fuse_deepest: Whether D4 receives the encoder's features too.
        dropout: The rate after the embedding and in the mixer.
        align_corners: Whether upsampling aligns the corners, as TransUNet's does, or is translation-equivariant.
        background_bias_init: The initial margin of the background's bias over the other classes'. If it is not 0,
            the head's initial weights are tripled, so that the features can soon outweigh it.
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 9,
        width: int = 64,
        blocks: Sequence[int] = (3, 4, 9),
        backbone_norm: str = "batch",
        mixer: str = "shift",
        mixer_width: int = 768,
        mixer_depth: int | None = None,
        skips: str = "full",
        decoder_widths: Sequence[int] = (512, 256, 128, 64, 16),
        branch_width: int = 64,
        separable: str = "paper",
        fuse_deepest: bool = True,
        dropout: float = 0.1,
        align_corners: bool = True,
        background_bias_init: float = 0.0,
    ) -> None:
        super().__init__()
        require_choice("backbone_norm", backbone_norm, ("batch", "group"))
        require_choice("mixer", mixer, ("shift", "attention"))
        require_choice("skips", skips, ("full", "plain"))
        require_choice("separable", separable, ("none", "paper", "all"))
        if len(blocks) != 3 or len(decoder_widths) != 5:
            raise InputError(f"blocks needs 3 numbers and decoder_widths 5, not {blocks} and {decoder_widths}.")
        if mixer_depth is None:
            mixer_depth = 1 if mixer == "shift" else 12
        if min(in_channels, out_channels, width, mixer_width, mixer_depth, branch_width, *blocks, *decoder_widths) < 1:
            raise InputError("Every width, depth and number of channels of ShiftTransUNet must be at least 1.")
        self.in_channels = in_channels
        self.out_channels = out_channels

        self.backbone = ResNet(in_channels, width, blocks, backbone_norm)
        self.patch_embed = nn.Conv2d(16 * width, mixer_width, 1)
        self.pos_embed = nn.Parameter(torch.zeros(1, mixer_width, 14, 14))
        block_class = ShiftBlock if mixer == "shift" else AttentionBlock
        self.mixer = nn.Sequential(
            nn.Dropout(dropout),
            *(block_class(mixer_width, dropout) for _ in range(mixer_depth)),
            nn.LayerNorm(mixer_width, eps=1e-6),
        )
        encoder_widths = (width, 4 * width, 8 * width)
        self.decoder: nn.Module
        if skips == "full":
            self.decoder = FullScaleDecoder(
                mixer_width, encoder_widths, decoder_widths, separable, branch_width, fuse_deepest
            )
        else:
            self.decoder = PlainDecoder(mixer_width, encoder_widths, decoder_widths, separable)
        self.final_stage = nn.Sequential(Upsample(), build_fusion_unit(decoder_widths[3], decoder_widths[4], separable))
        self.head = nn.Sequential(*build_conv_layers(decoder_widths[4], out_channels, separable != "none", bias=True))

        if background_bias_init:
            _initialize_background_bias(self.head[-1], background_bias_init)
        for module in self.modules():
            if isinstance(module, Upsample):
                module.align_corners = align_corners
            if isinstance(module, MLPBlock):
                for layer in (module.linear1, module.linear2):
                    nn.init.xavier_uniform_(layer.weight)
                    nn.init.zeros_(layer.bias)
        register_metadata_hook(self)
        register_migration_hook(self)

    def _decode(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and the decoder nodes D4 to D1."""
        if x.dim() != 4 or x.shape[1] != self.in_channels:
            raise ValueError(f"ShiftTransUNet takes (batch, {self.in_channels}, height, width), not {x.shape}.")
        height, width = x.shape[2], x.shape[3]
        x = F.pad(x, (0, -width % 16, 0, -height % 16))
        features = self.backbone(x)
        tokens = self.patch_embed(features[3])  # (B, mixer_width, H / 16, W / 16)
        tokens = tokens + F.interpolate(self.pos_embed, size=tokens.shape[2:], mode="bilinear").to(tokens.dtype)
        tokens = self.mixer(tokens.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        nodes = self.decoder(tokens, features)
        logits = self.head(self.final_stage(nodes[3]))
        return logits[:, :, :height, :width], nodes

    def forward(self, x: Tensor) -> Tensor:
        return self._decode(x)[0]

    def compute_multiscale_logits(self, x: Tensor) -> dict[int, Tensor]:
        """The logits by stride, for deep supervision: `forward`'s under 1, and auxiliary ones under 4 and 8.

        The auxiliary logits add no parameters: they are the first channels of the nodes D2 and D3. A node with fewer
        than `out_channels` channels gives none. Their grids cover the input padded to a multiple of 16.
        """
        logits, nodes = self._decode(x)
        logits_by_stride = {1: logits}
        for stride, node in ((4, nodes[2]), (8, nodes[1])):
            if node.shape[1] >= self.out_channels:
                logits_by_stride[stride] = AUXILIARY_LOGIT_GAIN * (node[:, : self.out_channels].float() - 1)
        return logits_by_stride
