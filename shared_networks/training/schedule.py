"""The progress of a run, by steps or by the clock, and the learning rate that follows from it."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from ignite.engine import Engine, Events

from ..errors import require_choice
from ..runtime.distributed import all_gather_object

UNLIMITED_EPOCHS = 1_000_000
LR_FACTORS: dict[str, Callable[[float], float]] = {
    "poly": lambda progress: (1 - progress) ** 0.9,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "linear": lambda progress: min((progress + 1e-3) / 0.04, (1 - progress) / 0.96),  # with a warm-up of 4%
}


class LearningRateSchedule:
    """Fits a learning-rate schedule to the trainer's `max_epochs` or to `max_minutes`, whichever ends first.

    Args:
        learning_rate: The peak.
        name: A key of `LR_FACTORS`.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, learning_rate: float, name: str, max_minutes: float | None = None
    ) -> None:
        require_choice("lr_schedule", name, LR_FACTORS)
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.name = name
        self.max_minutes = max_minutes
        self.elapsed_seconds = 0.0
        self._last_time: float | None = None

    def attach(self, engine: Engine) -> None:
        self.state = engine.state
        engine.add_event_handler(Events.ITERATION_STARTED, self._set_learning_rate)

    def get_progress(self, iteration: int) -> float:
        """The fraction of the run that is complete after `iteration` steps."""
        progress = iteration / ((self.state.max_epochs or 1) * (self.state.epoch_length or 1))
        if self.max_minutes:
            progress = max(progress, self.elapsed_seconds / (60 * self.max_minutes))
        return min(1.0, progress)

    def _set_learning_rate(self) -> None:
        if self._last_time is None:
            self._last_time = time.monotonic()
        factor = LR_FACTORS[self.name](self.get_progress(self.state.iteration - 1))
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate * factor

    def update_clock(self) -> None:
        """Add the time since the last call, or since the start of the first step."""
        now = time.monotonic()
        self.elapsed_seconds += now - (self._last_time or now)
        self._last_time = now
        if self.max_minutes:  # all processes must follow one clock
            self.elapsed_seconds = all_gather_object(self.elapsed_seconds)[0]

    def state_dict(self) -> dict[str, Any]:
        return {"elapsed_seconds": self.elapsed_seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.elapsed_seconds = state_dict["elapsed_seconds"]
