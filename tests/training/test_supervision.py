"""Deep supervision and the bias initialization of ShiftTransUNet."""

import pytest
import torch
from helpers import open_training
from monai.engines import IterationEvents

from shared_networks import ShiftTransUNet
from shared_networks.training.supervision import compute_multiscale_loss

NARROW = {"width": 8, "blocks": [1, 1, 1], "mixer_width": 24, "decoder_widths": [16, 16, 8, 8, 8], "branch_width": 8}


@pytest.mark.parametrize("skips", ["full", "plain"])
@pytest.mark.parametrize(("class_count", "shapes"), [(4, [(9, 11), (4, 6)]), (9, [(4, 6)]), (17, [])])
def test_auxiliary_logits_use_the_label_at_their_pixel_centers(skips, class_count, shapes):
    network = ShiftTransUNet(1, class_count, skips=skips, **NARROW)
    label = torch.arange(45).expand(2, 1, 35, -1)
    calls = []

    def record_call(logits, label):
        calls.append((logits.shape, label.shape, label[0, 0, 0, :2].tolist()))
        return logits

    compute_multiscale_loss(record_call, network.compute_multiscale_logits(torch.randn(2, 1, 35, 45)), label, 0.5)
    first_columns = {(35, 45): [0, 1], (9, 11): [2, 6], (4, 6): [4, 12]}
    assert calls == [((2, class_count, *size), (2, 1, *size), first_columns[size]) for size in [(35, 45), *shapes]]


@pytest.mark.parametrize(("recipe", "weight"), [("tuned", 0.5), ("paper", 0.0)])
def test_the_loss_is_the_weighted_sum_over_strides(tmp_path, data, recipe, weight):
    trainer = open_training("acdc", data("acdc"), tmp_path, recipe=recipe, pretrained=False).trainer
    terms = []
    totals = []
    trainer.loss_function.register_forward_hook(
        lambda _, inputs, value: terms.append((inputs[0].shape[2], value.item()))
    )

    @trainer.on(IterationEvents.LOSS_COMPLETED)
    def check_loss():
        assert [size for size, _ in terms] == ([32, 8, 4] if weight else [32])
        totals.append(terms[0][1] + weight * sum(value for _, value in terms[1:]))
        assert trainer.state.output["loss"].item() == pytest.approx(totals[-1])
        terms.clear()

    trainer.run()
    assert len(totals) == trainer.state.iteration


def test_bias_initialization_makes_an_untrained_network_predict_background():
    torch.manual_seed(0)
    image = torch.randn(2, 1, 32, 32)
    fractions = [
        ShiftTransUNet(1, 9, background_bias_init=bias, **NARROW)(image).softmax(1)[:, 0].mean() for bias in (0, 4)
    ]
    assert fractions[0] < 0.2
    assert fractions[1] > 0.7
