"""Saves and restores checkpoint.pt."""

import logging
import math
import time
from pathlib import Path
from typing import Any, cast

from ..errors import InputError
from ..runtime.distributed import get_rank, get_world_size
from ..schemas.checkpoint import Checkpoint, parse_checkpoint
from ..storage.hashing import hash_files
from ..weights.tensor_files import load_tensors, save_tensors
from .batch_loader import TrainingBatchLoader
from .optimizers import load_optimizer_state
from .schedule import LearningRateSchedule
from .trainer import Trainer
from .training_log import TrainingLog
from .validation_scheduler import ValidationScheduler

logger = logging.getLogger("segbundle")

MAX_SAVING_TIME_FRACTION = 0.02


class CheckpointHandler:
    """Saves the state of the trainer and of `schedule`, `log` and `validation` in one file.

    Args:
        save_minutes: The longest time between checkpoints.
    """

    def __init__(
        self,
        path: Path,
        schedule: LearningRateSchedule,
        log: TrainingLog,
        validation: ValidationScheduler,
        save_minutes: float,
    ) -> None:
        self.path = path
        self.schedule = schedule
        self.log = log
        self.validation = validation
        self.save_minutes = save_minutes
        self._last_save_time = time.monotonic()
        self._save_duration = 0.0

    def attach(self, engine: Trainer) -> None:
        self.trainer = engine
        self.state: Any = engine.state
        self.loader = cast(TrainingBatchLoader, engine.data_loader)

    def _hash_dataset(self) -> str:
        entries = [*self.loader.dataset.entries, *self.validation.evaluator.dataset.entries]
        return hash_files([], [(entry.fingerprint, entry.volumes_ml) for entry in entries], get_world_size())

    def is_due(self) -> bool:
        """After `save_minutes`, and after an epoch unless saving would exceed `MAX_SAVING_TIME_FRACTION`."""
        unsaved_seconds = time.monotonic() - self._last_save_time
        if unsaved_seconds > 60 * self.save_minutes:
            return True
        ends_epoch = self.state.iteration % self.state.epoch_length == 0
        return ends_epoch and self._save_duration <= MAX_SAVING_TIME_FRACTION * unsaved_seconds

    def save(self) -> None:
        """Write the checkpoint and log.csv. Raises instead if a step has failed."""
        start_time = time.monotonic()
        self.log.flush()
        if get_rank() == 0:
            checkpoint = Checkpoint(
                iteration=self.state.iteration,
                dataset_hash=self._hash_dataset(),
                network=self.trainer.network.state_dict(),
                optimizer=self.trainer.optimizer.state_dict(),
                grad_scaler=self.trainer.grad_scaler.state_dict(),
                schedule=self.schedule.state_dict(),
                log=self.log.state_dict(),
                validation=self.validation.state_dict(),
            )
            save_tensors(self.path, checkpoint.to_dict())
            self.log.write_csv()
        self._last_save_time = time.monotonic()
        self._save_duration = self._last_save_time - start_time

    def restore(self) -> None:
        checkpoint = parse_checkpoint(self.path, load_tensors(self.path))
        if checkpoint.dataset_hash != self._hash_dataset():
            raise InputError(
                f"{self.path.parent} was trained on other scans or labels, or by another number of processes. "
                "Start a new run."
            )
        self.trainer.network.load_state_dict(checkpoint.network)
        load_optimizer_state(self.trainer.optimizer, checkpoint.optimizer)
        if checkpoint.grad_scaler:
            self.trainer.grad_scaler.load_state_dict(checkpoint.grad_scaler)
        self.schedule.load_state_dict(checkpoint.schedule)
        self.log.load_state_dict(checkpoint.log)
        self.validation.load_state_dict(checkpoint.validation)
        self.loader.start_iteration = checkpoint.iteration
        self.state.iteration = checkpoint.iteration
        self.state.epoch = math.ceil(checkpoint.iteration / self.state.epoch_length)
        logger.info("Resuming %s after step %d.", self.path.parent, checkpoint.iteration)
