"""Recognize nnU-Net's channel suffixes, _0000, _0001 and so on, and tell them from case numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from .dataset_json import DatasetJson
from .filenames import UNUSED_CHANNEL, ParsedFilename
from .headers import read_nifti_header
from .tasks import Task

NUMBERED_NAME = re.compile(r"(.+)_(\d{4})")


def _has_several_volumes(path: Path) -> bool:
    header = read_nifti_header(path)
    return header is not None and header["dim"][0] > 3 and header["dim"][4] > 1


def _infer_channel_order(case_name: str, task: Task) -> list[int]:
    """Return the file number of each of the task's channels, for a dataset without a dataset.json."""
    if task.stacked_case_pattern and re.fullmatch(task.stacked_case_pattern, case_name):
        return [task.stacked_channels.index(channel) for channel in task.channels]
    return list(range(len(task.channels)))


def parse_channel_numbers(
    files: Sequence[ParsedFilename], task: Task, find_dataset_json: Callable[[Path], DatasetJson | None]
) -> list[ParsedFilename]:
    """Return `files`, with each suffix that numbers a channel moved from the case name to the channel index."""
    label_keys = {(file.case_directory, file.case_name) for file in files if file.is_label}
    numbered_files = defaultdict(list)
    parsed_files = []
    for file in files:
        match = NUMBERED_NAME.fullmatch(file.case_name)
        is_complete_name = file.channel_index is not None or (file.case_directory, file.case_name) in label_keys
        if match and not is_complete_name and file.slice_index is None:
            numbered_files[file.path.parent, match[1]].append((int(match[2]), file))
        else:
            parsed_files.append(file)

    max_numbers: dict[str, int] = defaultdict(int)
    for (_, case_name), members in numbered_files.items():
        max_numbers[case_name] = max(max_numbers[case_name], *(number for number, _ in members))

    for (directory, case_name), members in numbered_files.items():
        first_file = members[0][1]
        dataset_json = find_dataset_json(directory)
        channel_count = len(dataset_json.channels if dataset_json else task.channels)
        is_numbered = max_numbers[case_name] < channel_count
        if channel_count > 1:
            is_numbered = is_numbered and not _has_several_volumes(first_file.path)
        elif not dataset_json and len(max_numbers) == 1:  # case_0000 alone is a case number, but case17_0000 is not
            has_label = (first_file.case_directory, case_name) in label_keys
            is_numbered = is_numbered and (has_label or any(map(str.isdigit, case_name)))
        if not is_numbered:
            parsed_files += [file for _, file in members]
            continue
        order = dataset_json.get_channel_order(task) if dataset_json else _infer_channel_order(case_name, task)
        for number, file in members:
            index = order.index(number) if number in order else UNUSED_CHANNEL
            parsed_files.append(replace(file, case_name=case_name, channel_index=index, channel_number=number))
    return parsed_files
