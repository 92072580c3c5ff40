"""The CPU's window attention against the block that it replaces."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks.reference_networks import randomize_weights
from shared_networks.inference.cpu_attention import attend_in_chunks, use_grouped_attention
from shared_networks.inference.onednn import supports_packed_layers
from shared_networks.inference.optimization import optimize_for_inference
from shared_networks.networks.blocks.window_blocks import DecoderBlock, EncoderBlock


@given(grid_size=st.tuples(*[st.integers(1, 11)] * 3), window=st.sampled_from([2, 3, 4, 7]), shifted=st.booleans())
def test_grouped_attention_equals_padded_attention(grid_size, window, shifted):
    encoder = EncoderBlock(8, 2, window, shifted, 0.0)
    decoder = DecoderBlock(8, 2, window, shifted, 0.0, None, "1/d", 5000.0)
    blocks = randomize_weights(torch.nn.ModuleList([encoder, decoder]))
    x = torch.randn(2, *grid_size, 8, dtype=torch.float64)

    def run_blocks():
        output = decoder(*encoder(x))
        return output, torch.autograd.grad(output.square().mean(), list(blocks.parameters()))

    expected = run_blocks()
    with use_grouped_attention(blocks):
        actual = run_blocks()
    assert_close(actual, expected, atol=1e-9, rtol=1e-9)


@pytest.mark.parametrize("offset", [0, 30, -30, 900, -900])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-3)])
@pytest.mark.parametrize("token_count", [20, 180])
def test_chunked_attention_equals_softmax_for_extreme_scores(token_count, dtype, tolerance, offset, monkeypatch):
    monkeypatch.setattr("shared_networks.inference.cpu_attention.CACHED_VALUES_PER_CORE", 1)
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 2, token_count, 8, dtype=dtype)
    bias = torch.randn(2, token_count, token_count, dtype=dtype)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=0.3)
    bias[1, 7] += offset
    with torch.no_grad():
        actual = torch.cat(attend_in_chunks(query, key, value, bias, 0.3))
    assert_close(actual, expected.transpose(1, 2).reshape(-1, 16), atol=tolerance, rtol=0)


def test_optimization_keeps_the_output_of_a_convolution_subclass():
    class StandardizedConv(torch.nn.Conv2d):
        def forward(self, x):
            return self._conv_forward(x, self.weight / self.weight.std((1, 2, 3), keepdim=True), None)

    network = randomize_weights(torch.nn.Sequential(StandardizedConv(8, 8, 3), torch.nn.BatchNorm2d(8))).float()
    image = torch.randn(2, 8, 9, 9)
    assert_close(optimize_for_inference(network, torch.float32)(image), network(image), atol=1e-4, rtol=1e-4)


def test_packed_layers_are_disabled_without_the_private_operators(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert supports_packed_layers.__wrapped__(torch.float32) is False
