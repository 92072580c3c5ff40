"""ShiftTransUNet's decoders. Each maps the mixer's output and the encoder features E1 to E3 to the nodes D4 to D1."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .conv import Upsample, build_conv_unit, build_fusion_unit


class PlainDecoder(nn.Module):
    """TransUNet's cascade, with one skip connection per level. `widths` are the channels of D4 to D1."""

    def __init__(self, mixer_width: int, encoder_widths: Sequence[int], widths: Sequence[int], separable: str) -> None:
        super().__init__()
        self.bottleneck = build_conv_unit(mixer_width, widths[0], separable != "none")
        self.upsample = Upsample()
        self.nodes = nn.ModuleList(
            build_fusion_unit(widths[index] + encoder_widths[2 - index], widths[index + 1], separable)
            for index in range(3)
        )

    def forward(self, x: Tensor, features: list[Tensor]) -> list[Tensor]:
        decoded = [self.bottleneck(x)]
        for index, node in enumerate(self.nodes):
            decoded.append(node(torch.cat([self.upsample(decoded[-1]), features[2 - index]], dim=1)))
        return decoded


class FullScaleNode(nn.Module):
    """One node of Eq. 10. It fuses the pooled finer encoder levels with the upsampled coarser decoder nodes.

    Args:
        encoder_widths: Channels of each pooled encoder level.
        coarser_widths: Channels of each coarser decoder node, from the coarsest.
        direct_width: Channels that enter the fusion unchanged.
        branch_width: Channels of each upsampling branch.
        width: Output channels.
    """

    def __init__(
        self,
        encoder_widths: Sequence[int],
        coarser_widths: Sequence[int],
        direct_width: int,
        branch_width: int,
        width: int,
        separable: str,
    ) -> None:
        super().__init__()
        is_separable = separable != "none"
        self.from_encoder = nn.ModuleList(
            build_conv_unit(channels, channels, is_separable) for channels in encoder_widths
        )
        self.from_decoder = nn.ModuleList()
        for index, channels in enumerate(coarser_widths):  # Eq. 8: one convolution after each doubling
            branch = nn.Sequential()
            for step in range(len(coarser_widths) - index):
                in_channels = channels if step == 0 else branch_width
                branch.extend([Upsample(), build_conv_unit(in_channels, branch_width, is_separable)])
            self.from_decoder.append(branch)
        fused_width = sum(encoder_widths) + branch_width * len(coarser_widths) + direct_width
        self.fuse = build_fusion_unit(fused_width, width, separable)

    def forward(self, pooled: list[Tensor], coarser: list[Tensor], direct: list[Tensor]) -> Tensor:
        branches: list[Tensor] = []
        for index, unit in enumerate(self.from_encoder):
            branches.append(unit(pooled[index]))
        for index, branch in enumerate(self.from_decoder):
            branches.append(branch(coarser[index]))
        return self.fuse(torch.cat(branches + direct, dim=1))


class UnfusedNode(nn.Module):
    """D4 as the first case of Eq. 10 has it: a function of the mixer's output alone."""

    def __init__(self, mixer_width: int, width: int, separable: str) -> None:
        super().__init__()
        self.unit = build_conv_unit(mixer_width, width, separable != "none")

    def forward(self, pooled: list[Tensor], coarser: list[Tensor], direct: list[Tensor]) -> Tensor:
        return self.unit(direct[0])


class FullScaleDecoder(nn.Module):
    """Full-scale progressive skip connections (Section 4.2). `widths` are the channels of D4 to D1."""

    def __init__(
        self,
        mixer_width: int,
        encoder_widths: Sequence[int],
        widths: Sequence[int],
        separable: str,
        branch_width: int,
        fuse_deepest: bool,
    ) -> None:
        super().__init__()
        self.bottleneck: nn.Module
        if fuse_deepest:
            self.bottleneck = FullScaleNode(encoder_widths, [], mixer_width, branch_width, widths[0], separable)
        else:
            self.bottleneck = UnfusedNode(mixer_width, widths[0], separable)
        self.nodes = nn.ModuleList(
            FullScaleNode(encoder_widths[: 4 - index], widths[:index], 0, branch_width, widths[index], separable)
            for index in (1, 2, 3)
        )

    def forward(self, x: Tensor, features: list[Tensor]) -> list[Tensor]:
        pyramid = [[features[0]]]  # pyramid[i] holds E1 to E(i + 1), all at stride 2 ** (i + 1)
        for level in range(1, 4):
            pooled = [F.max_pool2d(feature, 2) for feature in pyramid[-1]]
            if level < 3:
                pooled.append(features[level])
            pyramid.append(pooled)
        no_inputs: list[Tensor] = []
        decoded = [self.bottleneck(pyramid[3], no_inputs, [x])]
        for index, node in enumerate(self.nodes):
            decoded.append(node(pyramid[2 - index], decoded, no_inputs))
        return decoded
