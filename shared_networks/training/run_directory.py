"""A training run's directory: its lock, its paths and its settings."""

import importlib.metadata
import time
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from .._version import __version__
from ..errors import InputError
from ..runtime.distributed import all_gather_object, get_rank
from ..schemas.model_metadata import ModelMetadata
from ..schemas.run_settings import RunSettings, read_run_settings, write_run_settings
from ..storage.atomic import write_bytes
from ..storage.documents import write_json

TENSOR_FILENAMES = ("model.pt", "model_last.pt", "checkpoint.pt")
RECORD_FILENAMES = ("settings.json", "split.json", "log.csv", "report.html")
RECORDED_PACKAGES = ("torch", "monai", "pytorch-ignite", "numpy", "nibabel")


class RunDirectory:
    """Nothing is written before `acquire` is called.

    Args:
        resume: Whether to continue the run in `path`. Without a checkpoint there, it starts from the beginning.

    Attributes:
        split: The case names by subset, once they are known. They are saved with the settings.
    """

    def __init__(self, path: str | Path, resume: bool, settings: RunSettings) -> None:
        self.path = Path(path)
        self.resume = resume
        self.settings = settings
        self.checkpoint_path = self.path / "checkpoint.pt"
        self.best_weights_path = self.path / "model.pt"
        self.last_weights_path = self.path / "model_last.pt"
        self.split_path = self.path / "split.json"
        self.is_resuming = resume and self.checkpoint_path.exists()
        self.split: dict[str, list[str]] | None = None
        self._lock: FileLock | None = None
        self._is_acquired = False

    def _check_contents(self) -> None:
        if self.resume and not self.path.is_dir():
            raise InputError(f"{self.path} holds no run to resume. Check output_dir, or leave out --resume.")
        protected_names: tuple[str, ...] = TENSOR_FILENAMES
        if (
            read_run_settings(self.path) is None
        ):  # otherwise the records are of a run that stopped before its first step
            protected_names += RECORD_FILENAMES
        existing_names = [name for name in protected_names if (self.path / name).exists()]
        if existing_names and not self.is_resuming:
            remedy = "Continue it with --resume true, or choose" if self.checkpoint_path.exists() else "Choose"
            raise InputError(
                f"{self.path} already holds {existing_names[0]}, which will not be replaced. "
                f"{remedy} another output_dir."
            )

    def _lock_and_initialize(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path / ".lock")
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path} is locked by a running process. Choose another output_dir.") from None
        for partial_file in self.path.glob(".*.partial"):
            partial_file.unlink()
        if not self.is_resuming:
            self.write_settings()

    def acquire(self) -> None:
        """Lock the directory, or raise in every process if it holds files that the run would replace."""
        if self._is_acquired:
            return
        error_message = None
        if get_rank() == 0:
            try:
                self._check_contents()
                self._lock_and_initialize()
            except InputError as error:
                error_message = str(error)
        if error_message := all_gather_object(error_message)[0]:
            raise InputError(error_message)
        self._is_acquired = True

    def release(self) -> None:
        if self._lock:
            self._lock.release()
        self._is_acquired = False

    def write_settings(self, metadata: ModelMetadata | None = None) -> None:
        versions = {name: importlib.metadata.version(name) for name in RECORDED_PACKAGES}
        self.settings = replace(self.settings, versions={"shared_networks": __version__, **versions})
        if metadata:
            self.settings = replace(self.settings, network=metadata.network, preprocessing=metadata.inference_config)
        if self.split:
            write_json(self.split_path, self.split)
        write_run_settings(self.path, self.settings)

    def publish_weights(self, directory: str | Path) -> None:
        """Copy the best weights into `directory`. Weights that they replace are kept in the run's directory."""
        target = Path(directory) / "model.pt"
        if target.resolve() == self.best_weights_path.resolve():
            return
        content = self.best_weights_path.read_bytes()
        if target.exists() and target.read_bytes() != content:
            write_bytes(self.path / f"model_replaced_{time.time_ns()}.pt", target.read_bytes())
        write_bytes(target, content)
