"""Read and validate a split into training, validation and test cases."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, format_error_list, format_suggestion
from ..storage.documents import read_json
from .case_index import CaseIndex
from .case_type import Case
from .split_files import parse_fold, parse_split_entries
from .tasks import Task

Split = dict[str, list[Case]]

SUBSETS = ("train", "val", "test")
DEFAULT_SPLIT_SEED = 1234
MAX_SUGGESTION_COUNT = 5  # each suggestion searches every case id


def _apply_entry(case: Case, entry: Any, path: Path) -> Case:
    """Return a copy of a case in which the split file at `path` overrides the dataset's own subset and fold."""
    case = case.copy()
    case.pop("subset", None)
    if isinstance(entry, dict) and entry.get("fold") is not None:
        case["fold"] = parse_fold(f"The entry of case {case['case']} in {path}", entry["fold"])
    return case


def _is_unlabeled_test_entry(entry: Any, subset: str) -> bool:
    """Return whether an entry is a scan without a label, as in the "test" list of a Decathlon data list."""
    if subset != "test":
        return False
    if isinstance(entry, dict):
        return "image" in entry and not entry.get("label")
    return isinstance(entry, str) and "imagesTs" in entry


def read_split(
    path: Path, cases: Sequence[Case], task: Task, fold: int | None, required_subsets: Sequence[str] = SUBSETS
) -> tuple[Split, list[str]]:
    """Return the split that a file lists, and its errors. Every entry of `required_subsets` must name a case."""
    index = CaseIndex(cases, task)
    split: Split = {subset: [] for subset in SUBSETS}
    errors: list[str] = []
    for subset, entries in parse_split_entries(path, read_json(path), fold, index).items():
        case_ids: set[str] = set()
        for entry in entries:
            if isinstance(entry, str) and not entry.strip():
                continue
            matches = index.find_cases(entry)
            if not matches and subset in required_subsets and not _is_unlabeled_test_entry(entry, subset):
                message = (
                    f"{path} lists {entry!r} under '{subset}', which is not the id of one labelled case or patient."
                )
                if len(errors) < MAX_SUGGESTION_COUNT:
                    message += format_suggestion(str(entry), index.case_by_id)
                errors.append(message)
            new_cases = [case for case in matches if case["case"] not in case_ids]
            if len(new_cases) < len(matches) and "slice" not in str(entry):  # TransUNet lists every slice of a case
                errors.append(f"{path} lists {entry!r} twice under '{subset}'. Keep one.")
            split[subset] += [_apply_entry(case, entry, path) for case in new_cases]
            case_ids.update(case["case"] for case in new_cases)
    return split, errors


def has_folds(path: Path) -> bool:
    """Return whether a split file is a list of cross-validation folds."""
    return isinstance(read_json(path), list)


def find_data_leakage(split: Split, fingerprints: Mapping[str, str]) -> list[str]:
    """Return an error for each patient and each image that is in two subsets. `fingerprints` is keyed by case id."""
    errors = {}
    subset_by_patient: dict[str, str] = {}
    first_occurrences: dict[str, tuple[str, str]] = {}
    for subset, cases in split.items():
        for case in cases:
            case_id = case["case"]
            patient_id = case["patient"]
            patient_subset = subset_by_patient.setdefault(patient_id, subset)
            fingerprint = fingerprints.get(case_id, case_id)
            first_subset, first_case_id = first_occurrences.setdefault(fingerprint, (subset, case_id))
            if patient_subset != subset:
                errors[patient_id] = (
                    f"Patient {patient_id} is in both '{patient_subset}' and '{subset}'. Keep the patient in one, "
                    "or, if these are two patients, name them in the 'patient' column of a manifest."
                )
            elif first_subset != subset:
                errors[case_id] = (
                    f"{first_case_id} in '{first_subset}' and {case_id} in '{subset}' are the same image. "
                    "Put both in one list."
                )
    return list(errors.values())


def raise_if_errors(errors: Sequence[str]) -> None:
    """Raise one InputError that lists each distinct message, if there are any."""
    unique_errors = list(dict.fromkeys(errors))
    if unique_errors:
        raise InputError(format_error_list(f"The data has {len(unique_errors)} problem(s):", unique_errors))
