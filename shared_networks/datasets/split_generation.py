"""Generate splits and cross-validation folds: those that a dataset declares, or else seeded ones by patient."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..errors import InputError
from .case_type import Case
from .splits import SUBSETS, Split
from .tasks import Task

FOLD_COUNT = 5
TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.1


def _group_related_cases(cases: Sequence[Case], fingerprints: Mapping[str, str], seed: int) -> list[list[Case]]:
    """Group the cases that share a patient or an image, and return the groups in a seeded order.

    The order depends only on `seed` and the smallest patient id of each group. The union-find is written out because
    importing SciPy's DisjointSet would slow the start of `segbundle check`.
    """
    parents: dict[str, str] = {}

    def find_root(patient_id: str) -> str:
        while patient_id in parents:
            patient_id = parents[patient_id]
        return patient_id

    patient_by_fingerprint: dict[str, str] = {}
    for case in cases:
        fingerprint = fingerprints.get(case["case"], case["case"])
        first_patient_id = patient_by_fingerprint.setdefault(fingerprint, case["patient"])
        smaller_root, larger_root = sorted([find_root(first_patient_id), find_root(case["patient"])])
        if smaller_root != larger_root:
            parents[larger_root] = smaller_root
    groups = defaultdict(list)
    for case in cases:
        groups[find_root(case["patient"])].append(case)
    shuffled_roots = sorted(groups, key=lambda root: random.Random(f"{seed} {root}").random())
    return [groups[root] for root in shuffled_roots]


def _flatten_groups(groups: Sequence[list[Case]]) -> list[Case]:
    return sorted((case for group in groups for case in group), key=lambda case: case["case"])


def _require_unambiguous_patients(cases: Sequence[Case]) -> None:
    ambiguities = list(dict.fromkeys(case["ambiguity"] for case in cases if "ambiguity" in case))
    if ambiguities:
        raise InputError(
            f"Cannot tell which cases belong to one patient, so a split could leak. {ambiguities[0]} The dataset has "
            f"{len(ambiguities)} such group(s). State the patients in a manifest, and pass it instead of the "
            "directory: a CSV file with the columns case, image, label and patient, and paths relative to that file."
        )


def _find_straddling_cases(split: Split) -> list[Case]:
    """Return the cases that may belong to the patient of a case in another subset."""
    subsets_by_ambiguity = defaultdict(set)
    for subset, cases in split.items():
        for case in cases:
            if "ambiguity" in case:
                subsets_by_ambiguity[case["ambiguity"]].add(subset)
    all_cases = _flatten_groups(list(split.values()))
    return [case for case in all_cases if len(subsets_by_ambiguity[case.get("ambiguity", "")]) > 1]


def _filter_by_subset(cases: Sequence[Case], subset: str) -> list[Case]:
    """Return the cases that the dataset declares for `subset`. A dataset without training cases declares nothing."""
    if all(case.get("subset", "train") != "train" for case in cases):
        return list(cases) if subset == "train" else []
    return [case for case in cases if case.get("subset", "train") == subset]


def _find_published_split(cases: Sequence[Case], task: Task) -> Split | None:
    """Return the published split if both its subsets have cases here, and the dataset declares no other split."""
    published_subsets = task.get_published_subsets()
    if not {published_subsets.get(case["patient"]) for case in cases} >= {"train", "test"}:
        return None
    split: Split = {subset: [] for subset in SUBSETS}
    for case in cases:
        split[published_subsets.get(case["patient"], "train")].append(case)
    has_other_test_cases = _filter_by_subset(cases, "test") not in ([], split["test"])
    if has_other_test_cases or _filter_by_subset(cases, "val") or any("fold" in case for case in cases):
        return None
    return split


def find_official_test_cases(cases: Sequence[Case], task: Task) -> list[Case]:
    """Return the test cases that the dataset declares or else those of the published split, or [] without either."""
    if published_split := _find_published_split(cases, task):
        return published_split["test"]
    return _filter_by_subset(cases, "test")


def list_folds(cases: Sequence[Case]) -> list[int]:
    """Return the fold numbers that the dataset declares, or else those of a generated cross-validation."""
    declared_folds = {case["fold"] for case in cases if "fold" in case and case.get("subset") != "test"}
    return sorted(declared_folds or range(FOLD_COUNT))


def make_fold_split(cases: Sequence[Case], fingerprints: Mapping[str, str], fold: int, seed: int) -> Split:
    """Return one fold of a cross-validation. Its test cases are those that the dataset declares, if any."""
    test_cases = _filter_by_subset(cases, "test")
    development_cases = _flatten_groups([_filter_by_subset(cases, "train"), _filter_by_subset(cases, "val")])
    if any("fold" in case for case in development_cases):
        if fold not in list_folds(cases):
            raise InputError(f"fold is {fold}, but the dataset declares the folds {list_folds(cases)}. Choose one.")
        return {
            "train": [case for case in development_cases if case.get("fold") != fold],
            "val": [case for case in development_cases if case.get("fold") == fold],
            "test": test_cases,
        }
    _require_unambiguous_patients(development_cases)
    groups = _group_related_cases(development_cases, fingerprints, seed)
    if fold >= FOLD_COUNT or len(groups) < FOLD_COUNT:
        raise InputError(
            f"fold is {fold} and there are {len(groups)} patients. Folds run from 0 to {FOLD_COUNT - 1} and need "
            f"{FOLD_COUNT} patients."
        )
    return {
        "train": _flatten_groups([group for index, group in enumerate(groups) if index % FOLD_COUNT != fold]),
        "val": _flatten_groups(groups[fold::FOLD_COUNT]),
        "test": test_cases,
    }


def make_default_split(cases: Sequence[Case], fingerprints: Mapping[str, str], task: Task, seed: int) -> Split:
    """Return the split that the dataset declares, or the published one, or else 70, 10 and 20% of the patients.

    A dataset that declares only test cases is validated on 10% of its other patients, and one that declares folds but
    no validation cases on its first fold.
    """
    if published_split := _find_published_split(cases, task):
        return published_split
    split = {subset: _filter_by_subset(cases, subset) for subset in SUBSETS}
    if not split["val"] and any("fold" in case for case in split["train"]):
        return make_fold_split(cases, fingerprints, list_folds(cases)[0], seed)
    _require_unambiguous_patients(_find_straddling_cases(split))
    if split["val"]:
        return split
    _require_unambiguous_patients(split["train"])
    groups = _group_related_cases(split["train"], fingerprints, seed)
    test_count = max(round(TEST_FRACTION * len(groups)), 1) if len(groups) > 1 and not split["test"] else 0
    validation_count = max(round(VALIDATION_FRACTION * len(groups)), 1) if len(groups) - test_count > 1 else 0
    held_out_count = test_count + validation_count
    return {
        "train": _flatten_groups(groups[held_out_count:]),
        "val": _flatten_groups(groups[test_count:held_out_count]),
        "test": split["test"] or _flatten_groups(groups[:test_count]),
    }


def describe_split_origin(cases: Sequence[Case], task: Task, fold: int | None, seed: int) -> str:
    """Describe where `make_default_split`, or `make_fold_split` with a `fold`, takes each subset from."""
    if fold is None and _find_published_split(cases, task):
        return "the published split"
    seeded_origin = f"by patient, with split_seed {seed}"
    if fold is None and _filter_by_subset(cases, "val"):
        return "the dataset's own subsets"
    if any("fold" in case for case in cases):
        origin = f"the dataset's own fold {list_folds(cases)[0] if fold is None else fold}"
    elif fold is not None:
        origin = f"fold {fold} of {FOLD_COUNT}, {seeded_origin}"
    else:
        origin = f"generated {seeded_origin}"
    if _filter_by_subset(cases, "test"):
        return f"the dataset's own test set; validation: {origin}"
    return origin
