"""Checks that weights suit a bundle's task, each other, and the configured preprocessing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..datasets.tasks import Task
from ..errors import InputError
from .files import Weights, read_weights

SHARED_ENSEMBLE_SETTINGS = (
    "preprocessing_transforms",
    "crop",
    "intensity",
    "spacing",
    "slice_size",
    "patch_size",
    "context",
)


def get_bundle_weights_path(bundle_root: str | Path) -> Path:
    return Path(bundle_root, "models", "model.pt")


def find_bundle_weights(bundle_root: str | Path) -> Path | None:
    path = get_bundle_weights_path(bundle_root)
    return path if path.exists() else None


def _require_task(weights: Weights, task: Task) -> None:
    if not weights.matches_task(task):
        trained_task = weights.metadata.task
        raise InputError(
            f"{weights.path} segments {', '.join(trained_task['classes'])} in {', '.join(trained_task['channels'])}, "
            f"but this bundle is for {', '.join(task.classes)} in {', '.join(task.channels)}. "
            "Use the bundle that trained it."
        )


def _require_same_preprocessing(weights: Weights, reference: Weights) -> None:
    for key in SHARED_ENSEMBLE_SETTINGS:
        actual = getattr(weights.metadata.inference_config, key)
        expected = getattr(reference.metadata.inference_config, key)
        if actual != expected:
            raise InputError(
                f"The files of an ensemble must share their preprocessing, but {key} is {actual!r} in {weights.path} "
                f"and {expected!r} in {reference.path}. Remove one of them from ckpt_path."
            )


def read_task_weights(paths: Any, task: Task, fine_tune: bool = False) -> list[Weights]:
    """Read no path, one, or a list that makes an ensemble. Only fine-tuning accepts the weights of another task."""
    if not isinstance(paths, list | tuple):
        paths = [paths]
    members = [read_weights(path) for path in paths if path]
    if fine_tune and len(members) > 1:
        raise InputError("ckpt_path names several files, but training starts from one.")
    for weights in members:
        if not fine_tune:
            _require_task(weights, task)
        _require_same_preprocessing(weights, members[0])
    return members


def require_weights(
    members: Sequence[Weights], bundle_root: str | Path, transform_ids: list[str], context: int
) -> None:
    """Raise if there are no weights, or if they were trained with other preprocessing than `transform_ids`."""
    if not members:
        raise InputError(
            f"{get_bundle_weights_path(bundle_root)} does not exist. Train first, and pass --ckpt_path RUN/model.pt."
        )
    path, inference_config = members[0].path, members[0].metadata.inference_config
    if context and not inference_config.context:
        raise InputError(f"context is {context}, but {path} was trained on single slices. Leave it out.")
    if transform_ids != inference_config.preprocessing_transforms:
        raise InputError(
            f"{path} was trained with the preprocessing {inference_config.preprocessing_transforms}, but "
            f"`preprocessing` is {transform_ids}. Pass the overlay that it was trained with."
        )
