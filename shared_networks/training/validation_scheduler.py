"""Decides when to validate, and keeps the best score."""

import math
import time
from typing import Any

from ignite.engine import Engine

from ..runtime.distributed import all_gather_object
from .schedule import LearningRateSchedule
from .validation import ValidationEvaluator

MAX_VALIDATION_TIME_FRACTION = 0.1  # of a run that is limited by max_minutes


class ValidationScheduler:
    """Validates every `epoch_interval` epochs or, without one, `num_validations` times evenly spread over the run.

    The last step is always validated.

    Attributes:
        best_metric: The highest finite validation Dice so far.
        is_due: Whether the present step still has to be validated.
    """

    def __init__(
        self,
        evaluator: ValidationEvaluator,
        schedule: LearningRateSchedule,
        num_validations: int,
        epoch_interval: int | None = None,
    ) -> None:
        self.evaluator = evaluator
        self.schedule = schedule
        self.num_validations = num_validations
        self.epoch_interval = epoch_interval
        self.best_metric: float | None = None
        self.last_validation_iteration = 0
        self.is_due = False
        self._period_index = 0
        self._earliest_seconds = 0.0  # on the schedule's clock

    def attach(self, engine: Engine) -> None:
        self.state: Any = engine.state

    def _get_period_index(self) -> int:
        period_count = min(self.num_validations, self.state.max_epochs)
        return int(self.schedule.get_progress(self.state.iteration) * period_count)

    def start(self) -> None:
        """Call before the first step, once any checkpoint has been restored."""
        self._period_index = self._get_period_index()
        is_finished = self.schedule.get_progress(self.state.iteration) >= 1
        self.is_due |= is_finished and self.last_validation_iteration < self.state.iteration

    def update(self) -> None:
        """Set `is_due` for the step that has just ended."""
        previous_index = self._period_index
        self._period_index = self._get_period_index()
        if self.epoch_interval:
            is_scheduled = self.state.iteration % (self.state.epoch_length * self.epoch_interval) == 0
        else:
            is_scheduled = self._period_index > previous_index
        is_finished = self.schedule.get_progress(self.state.iteration) >= 1
        self.is_due = is_finished or (is_scheduled and self.schedule.elapsed_seconds >= self._earliest_seconds)

    def validate(self) -> tuple[dict[str, float], bool]:
        """The metrics, and whether these weights are the best. Without validation cases the latest always are."""
        self.last_validation_iteration = self.state.iteration
        self.is_due = False
        if not len(self.evaluator.dataset):
            return {}, True
        start_time = time.monotonic()
        score = self.evaluator.compute_dice(self.state.epoch)
        if self.schedule.max_minutes and not self.epoch_interval:
            duration = all_gather_object(time.monotonic() - start_time)[0]
            self._earliest_seconds = self.schedule.elapsed_seconds + duration / MAX_VALIDATION_TIME_FRACTION
        is_best = math.isfinite(score) and (self.best_metric is None or score >= self.best_metric)
        if is_best:
            self.best_metric = score
        return self.evaluator.get_scalar_metrics(), is_best

    def state_dict(self) -> dict[str, Any]:
        return {
            "best_metric": self.best_metric,
            "last_validation_iteration": self.last_validation_iteration,
            "is_due": self.is_due,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_metric = state_dict["best_metric"]
        self.last_validation_iteration = state_dict["last_validation_iteration"]
        self.is_due = state_dict["is_due"]
