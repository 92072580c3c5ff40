"""Mixed precision on a CPU."""

import pytest
import torch
from torch import nn

from shared_networks.training.autocast import use_mixed_precision


@pytest.mark.parametrize("grid_size", [(1, 1, 1), (2, 2, 2), (2, 8, 8), (8, 8, 1), (4, 4, 4), (8, 8, 8)])
@pytest.mark.parametrize(
    ("layer_class", "kernel_size", "stride"),
    [(nn.Conv3d, 3, 1), (nn.Conv3d, 5, 1), (nn.Conv3d, 3, 2), (nn.ConvTranspose3d, 3, 2)],
)
def test_bf16_gradient_of_a_3d_kernel_is_accurate_on_small_grids(layer_class, kernel_size, stride, grid_size):
    torch.manual_seed(0)
    conv = layer_class(32, 32, kernel_size, stride, kernel_size // 2)
    image = torch.randn(2, 32, *grid_size)

    def compute_gradient(dtype):
        with use_mixed_precision(conv, image.device, dtype):
            output = conv(image)
            assert (image @ image.mT).dtype == dtype
        if min(grid_size) >= kernel_size:
            assert output.dtype == dtype
        return torch.autograd.grad(output.float().square().sum(), conv.weight)[0]

    expected = compute_gradient(torch.float32)
    assert (compute_gradient(torch.bfloat16) - expected).norm() < 0.03 * expected.norm()
