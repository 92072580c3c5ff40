"""Muon against torch's optimizers."""

import pytest
import torch
from torch.testing import assert_close

from shared_networks.training.optimizers import Muon, build_optimizer


def test_muon_equals_the_torch_optimizers():
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(16, 24, 1)
    reference = torch.nn.Linear(16, 24)
    reference.load_state_dict({"weight": conv.weight[:, :, 0, 0], "bias": conv.bias})
    optimizers = [
        Muon(conv, 0.01, 0.1, torch.float32),
        torch.optim.Muon([reference.weight], 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([reference.bias], 0.01, (0.9, 0.99), weight_decay=0),
    ]
    for _ in range(3):
        reference.weight.grad = torch.randn(24, 16)
        reference.bias.grad = torch.randn(24)
        conv.weight.grad = reference.weight.grad.clone()[..., None, None]
        conv.bias.grad = reference.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(conv.weight[:, :, 0, 0], reference.weight, atol=3e-4, rtol=0)
    assert_close(conv.bias, reference.bias, atol=3e-4, rtol=0)


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw", "muon"])
def test_a_learning_rate_tensor_gives_the_same_step(name):
    """A CUDA graph reads the learning rate from a tensor."""
    states = []
    for learning_rate in (0.02, torch.tensor(0.02)):
        torch.manual_seed(0)
        network = torch.nn.Linear(16, 24)
        optimizer = build_optimizer(name, network, 1.0, 0.1)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        network(torch.randn(8, 16)).square().mean().backward()
        optimizer.step()
        states.append(network.state_dict())
    torch.testing.assert_close(*states)
