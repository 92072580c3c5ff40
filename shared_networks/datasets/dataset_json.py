"""Read the dataset.json of a directory in the style of the Medical Segmentation Decathlon or nnU-Net."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage.documents import read_json
from .names import normalize_name
from .path_terms import SUBSET_BY_KEY
from .tasks import Task

CHANNEL_KEYS = ("channel_names", "modality", "modalities")


@dataclass(frozen=True)
class DatasetJson:
    """The contents of a dataset.json.

    Attributes:
        path: The file.
        channels: The channel names, in the dataset's order.
        structures: The label values of each structure, without the background.
        regions_class_order: The label value written for each structure, if structures overlap.
    """

    path: Path
    channels: list[str]
    structures: dict[str, list[int]]
    regions_class_order: list[int]

    @property
    def label_values(self) -> list[int]:
        """The distinct foreground values, in ascending order."""
        return sorted({value for values in self.structures.values() for value in values})

    def get_channel_order(self, task: Task) -> list[int]:
        """Return the index in this dataset of each of the task's channels."""
        dataset_names = [normalize_name(name) for name in self.channels]
        task_names = [normalize_name(name) for name in task.channels]
        if dataset_names == task_names or len(dataset_names) == len(task_names) == 1:
            return list(range(len(task_names)))
        if all(dataset_names.count(name) == 1 for name in task_names):
            return [dataset_names.index(name) for name in task_names]
        raise InputError(f"{self.path} lists the channels {self.channels}, but this bundle takes {task.channels}.")

    def get_value_to_class(self, task: Task) -> dict[int, int]:
        """Return the class index of every label value, matched by name. Structures not in the task are background."""
        values_by_name = {normalize_name(name): values for name, values in self.structures.items()}
        value_to_class = dict.fromkeys([0, *self.label_values], 0)
        if task.regions and all(normalize_name(region) in values_by_name for region in task.regions):
            for value in value_to_class:
                regions = {region for region in task.regions if value in values_by_name[normalize_name(region)]}
                value_to_class[value] = _find_class_in_regions(task, regions)
            return value_to_class
        missing_classes = [name for name in task.classes if normalize_name(name) not in values_by_name]
        if missing_classes:
            raise InputError(
                f"{self.path} labels {list(self.structures)}, without this bundle's {missing_classes}. "
                "Use those names, or make a bundle for this dataset with `segbundle new`."
            )
        for class_index, name in enumerate(task.classes, 1):
            value_to_class |= dict.fromkeys(values_by_name[normalize_name(name)], class_index)
            for part in task.class_parts.get(name, []):
                value_to_class |= dict.fromkeys(values_by_name.get(normalize_name(part), []), class_index)
        return value_to_class


def _find_class_in_regions(task: Task, regions: set[str]) -> int:
    """Return the first class that belongs to exactly these regions, or 0."""
    for class_index in range(1, len(task.classes) + 1):
        if regions == {region for region, members in task.regions.items() if class_index in members}:
            return class_index
    return 0


def _parse_integers(path: Path, entry: Any) -> list[int]:
    """Parse one non-negative integer or a list of them."""
    integers = []
    for value in entry if isinstance(entry, list) else [entry]:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not str(value).strip().isdecimal():
            raise InputError(f"{path} has {value!r} where a channel or label number belongs. Use integers from 0.")
        integers.append(int(value))
    return integers


def _parse_named_integers(path: Path, content: dict[str, Any], *keys: str) -> list[tuple[str, list[int]]]:
    """Return (name, integers) pairs from the first of `keys` in `content`, whether names or integers are its keys."""
    entries = next((content[key] for key in keys if key in content), None)
    if isinstance(entries, list):
        entries = {str(index): name for index, name in enumerate(entries)}
    if not isinstance(entries, dict) or not entries:
        raise InputError(f"{path} needs an entry '{keys[0]}' that pairs names with numbers.")
    if all(key.strip().isdecimal() and isinstance(name, str) for key, name in entries.items()):
        return [(name.strip(), [int(key)]) for key, name in entries.items()]
    return [(name.strip(), _parse_integers(path, entry)) for name, entry in entries.items()]


def _parse_channels(path: Path, content: dict[str, Any]) -> list[str]:
    channels = _parse_named_integers(path, content, *CHANNEL_KEYS)
    channels.sort(key=lambda channel: channel[1])
    if [indices for _, indices in channels] != [[index] for index in range(len(channels))]:
        raise InputError(f"{path} must number its channels 0 to {len(channels) - 1}, each once.")
    return [name for name, _ in channels]


def _parse_structures(path: Path, content: dict[str, Any]) -> dict[str, list[int]]:
    structures = []
    for name, values in _parse_named_integers(path, content, "labels"):
        has_invalid_background = (name.lower() == "background" and values != [0]) or (0 in values and any(values))
        if name.lower() == "ignore" or not values or has_invalid_background:
            raise InputError(
                f"{path} gives '{name}' the values {values}. The background must be 0, and no label can be ignored."
            )
        if values != [0]:
            structures.append((name, values))
    distinct_names = {normalize_name(name) for name, _ in structures}
    distinct_values = {frozenset(values) for _, values in structures}
    if not structures or len(distinct_names) < len(structures) or len(distinct_values) < len(structures):
        raise InputError(f"{path} needs at least one label beside the background, each with a distinct name and value.")
    return dict(structures)


def _read_content(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must be a JSON object with 'channel_names' (or 'modality') and 'labels'.")
    return {key.strip().lower(): value for key, value in content.items()}


def _parse_content(path: Path, content: dict[str, Any]) -> DatasetJson:
    return DatasetJson(
        path=path,
        channels=_parse_channels(path, content),
        structures=_parse_structures(path, content),
        regions_class_order=_parse_integers(path, content.get("regions_class_order") or []),
    )


def read_dataset_json(path: Path) -> DatasetJson:
    """Read and validate a dataset.json."""
    return _parse_content(path, _read_content(path))


def read_label_declaration(path: Path, task: Task) -> DatasetJson | None:
    """Read a dataset.json whose channels default to the task's. Return None for a data list that only lists cases."""
    if isinstance(read_json(path), list):
        return None
    content = _read_content(path)
    has_channels = any(key in content for key in CHANNEL_KEYS)
    if "labels" not in content and any(key in content for key in SUBSET_BY_KEY):
        return None
    if not has_channels:
        content["channel_names"] = task.channels
    return _parse_content(path, content)


def create_dataset_json_finder(root: Path, task: Task) -> Callable[[Path], DatasetJson | None]:
    """Return a cached function that finds the dataset.json nearest to a directory, in it or above it up to `root`.

    A directory named like imagesTr or labelsTr is covered by its parent's file, even if that is above `root`.
    """

    @cache
    def find_dataset_json(directory: Path) -> DatasetJson | None:
        if (directory / "dataset.json").is_file():
            return read_label_declaration(directory / "dataset.json", task)
        if root in directory.parents or re.match("images|labels", directory.name, re.IGNORECASE):
            return find_dataset_json(directory.parent)
        return None

    return find_dataset_json
