"""Hash the inputs of a case by content."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.cases import Case
from ..datasets.loading import get_image_sources
from ..storage.hashing import hash_files

# The keys of a case that do not affect its voxels. Every other key is hashed with the image or with the label.
DESCRIPTIVE_KEYS = ("case", "patient", "exam", "grouping_rule", "ambiguity", "subset", "fold", "numbered_images")
DATA_FILE_FIELD = re.compile(r"^(?:data ?file\s*:|ElementDataFile\s*=)[ \t]*(.*?)\s*$", re.IGNORECASE | re.MULTILINE)
MAX_HEADER_BYTE_COUNT = 2**20


def _list_detached_files(path: Path) -> list[Path]:
    """Return the files with the voxels of a NRRD or MetaImage header: one file, a list or a numbered series."""
    if path.suffix.lower() not in (".nhdr", ".mhd", ".nrrd", ".mha") or not path.is_file():
        return []
    with path.open("rb") as file:
        header = file.read(MAX_HEADER_BYTE_COUNT).decode(errors="surrogateescape")
    match = DATA_FILE_FIELD.search(header)
    if match is None or match[1].upper() == "LOCAL":
        return []
    if re.fullmatch(r"LIST(\s+\w+)?", match[1]):
        paths = [path.parent / name.strip() for name in header[match.end() :].splitlines()]
    elif series := re.match(r"(.*)%\d*d(\S*)", match[1]):
        paths = sorted(path.parent.glob(f"{series[1]}[0-9]*{series[2]}"))
    else:
        paths = [path.parent / match[1]]
    return [data_path for data_path in paths if data_path.is_file()]


def _get_label_sources(case: Case) -> list[Any]:
    label = case.get("label")
    if isinstance(label, dict):
        return list(label.values())
    if isinstance(label, list | tuple):
        return list(label)
    return [] if label is None else [label]


def list_input_paths(case: Case) -> list[str | Path]:
    """Return the image and label files of a case. Inputs that are already in memory are omitted."""
    sources = [*get_image_sources(case), *_get_label_sources(case)]
    return [source for source in sources if isinstance(source, str | Path)]


def _hash_source(source: Any) -> str:
    """Hash a file, a directory or a nibabel image."""
    if isinstance(source, str | Path):
        return hash_files([source, *_list_detached_files(Path(source))])
    voxels = np.ascontiguousarray(getattr(source, "dataobj", source))
    affine = np.asarray(getattr(source, "affine", None)).tolist()
    return hash_files([], hashlib.sha256(voxels.data).hexdigest(), voxels.shape, voxels.dtype, affine)


def _is_label_key(key: str) -> bool:
    return "label" in key or "values" in key


def hash_image(case: Case) -> str:
    """Hash the image of a case, and the entries that determine how it is read, such as the channel order."""
    entries = {key: value for key, value in case.items() if key not in (*DESCRIPTIVE_KEYS, "image")}
    reader_entries = {key: value for key, value in entries.items() if not _is_label_key(key)}
    return hash_files([], [_hash_source(source) for source in get_image_sources(case)], reader_entries)


def hash_label(case: Case) -> str:
    """Hash the label of a case, and the entries that determine what its values mean."""
    reader_entries = {key: value for key, value in case.items() if _is_label_key(key) and key != "label"}
    return hash_files([], [_hash_source(source) for source in _get_label_sources(case)], reader_entries)
