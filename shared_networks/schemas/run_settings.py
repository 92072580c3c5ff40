"""A run's settings.json: the user's overrides, which a resumed run applies again, and what they resolved to."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..storage.documents import read_json, write_json
from .model_metadata import InferenceConfig, NetworkConfig, migrate_inference_config, migrate_network_config
from .overrides import migrate_overrides
from .recipe import Recipe, migrate_recipe_keys, parse_recipe
from .versions import check_format_version

FORMAT_VERSION = 4
FILENAME = "settings.json"


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The fields from `preset` to `device` hold the resolved values of the options of those names.

    Attributes:
        overrides: By config path, the values that differ from the shipped config.
        recipe_settings: The recipe that the run began with, and keeps when it is resumed.
        network, preprocessing: As in the weights' metadata. None until the data has been checked.
        versions: The version of each package that wrote the file.
    """

    overrides: dict[str, Any]
    preset: str
    recipe: str
    seed: int
    epochs: int | None
    max_minutes: float | None
    batch_size: int
    learning_rate: float
    weight_decay: float
    precision: str
    device: str
    recipe_settings: Recipe
    network: NetworkConfig | None = None
    preprocessing: InferenceConfig | None = None
    versions: dict[str, str] = field(default_factory=dict)


def _migrate_settings(values: dict[str, Any], format_version: int) -> None:
    """Settings that came after a format are absent from its recipe, and their defaults turn them off."""
    values["overrides"] = migrate_overrides(values["overrides"], has_fading=format_version >= 3)
    recipe = migrate_recipe_keys(values["recipe_settings"])
    values["recipe_settings"] = {  # a fine-tuning run also stored entries of its weights' metadata here
        key: value for key, value in recipe.items() if key not in ("steps", "mirrored", "fit_window")
    }
    values["network"] = migrate_network_config(values.get("network"))
    if "preprocessing" in values:
        values["preprocessing"] = migrate_inference_config(values["preprocessing"])


def read_run_settings(run_directory: Path) -> RunSettings | None:
    """The settings of any format version, or None if the directory has no settings.json of a run."""
    path = run_directory / FILENAME
    values = read_json(path) if path.is_file() else None
    if not isinstance(values, dict) or not {"format", "overrides"} <= values.keys():
        return None
    check_format_version(path, values["format"], FORMAT_VERSION)
    if values["format"] < 4:
        _migrate_settings(values, values["format"])
    values["recipe_settings"] = parse_recipe(f"recipe_settings in {path}", values["recipe_settings"])
    if values.get("network"):
        values["network"] = NetworkConfig(**values["network"])
    if values.get("preprocessing"):
        values["preprocessing"] = InferenceConfig(**values["preprocessing"])
    return RunSettings(**{item.name: values[item.name] for item in fields(RunSettings) if item.name in values})


def write_run_settings(run_directory: Path, settings: RunSettings) -> None:
    write_json(run_directory / FILENAME, {"format": FORMAT_VERSION, **asdict(settings)})
