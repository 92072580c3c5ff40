"""The loss against MONAI's."""

import pytest
import torch
from monai.losses import DiceCELoss, DiceLoss
from torch.testing import assert_close

from shared_networks.datasets.tasks import BRATS
from shared_networks.training.loss import DiceCrossEntropy

REGIONS = list(BRATS.regions.values())


@pytest.fixture
def label():
    torch.manual_seed(0)
    return torch.randint(4, (2, 1, 6, 5, 4))


@pytest.fixture
def region_masks(label):
    return torch.cat([label > 0, (label == 1) | (label == 3), label == 3], 1).float()


def test_softmax_loss_equals_monai_dice_ce_loss(label):
    logits = torch.randn(2, 4, 6, 5, 4)
    arguments = {"lambda_dice": 0.5, "lambda_ce": 0.5, "squared_pred": True, "include_background": True}
    reference = DiceCELoss(to_onehot_y=True, softmax=True, batch=True, **arguments)
    assert_close(DiceCrossEntropy(**arguments)(logits, label), reference(logits, label))


def test_region_loss_equals_monai_dice_loss(label, region_masks):
    logits = torch.randn(2, 3, 6, 5, 4)
    loss = DiceCrossEntropy(REGIONS, lambda_ce=0, squared_pred=True, smooth=1)
    reference = DiceLoss(sigmoid=True, squared_pred=True, batch=True, smooth_nr=1, smooth_dr=1)
    assert_close(loss(logits, label), reference(logits, region_masks))


def test_perfect_prediction_has_zero_loss(label, region_masks):
    assert DiceCrossEntropy(REGIONS)(20 * region_masks - 10, label) < 1e-3
