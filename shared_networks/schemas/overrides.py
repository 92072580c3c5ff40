"""The migration of config overrides that releases 0.1.0 to 0.3.0 stored, in a run's settings and a study's jobs."""

import re
from collections.abc import Mapping
from typing import Any

from .recipe import RENAMED_RECIPE_KEYS, migrate_recipe_keys

_AUGMENTATIONS = "train::augmentation::transforms"
_HANDLERS = "train::handlers"
_AUGMENTATION_IDS = ("train::spatial_augmentation", "train::fading_augmentation", "train::intensity_augmentation")
_HANDLER_CLASSES = ("$@code.Schedule", "$@code.TrainingLog", "$@code.RunKeeper")

# Each path replaces the one before it, wherever that starts an override's name.
_MOVED_PATHS = {
    f"{_HANDLERS}::0::curve": "train::schedule::name",
    f"{_HANDLERS}::0": "train::schedule",
    f"{_HANDLERS}::1::folder": "train::log::directory",
    f"{_HANDLERS}::1": "train::log",
    f"{_HANDLERS}::2::epoch_interval": "train::validation_scheduler::epoch_interval",
    f"{_HANDLERS}::2::validations": "train::validation_scheduler::num_validations",
    f"{_HANDLERS}::2::save_minutes": "train::checkpoint_handler::save_minutes",
    f"{_HANDLERS}::2::ckpt_dir": "train::run_controller::ckpt_dir",
    "train::trainer::clip": "train::trainer::max_grad_norm",
    "train::dataset::overhang": "train::dataset::max_out_of_bounds_fraction",
    "network_def::head_start": "network_def::background_bias_init",
    "network_def::tuning": "network_def::recipe_arguments",
    "network_def::context": "context",
    "cache::folder": "cache::directory",
}
# The group of recipe settings that has the same keys as a component's arguments.
_GROUP_BY_ID = {
    "loss": "loss",
    "train::spatial_augmentation": "warp",
    "train::intensity_augmentation": "intensity_augmentation",
}
_GROUP_BY_CLASS = {
    "$@code.DiceCrossEntropy": "loss",
    "$@code.RandomWarp": "warp",
    "$@code.RandomIntensity": "intensity_augmentation",
}


def _migrate_recipe_path(keys: list[str], group: str = "") -> list[str]:
    migrated: list[str] = []
    for key in keys:
        path = "::".join([group, *migrated] if group else migrated)
        migrated.append(RENAMED_RECIPE_KEYS.get(path, {}).get(key, key))
    return migrated


def migrate_override_name(name: str, has_fading: bool = True) -> str:
    """The present name of an override. `has_fading` is False for 0.1.0 and 0.2.0, which had no `RandomFading`."""
    augmentation_ids = _AUGMENTATION_IDS if has_fading else _AUGMENTATION_IDS[::2]
    moved_paths = {f"{_AUGMENTATIONS}::{index}": path for index, path in enumerate(augmentation_ids)} | _MOVED_PATHS
    for old_path, path in moved_paths.items():
        if f"{name}::".startswith(f"{old_path}::"):
            name = path + name.removeprefix(old_path)
            break
    keys = name.split("::")
    if keys[0] == "recipes":
        return "::".join(keys[:2] + _migrate_recipe_path(keys[2:]))
    component_id, _, argument = name.rpartition("::")
    if component_id in _GROUP_BY_ID:
        return "::".join([component_id, *_migrate_recipe_path([argument], _GROUP_BY_ID[component_id])])
    return name


def _migrate_settings_reference(match: re.Match[str]) -> str:
    """From `@settings['grey']['squash']` to attributes. Settings that are dictionaries keep their subscripts."""
    keys = _migrate_recipe_path(re.findall(r"\w+", match[1]))
    attribute_count = 2 if keys[0] in _GROUP_BY_CLASS.values() else 1
    return ".".join(["@settings", *keys[:attribute_count]]) + "".join(f"[{key!r}]" for key in keys[attribute_count:])


def _migrate_value(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("$"):
        return re.sub(r"""@settings((?:\[['"]\w+['"]\])+)""", _migrate_settings_reference, value)
    if isinstance(value, list):
        return [_migrate_value(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    migrated = {key: _migrate_value(item) for key, item in value.items()}
    target = str(value.get("_target_"))
    if target in _GROUP_BY_CLASS:
        return migrate_recipe_keys(migrated, _GROUP_BY_CLASS[target])
    if target.endswith(".ShiftTransUNet"):
        return migrate_recipe_keys(migrated, "network::ShiftTransUNet")
    return migrated


def _migrate_handlers(handlers: list[Any]) -> dict[str, Any]:
    """A whole list of handlers. Our three have ids of their own now, and keep the arguments that were literals."""
    overrides: dict[str, Any] = {_HANDLERS: []}
    for handler in handlers:
        target = handler.get("_target_") if isinstance(handler, Mapping) else None
        if target not in _HANDLER_CLASSES:
            overrides[_HANDLERS].append(_migrate_value(handler))
            continue
        for key, value in handler.items():
            if not str(value).startswith(("$", "@")):
                overrides[migrate_override_name(f"{_HANDLERS}::{_HANDLER_CLASSES.index(target)}::{key}")] = value
    return overrides


def migrate_overrides(overrides: Mapping[str, Any], has_fading: bool = True) -> dict[str, Any]:
    """Stored overrides with today's config paths, arguments and recipe keys."""
    migrated: dict[str, Any] = {}
    for old_name, value in overrides.items():
        name = migrate_override_name(old_name, has_fading)
        keys = name.split("::")
        if name == _HANDLERS and isinstance(value, list):
            migrated |= _migrate_handlers(value)
        elif name == "recipes":
            migrated[name] = {recipe_name: migrate_recipe_keys(recipe) for recipe_name, recipe in value.items()}
        elif name == "network_def::recipe_arguments":
            migrated[name] = migrate_recipe_keys(_migrate_value(value), "network")
        elif keys[0] == "recipes":
            migrated[name] = migrate_recipe_keys(value, "::".join(keys[2:]))
        else:
            migrated[name] = _migrate_value(value)
    return migrated
