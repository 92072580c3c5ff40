"""Deep supervision, for networks that return logits at several strides."""

from collections.abc import Callable

from torch import Tensor, nn


class MultiscaleNetwork(nn.Module):
    """Makes a network's `compute_multiscale_logits` its `forward`, the only method that DDP synchronizes."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> dict[int, Tensor]:
        return self.network.compute_multiscale_logits(x)  # type: ignore[operator]


def compute_multiscale_loss(
    loss_function: Callable[[Tensor, Tensor], Tensor],
    logits_by_stride: dict[int, Tensor],
    label: Tensor,
    auxiliary_weight: float,
) -> Tensor:
    """The loss at stride 1, plus `auxiliary_weight` times the loss at each other stride.

    Auxiliary logits are compared with the label at the center of their pixels.
    """
    loss = loss_function(logits_by_stride[1], label).mean()
    for stride, logits in logits_by_stride.items():
        if stride > 1:
            coarse_label = label[:, :, stride // 2 :: stride, stride // 2 :: stride]
            logits = logits[:, :, : coarse_label.shape[2], : coarse_label.shape[3]]
            loss = loss + auxiliary_weight * loss_function(logits, coarse_label).mean()
    return loss
