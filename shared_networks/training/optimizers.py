"""The recipes' optimizers. All are fused: they skip a step, without a host synchronization, if `found_inf` is 1."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import require_choice

MATRIX_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
MIN_MATRIX_SIDE = 16
MUON_MOMENTUM = 0.9
NEWTON_SCHULZ_STEPS = 5
IMPLEMENTATION_KEYS = ("fused", "foreach", "capturable")


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of (N, rows, columns) matrices towards 1, by Newton-Schulz steps in `dtype`."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = (x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


def _flatten_matrices(tensors: list[Tensor]) -> Tensor:
    """One vector of all the values, with each kernel's input channels innermost, as channels-last stores them."""
    return torch.cat([tensor.movedim(1, -1).flatten() for tensor in tensors])


def _copy_into_matrices(tensors: list[Tensor], values: Tensor) -> None:
    """The inverse of `_flatten_matrices`, in place."""
    targets = [tensor.movedim(1, -1) for tensor in tensors]
    parts = values.split([target.numel() for target in targets])
    torch._foreach_copy_(targets, [part.view(target.shape) for part, target in zip(parts, targets, strict=True)])


class Muon(torch.optim.AdamW):
    """Orthogonalized momentum for dense kernels and matrices, and AdamW for every other parameter.

    `torch.optim.Muon` takes neither convolution kernels nor vectors, loops over its matrices, and always computes in
    bfloat16, which is slow on processors without it. Updates are scaled to AdamW's size, so one `lr` serves both.

    Args:
        weight_decay: Applies to the matrices only.
        dtype: The precision of the orthogonalization.
    """

    def __init__(self, network: nn.Module, lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        matrices = [
            module.weight
            for module in network.modules()
            if isinstance(module, MATRIX_LAYERS) and min(module.weight.shape[:2]) >= MIN_MATRIX_SIDE
        ]
        matrix_ids = {id(weight) for weight in matrices}
        others = [parameter for parameter in network.parameters() if id(parameter) not in matrix_ids]
        groups = [{"params": others, "weight_decay": 0.0}, {"params": matrices, "weight_decay": weight_decay}]
        super().__init__(groups, lr=lr, betas=(0.9, 0.99), fused=True)
        self.dtype = dtype

    def _get_momentum(self, weight: Tensor) -> Tensor:
        if weight not in self.state:  # AdamW's `load_state_dict` expects a step in every state
            self.state[weight] = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        return self.state[weight]["momentum"]

    def _update_matrices(self, group: dict[str, Any], weights_by_shape: dict[tuple[int, int], list[Any]]) -> None:
        """Elementwise arithmetic runs once on all matrices, and the orthogonalization once per shape."""
        weights = [weight for same_shape in weights_by_shape.values() for weight in same_shape]
        momenta = [self._get_momentum(weight) for weight in weights]
        applied = 1 - getattr(self, "found_inf", 0.0)  # 0 turns the step into the identity

        gradient = _flatten_matrices([weight.grad for weight in weights]).nan_to_num_(0, 0, 0).mul_(applied)
        momentum = _flatten_matrices(momenta).lerp_(gradient, (1 - MUON_MOMENTUM) * applied)
        update = gradient.lerp_(momentum, MUON_MOMENTUM)  # Nesterov
        sizes = [len(same_shape) * math.prod(shape) for shape, same_shape in weights_by_shape.items()]
        for shape, values in zip(weights_by_shape, update.split(sizes), strict=True):
            matrices = values.view(-1, *shape)
            torch.mul(orthogonalize(matrices, self.dtype), 0.2 * math.sqrt(max(shape)), out=matrices)

        values = _flatten_matrices(weights)
        values.sub_(update.add_(values, alpha=group["weight_decay"]).mul_(group["lr"] * applied))
        _copy_into_matrices(weights, values)
        _copy_into_matrices(momenta, momentum)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[1]
        weights_by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                weights_by_shape[len(weight), weight.numel() // len(weight)].append(weight)
        if weights_by_shape:
            self._update_matrices(group, weights_by_shape)
        for weight in group["params"]:
            weight.grad = None  # so that AdamW skips it
        return super().step(closure)


def _build_sgd(network: nn.Module, lr: float, weight_decay: float) -> torch.optim.SGD:
    optimizer = torch.optim.SGD(network.parameters(), lr, momentum=0.9, weight_decay=weight_decay, fused=True)
    for parameter in network.parameters():  # a skipped first step would leave the fused kernel's buffers uninitialized
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def build_optimizer(
    name: str, network: nn.Module, lr: float, weight_decay: float, dtype: torch.dtype = torch.float32
) -> torch.optim.Optimizer:
    """Build "sgd" (with momentum 0.9), "adam", "adamw" or "muon". `dtype` is the precision of Muon's products."""
    require_choice("The optimizer's name", name, ("sgd", "adam", "adamw", "muon"))
    if name == "muon":
        return Muon(network, lr, weight_decay, dtype)
    if name == "sgd":
        return _build_sgd(network, lr, weight_decay)
    optimizer_class = torch.optim.Adam if name == "adam" else torch.optim.AdamW
    return optimizer_class(network.parameters(), lr, weight_decay=weight_decay, fused=True)


def is_fused(optimizer: torch.optim.Optimizer) -> bool:
    """Whether `optimizer` takes `found_inf` and `lr` as device tensors. SGD must have its momentum buffers already."""
    if type(optimizer) is torch.optim.SGD and not optimizer.state:
        return False
    is_known_type = type(optimizer) in (Muon, torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
    return is_known_type and all(group["fused"] for group in optimizer.param_groups)


def load_optimizer_state(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """Like `load_state_dict`, but the optimizer keeps its own choice of kernels."""
    groups = [
        saved_group | {key: group[key] for key in IMPLEMENTATION_KEYS if key in group}
        for saved_group, group in zip(state_dict["param_groups"], optimizer.param_groups, strict=True)
    ]
    optimizer.load_state_dict(state_dict | {"param_groups": groups})
