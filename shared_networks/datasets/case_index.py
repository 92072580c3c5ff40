"""Look up cases by the identifiers that split files use."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from ..images.reader import get_image_stem
from .case_type import Case
from .tasks import Task


def _list_aliases(case: Case) -> set[str]:
    aliases = [
        case["case"],
        case["case"].split("/")[0],
        case["patient"],
        get_image_stem(Path(case["image"][0]).name),
        get_image_stem(Path(case.get("label", "")).name),
    ]
    if patient_number := re.search(r"\d+$", case["patient"]):
        aliases.append(str(int(patient_number[0])))
    return {alias.casefold() for alias in aliases if alias}


def _has_path_suffix(case: Case, relative_path: str) -> bool:
    """Return whether the path of the case's label or first image ends in `relative_path`."""
    parts = PureWindowsPath(relative_path).parts
    return any(Path(path).parts[-len(parts) :] == parts for path in (case["image"][0], case.get("label", "")))


class CaseIndex:
    """Finds cases by case id, patient id, patient number, file name or path."""

    def __init__(self, cases: Sequence[Case], task: Task) -> None:
        self.task = task
        self.case_by_id = {case["case"]: case for case in cases}
        self._cases_by_alias: dict[str, list[Case]] = defaultdict(list)
        for case in cases:
            for alias in _list_aliases(case):
                self._cases_by_alias[alias].append(case)

    def find_cases(self, entry: Any) -> list[Case]:
        """Return the cases that an entry of a split file names, or [] if it names none or several patients."""
        if isinstance(entry, dict):  # an item of a MONAI data list
            entry = entry.get("label") or entry.get("image")
            if isinstance(entry, list) and entry:
                entry = entry[0]
        if isinstance(entry, float) and entry.is_integer():
            entry = int(entry)
        if not isinstance(entry, str | int) or isinstance(entry, bool):
            return []
        identifier = str(entry).strip()
        if identifier in self.case_by_id:
            return [self.case_by_id[identifier]]
        matches = self._find_by_alias(identifier)
        if len(matches) > 1:
            matches = [case for case in matches if _has_path_suffix(case, identifier)] or matches
        return matches if len({case["patient"] for case in matches}) == 1 else []

    def _find_by_alias(self, identifier: str) -> list[Case]:
        if identifier.isdecimal() and identifier not in self._cases_by_alias:
            return self._cases_by_alias.get(identifier.lstrip("0") or "0", [])
        stem = re.sub(r"_slice_?\d+$", "", get_image_stem(PureWindowsPath(identifier).name))
        aliases = [identifier, stem]
        if "_" not in stem:  # with a suffix such as "_frame01" it names one case, not the patient
            aliases.append(self.task.get_patient_id(stem))
        for alias in aliases:
            if matches := self._cases_by_alias.get(alias.casefold()):
                return matches
        return []
