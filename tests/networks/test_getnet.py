"""GETNet against its reference implementation."""

import pytest
import torch
from helpers import assert_input_error
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import reference_networks as reference
from benchmarks.operator_count import count_operators
from shared_networks import GETNet
from shared_networks.inference.optimization import optimize_for_inference
from shared_networks.networks.blocks.depthwise import DepthwiseConv3d
from shared_networks.networks.blocks.ecsa import ChannelAttentionBlock
from shared_networks.networks.blocks.gns import GroupNormShuffle
from shared_networks.networks.blocks.window_blocks import DecoderBlock, EncoderBlock
from shared_networks.networks.getnet import PRESETS

NARROW = {"width": 12, "heads": (1, 2, 2, 4), "window": 3}
GNS_UNITS = [("gn+gelu", "gn", "gn+gelu"), ("bn+relu", "bn", "bn+relu"), ("gn", "gn+gelu", "gn")]
FLOAT64_TOLERANCES = {"atol": 1e-10, "rtol": 1e-10}


def count_gmacs(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops() / 2e9


@pytest.mark.parametrize(
    ("arguments", "parameter_count", "expected_gmacs"),
    [
        ({}, 31_977_684, 108.128),
        ({"depth_merge": False}, 28_875_732, 167.744),
        ({"ecsa": False}, 23_966_892, 107.648),
        ({"gns": False}, 31_869_828, 107.808),
        ({"gns": False, "ecsa": False}, 23_859_036, 107.328),
        (PRESETS["vtunet"], 20_757_084, 163.532),
        (PRESETS["small"], 3_684_052, 9.001),
        ({"fusion": "learned"}, 31_977_696, 108.128),
    ],
)
def test_model_size_matches_the_design(arguments, parameter_count, expected_gmacs):
    with torch.device("meta"):
        network = GETNet(**arguments).eval()
        image = torch.empty(1, 4, 128, 128, 128)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameter_count
    assert count_gmacs(lambda: reference.run_getnet(network, image)) == pytest.approx(expected_gmacs, rel=1e-3)


def test_a_training_pass_of_the_paper_preset_dispatches_few_operators():
    with torch.device("meta"):
        network = GETNet()
        image = torch.empty(1, 4, 128, 128, 128)
    counts, attention_count = count_operators(lambda: network(image).sum().backward())
    assert attention_count == 18
    assert counts.total() <= 2400


@pytest.mark.parametrize(("depth_merge", "published_gmacs"), [(True, 81.95), (False, 130.94)])
def test_operation_count_matches_the_paper_under_its_convention(depth_merge, published_gmacs):
    with torch.device("meta"):
        network = GETNet(depth_merge=depth_merge).eval()
        image = torch.empty(1, 4, 128, 128, 128)
    normalized_counts = []
    for module in network.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.register_forward_hook(lambda _, __, output: normalized_counts.append(output.numel()))
    with FlopCounterMode(display=False) as counter:
        reference.run_getnet(network, image)
    attention_macs = counter.get_flop_counts()["Global"][torch.ops.aten.bmm] / 2
    layer_macs = counter.get_total_flops() / 2 - attention_macs
    score_count = attention_macs / (2 * 32)  # two products with a head size of 32
    total_macs = layer_macs + 4 * sum(normalized_counts) + 3 * score_count
    assert total_macs / 1e9 == pytest.approx(published_gmacs, rel=2e-3)


@given(grid=st.tuples(*[st.integers(1, 11)] * 3), window=st.sampled_from([2, 3, 4, 7]), shifted=st.booleans())
def test_window_blocks_equal_the_reference_blocks(grid, window, shifted):
    encoder = reference.randomize_weights(EncoderBlock(8, 2, window, shifted, 0.0))
    decoder = reference.randomize_weights(DecoderBlock(8, 2, window, shifted, 0.0, (0.3, 0.7), "1/d", 5000.0))
    x, y = torch.randn(2, 2, *grid, 8, dtype=torch.float64)
    encoded, key_values = encoder(x)
    expected, expected_key_values = reference.run_encoder_block(encoder, x)
    assert_close(encoded, expected, **FLOAT64_TOLERANCES)
    assert_close(
        decoder(y, key_values),
        reference.run_decoder_block(decoder, y, expected_key_values, (0.3, 0.7), base=5000),
        **FLOAT64_TOLERANCES,
    )


@pytest.mark.parametrize("units", GNS_UNITS)
def test_gns_has_the_requested_units(units):
    block = GroupNormShuffle(24, units)
    names = {"GroupNorm": "gn", "BatchNorm3d": "bn", "GELU": "+gelu", "ReLU": "+relu"}
    assert "".join(names.get(type(layer).__name__, " ") for layer in block.branch).split() == list(units)


@pytest.mark.parametrize("units", GNS_UNITS)
def test_gns_equals_the_reference_block(units):
    block = reference.randomize_weights(GroupNormShuffle(24, units))
    x = torch.randn(2, 3, 4, 5, 24, dtype=torch.float64)
    assert_close(block(x), reference.run_gns(block, x), **FLOAT64_TOLERANCES)


@pytest.mark.parametrize("grid", [(1, 1, 1), (2, 4, 9)])
def test_ecsa_equals_the_reference_block(grid):
    block = reference.randomize_weights(ChannelAttentionBlock(32, 0.0))
    x = torch.randn(2, *grid, 32, dtype=torch.float64)
    assert_close(block(x), reference.run_ecsa(block, x), **FLOAT64_TOLERANCES)


@pytest.mark.parametrize(
    ("size", "arguments", "fusion"),
    [
        ((1, 1, 1), {}, {}),
        ((5, 33, 9), {"fusion": 0.2, "cross_scale": "1/sqrt(d)"}, {"weights": (0.2, 0.8), "cross_power": -0.5}),
        ((37, 50, 61), {"fusion": (1, 1), "fpe_base": 20_000}, {"weights": (1, 1), "base": 20_000}),
        ((21, 18, 35), PRESETS["vtunet"], {}),
    ],
)
def test_any_size_equals_the_reference_network(size, arguments, fusion):
    network = reference.randomize_weights(GETNet(**NARROW, **arguments))
    image = torch.randn(2, 4, *size, dtype=torch.float64)
    optimized = optimize_for_inference(network, torch.float64)
    with torch.no_grad():
        expected = reference.run_getnet(network, image, **fusion)
        optimized(torch.zeros(1, 4, 8, 8, 8, dtype=torch.float64))  # constants cached for this grid must not be reused
        for candidate in (network, optimized, optimized):
            assert_close(candidate(image), expected, **FLOAT64_TOLERANCES)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_optimized_network_keeps_the_logits(dtype, tolerance):
    network = reference.randomize_weights(GETNet(**NARROW)).float()
    image = torch.randn(2, 4, 30, 41, 20)
    with torch.no_grad():
        expected = network(image)
        assert (optimize_for_inference(network, dtype)(image.to(dtype)) - expected).norm() < tolerance * expected.norm()
        assert torch.equal(network(image), expected)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_gradients_equal_the_reference_gradients(checkpointing):
    network = reference.randomize_weights(GETNet(**NARROW, drop_path=0.0, checkpointing=checkpointing)).train()
    image = torch.randn(2, 4, 17, 22, 30, dtype=torch.float64)
    actual, expected = (
        torch.autograd.grad(logits.square().mean(), list(network.parameters()))
        for logits in (network(image), reference.run_getnet(network, image))
    )
    assert_close(actual, expected, atol=1e-9, rtol=1e-8)


def test_stochastic_depth_drops_entire_samples():
    torch.manual_seed(0)
    block = reference.randomize_weights(EncoderBlock(8, 2, 3, True, 0.5)).train()
    x = torch.randn(32, 4, 5, 4, 8, dtype=torch.float64)
    unchanged = (block(x)[0] == x).flatten(1)
    assert torch.equal(unchanged.all(1), unchanged.any(1))
    assert 0 < unchanged.all(1).sum() < 20


def test_depthwise_kernels_get_float32_gradients_under_autocast():
    conv = DepthwiseConv3d(64, 7, bias=True)
    x = torch.randn(2, 2, 2, 2, 64).bfloat16().movedim(-1, 1)
    expected = torch.autograd.grad(conv(x.float()).square().sum(), conv.weight)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(torch.autograd.grad(conv(x).square().sum(), conv.weight), expected)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"width": 50}, "50"),
        ({"fusion": "lerned"}, "learned"),
        ({"fusion": 1.5}, "1.5"),
        ({"gns_units": ["ln"] * 3}, "ln"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, expected_text):
    with assert_input_error(expected_text), torch.device("meta"):
        GETNet(**arguments)
