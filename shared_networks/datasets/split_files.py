"""Parse the layouts of a split file: one object of lists, nnU-Net's list of folds, or one section per dataset."""

import re
from pathlib import Path
from typing import Any

from ..errors import InputError, format_suggestion
from .case_index import CaseIndex
from .path_terms import SUBSET_BY_KEY


def _select_fold(path: Path, folds: list[Any], fold: int | None) -> Any:
    if (fold is None and len(folds) > 1) or (fold or 0) >= len(folds):
        raise InputError(f"{path} holds {len(folds)} folds. Choose one with --fold, from 0 to {len(folds) - 1}.")
    return folds[fold or 0]


def _select_section(path: Path, content: dict[str, Any], fold: int | None, index: CaseIndex) -> dict[str, list[Any]]:
    matching_sections = []
    for section in content.values():
        if isinstance(section, dict):
            entries_by_subset = parse_split_entries(path, section, fold, index)
            if any(index.find_cases(entry) for entries in entries_by_subset.values() for entry in entries):
                matching_sections.append(entries_by_subset)
    if len(matching_sections) != 1:
        raise InputError(f"{path} must have one set of 'train', 'val' and 'test' lists that names these cases.")
    return matching_sections[0]


def parse_split_entries(path: Path, content: Any, fold: int | None, index: CaseIndex) -> dict[str, list[Any]]:
    """Return the unresolved entries of each subset, given the JSON `content` of the split file at `path`."""
    if isinstance(content, list) and content and all(isinstance(item, dict) for item in content):
        content = _select_fold(path, content, fold)
    if not isinstance(content, dict):
        raise InputError(f"{path} must be a JSON object with the lists 'train', 'val' and 'test'.")
    if not any(key.strip().lower() in SUBSET_BY_KEY for key in content):
        return _select_section(path, content, fold, index)

    entries_by_subset: dict[str, list[Any]] = {}
    for key, entries in content.items():
        subset = SUBSET_BY_KEY.get(key.strip().lower())
        if subset is None:
            if isinstance(entries, list) and any(map(index.find_cases, entries)):
                suggestion = format_suggestion(key, set(SUBSET_BY_KEY.values()))
                raise InputError(f"{path} lists cases under '{key}', which is not train, val or test.{suggestion}")
        elif subset in entries_by_subset:
            raise InputError(f"{path} has two '{subset}' lists. Keep one.")
        elif entries is None:
            entries_by_subset[subset] = []
        else:
            entries_by_subset[subset] = entries if isinstance(entries, list) else [entries]
    return entries_by_subset


def parse_fold(source: str, value: Any) -> int:
    """Parse the fold of an entry, such as 2, "2" or "2.0". `source` names the entry in an error message."""
    match = re.fullmatch(r"(?:fold[_ ]?)?(\d+)(?:[.,]0+)?", str(value).strip(), re.IGNORECASE)
    if not match:
        raise InputError(f"{source} has the fold {value!r}. Use integers from 0.")
    return int(match[1])
