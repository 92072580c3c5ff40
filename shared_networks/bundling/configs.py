"""Generate a bundle's configs from its recipe.yaml and the templates that all bundles share."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..datasets.tasks import load_task
from ..errors import InputError, require_choice
from ..schemas.recipe import Recipe, check_intensity, parse_recipe
from ..storage.atomic import write_bytes
from ..storage.documents import read_yaml
from .locate import find_bundle_code
from .metadata import build_metadata

# The ids of common.yaml that train.yaml overrides and evaluation restores.
EVALUATION_COMMON_IDS = ("ckpt_path", "weights", "settings", "network", "num_workers", "fit_window", "load_labels")
REQUIRED_RECIPE_ENTRIES: dict[str, Any] = {
    "task_def": str | dict,
    "architecture": str,
    "spatial_dims": int,
    "recipes": dict,
    "metadata": dict,
}


def read_recipe(bundle_root: Path) -> dict[str, Any]:
    """Read a bundle's recipe.yaml, and check its top-level entries."""
    path = bundle_root / "recipe.yaml"
    source = read_yaml(path)
    if not isinstance(source, dict):
        raise InputError(f"{path} must contain the entries {', '.join(REQUIRED_RECIPE_ENTRIES)}.")
    for key in source:
        require_choice(f"An entry of {path}", key, (*REQUIRED_RECIPE_ENTRIES, "weights_recipe"))
    for key, expected_type in REQUIRED_RECIPE_ENTRIES.items():
        if not source.get(key) or not isinstance(source[key], expected_type):
            raise InputError(f"{path} has {source.get(key)!r} as its entry '{key}', which is missing or invalid.")
    require_choice(f"spatial_dims in {path}", str(source["spatial_dims"]), ("2", "3"))
    require_choice(f"weights_recipe in {path}", source.setdefault("weights_recipe", "paper"), source["recipes"])
    return source


def _build_recipe(name: str, content: Any, base_recipes: Mapping[str, Any], source: Mapping[str, Any]) -> Recipe:
    """Merge a recipe over its base, one level deep, and validate it. `name` is for error messages."""
    if not isinstance(content, dict):
        raise InputError(f"{name} is {content!r}, but must be a mapping of settings with a `base`.")
    require_choice(f"{name}::base", content.get("base"), base_recipes)
    merged = dict(base_recipes[content["base"]])
    for key, value in content.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = merged[key] | value
        elif key != "base":
            merged[key] = value
    recipe = parse_recipe(name, merged)
    check_intensity(f"{name}::intensity", recipe.intensity)
    if len(recipe.patch_size) != source["spatial_dims"]:
        raise InputError(f"{name}::patch_size is {recipe.patch_size}, but spatial_dims is {source['spatial_dims']}.")
    for architecture in recipe.network:
        if architecture != source["architecture"] and architecture.lower() == source["architecture"].lower():
            raise InputError(f"{name}::network has '{architecture}'. Did you mean '{source['architecture']}'?")
    return recipe


def _encode_task_definition(definition: str | Mapping[str, Any]) -> str:
    """Return a built-in task's name, or a custom task as one JSON string in which MONAI evaluates no label name."""
    if isinstance(definition, str):
        return definition
    return re.sub("[#@]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(definition))


def encode_json(content: Any) -> bytes:
    """Serialize a config file."""
    return (json.dumps(content, indent=2) + "\n").encode()


def generate_bundle_files(bundle_root: Path) -> dict[str, bytes]:
    """Return the content of every generated file, by its path relative to `bundle_root`.

    A bundle with embedded code gets the templates of that code.
    """
    template_directory = find_bundle_code(bundle_root) / "bundling" / "templates"

    def read_template(name: str) -> dict[str, Any]:
        return read_yaml(template_directory / f"{name}.yaml")

    source = read_recipe(bundle_root)
    base_recipes = read_template("recipes")
    recipes = {
        name: _build_recipe(f"In {bundle_root / 'recipe.yaml'}, recipes::{name}", content, base_recipes, source)
        for name, content in source["recipes"].items()
    }
    task_definition = _encode_task_definition(source["task_def"])
    common = read_template("common") | {
        "inferer": read_template("inferers")[str(source["spatial_dims"])],
        "task_def": task_definition,
        "architecture": source["architecture"],
        "spatial_dims": source["spatial_dims"],
        "recipes": {name: asdict(recipe) for name, recipe in recipes.items()},
    }
    segment = read_template("segment")
    weights_recipe = recipes[source["weights_recipe"]]
    configs = {
        "train": common | read_template("train"),
        "inference": common | segment | read_template("inference"),
        "evaluate": {key: common[key] for key in EVALUATION_COMMON_IDS} | segment | read_template("evaluate"),
        "multi_gpu_train": {"distributed": True},
        "metadata": build_metadata(source["metadata"], load_task(task_definition), weights_recipe),
    }
    files = {f"configs/{name}.json": encode_json(config) for name, config in configs.items()}
    files["configs/logging.conf"] = (template_directory / "logging.conf").read_bytes()
    files["scripts/bootstrap.py"] = (template_directory / "bootstrap.py").read_bytes()
    return files


def write_configs(bundle_root: Path) -> None:
    """Write the files of `generate_bundle_files` into the bundle."""
    for name, content in generate_bundle_files(bundle_root).items():
        write_bytes(bundle_root / name, content)
