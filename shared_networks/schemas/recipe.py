"""A training recipe, with the default of each setting. Recipes are stored in configs and in a run's settings.json."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from ..errors import InputError, format_suggestion, require_choice

# By the path of each group of settings, the keys of releases 0.1.0 to 0.3.0 that have other names now.
RENAMED_RECIPE_KEYS: dict[str, dict[str, str]] = {
    "": {
        "grey": "intensity_augmentation",
        "overhang": "max_out_of_bounds_fraction",
        "curve": "lr_schedule",
        "clip": "max_grad_norm",
        "validations": "num_validations",
    },
    "warp": {"bend": "elastic_magnitude"},
    "intensity_augmentation": {
        "squash": "highlight_scaling_prob",
        "uptake": "class_intensity_shift_prob",
        "coarse": "low_resolution_prob",
        "strength": "max_intensity_change",
    },
    "loss": {
        "dice": "lambda_dice",
        "cross_entropy": "lambda_ce",
        "squared": "squared_pred",
        "background": "include_background",
    },
    "network::ShiftTransUNet": {"head_start": "background_bias_init"},
}


@dataclass(frozen=True)
class WarpSettings:
    """The arguments of `RandomWarp`."""

    probability: float = 0.0
    degrees: float = 0.0
    scale: float = 1.0
    elastic_magnitude: float = 0.0
    mirror: tuple[int, ...] = ()
    dihedral: float = 0.0
    transpose: bool = False


@dataclass(frozen=True)
class IntensityAugmentationSettings:
    """The arguments of `RandomIntensity`."""

    blur: float = 0.0
    blur_sigma: float = 1.0
    gamma: float = 0.0
    contrast: float = 0.0
    bias_field: float = 0.0
    max_intensity_change: float = 0.25
    noise: float = 0.0
    noise_std: tuple[float, ...] = (0.0, 0.15)
    low_resolution_prob: float = 0.0
    highlight_scaling_prob: float = 0.0
    class_intensity_shift_prob: float = 0.0


@dataclass(frozen=True)
class LossSettings:
    """The arguments of `DiceCrossEntropy`."""

    lambda_dice: float = 1.0
    lambda_ce: float = 1.0
    squared_pred: bool = False
    smooth: float = 1e-5
    include_background: bool = False


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to preprocess, sample, augment and optimize. Settings that are also options are described with those.

    Attributes:
        network: By architecture, the constructor arguments that the recipe sets.
        margin: Voxels sampled beyond each side of a patch, for the warp to read.
        foreground: The fraction of patches that are centered near a labelled voxel.
        max_out_of_bounds_fraction: How far a random patch may extend beyond the volume, as a fraction of its size.
        fade: The probability of `RandomFading`.
        lr_schedule: "poly", "cosine" or "linear" (with a warm-up).
        deep_supervision: The loss weight of the auxiliary logits.
        num_validations: The largest number of validations in a run without `val_interval`.
    """

    network: dict[str, dict[str, Any]] = field(default_factory=dict)

    crop: bool = True
    intensity: dict[str, Any]
    spacing: list[float] | None = None
    slice_size: list[int] | None = None
    patch_size: list[int]
    context: int = 0
    overlap: float = 0.5
    clean_up: dict[str, Any] = field(default_factory=dict)

    margin: int = 0
    foreground: float = 0.0
    max_out_of_bounds_fraction: float = 0.0
    patches_per_case: int = 1
    warp: WarpSettings = WarpSettings()
    fade: float = 0.0
    intensity_augmentation: IntensityAugmentationSettings = IntensityAugmentationSettings()

    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    lr_schedule: str
    weight_decay: float = 0.0
    max_grad_norm: float | None = None
    loss: LossSettings = LossSettings()
    deep_supervision: float = 0.0
    num_validations: int


_GROUP_CLASSES = {"warp": WarpSettings, "intensity_augmentation": IntensityAugmentationSettings, "loss": LossSettings}

_POSITIVE_SETTINGS = ("epochs", "batch_size", "patches_per_case", "learning_rate", "scale")
_FRACTION_SETTINGS = ("foreground", "fade", "probability", "dihedral", "overlap", "max_out_of_bounds_fraction")
# The element type and the valid lengths of each list.
_LIST_SETTINGS: dict[str, tuple[type, tuple[int, ...]]] = {
    "spacing": (float, (3,)),
    "slice_size": (int, (2,)),
    "patch_size": (int, (2, 3)),
    "noise_std": (float, (2,)),
    "mirror": (int, (0, 1, 2, 3)),
}


def _parse_value(name: str, value: Any, expected_type: Any) -> Any:
    """Check a scalar setting. YAML reads 1e-4 as text, so a number may be text too."""
    if expected_type is bool and not isinstance(value, bool):
        raise InputError(f"{name} is {value!r}, but must be true or false.")
    if expected_type not in (int, float, float | None) or (value is None and expected_type == float | None):
        return value
    try:
        number = float(str(value))
    except ValueError:
        number = -1.0
    if not 0 <= number < float("inf") or (expected_type is int and not number.is_integer()):
        kind = "an integer" if expected_type is int else "a number"
        raise InputError(f"{name} is {value!r}, but must be {kind} of at least 0.")
    return int(number) if expected_type is int else number


def _parse_setting(name: str, key: str, value: Any, item: Any) -> Any:
    """Check the setting `key`, whose dataclass field is `item`."""
    if key in _LIST_SETTINGS and not (value is None and item.default is None):
        element_type, lengths = _LIST_SETTINGS[key]
        if not isinstance(value, list | tuple) or len(value) not in lengths:
            raise InputError(f"{name} is {value!r}, but must be a list of {' or '.join(map(str, lengths))} numbers.")
        elements = [_parse_value(f"Each of {name}", element, element_type) for element in value]
        return tuple(elements) if isinstance(item.default, tuple) else elements
    value = _parse_value(name, value, item.type)
    if key in _POSITIVE_SETTINGS and value == 0:
        raise InputError(f"{name} is 0, but must be above 0.")
    if key in _FRACTION_SETTINGS and value > 1:
        raise InputError(f"{name} is {value}, but must be from 0 to 1.")
    return value


def check_intensity(name: str, intensity: Any) -> None:
    """Raise unless `intensity` has the keys that the normalization reads."""
    if not isinstance(intensity, Mapping) or not {"method", "low", "high"} <= intensity.keys():
        raise InputError(f"{name} is {intensity!r}, but must be a mapping with method, low and high.")
    for key in intensity:
        require_choice(f"A key of {name}", key, ("method", "low", "high", "mean", "std"))


def _parse_record(record_class: Any, name: str, content: Any, group: str) -> Any:
    if not isinstance(content, Mapping):
        raise InputError(f"{name} is {content!r}, but must be a mapping of settings.")
    valid_fields = {item.name: item for item in fields(record_class)}
    values = {}
    for key, value in content.items():
        if key not in valid_fields:
            closest = RENAMED_RECIPE_KEYS[group].get(key, key)
            raise InputError(f"{name} has no setting '{key}'.{format_suggestion(str(closest), valid_fields)}")
        if key in _GROUP_CLASSES:
            values[key] = _parse_record(_GROUP_CLASSES[key], f"{name}::{key}", value, key)
        else:
            values[key] = _parse_setting(f"{name}::{key}", key, value, valid_fields[key])
    for key, item in valid_fields.items():
        if key not in values and item.default is MISSING and item.default_factory is MISSING:
            raise InputError(f"{name} needs the setting '{key}'.")
    return record_class(**values)


def parse_recipe(name: str, content: Any) -> Recipe:
    """A recipe from its dictionary, with defaults for the settings that it omits. `name` is for error messages."""
    return _parse_record(Recipe, name, content, "")


def migrate_recipe_keys(content: Any, group: str = "") -> Any:
    """Rename the keys of a recipe of releases 0.1.0 to 0.3.0, or of the part of one at the path `group`."""
    if not isinstance(content, Mapping):
        return content
    migrated = {}
    for key, value in content.items():
        key = RENAMED_RECIPE_KEYS.get(group, {}).get(key, key)
        migrated[key] = migrate_recipe_keys(value, f"{group}::{key}" if group else str(key))
    return migrated
