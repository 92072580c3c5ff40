"""The metadata that a weights file carries: everything needed to use the weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from .recipe import migrate_recipe_keys
from .versions import check_format_version

FORMAT_VERSION = 3

# The stable ids of our preprocessing transforms, by the class names that formats 1 and 2 stored.
_TRANSFORM_IDS = {
    "LoadScand": "load_scan",
    "CropToBodyd": "crop_foreground",
    "NormalizeScand": "normalize_intensity",
    "Resampled": "resample",
}


@dataclass(frozen=True)
class NetworkConfig:
    """The name of a network's class, and its constructor arguments."""

    architecture: str
    arguments: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class InferenceConfig:
    """How the weights expect a scan to be preprocessed, inferred and post-processed. Most fields are options too.

    Attributes:
        preprocessing_transforms: The deterministic transforms: ours by stable id, and others by class name.
        mirror_axes: The axes of a preprocessed scan that training mirrored.
        fit_window: Whether validation showed that one window over the whole volume keeps the Dice.
    """

    preprocessing_transforms: list[str]
    crop: bool = False
    intensity: dict[str, Any] | None = None
    spacing: list[float] | None = None
    slice_size: list[int] | None = None
    patch_size: list[int]
    context: int
    overlap: float
    clean_up: dict[str, Any] | None
    mirror_axes: list[int]
    fit_window: bool = False

    def get_recipe_settings(self) -> dict[str, Any]:
        """The settings that replace a recipe's when these weights are used."""
        not_in_recipe = ("preprocessing_transforms", "mirror_axes", "fit_window")
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name not in not_in_recipe}


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """Describes one set of weights.

    Attributes:
        version: The release that trained them.
        network: None for a `network_def` of the user's own.
        task: The result of `Task.get_identity`.
        training_patient_hashes: The patients in the training and validation sets, also of any weights fine-tuned.
        training_image_fingerprints: The `compute_fingerprint` of those patients' scans. Formats 1 and 2 have none.
        training_statistics: The result of `compute_training_statistics`.
        iteration: The number of training steps.
        val_dice: The validation Dice, for a run's best weights.
    """

    version: str
    network: NetworkConfig | None
    preset: str
    recipe: str
    task: dict[str, Any]
    inference_config: InferenceConfig
    training_patient_hashes: list[str]
    training_image_fingerprints: list[str] = field(default_factory=list)
    training_statistics: dict[str, Any]
    iteration: int = 0
    val_dice: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT_VERSION, **asdict(self)}


def migrate_inference_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """From the "settings" of formats 1 and 2. The networks of format 1 took one slice at a time."""
    migrated = {"context": 0, **settings}
    migrated["preprocessing_transforms"] = [_TRANSFORM_IDS.get(name, name) for name in migrated.pop("steps")]
    migrated["mirror_axes"] = migrated.pop("mirrored")
    return migrated


def migrate_network_config(network: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if network is None:
        return None
    return {**network, "arguments": migrate_recipe_keys(network["arguments"], f"network::{network['architecture']}")}


def parse_model_metadata(path: str | Path, content: Mapping[str, Any]) -> ModelMetadata:
    """The metadata of any format version. `path` names its source in error messages."""
    values = dict(content)
    format_version = values.pop("format", None)
    check_format_version(Path(path), format_version, FORMAT_VERSION)
    if format_version < 3:
        values["network"] = migrate_network_config(values["network"])
        values["inference_config"] = migrate_inference_config(values.pop("settings"))
        values["training_patient_hashes"] = values.pop("seen")
        values["training_statistics"] = values.pop("typical")
        values["iteration"] = values.pop("steps", 0)
    values["network"] = values["network"] and NetworkConfig(**values["network"])
    values["inference_config"] = InferenceConfig(**values["inference_config"])
    return ModelMetadata(**values)
