"""The loss of both papers and of the tuned recipe."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from ..schemas.recipe import LossSettings


def _sum_over_processes(values: Tensor) -> Tensor:
    """The sum over all processes. Its gradient is scaled by their number, which DDP's averaging undoes."""
    total = values.detach().clone()
    distributed.all_reduce(total)
    return total + distributed.get_world_size() * (values - values.detach())


class DiceCrossEntropy(nn.Module):
    """Soft Dice over the whole batch of all processes, plus cross-entropy.

    It takes logits (B, K, *spatial) and class indices (B, 1, *spatial). MONAI's `DiceCELoss` would apply a softmax to
    overlapping regions, and would compute Dice separately in each process.

    Args:
        regions: For overlapping outputs, the classes that make up each one; they get a sigmoid. Otherwise a softmax.
        lambda_dice: Weight of the Dice loss.
        lambda_ce: Weight of the cross-entropy.
        squared_pred: Whether Dice's denominator sums squared probabilities.
        smooth: Added to Dice's numerator and denominator.
        include_background: Whether a softmax's class 0 counts towards Dice.
    """

    def __init__(
        self,
        regions: Sequence[Sequence[int]] | None = None,
        lambda_dice: float = LossSettings.lambda_dice,
        lambda_ce: float = LossSettings.lambda_ce,
        squared_pred: bool = LossSettings.squared_pred,
        smooth: float = LossSettings.smooth,
        include_background: bool = LossSettings.include_background,
    ) -> None:
        super().__init__()
        self.regions = regions
        self.lambda_dice = lambda_dice
        self.lambda_ce = lambda_ce
        self.squared_pred = squared_pred
        self.smooth = smooth
        self.include_background = include_background

    def _compute_dice_loss(self, probabilities: Tensor, target: Tensor) -> Tensor:
        predicted = probabilities.square() if self.squared_pred else probabilities
        intersection = (probabilities * target).sum((0, 2))
        sums = torch.stack([intersection, predicted.sum((0, 2)) + target.sum((0, 2))])  # (2, K)
        if distributed.is_initialized():
            sums = _sum_over_processes(sums)
        dice = (2 * sums[0] + self.smooth) / (sums[1] + self.smooth)
        if not (self.regions or self.include_background):
            dice = dice[1:]
        return 1 - dice.mean()

    def forward(self, logits: Tensor, label: Tensor) -> Tensor:
        logits = logits.contiguous().flatten(2).float()  # (B, K, voxels)
        label = label.flatten(2)
        if self.regions:
            masks = [reduce(torch.logical_or, [label == index for index in region]) for region in self.regions]
            target = torch.cat(masks, dim=1).float()
            probabilities = logits.sigmoid()
            cross_entropy = F.binary_cross_entropy_with_logits(logits, target) if self.lambda_ce else 0.0
        else:
            label = label.long()
            target = torch.zeros_like(logits).scatter_(1, label, 1.0)
            log_probabilities = logits.log_softmax(1)
            probabilities = log_probabilities.exp()
            cross_entropy = F.nll_loss(log_probabilities, label[:, 0])
        return self.lambda_dice * self._compute_dice_loss(probabilities, target) + self.lambda_ce * cross_entropy
