"""Build the cases that a manifest lists."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from .ambiguity import NamePath
from .case_builder import CaseKey, assign_case_ids, build_case, list_directory_names
from .case_type import Case
from .dataset_json import DatasetJson, create_dataset_json_finder, read_label_declaration
from .discovery import Discovery, SkipReason
from .filenames import UNUSED_CHANNEL, ParsedFilename, parse_filename
from .identity import assign_identities
from .manifest_files import ManifestRow, read_manifest_rows
from .numbered_channels import NUMBERED_NAME
from .path_terms import FRAME_TERM, parse_subset
from .tasks import Task


def _parse_images(row: ManifestRow, task: Task, dataset_json: DatasetJson | None) -> list[ParsedFilename]:
    """Assign each image its channel: by its column, or else by its name, or else by its index in the list."""
    if row.channel_paths:
        return [
            replace(parse_filename(path, task, is_scan=True), channel_index=task.channels.index(channel))
            for channel, path in row.channel_paths.items()
        ]
    files = [parse_filename(path, task, is_scan=True) for path in row.image_paths]
    if len(files) == 1:
        return [replace(files[0], channel_index=None)]
    if all(file.channel_index is not None or file.slice_index is not None for file in files):
        return files
    order = dataset_json.get_channel_order(task) if dataset_json else list(range(len(task.channels)))
    channel_count = len(dataset_json.channels if dataset_json else task.channels)
    if len(files) != channel_count:
        raise InputError(f"{row.location} lists {len(files)} images, but there are {channel_count} channel(s).")
    numbered_files = []
    for number, file in enumerate(files):
        index = order.index(number) if number in order else UNUSED_CHANNEL
        if file.channel_index not in (None, index):
            raise InputError(
                f"{row.location} lists {file.path} as image {number + 1}, which its name contradicts. List the "
                f"images in the order {', '.join(task.channels)}, or each under its channel's name."
            )
        match = NUMBERED_NAME.fullmatch(file.case_name)
        case_name = match[1] if match else file.case_name
        numbered_files.append(replace(file, case_name=case_name, channel_index=index, channel_number=number))
    return [file for file in numbered_files if file.channel_index != UNUSED_CHANNEL]


def _build_row_case(
    row: ManifestRow,
    case_id: str,
    images: list[ParsedFilename],
    task: Task,
    dataset_json: DatasetJson | None,
    labelled: bool,
) -> Case:
    files = list(images)
    if row.label_path and labelled:
        files.append(ParsedFilename(row.label_path, row.label_path.parent, case_id, is_label=True))
    case = build_case(case_id, files, task, dataset_json, labelled)
    if missing_paths := [file.path for file in files if not file.path.exists()]:
        case["problem"] = f"{row.location} names {missing_paths[0]}, which does not exist. Paths are relative to it."
    elif row.channel_paths and (missing_channels := [name for name in task.channels if name not in row.channel_paths]):
        case["problem"] = f"{row.location} has no {' or '.join(missing_channels)} image. Add it."
    if row.exam_id:
        case["exam"] = row.exam_id
    if row.series:
        case["series"] = row.series
    if row.subset:
        case["subset"] = row.subset
    if row.fold is not None:
        case["fold"] = row.fold
    return case


def _get_name_path(row: ManifestRow, key: CaseKey, root: Path) -> NamePath:
    """Return the names from which to infer the patient and exam that a row does not state."""
    file_path = (*list_directory_names(key.directory, root), key.name)
    if not row.case_id or (FRAME_TERM.search(key.name) and not FRAME_TERM.search(row.case_id.split("/")[-1])):
        return file_path
    if row.patient_id:
        return tuple(row.case_id.split("/"))
    return (*file_path[:-1], row.case_id.split("/")[-1])


def _validate_ids(rows: Sequence[ManifestRow], case_ids: Sequence[str]) -> None:
    has_patient_ids = any(row.patient_id for row in rows)
    row_by_case_id: dict[str, ManifestRow] = {}
    for row, case_id in zip(rows, case_ids, strict=True):
        first_row = row_by_case_id.setdefault(case_id.casefold(), row)
        if first_row is not row:
            raise InputError(
                f"{row.location} repeats the case {case_id!r} ({first_row.location}). Give each row a distinct "
                "value in the 'case' column."
            )
        if has_patient_ids and not row.patient_id:
            raise InputError(f"{row.location} has no patient, unlike other rows. Fill in the 'patient' column.")


def read_manifest(path: Path, task: Task, labelled: bool) -> Discovery:
    """Return the cases of the CSV file or MONAI data list at the absolute `path`. See `discover_cases`."""
    rows, unused_columns = read_manifest_rows(path, task)
    discovery = Discovery()
    if unused_columns:
        discovery.notes.append(f"Ignored the column(s) {', '.join(unused_columns)} of {path}.")
    embedded_json = read_label_declaration(path, task) if path.suffix.lower() == ".json" else None
    find_dataset_json = create_dataset_json_finder(path.parent, task)
    dataset_jsons = []
    for row in rows:
        first_path = [*row.image_paths, *row.channel_paths.values()][0]
        dataset_jsons.append(embedded_json or find_dataset_json(first_path.parent) or find_dataset_json(path.parent))
    images = [_parse_images(row, task, dataset_json) for row, dataset_json in zip(rows, dataset_jsons, strict=True)]
    keys = [CaseKey(files[0].case_directory, files[0].case_name) for files in images]
    root = Path(os.path.commonpath([os.path.abspath(key.directory) for key in keys]))
    default_ids = assign_case_ids(set(keys), root)
    case_ids = [row.case_id or default_ids[key] for row, key in zip(rows, keys, strict=True)]
    _validate_ids(rows, case_ids)

    states_split = any(row.subset or row.fold is not None for row in rows)
    patient_ids: dict[str, str] = {}  # the first spelling of each id
    paths = {}
    for index, row in enumerate(rows):
        case = _build_row_case(row, case_ids[index], images[index], task, dataset_jsons[index], labelled)
        if labelled and not row.label_path and "label" not in case:
            discovery.skipped_paths[SkipReason.UNLABELED] += [file.path for file in images[index]]
            continue
        if row.patient_id:
            patient_key = unicodedata.normalize("NFKC", row.patient_id).casefold()
            case["patient"] = patient_ids.setdefault(patient_key, row.patient_id)
        if not states_split and (subset := parse_subset(list_directory_names(images[index][0].path.parent, root))):
            case["subset"] = subset
        paths[case["case"]] = _get_name_path(row, keys[index], root)
        discovery.cases.append(case)
    assign_identities(discovery.cases, paths, root.name, task)
    return discovery
