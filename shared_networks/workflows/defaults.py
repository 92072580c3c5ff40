"""The defaults of the options that depend on other options or on the machine. Configs call these functions."""

import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..runtime.device import resolve_device
from ..schemas.recipe import Recipe
from ..schemas.run_settings import RunSettings
from ..training.schedule import UNLIMITED_EPOCHS
from ..weights.compatibility import find_bundle_weights
from ..weights.files import Weights

GPU_LOADER_THREAD_COUNT = 2
GPU_CACHE_MEMORY_GB = 1.0


def get_default_precision(amp: bool) -> str:
    return "auto" if amp else "fp32"


def is_torchrun_process() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_monai_label_process() -> bool:
    """Whether MONAI Label is training the bundle, in its server or in a process that it launched."""
    if "monailabel.tasks.train.bundle" in sys.modules:
        return True
    return any("monailabel_train.json" in argument for argument in sys.argv)


def is_cuda(device: Any) -> bool:
    return resolve_device(device).type == "cuda"


def get_default_preset(weights: Sequence[Weights]) -> str:
    return weights[0].metadata.preset if weights else "paper"


def get_default_recipe_name(preset: str) -> str:
    return "paper" if preset == "paper" else "tuned"


def get_default_run_directory(bundle_root: str, update_bundle_weights: bool) -> Path:
    if update_bundle_weights:
        return Path(bundle_root, "runs", time.strftime("%Y%m%d-%H%M%S"))
    return Path("runs", Path(bundle_root).name)


def get_default_ckpt_dir(bundle_root: str, update_bundle_weights: bool) -> Path | None:
    return Path(bundle_root, "models") if update_bundle_weights else None


def get_default_initial_weights(bundle_root: str, dataset_dir: Path | None) -> Path | None:
    """Without a `dataset_dir` the caller is MONAI Label or `monai.bundle.load`. Both expect the bundle's weights."""
    return None if dataset_dir else find_bundle_weights(bundle_root)


def get_default_epochs(recipe: Recipe, max_minutes: float | None) -> int | None:
    return None if max_minutes else recipe.epochs


def get_max_epochs(epochs: int | None) -> int:
    return epochs or UNLIMITED_EPOCHS


def get_default_pretrained(recipe_name: str, preset: str) -> bool | str:
    return "auto" if recipe_name == "paper" or preset == "light" else False


def resolve_pretrained(pretrained: Any, is_resuming: bool) -> Any:
    """A resumed run takes its weights from its checkpoint, and so downloads none."""
    return False if is_resuming else pretrained


def get_default_loader_thread_count(device: Any) -> int:
    """On a CPU, loader threads would only compete with the network's."""
    return GPU_LOADER_THREAD_COUNT if is_cuda(device) else 0


def get_cache_memory_gb(device: Any) -> float:
    return GPU_CACHE_MEMORY_GB if is_cuda(device) else 0.0


def get_crop_threshold(intensity: Mapping[str, Any]) -> float | None:
    """For CT, everything up to the bottom of the window is background."""
    return intensity["low"] if intensity["method"] == "window" else None


def get_normalized_zero(intensity: Mapping[str, Any]) -> float:
    """The value that padding has after normalization."""
    return -intensity.get("mean", 0) / intensity.get("std", 1)


def has_zero_background(intensity: Mapping[str, Any]) -> bool:
    return intensity["method"] == "zscore"


def get_training_statistics(weights: Sequence[Weights]) -> dict[str, Any] | None:
    return weights[0].metadata.training_statistics if weights else None


def build_run_settings(overrides: bytes | None, device: Any, **values: Any) -> RunSettings:
    """`overrides` is the result of `encode_overrides`, and `values` are the other fields."""
    return RunSettings(overrides=json.loads(overrides or b"{}"), device=str(resolve_device(device)), **values)
