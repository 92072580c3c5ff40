"""Validate overrides against a bundle's configs. Nothing here imports torch or MONAI."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, format_suggestion, require_choice
from ..schemas.overrides import migrate_override_name
from ..storage.documents import read_config
from .options import validate_option
from .synonyms import OPTION_SYNONYMS

CONFIG_FILES = {"train": ["train.json"], "evaluate": ["train.json", "evaluate.json"], "inference": ["inference.json"]}
# Ids that MONAI, its experiment tracking and MONAI Label add to a config.
EXTERNAL_IDS = (
    "_meta_",
    "tracking_uri",
    "experiment_name",
    "run_name",
    "execute_config",
    "save_execute_config",
    "is_not_rank0",
    "use_click",
)
# Keyword arguments of `create_workflow` that are not config overrides.
WORKFLOW_ARGUMENTS = (
    "args_file",
    "meta_file",
    "logging_file",
    "init_id",
    "run_id",
    "final_id",
    "tracking",
    "properties_path",
)


def get_config_paths(bundle_root: str | Path, kind: str) -> list[Path]:
    """Return the config files of the workflow `kind` ("train", "evaluate" or "inference"), in merge order."""
    return [Path(bundle_root, "configs", name) for name in CONFIG_FILES[kind]]


def normalize_id(config_id: str) -> str:
    """Replace MONAI's alternative separator "#" with "::"."""
    return config_id.replace("#", "::")


def read_overlay(path: Path) -> dict[str, Any]:
    """Read a config file, rejecting duplicate keys, of which MONAI would use the last with only a warning."""
    overlay = read_config(path)
    if not isinstance(overlay, dict):
        raise InputError(f"{path} must contain entries of the form `id: value`.")
    return overlay


def is_referenced(config_id: str, config: Any) -> bool:
    """Return whether any value in `config` refers to `config_id` with "@"."""
    config_text = normalize_id(json.dumps(config, default=str))
    return re.search(rf"@(::)*{re.escape(config_id)}\b", config_text) is not None


def _is_plain_value(value: Any) -> bool:
    """Return whether `value` is a constant, rather than None, a component, a reference, an expression or a macro."""
    if isinstance(value, str):
        return not value.startswith(("$", "@", "%"))
    if isinstance(value, list | tuple):
        return any(map(_is_plain_value, value))
    return value is not None and not isinstance(value, dict)


def _make_unknown_option_error(name: str, bundle_ids: Collection[str]) -> InputError:
    candidates = [config_id for config_id in bundle_ids if config_id not in OPTION_SYNONYMS]
    suggestion = format_suggestion(name, candidates, OPTION_SYNONYMS)
    if "'clean_up'" in suggestion:
        suggestion += " --clean_up '{}' disables post-processing."
    return InputError(f"There is no option '{name}'.{suggestion}")


def _check_renamed_id(config_id: str, bundle_config: Mapping[str, Any]) -> None:
    """Suggest the present name of a nested id of 0.3.0, unless the bundle itself is of that release or before."""
    current_id = migrate_override_name(config_id)
    is_list_item = config_id.rpartition("::")[2].isdecimal()
    if current_id != config_id and not is_list_item and "reader_options" in bundle_config:
        raise InputError(f"There is no option '{config_id}'. Did you mean '{current_id}'?")


def _check_top_level_id(config_id: str, value: Any, bundle_config: Mapping[str, Any], user_config: Any) -> None:
    root_id = config_id.removeprefix("+").partition("::")[0]
    if root_id in bundle_config:
        # `weights` and `postprocessing` are components of the config, which a path or a boolean cannot replace.
        is_valid = not (config_id in OPTION_SYNONYMS and _is_plain_value(value))
    else:
        is_valid = root_id in EXTERNAL_IDS or is_referenced(root_id, [bundle_config, user_config])
    if not is_valid:
        raise _make_unknown_option_error(root_id, bundle_config)


def _check_spatial_dims(overrides: Mapping[str, Any], spatial_dims: int) -> None:
    patch_size = overrides.get("patch_size")
    if isinstance(patch_size, list) and len(patch_size) != spatial_dims:
        raise InputError(f"patch_size is {patch_size}, but this bundle's network needs {spatial_dims} numbers.")
    if overrides.get("context") and spatial_dims == 3:
        raise InputError(
            f"context is {overrides['context']}, but it adds neighboring slices for a 2D network, and this bundle's "
            "network is 3D. Omit it."
        )


def validate_overrides(
    overrides: Mapping[str, Any], bundle_config: Mapping[str, Any], user_config: Any
) -> dict[str, Any]:
    """Check the top-level ids and the values of overrides, and return them with typed values.

    Args:
        overrides: Values by config id.
        bundle_config: The top-level entries of the bundle's unmodified configs.
        user_config: Everything that the user supplied. An id that the bundle lacks is valid if this refers to it.
    """
    for config_id, value in overrides.items():
        _check_renamed_id(config_id, bundle_config)
        _check_top_level_id(config_id, value, bundle_config, user_config)
    validated = {config_id: validate_option(config_id, value) for config_id, value in overrides.items()}
    _check_spatial_dims(validated, bundle_config["spatial_dims"])
    return validated


def validate_workflow_options(
    bundle_root: Path, kind: str, overlay_path: Path | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Validate an overlay and options before the workflow exists, and return the options with typed values.

    The valid ids come from the bundle's configs, so this also applies to bundles made by earlier releases.
    """
    bundle_config: dict[str, Any] = {}
    for path in get_config_paths(bundle_root, kind):
        bundle_config |= read_config(path)
    overlay = read_overlay(overlay_path) if overlay_path else {}
    user_config = {normalize_id(config_id): value for config_id, value in (overlay | dict(options)).items()}
    overrides = {
        config_id: value
        for config_id, value in user_config.items()
        if config_id not in WORKFLOW_ARGUMENTS and not (config_id in overlay and _is_macro(value))
    }
    validated = user_config | validate_overrides(overrides, bundle_config, user_config)
    has_custom_recipes = any(config_id.removeprefix("+").startswith("recipes") for config_id in user_config)
    if _is_plain_value(validated.get("recipe")) and not has_custom_recipes:
        require_choice("recipe", validated["recipe"], bundle_config["recipes"])
    return {config_id: validated[config_id] for config_id in map(normalize_id, options)}


def _is_macro(value: Any) -> bool:
    """Return whether MONAI will replace `value` with another config item, which is then validated instead."""
    return isinstance(value, str) and value.startswith("%")
