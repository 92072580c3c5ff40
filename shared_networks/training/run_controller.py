"""The handler that orders logging, checkpoints, validation and stopping, so that an interruption loses nothing."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ignite.engine import Events

from ..reports.pages import write_training_page
from ..runtime.distributed import get_rank
from ..schemas.model_metadata import ModelMetadata
from ..weights.files import save_weights
from .checkpoints import CheckpointHandler
from .run_directory import RunDirectory
from .schedule import LearningRateSchedule
from .signals import SignalHandler
from .trainer import Trainer
from .training_log import TrainingLog
from .validation import ValidationEvaluator
from .validation_scheduler import ValidationScheduler

logger = logging.getLogger("segbundle")


class RunController:
    """Attaches the parts of a run to the trainer, and calls them in order.

    A checkpoint is saved before and after each validation, so signals are deferred only during steps.

    Args:
        metadata: What the weights files will carry.
        tune_inference: Called at the end with the evaluator, the path of the best weights and their Dice.
        ckpt_dir: A directory that also gets the best weights when the run ends.
    """

    def __init__(
        self,
        directory: RunDirectory,
        schedule: LearningRateSchedule,
        log: TrainingLog,
        validation: ValidationScheduler,
        checkpoints: CheckpointHandler,
        metadata: ModelMetadata,
        tune_inference: Callable[[ValidationEvaluator, Path, float | None], None] | None = None,
        ckpt_dir: str | Path | None = None,
    ) -> None:
        self.directory = directory
        self.schedule = schedule
        self.log = log
        self.validation = validation
        self.checkpoints = checkpoints
        self.metadata = metadata
        self.tune_inference = tune_inference
        self.ckpt_dir = ckpt_dir
        self.signals = SignalHandler()

    def attach(self, engine: Trainer) -> None:
        self.trainer = engine
        self.state: Any = engine.state
        for part in (self.schedule, self.log, self.validation, self.checkpoints):
            part.attach(engine)
        engine.add_event_handler(Events.STARTED, self._start_run)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._finish_step)
        engine.add_event_handler(Events.COMPLETED, self._finish_run)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._abort_run)

    def _is_finished(self) -> bool:
        return self.schedule.get_progress(self.state.iteration) >= 1

    def _save_weights(self, path: Path, val_dice: float | None = None) -> None:
        self.log.flush()  # raises if a step has failed
        if get_rank() == 0:
            metadata = replace(self.metadata, iteration=self.state.iteration, val_dice=val_dice)
            save_weights(path, self.trainer.network.state_dict(), metadata)

    def _start_run(self) -> None:
        self.directory.acquire()
        if self.directory.is_resuming:
            self.checkpoints.restore()
        if get_rank() == 0:
            self.directory.write_settings(self.metadata)
        self.log.open()
        self.validation.start()
        if self.validation.is_due:
            self._validate()
        if self._is_finished():
            self.state.epoch = self.state.max_epochs
        else:  # Ignite increments the epoch before the first step
            self.state.epoch = self.state.iteration // self.state.epoch_length
        self.signals.install()

    def _validate(self) -> None:
        self._save_weights(self.directory.last_weights_path)
        metrics, is_best = self.validation.validate()
        self.log.add_validation(metrics)
        if is_best:
            self._save_weights(self.directory.best_weights_path, self.validation.best_metric)
        self.checkpoints.save()

    def _exit_on_signal(self, signal_number: int) -> None:
        self.checkpoints.save()
        self._save_weights(self.directory.last_weights_path)
        if self.validation.best_metric is None:
            self._save_weights(self.directory.best_weights_path)
        logger.warning(
            "Stopped after step %d. Continue with --resume true --output_dir %s",
            self.state.iteration,
            self.directory.path,
        )
        raise SystemExit(128 + signal_number)

    def _finish_step(self) -> None:
        self.schedule.update_clock()
        self.log.record_finished_steps()
        self.validation.update()
        if self.validation.is_due or self.checkpoints.is_due():
            self.checkpoints.save()
        if signal_number := self.signals.get_signal_number():
            self._exit_on_signal(signal_number)
        if self.validation.is_due:
            self.signals.uninstall()
            self._validate()
            self.signals.install()
        if self._is_finished():
            self.trainer.terminate()

    def _finish_run(self) -> None:
        self.signals.uninstall()
        self.log.close()
        best_weights_path = self.directory.best_weights_path
        if self.tune_inference:
            self.tune_inference(self.validation.evaluator, best_weights_path, self.validation.best_metric)
        if get_rank() == 0:
            write_training_page(self.directory.path / "report.html", self.log.rows, asdict(self.directory.settings))
            if self.ckpt_dir:
                self.directory.publish_weights(self.ckpt_dir)
            logger.info("Trained for %d steps. The weights are in %s", self.state.iteration, best_weights_path)
        self.directory.release()

    def _abort_run(self, error: BaseException) -> None:
        self.signals.uninstall()
        self.log.close()
        self.directory.release()
        raise error
