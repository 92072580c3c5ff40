"""Assemble the files of one case: order its channels, and determine what its label values mean."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..images.nifti import read_result_tag
from ..images.reader import is_array_file
from .case_type import Case
from .dataset_json import DatasetJson
from .filenames import ParsedFilename
from .tasks import Task


class CaseKey(NamedTuple):
    """The directory that a case's files have in common, and the case's name in it."""

    directory: Path
    name: str


def list_directory_names(directory: Path, root: Path) -> tuple[str, ...]:
    """Return the names from `root`, exclusive, down to `directory`, or () if it is not below `root`."""
    return directory.relative_to(root).parts if directory.is_relative_to(root) else ()


def assign_case_ids(keys: Collection[CaseKey], root: Path) -> dict[CaseKey, str]:
    """Use each case's name as its id. Names that collide are prefixed with their directory relative to `root`."""
    keys_by_name = defaultdict(list)
    for key in keys:
        keys_by_name[key.name.casefold()].append(key)
    case_ids = {}
    for colliding_keys in keys_by_name.values():
        for key in colliding_keys:
            directory_names = list_directory_names(key.directory, root) if len(colliding_keys) > 1 else ()
            case_ids[key] = "/".join([*directory_names, key.name]).encode(errors="replace").decode()
    return case_ids


def order_image_paths(case_id: str, images: list[ParsedFilename], task: Task) -> list[str]:
    """Sort a case's images by slice or channel. Raise InputError if a channel is repeated or missing."""
    slice_indices = {image.slice_index for image in images}
    if None not in slice_indices and len(slice_indices) == len(images):
        return [str(image.path) for image in sorted(images, key=lambda image: image.slice_index or 0)]
    channel_indices = [image.channel_index for image in images]
    if channel_indices == [None]:
        return [str(images[0].path)]
    if None in channel_indices or len(set(channel_indices)) < len(channel_indices):
        raise InputError(
            f"{', '.join(str(image.path) for image in images)} repeat a scan or channel of case {case_id}. Keep one."
        )
    missing_channels = [channel for index, channel in enumerate(task.channels) if index not in channel_indices]
    if missing_channels:
        raise InputError(
            f"{images[0].path.parent} has no {' or '.join(missing_channels)} image for case {case_id}. Add it, named "
            "as the others are."
        )
    return [str(image.path) for image in sorted(images, key=lambda image: image.channel_index or 0)]


def _is_stacked_case(case_id: str, images: list[ParsedFilename], task: Task) -> bool:
    """Return whether a case is of the distribution that `task.stacked_case_pattern` identifies."""
    if not task.stacked_case_pattern or (images[0].channel_index is not None and images[0].channel_number is None):
        return False
    return re.fullmatch(task.stacked_case_pattern, case_id) is not None


def _infer_label_scheme(case_id: str, images: list[ParsedFilename], label_path: Path, task: Task) -> str:
    for pattern, explanation in task.undeclared_label_patterns.items():
        if any(re.search(pattern, str(path), re.IGNORECASE) for path in (label_path, images[0].path)):
            raise InputError(f"The values of {label_path} are not declared. {explanation}")
    if _is_stacked_case(case_id, images, task):
        return task.stacked_label_scheme or task.default_scheme
    if task.array_label_scheme and is_array_file(label_path):
        return task.array_label_scheme
    return next((image.label_scheme for image in images if image.label_scheme), task.default_scheme)


def _assemble_case(
    case_id: str, files: list[ParsedFilename], task: Task, dataset_json: DatasetJson | None, include_label: bool
) -> Case:
    images = [file for file in files if not file.is_label]
    label_paths = [file.path for file in files if file.is_label]
    if not images:
        raise InputError(f"{label_paths[0]} is a label without a scan. Add the scan, or remove the label.")
    case: Case = {"image": order_image_paths(case_id, images, task)}
    if images[0].channel_index is None and len(task.channels) > 1:
        if dataset_json:
            case["order"] = dataset_json.get_channel_order(task)
        elif _is_stacked_case(case_id, images, task):
            case["order"] = [task.stacked_channels.index(channel) for channel in task.channels]
    elif images[0].channel_number is not None and len(task.channels) > 1 and not dataset_json:
        case["numbered_images"] = [
            str(image.path) for image in sorted(images, key=lambda image: image.channel_number or 0)
        ]

    if not label_paths and is_array_file(images[0].path):  # .npz and .h5 files hold their label
        label_paths = [images[0].path]
    if not label_paths or not include_label:
        return case
    if len(label_paths) > 1:
        raise InputError(f"{' and '.join(map(str, label_paths))} both label case {case_id}. Keep one.")
    case["label"] = str(label_paths[0])
    result_tag = read_result_tag(label_paths[0])
    if result_tag is not None and task.has_scheme(result_tag):  # a predicted mask, corrected by the user
        case["values"] = task.get_value_to_class(result_tag)
        case["values_source"] = "header"
    elif dataset_json:
        case["values"] = dataset_json.get_value_to_class(task)
        case["values_source"] = "dataset.json"
    else:
        case["values"] = task.get_value_to_class(_infer_label_scheme(case_id, images, label_paths[0], task))
    return case


def build_case(
    case_id: str, files: list[ParsedFilename], task: Task, dataset_json: DatasetJson | None, include_label: bool
) -> Case:
    """Return the case that consists of `files`, without its patient and exam. An invalid case has a "problem"."""
    try:
        case = _assemble_case(case_id, files, task, dataset_json, include_label)
    except InputError as error:
        case = {"image": [str(file.path) for file in files], "problem": str(error)}
    case["case"] = case_id
    return case
