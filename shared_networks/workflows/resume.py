"""Record a run's overrides, and restore them when the run is resumed."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..schemas.run_settings import read_run_settings
from .options import validate_option
from .validation import EXTERNAL_IDS

DURATION_OPTIONS = ("epochs", "max_minutes")
MACHINE_OPTIONS = ("bundle_root", "device", "distributed")  # never restored, since the machine may have changed
MUTABLE_ON_RESUME = (
    *DURATION_OPTIONS,
    *MACHINE_OPTIONS,
    *EXTERNAL_IDS,
    "resume",
    "output_dir",
    "dataset_dir",
    "cache_dir",
    "ckpt_dir",
    "update_bundle_weights",
    "num_workers",
    "tensorboard",
    "save_minutes",
    "compile",
    "cuda_graph",
)


def _serialize_object(value: Any) -> str:
    return str(value.absolute() if isinstance(value, Path) else value)


def _convert_to_json_value(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_serialize_object))


def encode_overrides(overrides: Mapping[str, Any]) -> bytes:
    """Return the overrides without case lists as JSON, in bytes because MONAI resolves references in strings."""
    recorded = {name: value for name, value in overrides.items() if not name.endswith(("::data", "datalist"))}
    return json.dumps(recorded, default=_serialize_object).encode()


def restore_overrides(
    overrides: dict[str, Any], run_directory: Path, get_default: Callable[[str], Any]
) -> dict[str, Any]:
    """Return `overrides` merged over those that the run in `run_directory` was started with.

    Args:
        overrides: The validated overrides of this invocation.
        run_directory: The output directory of the run to resume.
        get_default: Returns the value of a config id in the bundle's unmodified config.

    Raises:
        InputError: The run has a checkpoint, and an override that is not in `MUTABLE_ON_RESUME` has changed.
    """
    settings = read_run_settings(run_directory)
    if settings is None:
        return overrides
    saved_overrides = settings.overrides
    if (run_directory / "checkpoint.pt").exists():
        for name, value in overrides.items():
            saved_value = saved_overrides.get(name, getattr(settings, name, get_default(name)))
            if name not in MUTABLE_ON_RESUME and _convert_to_json_value(value) != saved_value:
                raise InputError(
                    f"{name} is {value}, but the run in {run_directory} began with "
                    f"{saved_overrides.get(name, 'the default')}. Omit it to resume."
                )
    excluded_names = set(MACHINE_OPTIONS)
    if any(name in overrides for name in DURATION_OPTIONS):
        excluded_names.update(DURATION_OPTIONS)
    restored = {
        name: validate_option(name, value) for name, value in saved_overrides.items() if name not in excluded_names
    }
    return restored | overrides
