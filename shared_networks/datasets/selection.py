"""Select the cases to evaluate, so that by default none was used to train or select the weights."""

import hashlib
import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from .cases import Case
from .loading import compute_fingerprint, read_image
from .split_generation import find_official_test_cases
from .splits import SUBSETS, find_data_leakage, has_folds, raise_if_errors, read_split
from .tasks import Task
from .validation import build_validated_split, inspect_case, inspect_cases

logger = logging.getLogger("segbundle")


def hash_patient_id(patient_id: str) -> str:
    """Return the pseudonym under which weights files record a training patient."""
    return hashlib.sha256(patient_id.encode()).hexdigest()[:10]


def select_subset(
    cases: Sequence[Case], task: Task, split_file: Path | None, fold: int | None, subset: str, seed: int
) -> tuple[str, list[Case]]:
    """Return the name and the cases of a subset. "auto" means "test" or, if the split has no test cases, "val"."""
    if split_file and (fold is None or has_folds(split_file)):
        split, test_errors = read_split(split_file, cases, task, fold, required_subsets=["test"])
        if subset == "auto":
            subset = "test" if split["test"] or test_errors else "val"
        _, errors = read_split(split_file, cases, task, fold, SUBSETS if subset == "all" else [subset])
        raise_if_errors(errors + find_data_leakage(split, {}))
    else:
        inspect = partial(inspect_case, task=task, is_for_training=False)
        split = build_validated_split(cases, task, inspect, split_file, fold, seed)
        if subset == "auto":
            subset = "test" if fold is None and split["test"] else "val"
    selected = [case for name in SUBSETS if subset in (name, "all") for case in split[name]]
    if not selected:
        raise InputError(f"{split_file or 'The split'} has no '{subset}' cases. List some, or choose another --subset.")
    return subset, selected


def _is_split_applicable(split_file: Path, cases: Sequence[Case], task: Task, subset: str) -> bool:
    """Return whether the file's subset is non-empty and all of it is among `cases`."""
    split, errors = read_split(split_file, cases, task, None, ["test" if subset == "auto" else subset])
    if errors:
        return False
    if subset == "auto":
        return bool(split["test"] or split["val"])
    return bool(split.get(subset))


def _find_training_patients(
    cases: Sequence[Case], task: Task, patient_hashes: Collection[str], image_fingerprints: Collection[str]
) -> set[str]:
    """Return the patients of `cases` that the weights know, by their id or by the content of any of their scans."""
    patients = {case["patient"] for case in cases if hash_patient_id(case["patient"]) in patient_hashes}
    if image_fingerprints:
        other_cases = [case for case in cases if case["patient"] not in patients]
        # An unreadable case is reported when it is segmented.
        fingerprints, _ = inspect_cases(other_cases, lambda case: compute_fingerprint(read_image(case, task)))
        patients |= {case["patient"] for case in other_cases if fingerprints.get(case["case"]) in image_fingerprints}
    return patients


def _select_held_out_cases(
    cases: Sequence[Case], task: Task, find_training_patients: Callable[[Sequence[Case]], set[str]]
) -> tuple[str, list[Case], set[str]]:
    """Return the first that applies: the official test set, the patients not in the training set, or all cases.

    Returns:
        The subset's name, its cases, and the training patients among `cases` that were found on the way.
    """
    test_cases = find_official_test_cases(cases, task)
    if test_cases and not find_training_patients(_list_cases_of_same_patients(cases, test_cases)):
        return "test", test_cases, set()
    training_patients = find_training_patients(cases)
    unseen_cases = [case for case in cases if case["patient"] not in training_patients]
    if unseen_cases:
        return "unseen", unseen_cases, training_patients
    return "all", list(cases), training_patients


def _list_cases_of_same_patients(cases: Sequence[Case], selected: Sequence[Case]) -> list[Case]:
    patients = {case["patient"] for case in selected}
    return [case for case in cases if case["patient"] in patients]


def select_evaluation_cases(
    cases: Sequence[Case],
    task: Task,
    split_file: Path | None,
    fold: int | None,
    subset: str,
    seed: int,
    training_split_file: Path | None,
    training_patient_hashes: Collection[str],
    training_image_fingerprints: Collection[str] = (),
) -> dict[str, Any]:
    """Return the "cases" to evaluate, and "notes" on them for the summary.

    Args:
        cases: The labeled cases.
        task: Their task.
        split_file: The user's split file.
        fold: The cross-validation fold.
        subset: "auto", "all" or one of `SUBSETS`.
        seed: The seed of a generated split.
        training_split_file: The split.json beside the weights. It applies without `split_file`, if it names `cases`.
        training_patient_hashes: The `hash_patient_id` of each patient used to train or select the weights.
        training_image_fingerprints: The `compute_fingerprint` of each of their scans.
    """
    if (
        not split_file
        and training_split_file
        and training_split_file.is_file()
        and _is_split_applicable(training_split_file, cases, task, subset)
    ):
        split_file = training_split_file
        fold = None
    find_training_patients = partial(
        _find_training_patients,
        task=task,
        patient_hashes=training_patient_hashes,
        image_fingerprints=set(training_image_fingerprints),
    )
    is_training_set_known = bool(training_patient_hashes or training_image_fingerprints)
    if subset == "auto" and not split_file and fold is None:
        subset, selected, training_patients = _select_held_out_cases(cases, task, find_training_patients)
        if subset == "unseen" and not is_training_set_known:
            subset = "all"
    else:
        selected = list(cases)
        if split_file or fold is not None or subset in SUBSETS:
            subset, selected = select_subset(cases, task, split_file, fold, subset, seed)
        training_patients = find_training_patients(_list_cases_of_same_patients(cases, selected))
    logger.info("Evaluating %d of %d labelled cases (subset: %s).", len(selected), len(cases), subset)
    training_case_count: int | None = sum(case["patient"] in training_patients for case in selected)
    if training_case_count:
        logger.warning(
            "%d of them are of patients that the weights were trained or selected on: this is no test score.",
            training_case_count,
        )
    elif not is_training_set_known:
        training_case_count = None
        logger.warning("The weights do not record their training scans, so some of these cases may be among them.")
    return {"cases": selected, "notes": {"subset": subset, "cases_seen_in_training": training_case_count}}
