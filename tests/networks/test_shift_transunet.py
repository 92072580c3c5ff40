"""ShiftTransUNet against its reference implementation."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import reference_networks as reference
from shared_networks import ShiftTransUNet
from shared_networks.inference.optimization import optimize_for_inference
from shared_networks.networks.blocks.mixers import shift_channels
from shared_networks.networks.shift_transunet import PRESETS

NARROW = {"width": 8, "blocks": (1, 2, 1), "mixer_width": 128, "decoder_widths": (16, 12, 8, 8, 4), "branch_width": 4}
ATTENTION = {"mixer": "attention"}


@pytest.mark.parametrize(
    ("arguments", "parameter_count", "expected_gmacs"),
    [
        (PRESETS["transunet"], 105_277_081, 29.253),
        ({"skips": "plain", "separable": "none"}, 24_946_585, 12.823),
        ({**ATTENTION, "separable": "none"}, 119_181_209, 39.520),
        ({**ATTENTION, "skips": "plain"}, 101_451_257, 27.271),
        ({}, 28_968_057, 13.347),
        ({"out_channels": 4}, 28_967_972, 13.343),
        ({"fuse_deepest": False}, 21_386_681, 11.862),
        (PRESETS["light"], 16_659_257, 6.555),
        (PRESETS["small"], 2_554_857, 1.561),
    ],
)
def test_model_size_matches_the_design(arguments, parameter_count, expected_gmacs):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = ShiftTransUNet(**arguments).eval()
        network(torch.empty(1, 1, 224, 224))
    extra_rgb_stem_macs = 2 * 49 * 112**2 * arguments.get("width", 64)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameter_count
    assert (counter.get_total_flops() / 2 + extra_rgb_stem_macs) / 1e9 == pytest.approx(expected_gmacs, rel=1e-3)


@pytest.mark.parametrize(("channel", "row", "column"), [(1, 2, 0), (2, 2, 2), (5, 1, 1), (6, 3, 1), (8, 2, 1)])
def test_shift_moves_a_twelfth_of_the_channels_each_way(channel, row, column):
    x = torch.zeros(1, 4, 3, 24)
    x[0, 2, 1, channel] = 1
    assert shift_channels(x).nonzero().tolist() == [[0, row, column, channel]]


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((1, 1, 1), {}),
        ((1, 97, 211), {"separable": "all"}),
        ((1, 224, 160), {**PRESETS["transunet"], "mixer_depth": 2}),
        ((3, 33, 16), {"fuse_deepest": False}),
        ((2, 40, 50), {"skips": "plain"}),
    ],
)
def test_any_size_equals_the_reference_network(shape, arguments):
    network = reference.randomize_weights(ShiftTransUNet(shape[0], 5, **NARROW, **arguments))
    image = torch.randn(2, *shape, dtype=torch.float64)
    with torch.no_grad():
        expected = reference.run_shift_transunet(network, image)
        assert expected.shape == (2, 5, *shape[1:])
        for candidate in (network, optimize_for_inference(network, torch.float64)):
            assert_close(candidate(image), expected, atol=1e-9, rtol=1e-9)


@pytest.mark.parametrize("arguments", [{}, PRESETS["transunet"] | {"mixer_depth": 1}])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_optimized_network_keeps_the_logits(arguments, dtype, tolerance):
    network = reference.randomize_weights(ShiftTransUNet(**NARROW, **arguments)).float()
    image = torch.randn(3, 1, 64, 48)
    with torch.no_grad():
        expected = network(image)
        assert (optimize_for_inference(network, dtype)(image.to(dtype)) - expected).norm() < tolerance * expected.norm()
