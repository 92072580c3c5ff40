"""Signatures: the settings that determine the results of a study, and that must not change when it is resumed."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..datasets.cases import Case
from ..errors import InputError
from ..results.inputs import hash_image, hash_label, list_input_paths
from ..runtime.threads import get_cpu_count, prefetch_map
from ..schemas.overrides import migrate_overrides
from ..schemas.study_record import CONTENT_KEYS
from ..storage.documents import read_config
from ..storage.hashing import hash_files

# The options that concern only the machine, and may therefore change between runs of a study.
MACHINE_OPTIONS = (
    "device",
    "num_workers",
    "cache_dir",
    "tensorboard",
    "save_minutes",
    "compile",
    "cuda_graph",
    "report",
    "sw_batch_size",
)
SHORT_HASH_LENGTH = 12
MAX_WORKER_COUNT = 8
BUNDLE_FILES = ("recipe.yaml", "configs/train.json", "configs/evaluate.json")
UNSET_VALUE = "the default"


def compute_option_signature(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that affect results, as JSON values. A path is replaced by the hash of its file."""
    signature = {}
    for name, value in options.items():
        if name in MACHINE_OPTIONS:
            continue
        if isinstance(value, Path):
            path = value / "model.pt" if value.is_dir() else value
            value = f"the file {hash_files([path])[:SHORT_HASH_LENGTH]}"
        signature[name] = value
    return json.loads(json.dumps(signature, default=str))


def compute_dataset_signature(cases: Sequence[Case]) -> str:
    """Identify a dataset by its case ids and file sizes. Studies of releases up to 0.3.0 stored only this."""
    file_sizes = []
    for case in cases:
        paths = [Path(path) for path in list_input_paths(case)]
        file_sizes.append((case["case"], [path.stat().st_size for path in paths if path.is_file()]))
    return f"{len(cases)} cases ({hash_files([], file_sizes)[:SHORT_HASH_LENGTH]})"


def _hash_case(case: Case) -> list[Any]:
    if "problem" in case:  # Building the split reports it.
        return [case["case"]]
    assignments = [case.get(key) for key in ("patient", "subset", "fold")]
    return [case["case"], assignments, hash_image(case), hash_label(case)]


def compute_content_signature(cases: Sequence[Case], bundle_root: Path) -> dict[str, str]:
    """Hash the content of the dataset and of the bundle's files. Comments and formatting do not count."""
    case_hashes = list(prefetch_map(_hash_case, cases, min(get_cpu_count(), MAX_WORKER_COUNT)))
    contents: dict[str, Any] = {"the content of the data": case_hashes}
    for name in BUNDLE_FILES:
        path = bundle_root / name
        contents[f"the bundle's {name}"] = read_config(path) if path.is_file() else None
    return {key: hash_files([], content)[:SHORT_HASH_LENGTH] for key, content in contents.items()}


def require_same_signature(directory: Path, stored: Mapping[str, Any], current: Mapping[str, Any], remedy: str) -> None:
    """Raise `InputError`, ending in `remedy`, if the results in `directory` were made with other settings."""
    # The options of a bundle that embeds an earlier release have that release's names.
    stored = migrate_overrides(stored)
    current = migrate_overrides(current)
    unrecorded_keys = CONTENT_KEYS - stored.keys()
    for name in sorted((stored.keys() | current.keys()) - unrecorded_keys):
        stored_value = stored.get(name, UNSET_VALUE)
        current_value = current.get(name, UNSET_VALUE)
        if stored_value != current_value:
            raise InputError(
                f"{directory} was run with {name} as {stored_value}, but now it is {current_value}. {remedy}"
            )
