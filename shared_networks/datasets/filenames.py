"""Find image files, and parse from each path its case and whether it is a label, a channel or a slice."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..images.dicom import is_dicom_image
from ..images.reader import get_image_stem, get_image_suffix
from .names import normalize_name
from .path_terms import SUBSET_BY_KEY
from .tasks import Task

LABEL_DIRECTORY = re.compile(r"(labels?|masks?|segmentations?|gt|ground.?truth)(_?(tr|ts|va|val))?", re.IGNORECASE)
IMAGE_DIRECTORY = re.compile(r"(images?|imgs?|scans?|volumes?)(_?(tr|ts|va|val))?", re.IGNORECASE)
LABEL_SUFFIX = re.compile(r"(?:^|[_.\- ])(gt|segm?|segmentation|labels?|mask)$", re.IGNORECASE)
UNUSED_CHANNEL = -1  # a channel of the dataset that the task does not take
UNSUPPORTED_SUFFIXES = (
    *(".img", ".hdr", ".mgz", ".mgh", ".mnc", ".npy", ".mat", ".hdf5", ".vtk", ".vti", ".gipl", ".par", ".rec"),
    *(".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"),
    *(".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"),
)


@dataclass(frozen=True)
class ParsedFilename:
    """What a path says about an image.

    Attributes:
        path: The file or DICOM directory.
        case_directory: The directory that an image and its label have in common.
        case_name: The name of its case, which is unique within `case_directory`.
        is_label: Whether it is a label.
        channel_index: Its index in the task's channels, `UNUSED_CHANNEL`, or None if it holds every channel.
        channel_number: Its nnU-Net suffix or its index in a data list, if that determines `channel_index`.
        slice_index: Its position in the volume, if it is one .npz slice.
        label_scheme: The label scheme that its name implies, if any.
    """

    path: Path
    case_directory: Path
    case_name: str
    is_label: bool = False
    channel_index: int | None = None
    channel_number: int | None = None
    slice_index: int | None = None
    label_scheme: str | None = None


def _raise_search_error(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be searched: {error.strerror}.") from error


def walk_image_files(root: Path, skip: Collection[Path], ignored_paths: list[Path]) -> Iterator[Path]:
    """Yield every image file and DICOM directory under `root`, without hidden ones. Links are followed once.

    Args:
        root: The directory to search.
        skip: Directories not to search.
        ignored_paths: Receives the hidden image files, and those in a format that cannot be read.
    """
    visited = {directory.resolve() for directory in skip} - {root.resolve()}
    for directory_name, subdirectories, filenames in os.walk(root, onerror=_raise_search_error, followlinks=True):
        directory = Path(directory_name)
        if directory.resolve() in visited or (directory != root and ".segbundle-cache" in filenames):
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith(".") and name != "__MACOSX")
        paths = [directory / name for name in sorted(filenames) if not name.startswith(".")]
        yield from (path for path in paths if get_image_suffix(path.name))
        other_paths = [path for path in paths if not get_image_suffix(path.name)]
        ignored_paths.extend(path for path in other_paths if path.suffix.lower() in UNSUPPORTED_SUFFIXES)
        ignored_paths.extend(directory / name for name in filenames if name.startswith(".") and get_image_suffix(name))
        if any(is_dicom_image(path) for path in other_paths if path.is_file()):
            yield directory


def _split_channel_suffix(stem: str, task: Task) -> tuple[str, int | None, str | None]:
    """Return the stem without its channel suffix, the channel's index, and the label scheme that the suffix implies."""
    channel_names = [normalize_name(name) for name in task.channels]
    word_starts = [0, *(match.end() for match in re.finditer(r"[_.\- ]+", stem))]
    for start in word_starts:  # longest suffix first: "t2_flair" before "flair"
        suffix = stem[start:]
        if channel_names.count(normalize_name(suffix)) == 1:
            channel_index = channel_names.index(normalize_name(suffix))
            return stem[:start].rstrip("_.- "), channel_index, task.label_scheme_by_suffix.get(suffix.lower())
    return stem, None, None


def get_nominal_path(path: Path) -> Path:
    """Return `path`, or its directory if that is named as an image and holds only it, as in Kaggle's `a.nii/b.nii`."""
    if get_image_suffix(path.parent.name) and path.is_file():
        image_names = [name for name in os.listdir(path.parent) if get_image_suffix(name) and not name.startswith(".")]
        if len(image_names) == 1:
            return path.parent
    return path


def _parse_directory(directory: Path) -> tuple[Path, bool]:
    """Return the directory that the files in `directory` share with their counterparts, and whether they are labels."""
    is_subset = directory.name.lower() in SUBSET_BY_KEY  # as in images/train and labels/train
    role_directory = directory.parent if is_subset else directory
    is_label_directory = LABEL_DIRECTORY.fullmatch(role_directory.name) is not None
    if not is_label_directory and not IMAGE_DIRECTORY.fullmatch(role_directory.name):
        return directory, False
    return role_directory.parent / directory.relative_to(role_directory), is_label_directory


def parse_filename(path: Path, task: Task, is_scan: bool = False) -> ParsedFilename:
    """Parse a path. With `is_scan`, its name and directory do not make it a label."""
    nominal_path = get_nominal_path(path)
    stem = path.name if path.is_dir() else get_image_stem(nominal_path.name)
    image_suffix = get_image_suffix(path.name)
    directory = nominal_path.parent
    case_directory, is_label_directory = _parse_directory(directory)

    if image_suffix == ".npz" and (match := re.fullmatch(r"(.+?)_?slice_?(\d+)", stem)):
        return ParsedFilename(path, case_directory, match[1], slice_index=int(match[2]))
    if not is_scan:
        if match := re.fullmatch(r"label(\d+)", stem):
            return ParsedFilename(path, case_directory, f"img{match[1]}", is_label=True)
        if LABEL_SUFFIX.search(stem) or is_label_directory or image_suffix == ".seg.nrrd":
            return ParsedFilename(path, case_directory, LABEL_SUFFIX.sub("", stem) or directory.name, is_label=True)
    if len(task.channels) > 1:
        case_name, channel_index, label_scheme = _split_channel_suffix(stem, task)
        return ParsedFilename(
            path, case_directory, case_name or directory.name, channel_index=channel_index, label_scheme=label_scheme
        )
    return ParsedFilename(path, case_directory, stem)


def detect_label_scheme(paths: Sequence[str], task: Task) -> str | None:
    """Return the label scheme that the names of a case's image files imply, if any."""
    for path in paths:
        if label_scheme := parse_filename(Path(path), task).label_scheme:
            return label_scheme
    return None
