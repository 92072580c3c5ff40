"""The entry points that turn a directory, a manifest or an item of a data list into cases."""

import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .case_builder import order_image_paths
from .case_type import Case
from .directory_search import search_directory
from .discovery import Discovery
from .filenames import parse_filename
from .identity import parse_identity
from .manifest import read_manifest
from .manifest_files import MANIFEST_SUFFIXES
from .names import normalize_name
from .tasks import Task

logger = logging.getLogger("segbundle")


def _describe_channel_numbers(cases: Sequence[Case], task: Task) -> list[str]:
    case = next((case for case in cases if "numbered_images" in case), None)
    if case is None:
        return []
    channels = [task.channels[case["image"].index(path)] for path in case["numbered_images"]]
    return [
        f"No dataset.json names the channels of {case['numbered_images'][0]} and the like. Their default order is "
        f"{', '.join(channels)}; --channel_order sets another."
    ]


def discover_cases(
    source: str | Path | None, task: Task, labelled: bool = False, skip: Collection[Path] = (), required: bool = True
) -> Discovery:
    """Return the cases of a dataset, sorted by id, and the files that were skipped. An invalid case has a "problem".

    Args:
        source: An image file, a manifest (a CSV file or a MONAI data list), or a directory to search at every depth.
        task: Determines the channels and label schemes.
        labelled: Whether to return only the cases for training and scoring, with their labels.
        skip: Directories not to search.
        required: Whether to raise InputError if there is no case.
    """
    if source is None:
        raise InputError("No data was given. Set dataset_dir to a scan, a directory of scans or a manifest.")
    root = Path(os.path.abspath(Path(source).expanduser()))
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path.")
    is_manifest = root.is_file() and root.suffix.lower() in MANIFEST_SUFFIXES
    discovery = read_manifest(root, task, labelled) if is_manifest else search_directory(root, task, labelled, skip)
    discovery.cases.sort(key=lambda case: case["case"])
    discovery.notes += _describe_channel_numbers(discovery.cases, task)
    if discovery.cases or not required:
        return discovery

    if is_manifest:
        raise InputError(f"{root} lists no case with a label. Name each label file in a 'label' column.")
    expected = "scans (labels are not scans)"
    if labelled:
        expected = "scans with labels (named _gt or _seg, in a label or labelsTr directory, or listed in a manifest)"
    message = f"Found no {expected} in {root}. Looked at every depth for NIfTI, NRRD, MetaImage, DICOM, .npz and .h5."
    raise InputError(" ".join([message, *discovery.format_messages()]))


def find_cases(
    source: str | Path | None, task: Task, labelled: bool = False, skip: Collection[Path] = (), required: bool = True
) -> list[Case]:
    """Return the cases that `discover_cases` finds with the same arguments, and log the files that it skips."""
    discovery = discover_cases(source, task, labelled, skip, required)
    for message in discovery.format_messages():
        logger.warning("%s", message)
    return discovery.cases


def _identify_case(item: dict[str, Any], task: Task) -> dict[str, Any]:
    """Add a case id to an item, and resolve its "image" to files in the task's channel order."""
    sources = item["image"] if isinstance(item["image"], list | tuple) else [item["image"]]
    if not isinstance(sources[0], str | Path):
        return item | {"case": "image"}
    first_path = Path(sources[0])
    is_multichannel = len(task.channels) > 1
    if len(sources) == 1 and first_path.exists() and (first_path.is_dir() or is_multichannel):
        cases = discover_cases(first_path, task).cases
        if len(cases) > 1:
            raise InputError(f"{sources[0]} holds {len(cases)} cases. Give one at a time.")
        return {**cases[0], **item, "image": cases[0]["image"]}
    if len(sources) > 1 and is_multichannel:
        files = [parse_filename(Path(source), task, is_scan=True) for source in sources]
        if any(file.channel_index is not None for file in files):
            item = item | {"image": order_image_paths(files[0].case_name, files, task)}
    return item | {"case": parse_filename(first_path, task, is_scan=True).case_name}


def as_case(item: Any, task: Task) -> Case:
    """Convert an item of an external data list, which may be only a path or an image, to a case with ids."""
    case: Any = {**item} if isinstance(item, dict) else {"image": item}
    if "case" not in case:
        case = _identify_case(case, task)
    patient_id, exam_id = parse_identity(case["case"], task)
    case.setdefault("patient", patient_id)
    case.setdefault("exam", exam_id)
    return case


def apply_reader_options(
    cases: Sequence[Case], task: Task, channel_order: Sequence[str] | None, series: str | None
) -> list[Case]:
    """Return copies of the cases with the user's channel order for 4D or numbered files, and DICOM series."""
    overrides: Case = {"series": series} if series else {}
    if channel_order:
        file_channels = [normalize_name(name) for name in channel_order]
        task_channels = [normalize_name(name) for name in task.channels]
        if sorted(file_channels) != sorted(task_channels):
            raise InputError(f"channel_order is {list(channel_order)}, but must name each of {task.channels} once.")
        overrides["order"] = [file_channels.index(name) for name in task_channels]
    updated_cases = [case | overrides for case in cases]
    for case in updated_cases:
        if channel_order and "numbered_images" in case:
            case["image"] = [case["numbered_images"][number] for number in case.pop("order")]
    return updated_cases
