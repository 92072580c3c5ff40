"""The recipe that a workflow uses, and the inference settings that follow from its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..datasets.tasks import Task
from ..errors import require_choice
from ..schemas.recipe import Recipe, parse_recipe
from ..schemas.run_settings import read_run_settings
from ..weights.files import Weights

LEFT_RIGHT_AXIS = 2  # of a preprocessed scan


def resolve_recipe(recipes: Mapping[str, Any], name: str, weights: Sequence[Weights], task: Task) -> Recipe:
    """The named recipe. Weights for the same task bring their own preprocessing, patch size and post-processing."""
    require_choice("recipe", name, recipes)
    recipe = parse_recipe(f"recipes::{name}", recipes[name])
    if weights and weights[0].matches_task(task):
        return replace(recipe, **weights[0].metadata.inference_config.get_recipe_settings())
    return recipe


def resolve_training_recipe(
    recipes: Mapping[str, Any], name: str, weights: Sequence[Weights], task: Task, output_dir: str | Path, resume: bool
) -> Recipe:
    """Like `resolve_recipe`, but a resumed run keeps the recipe that it began with, whatever `recipes` holds now."""
    if resume and Path(output_dir, "checkpoint.pt").exists():
        run_settings = read_run_settings(Path(output_dir))
        if run_settings:
            return run_settings.recipe_settings
    return resolve_recipe(recipes, name, weights, task)


def resolve_mirror_axes(enabled: bool, weights: Sequence[Weights], task: Task) -> list[int]:
    """The axes for test-time augmentation: those that training mirrored, but not left-right if labels have sides."""
    if not (enabled and weights):
        return []
    axes = set.intersection(*(set(member.metadata.inference_config.mirror_axes) for member in weights))
    if task.has_laterality:
        axes.discard(LEFT_RIGHT_AXIS)
    return sorted(axes)
