"""The networks on a GPU. `make gpu-check` runs this directory with no fixtures of ours, no ITK and no network."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.reference_networks import randomize_weights
from shared_networks import GETNet, ShiftTransUNet
from shared_networks.inference.optimization import optimize_for_inference
from shared_networks.runtime.device import configure_cudnn

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@pytest.mark.parametrize(("network_class", "shape"), [(GETNet, (2, 4, 61, 70, 50)), (ShiftTransUNet, (2, 1, 97, 211))])
def test_logits_equal_the_cpus(network_class, shape):
    torch.manual_seed(0)
    network = network_class().eval()
    image = torch.randn(shape)
    with torch.no_grad(), configure_cudnn(benchmark=False):
        expected = network(image)
        network.cuda()
        for dtype, tolerance in ((torch.float32, 1e-4), (torch.float16, 0.01), (torch.bfloat16, 0.06)):
            actual = optimize_for_inference(network, dtype)(image.to("cuda", dtype)).float().cpu()
            assert (actual - expected).norm() < tolerance * expected.norm()


def test_fused_attention_gives_the_cpus_gradients():
    network = randomize_weights(GETNet(width=32, heads=(1, 2, 4, 8))).float()
    image = torch.randn(2, 4, 40, 64, 33)
    expected = torch.autograd.grad(network(image).square().mean(), list(network.parameters()))
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION), configure_cudnn(benchmark=False):
        actual = torch.autograd.grad(network.cuda()(image.cuda()).square().mean(), list(network.parameters()))
    for actual_gradient, expected_gradient in zip(actual, expected, strict=True):
        assert (actual_gradient.cpu() - expected_gradient).norm() < 2e-3 * expected_gradient.norm() + 1e-7
