"""Groups of cases that a study reports separately, such as the tumor grades of BraTS."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ..datasets.cases import Case
from ..datasets.loading import get_image_sources
from ..errors import InputError
from ..storage.tables import read_csv_cells

NAME_MAPPING_FILENAME = "name_mapping.csv"


def _normalize_cell(text: str) -> str:
    """Ignore what typing or a spreadsheet changes: case, whitespace, a final period and leading zeros."""
    name = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return str(int(name)) if name.isdecimal() else name


def find_group_case_ids(group: str, cases: Sequence[Case], dataset_directory: Path) -> set[str]:
    """Return the cases that are in a directory named `group`, or share a row of a name_mapping.csv with that name."""
    case_ids = set()
    root = dataset_directory.parent if dataset_directory.is_file() else dataset_directory  # It may be a manifest.
    mapping_paths = {root / NAME_MAPPING_FILENAME}
    for case in cases:
        for parent in Path(get_image_sources(case)[0]).parents:
            if not parent.is_relative_to(root):
                break
            mapping_paths.add(parent / NAME_MAPPING_FILENAME)
            if parent != root and _normalize_cell(parent.name) == _normalize_cell(group):
                case_ids.add(case["case"])

    case_ids_by_name = {_normalize_cell(case["case"]): case["case"] for case in cases}
    mapping_rows = [row for path in sorted(mapping_paths) if path.is_file() for row in read_csv_cells(path)]
    for row in mapping_rows:
        names = {_normalize_cell(cell) for cell in row}
        if _normalize_cell(group) in names:
            case_ids |= {case_ids_by_name[name] for name in names if name in case_ids_by_name}

    if not case_ids:
        raise InputError(
            f"No case of {dataset_directory} is in the group {group}. Move its cases to a directory of that name, or "
            f"list them with that name in a {NAME_MAPPING_FILENAME}."
        )
    return case_ids
