"""Dense and depthwise separable convolution units (ShiftTransUNet, Eq. 16)."""

from torch import Tensor, nn
from torch.nn import functional as F


def build_conv_layers(in_channels: int, out_channels: int, separable: bool, bias: bool = False) -> list[nn.Module]:
    """A 3x3 convolution, either dense or as a depthwise 3x3 followed by a 1x1."""
    if not separable:
        return [nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias)]
    return [
        nn.Conv2d(in_channels, in_channels, 3, padding=1, groups=in_channels, bias=False),
        nn.Conv2d(in_channels, out_channels, 1, bias=bias),
    ]


def build_conv_unit(in_channels: int, out_channels: int, separable: bool) -> nn.Sequential:
    """Convolution, BatchNorm and ReLU."""
    layers = build_conv_layers(in_channels, out_channels, separable)
    return nn.Sequential(*layers, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def build_fusion_unit(in_channels: int, out_channels: int, separable: str) -> nn.Sequential:
    """The two units that end a decoder node. With `separable` "paper", only the second one is separable."""
    return nn.Sequential(
        build_conv_unit(in_channels, out_channels, separable == "all"),
        build_conv_unit(out_channels, out_channels, separable != "none"),
    )


class Upsample(nn.Module):
    """Double the height and width, bilinearly.

    `align_corners` displaces a feature by up to a pixel, depending on its position, which no convolution can undo.
    """

    def __init__(self) -> None:
        super().__init__()
        self.align_corners = True

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=self.align_corners)
