"""Validate a dataset and its split before training, and report every error at once."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from ..errors import InputError
from ..runtime.threads import get_cpu_count, prefetch_map
from .cases import Case
from .label_declaration import find_label_value_errors
from .loading import compute_fingerprint, read_aligned_label, read_image, require_ct_orientation
from .split_generation import make_default_split, make_fold_split
from .splits import Split, find_data_leakage, has_folds, raise_if_errors, read_split
from .tasks import Task

MAX_CONCURRENT_CASES = 4


def inspect_case(case: Case, task: Task, is_for_training: bool = True) -> str:
    """Read and validate a case's image and label, and return the image's fingerprint."""
    scan = read_image(case, task)
    if is_for_training:
        require_ct_orientation(scan, task)
    read_aligned_label(scan, case, task)
    return compute_fingerprint(scan)


def inspect_cases(cases: Sequence[Case], inspect: Callable[[Case], str]) -> tuple[dict[str, str], list[str]]:
    """Call `inspect` on every case. Return its results by case id, and the messages of the InputErrors it raised."""

    def try_inspect(case: Case) -> str | InputError:
        try:
            return inspect(case)
        except InputError as error:
            return InputError(str(error))  # without the traceback, which references the voxels

    results = prefetch_map(try_inspect, cases, min(get_cpu_count(), MAX_CONCURRENT_CASES) - 1)
    progress = tqdm(results, "Checking cases", len(cases), leave=False, disable=None)
    fingerprints = {}
    errors = []
    for case, result in zip(cases, progress, strict=True):
        if isinstance(result, InputError):
            errors.append(str(result))
        else:
            fingerprints[case["case"]] = result
    return fingerprints, errors


def build_validated_split(
    cases: Sequence[Case],
    task: Task,
    inspect: Callable[[Case], str],
    split_file: Path | None,
    fold: int | None,
    seed: int,
) -> Split:
    """Split the cases, and validate each case that the split uses.

    Args:
        cases: The labeled cases.
        task: Their task.
        inspect: Validates a case and returns its fingerprint.
        split_file: Lists the subsets. Without it they are generated.
        fold: The cross-validation fold. It selects from the folds of `split_file`, or else redivides the training
            and validation cases.
        seed: The seed of a generated split.

    Raises:
        InputError: Lists exchanged label values, every invalid case or entry of `split_file`, and data leakage.
    """
    split_errors: list[str] = []
    if split_file:
        split, split_errors = read_split(Path(split_file), cases, task, fold)
        listed_cases = {case["case"]: case for subset_cases in split.values() for case in subset_cases}
        fingerprints, case_errors = inspect_cases(list(listed_cases.values()), inspect)
        if fold is not None and not has_folds(Path(split_file)) and not split_errors:
            development_cases = split["train"] + split["val"]
            split_errors += find_data_leakage({"train": development_cases, "test": split["test"]}, fingerprints)
            split = make_fold_split(development_cases, fingerprints, fold, seed) | {"test": split["test"]}
    else:
        fingerprints, case_errors = inspect_cases(cases, inspect)
        if fold is None:
            split = make_default_split(cases, fingerprints, task, seed)
        else:
            split = make_fold_split(cases, fingerprints, fold, seed)
    if not split["train"] and not split_errors:
        split_errors.append(f"{split_file} has no training cases. List some under 'train'.")
    label_errors = find_label_value_errors(cases, task)
    raise_if_errors(label_errors + case_errors + split_errors + find_data_leakage(split, fingerprints))
    return split
