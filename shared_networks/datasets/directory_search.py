"""Discover the cases in a directory, in the layouts of the datasets' downloads, the Decathlon, nnU-Net and BIDS."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from ..images.nifti import read_result_tag
from .case_builder import CaseKey, assign_case_ids, build_case, list_directory_names
from .case_type import Case
from .dataset_json import create_dataset_json_finder
from .discovery import Discovery, SkipReason
from .filenames import UNUSED_CHANNEL, ParsedFilename, get_nominal_path, parse_filename, walk_image_files
from .headers import read_dicom_identifiers
from .identity import assign_identities
from .mask_detection import has_scan_content
from .numbered_channels import parse_channel_numbers
from .path_terms import parse_subset
from .tasks import Task

FilesByCase = dict[CaseKey, list[ParsedFilename]]

MAX_LABEL_SIZE_RATIO = 0.6  # a label file that is larger than this fraction of its scan's file may be a scan too


def _is_result_file(file: ParsedFilename) -> bool:
    """Return whether a file is this package's output. A mask named as a label outside a results directory is not."""
    if file.is_label and not any((directory / ".records").is_dir() for directory in file.path.parents[:2]):
        return False
    return read_result_tag(file.path) is not None


def _match_unpaired_labels(files_by_case: FilesByCase, task: Task) -> None:
    """Pair the only image in a directory with a label that names no case, as in `p1/ct` and `p1/seg`."""
    keys_by_directory = defaultdict(list)
    for key in files_by_case:
        keys_by_directory[key.directory].append(key)
    for directory, keys in keys_by_directory.items():
        image_keys = [key for key in keys if not any(file.is_label for file in files_by_case[key])]
        label_keys = [key for key in keys if all(file.is_label for file in files_by_case[key])]
        if len(keys) != 2 or len(image_keys) != 1 or len(label_keys) != 1:
            continue
        label_name = label_keys[0].name
        if label_name == directory.name or label_name.startswith(tuple(task.misnamed_label_prefixes)):
            files_by_case[image_keys[0]] += files_by_case.pop(label_keys[0])


def _group_files(files: Sequence[ParsedFilename], task: Task) -> FilesByCase:
    files_by_case: FilesByCase = defaultdict(list)
    for file in files:
        files_by_case[CaseKey(file.case_directory, file.case_name)].append(file)
    _match_unpaired_labels(files_by_case, task)
    return files_by_case


def _get_size(file: ParsedFilename) -> int:
    return file.path.stat().st_size if file.path.is_file() else 0


def _find_misnamed_scans(files_by_case: FilesByCase, labelled: bool) -> set[Path]:
    """Return the scans that are named as labels. Only a label without a scan, or nearly as large as it, is read."""
    candidates = []
    for files in files_by_case.values():
        labels = [file for file in files if file.is_label]
        images = [file for file in files if not file.is_label]
        if not images:
            candidates += labels
        elif labels and not labelled:  # a label that is used is validated when it is read
            max_size = MAX_LABEL_SIZE_RATIO * min(map(_get_size, images))
            candidates += [label for label in labels if _get_size(label) > max_size]
    return {file.path for file in candidates if has_scan_content(file.path)}


def _get_collection_directory(key: CaseKey, case: Case) -> Path:
    """Return the directory that holds a case and its siblings: one level up if each case has a directory."""
    directory = get_nominal_path(Path(case["image"][0])).parent
    is_case_directory = key.name.startswith(directory.name) or ("/" in case["case"] and directory == key.directory)
    return directory.parent if is_case_directory else directory


def _flag_missing_labels(cases: dict[CaseKey, Case]) -> None:
    """Mark an unlabeled case among labeled siblings as invalid. A directory without any label is a test set."""
    valid_cases = {key: case for key, case in cases.items() if "problem" not in case}
    labeled_directories = {_get_collection_directory(key, case) for key, case in valid_cases.items() if "label" in case}
    for key, case in valid_cases.items():
        is_cine_series = key.name.lower().endswith("_4d")
        if "label" not in case and not is_cine_series and _get_collection_directory(key, case) in labeled_directories:
            case["problem"] = (
                f"{case['image'][0]} has no label, unlike the scans beside it. Add one, or move the scan out."
            )


def _flag_split_cines(cases: dict[CaseKey, Case]) -> None:
    """Replace the directories that each hold one slice of a study's cine by a single invalid case."""
    dicom_keys = [key for key, case in cases.items() if Path(case["image"][0]).is_dir()]
    if len(dicom_keys) < 2:
        return
    keys_by_study = defaultdict(list)
    for key in dicom_keys:
        identifiers = read_dicom_identifiers(Path(cases[key]["image"][0]))
        if identifiers and identifiers.is_single_slice_cine:
            keys_by_study[identifiers.patient_id, identifiers.study_uid or key.directory].append(key)
    for first_key, *other_keys in keys_by_study.values():
        if other_keys:
            cases[first_key]["problem"] = (
                f"{cases[first_key]['image'][0]} and {len(other_keys)} other directories each hold one slice of the "
                "same cine study, stored as one DICOM series per slice. Convert the short-axis stack to one 4D NIfTI "
                "file, or export it as one series."
            )
        for key in other_keys:
            del cases[key]


def _list_files(root: Path, task: Task, skip: Collection[Path], discovery: Discovery) -> list[ParsedFilename]:
    ignored_paths: list[Path] = []
    files = []
    for path in walk_image_files(root, skip, ignored_paths) if root.is_dir() else [root]:
        file = parse_filename(path, task)
        if _is_result_file(file):
            discovery.skipped_paths[SkipReason.RESULT].append(path)
        else:
            files.append(file)
    for path in ignored_paths:
        reason = SkipReason.HIDDEN if path.name.startswith(".") else SkipReason.UNSUPPORTED_FORMAT
        discovery.skipped_paths[reason].append(path)
    return files


def search_directory(root: Path, task: Task, labelled: bool, skip: Collection[Path]) -> Discovery:
    """Return the cases under the absolute path `root`, which may also be one image file. See `discover_cases`."""
    discovery = Discovery()
    find_dataset_json = create_dataset_json_finder(root, task)
    files = _list_files(root, task, skip, discovery)
    files_by_case = _group_files(parse_channel_numbers(files, task, find_dataset_json), task)
    if scan_paths := _find_misnamed_scans(files_by_case, labelled):
        files = [parse_filename(file.path, task, is_scan=True) if file.path in scan_paths else file for file in files]
        files_by_case = _group_files(parse_channel_numbers(files, task, find_dataset_json), task)

    for key, case_files in list(files_by_case.items()):
        for file in list(case_files):
            if file.channel_index == UNUSED_CHANNEL or (file.is_label and not labelled):
                reason = SkipReason.LABEL if file.is_label else SkipReason.UNUSED_CHANNEL
                discovery.skipped_paths[reason].append(file.path)
                case_files.remove(file)
        if not case_files:
            del files_by_case[key]

    cases = {}
    for key, case_id in assign_case_ids(files_by_case, root).items():
        image_directory = files_by_case[key][0].path.parent
        cases[key] = build_case(case_id, files_by_case[key], task, find_dataset_json(image_directory), labelled)
        if subset := parse_subset(list_directory_names(image_directory, root)):
            cases[key]["subset"] = subset
    _flag_split_cines(cases)
    if labelled:
        _flag_missing_labels(cases)
        for key in [key for key, case in cases.items() if "label" not in case and "problem" not in case]:
            discovery.skipped_paths[SkipReason.UNLABELED] += map(Path, cases.pop(key)["image"])

    paths = {case["case"]: (*list_directory_names(key.directory, root), key.name) for key, case in cases.items()}
    discovery.cases = list(cases.values())
    assign_identities(discovery.cases, paths, (root if root.is_dir() else root.parent).name, task)
    return discovery
