"""The progress bar, log.csv and TensorBoard."""

import logging
import sys
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm

from ..runtime.distributed import get_rank
from ..storage.tables import write_csv
from .schedule import LearningRateSchedule
from .step_monitor import StepInfo
from .trainer import Trainer

logger = logging.getLogger("segbundle")

PROGRESS_STEPS = 1000
PROGRESS_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left{postfix}"


class TrainingLog:
    """Adds a row for each of the first steps, then every `interval` steps and after every epoch.

    A row holds the mean loss of the steps since the row before it.
    """

    def __init__(
        self, directory: str | Path, schedule: LearningRateSchedule, interval: int = 10, tensorboard: bool = True
    ) -> None:
        self.directory = Path(directory)
        self.schedule = schedule
        self.interval = interval
        self.tensorboard = tensorboard
        self.rows: list[dict[str, Any]] = []
        self.losses: list[float] = []  # since the last row
        self._finished_steps: list[tuple[StepInfo, float]] = []
        self._progress_bar: Any = None
        self._summary_writer: Any = None

    def attach(self, engine: Trainer) -> None:
        self.state = cast(Any, engine.state)
        self.step_monitor = engine.step_monitor
        self.step_monitor.listeners.append(lambda step, loss: self._finished_steps.append((step, loss)))

    def _get_progress(self) -> int:
        return int(PROGRESS_STEPS * self.schedule.get_progress(self.state.iteration))

    def open(self) -> None:
        if get_rank() != 0:
            return
        self._progress_bar = tqdm(
            total=PROGRESS_STEPS,
            initial=self._get_progress(),
            bar_format=PROGRESS_FORMAT,
            mininterval=0.2 if sys.stderr.isatty() else 30,  # a log file gets few lines
            maxinterval=60,
            miniters=0,
            smoothing=0,
        )
        if self.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            purge_step = self.state.iteration + 1
            self._summary_writer = SummaryWriter(str(self.directory / "tensorboard"), purge_step=purge_step)

    def record_finished_steps(self) -> None:
        for step, loss in self._finished_steps:
            self.losses.append(loss)
            ends_epoch = step.iteration % self.state.epoch_length == 0
            if step.iteration < self.interval or step.iteration % self.interval == 0 or ends_epoch:
                self._add_row(step)
        if self._finished_steps and self._progress_bar is not None:
            self._progress_bar.set_postfix_str(f"epoch {step.epoch}, loss {loss:.3f}", refresh=False)
            self._progress_bar.update(self._get_progress() - self._progress_bar.n)
        self._finished_steps.clear()

    def flush(self) -> None:
        """Wait for the steps that the device is still running, and record them. Raises if one of them failed."""
        self.step_monitor.synchronize()
        self.record_finished_steps()

    def _write_scalars(self, values: dict[str, float], iteration: int) -> None:
        if self._summary_writer is not None:
            for name, value in values.items():
                self._summary_writer.add_scalar(name, value, iteration)

    def _add_row(self, step: StepInfo) -> None:
        values = {"learning_rate": step.learning_rate, "loss": sum(self.losses) / len(self.losses)}
        self.rows.append(
            {"epoch": step.epoch, "step": step.iteration, "minutes": self.schedule.elapsed_seconds / 60, **values}
        )
        self.losses = []
        self._write_scalars(values, step.iteration)

    def add_validation(self, metrics: dict[str, float]) -> None:
        """Close the row of the present step, with `metrics` in it."""
        self.flush()
        if self.losses:
            learning_rate = self.schedule.optimizer.param_groups[0]["lr"]
            self._add_row(StepInfo(self.state.iteration, self.state.epoch, learning_rate, []))
        self.rows[-1] |= metrics
        self._write_scalars(metrics, self.state.iteration)
        if metrics and self._progress_bar is not None:
            self._progress_bar.clear()
            values = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
            logger.info("Epoch %d, step %d: %s", self.state.epoch, self.state.iteration, values)

    def write_csv(self) -> None:
        if self.rows:
            write_csv(self.directory / "log.csv", self.rows)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "losses": self.losses}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
        self.losses = state_dict["losses"]

    def close(self) -> None:
        for stream in (self._progress_bar, self._summary_writer):
            if stream is not None:
                stream.close()
        self._progress_bar = None
        self._summary_writer = None
