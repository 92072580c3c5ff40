"""The training step."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import SimpleInferer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..inference.cpu_attention import use_grouped_attention
from ..networks.getnet import GETNet
from ..networks.shift_transunet import ShiftTransUNet
from ..runtime.device import configure_cudnn, resolve_device
from ..runtime.distributed import get_rank, get_world_size
from .autocast import use_mixed_precision
from .cuda_graph import GraphedStep, StepFunction
from .loss import DiceCrossEntropy
from .optimizers import is_fused
from .step_monitor import StepInfo, StepMonitor
from .supervision import MultiscaleNetwork, compute_multiscale_loss


class Trainer(SupervisedTrainer):
    """MONAI's trainer with augmentation on the device, seeded dropout, and a step in which the host never waits.

    A non-finite update is skipped on the device, as is every update after it, until `step_monitor` raises the error.
    Call `step_monitor.synchronize()` before saving anything.

    Args:
        device: A device, or "auto".
        augmentation: Transforms a whole batch, after it has reached the device.
        dtype: The precision of autocast. float16 comes with loss scaling.
        max_grad_norm: The largest gradient norm, or None for no clipping.
        seed: Together with the iteration and the rank, it seeds torch's generators for each step.
        compile: Whether to train through `torch.compile`. Validation uses the uncompiled network.
        cuda_graph: Whether to replay the step as a CUDA graph where that is possible: on one GPU, with a fused
            optimizer and no handler of `IterationEvents`. None means True with `compile` and a built-in network,
            loss and inferer; a graph does not repeat the Python code of a step, which other ones may need.
        deep_supervision: The loss weight of the auxiliary logits, if the network has `compute_multiscale_logits`.
        kwargs: The arguments of `SupervisedTrainer`.
    """

    def __init__(
        self,
        device: Any,
        seed: int,
        augmentation: Callable[[Any], Any] | None = None,
        dtype: torch.dtype = torch.float32,
        max_grad_norm: float | None = None,
        compile: bool = False,
        cuda_graph: bool | None = None,
        deep_supervision: float = 0.0,
        **kwargs: Any,
    ) -> None:
        self.device = resolve_device(device)
        self.step_monitor = StepMonitor()  # before the handlers are attached
        super().__init__(device=self.device, decollate=False, **kwargs)
        self.logger.disabled = True  # errors are reported once, by the caller
        self.augmentation = augmentation
        self.dtype = dtype
        self.max_grad_norm = max_grad_norm
        self.seed = seed
        self.is_compiled = compile
        self.cuda_graph = cuda_graph
        self.grad_scaler = torch.amp.GradScaler(self.device.type, enabled=dtype == torch.float16)
        self.step_function: StepFunction = self._run_step
        self._has_failed = torch.zeros((), dtype=torch.bool, device=self.device)
        self._parameters = list(self.network.parameters())
        self._forward: Callable[..., Any] = self._wrap_network(deep_supervision)
        self._compute_loss: Callable[..., Tensor] = partial(
            compute_multiscale_loss, self.loss_function, auxiliary_weight=deep_supervision
        )
        if compile:
            self._forward = torch.compile(self._forward, dynamic=False)
            self._compute_loss = torch.compile(self._compute_loss, dynamic=False)

    def _wrap_network(self, deep_supervision: float) -> nn.Module:
        network = self.network
        if deep_supervision and hasattr(network, "compute_multiscale_logits"):
            network = MultiscaleNetwork(network)
        if get_world_size() > 1:
            uses_all_parameters = isinstance(self.network, GETNet | ShiftTransUNet)  # MONAI's UNETR does not
            network = DistributedDataParallel(network, find_unused_parameters=not uses_all_parameters)
        return network

    def _should_use_cuda_graph(self) -> bool:
        if self.device.type != "cuda" or get_world_size() > 1 or not is_fused(self.optimizer):
            return False
        if any(self._event_handlers[event] for event in IterationEvents):
            return False
        if self.cuda_graph is not None:
            return self.cuda_graph
        if not self.is_compiled:
            return False
        is_builtin_network = hasattr(self.network, "network_config") and not getattr(self.network, "checkpointing", 0)
        return (
            is_builtin_network and type(self.loss_function) is DiceCrossEntropy and type(self.inferer) is SimpleInferer
        )

    def run(self) -> None:  # type: ignore[override]
        if self._should_use_cuda_graph():
            self.step_function = GraphedStep(self._run_step, self.optimizer, self.device)
        with ExitStack() as contexts:
            if self.device.type == "cpu" and not self.is_compiled:
                contexts.enter_context(use_grouped_attention(self.network))
            super().run()
        self.step_monitor.synchronize()

    def _seed_generators(self) -> None:
        entropy = [self.seed, self.state.iteration, get_rank()]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def _update_weights(self, loss: Tensor) -> None:
        """Clip the gradient and step the optimizer, unless the gradient is not finite or a step has failed."""
        self.grad_scaler.unscale_(self.optimizer)
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        gradient_norm = nn.utils.get_total_norm(gradients)
        has_overflow = ~gradient_norm.isfinite()
        self._has_failed |= ~loss.isfinite()
        if self.grad_scaler.is_enabled():  # an overflow only lowers the scale, until there is none left to lower
            self._has_failed |= has_overflow & (self.grad_scaler.scale(torch.ones_like(loss)) <= 1)
        else:
            self._has_failed |= has_overflow
        should_skip = self._has_failed | has_overflow
        if self.max_grad_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self.max_grad_norm, gradient_norm)
        if is_fused(self.optimizer) and self.device.type != "mps":
            self.optimizer.found_inf = should_skip.float()  # type: ignore[attr-defined]
            self.optimizer.step()
        elif not should_skip:
            self.optimizer.step()
        self.grad_scaler.update()

    def _run_step(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits, and the status that `StepMonitor.add_step` takes."""
        output = self.state.output
        self.optimizer.zero_grad()
        with configure_cudnn(benchmark=True):  # for the step alone: validation has a new shape with every scan
            with use_mixed_precision(self.network, self.device, self.dtype):
                prediction = self.inferer(image, self._forward)
            logits_by_stride = prediction if isinstance(prediction, dict) else {1: prediction}
            output["pred"] = logits_by_stride[1]
            self.fire_event(IterationEvents.FORWARD_COMPLETED)
            output["loss"] = self._compute_loss(logits_by_stride | {1: output["pred"]}, label)
            self.fire_event(IterationEvents.LOSS_COMPLETED)
            self.grad_scaler.scale(output["loss"]).backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        loss = output["loss"].detach().float()
        self._update_weights(loss)
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return output["pred"].detach(), torch.stack([loss, self._has_failed.float()])

    def _iteration(self, engine: SupervisedTrainer, batchdata: dict[str, Any]) -> dict[str, Any]:
        state = self.state
        self._seed_generators()
        batch = batchdata | {key: batchdata[key].to(self.device, non_blocking=True) for key in ("image", "label")}
        if self.augmentation:
            batch = self.augmentation(batch)
        if not self.network.training:
            self.network.train()
        state.output = {"image": batch["image"].float(), "label": batch["label"]}
        logits, status = self.step_function(state.output["image"], state.output["label"])
        learning_rate = self.optimizer.param_groups[0]["lr"]
        self.step_monitor.add_step(StepInfo(state.iteration, state.epoch, learning_rate, batch["case"]), status)
        return state.output | {"pred": logits, "loss": status[0].clone()}
