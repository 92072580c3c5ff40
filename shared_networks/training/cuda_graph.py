"""Replays a whole training step as one CUDA graph, which takes the launch of its kernels off the host."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

logger = logging.getLogger("segbundle")

WARMUP_STEP_COUNT = 3

StepFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@contextmanager
def record_synchronizations() -> Iterator[list[str]]:
    """Yields a list that, after the context, holds the source line of each call that made the host wait for a GPU."""
    locations: list[str] = []
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield locations
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    locations += [f"{item.filename}:{item.lineno}" for item in records if "called a synchronizing" in str(item.message)]


class GraphedStep:
    """Calls `step` for the first few batches, then captures it and replays the graph.

    A step that synchronizes with the host cannot be captured, and is called every time. So is `step` for a batch of
    another shape. The tensors that a replay returns are overwritten by the next one.

    Args:
        step: Maps an image and a label batch to tensors, and updates the weights through `optimizer`.
        optimizer: A fused optimizer. Its learning rates are read again for each replay.
    """

    def __init__(self, step: StepFunction, optimizer: torch.optim.Optimizer, device: torch.device) -> None:
        self.step = step
        self.optimizer = optimizer
        self.graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream(device)
        self._learning_rates = [torch.zeros((), device=device) for _ in optimizer.param_groups]
        self._warmup_count = 0
        self._is_capturable = True

    def _run_eagerly(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """On the stream that the capture uses, to which autograd and cuBLAS tie their state."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self.step(image, label)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _warm_up(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        self._warmup_count += 1
        if self._warmup_count < WARMUP_STEP_COUNT:
            return self._run_eagerly(image, label)
        with record_synchronizations() as locations:
            outputs = self._run_eagerly(image, label)
        if locations:
            logger.info("Training without a CUDA graph, because %s synchronizes with the host.", locations[0])
            self._is_capturable = False
        return outputs

    def _capture(self, image: Tensor, label: Tensor) -> torch.cuda.CUDAGraph:
        self._inputs = (image.clone(), label.clone())
        original_groups = [dict(group) for group in self.optimizer.param_groups]
        for group, learning_rate in zip(self.optimizer.param_groups, self._learning_rates, strict=True):
            group.update(lr=learning_rate, capturable=True)
        self.optimizer.zero_grad()
        graph = torch.cuda.CUDAGraph()
        try:
            # "thread_local", because the loader's threads allocate pinned memory meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = self.step(*self._inputs)
        finally:
            for group, original_group in zip(self.optimizer.param_groups, original_groups, strict=True):
                group.clear()
                group.update(original_group)
        return graph

    def __call__(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        if self._warmup_count < WARMUP_STEP_COUNT:
            return self._warm_up(image, label)
        if self.graph is None and self._is_capturable:
            self.graph = self._capture(image, label)
        if self.graph is None or image.shape != self._inputs[0].shape:
            return self._run_eagerly(image, label)
        self._inputs[0].copy_(image)
        self._inputs[1].copy_(label)
        for group, learning_rate in zip(self.optimizer.param_groups, self._learning_rates, strict=True):
            learning_rate.fill_(group["lr"])
        self.graph.replay()
        return self._outputs
