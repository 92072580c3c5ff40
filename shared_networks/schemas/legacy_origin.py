"""The `origin` hash with which case records of format 1 (releases 0.1.0 to 0.3.0) identify their inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..storage.hashing import hash_files

# The config ids that the hash covers. `precision` is listed although it was not hashed: it was not stored at all.
COVERED_CONFIG_IDS = frozenset(
    {"crop", "intensity", "spacing", "slice_size", "patch_size", "context", "overlap", "fit_window", "clean_up"}
    | {"mirror", "label_values", "save_probabilities", "save_uncertainty", "amp", "precision"}
)


def compute_legacy_model_hash(
    weights_paths: Sequence[Path], settings: Sequence[Any], context: int, weights_context: int
) -> str:
    """Hash the weights and the inference settings. `context` came with 0.3.0, and counts only if it is overridden."""
    if context != weights_context:
        settings = [*settings, context]
    return hash_files(weights_paths, settings)


def compute_legacy_origin(
    case: Mapping[str, Any],
    model_hash: str,
    label_scheme: str,
    extras: Sequence[str],
    protocol_name: str | None,
    tolerance: float,
) -> str:
    """Return the `origin` that a format 1 record of `case` has if it was made with these arguments."""
    images = case["image"] if isinstance(case["image"], list | tuple) else [case["image"]]
    paths = [source for source in [*images, case.get("label")] if isinstance(source, str | Path)]
    options = [label_scheme, extras, protocol_name, tolerance, case.get("order"), case.get("series")]
    return hash_files(paths, model_hash, options)
