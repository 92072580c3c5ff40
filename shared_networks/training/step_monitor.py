"""Reads each training step's loss from the device without stalling the device."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import InputError

MAX_PENDING_STEP_COUNT = 8


@dataclass(frozen=True)
class StepInfo:
    """What the host knows about a step when it launches it."""

    iteration: int
    epoch: int
    learning_rate: float
    case_names: list[str]


class StepMonitor:
    """Passes each step and its loss to `listeners`, in order, once the device has finished it.

    On a GPU that is up to `MAX_PENDING_STEP_COUNT` steps later. A step that failed raises an `InputError` instead.
    """

    def __init__(self) -> None:
        self.listeners: list[Callable[[StepInfo, float], None]] = []
        self._pending: deque[tuple[StepInfo, Tensor, torch.cuda.Event | None]] = deque()

    def add_step(self, step: StepInfo, status: Tensor) -> None:
        """`status` holds the loss, and 1 if the step failed or 0 if it did not."""
        event = None
        if status.is_cuda:
            status = status.to("cpu", non_blocking=True)
            event = torch.cuda.Event()
            event.record()
        self._pending.append((step, status, event))
        self._collect(MAX_PENDING_STEP_COUNT)

    def synchronize(self) -> None:
        """Wait for all steps."""
        self._collect(0)

    def _collect(self, max_pending_count: int) -> None:
        while self._pending:
            step, status, event = self._pending[0]
            if event is not None and not event.query():
                if len(self._pending) <= max_pending_count:
                    return
                event.synchronize()  # the later steps keep the device busy
            loss, has_failed = status.tolist()
            if has_failed:
                raise InputError(
                    f"The loss or its gradient is not finite at step {step.iteration}, on "
                    f"{', '.join(sorted(set(step.case_names)))}. That update was neither applied nor saved. "
                    "Check those cases, or train again with a lower learning_rate."
                )
            self._pending.popleft()
            for listener in self.listeners:
                listener(step, loss)
