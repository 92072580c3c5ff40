"""Score existing masks, written by any tool, against the labels of a dataset."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..datasets.cases import Case
from ..datasets.filenames import LABEL_SUFFIX, walk_image_files
from ..datasets.label_schemes import MAX_MISMATCH_DICE, compute_dice_matrices
from ..datasets.loading import read_image
from ..datasets.tasks import Task
from ..errors import InputError
from ..images.geometry import align_to_reference
from ..images.nifti import read_result_tag
from ..images.reader import get_image_stem
from ..runtime.threads import get_cpu_count, prefetch_map
from .directory import ResultDirectory
from .mask_values import (
    UndeclaredMaskValueError,
    count_value_overlaps,
    describe_better_values,
    list_structure_files,
    read_prediction,
)
from .measurements import MeasuredCase
from .outputs import PROBABILITIES, UNCERTAINTY

logger = logging.getLogger("segbundle")

PREDICTION_SUFFIX = re.compile(r"[_.\-](pred|prediction|trans)$", re.IGNORECASE)
MAX_WORKER_COUNT = 8
MIN_UNMATCHED_FRACTION = 0.5  # of the masks, before they are read again to test other values


def _index_case_names(cases: Sequence[Case], task: Task) -> dict[str, str]:
    """Map every name that a mask file may have to its case id. Later entries take precedence."""
    case_ids: dict[str, str] = {}
    if task.has_one_case_per_patient:  # For example, the mask of img0001 in BTCV is named case0001 by TransUNet.
        case_ids |= {case["patient"]: case["case"] for case in cases}
    for case in cases:
        if "label" in case and "/" not in case["case"]:
            case_ids[get_image_stem(Path(case["label"]).name)] = case["case"]
    case_ids |= {case["case"]: case["case"] for case in cases}
    return case_ids


def _generate_candidate_names(path: Path, mask_root: Path) -> Iterator[str]:
    """Yield the case names that a mask may refer to, from the longest relative path to the bare file name."""
    stem = get_image_stem(path.name)
    stem_without_suffix = PREDICTION_SUFFIX.sub("", LABEL_SUFFIX.sub("", stem)) or path.parent.name
    directories = path.relative_to(mask_root).parts[:-1]
    for start in range(len(directories) + 1):
        yield "/".join([*directories[start:], stem])
        yield "/".join([*directories[start:], stem_without_suffix])


def _match_masks_to_cases(
    mask_root: Path, cases: Sequence[Case], task: Task
) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return each case's mask files or directories of binary masks, by case id, and the files that match no case."""
    case_ids = _index_case_names(cases, task)
    image_paths = {os.path.abspath(path) for case in cases for path in case["image"]}
    paths = walk_image_files(mask_root, [], []) if mask_root.is_dir() else [mask_root]
    mask_paths = defaultdict(list)
    unmatched_paths = []
    for path in paths:
        if path.is_dir() or os.path.abspath(path) in image_paths:
            continue
        if read_result_tag(path) in (PROBABILITIES, UNCERTAINTY):
            continue
        matches = [case_ids[name] for name in _generate_candidate_names(path, mask_root) if name in case_ids]
        if matches:
            mask_paths[matches[0]].append(path)
        else:
            unmatched_paths.append(path)
    for directory in sorted({path.parent for path in unmatched_paths if mask_root.is_dir()}):
        names = [name for name in Path(os.path.abspath(directory)).parts[:-3:-1] if name in case_ids]
        if names and list_structure_files(directory, task):  # such as img0001/segmentations/liver.nii.gz
            mask_paths[case_ids[names[0]]].append(directory)
            unmatched_paths = [path for path in unmatched_paths if path.parent != directory]
    return dict(mask_paths), unmatched_paths


@dataclass(frozen=True)
class _MaskResult:
    """The outcome of scoring one mask.

    Attributes:
        measured: Its record and overlay, unless it failed.
        error_message: Why it failed.
        assumed_values: The class that each value was assumed to denote, unless the values are declared.
    """

    measured: MeasuredCase | None = None
    error_message: str = ""
    assumed_values: Mapping[int, int] | None = None

    @property
    def has_unmatched_structure(self) -> bool:
        """Whether a labeled class is mostly outside the mask's class of that name, or the mask has unknown values."""
        evaluation = self.measured and self.measured.record.evaluation
        if not evaluation or evaluation.confusion is None:
            return True
        return bool((np.diag(compute_dice_matrices([evaluation.confusion])[0])[1:] < MAX_MISMATCH_DICE).any())


def _score_mask(path: Path, case: Case, results: ResultDirectory, label_scheme: str | None) -> _MaskResult:
    try:
        prediction, assumed_values = read_prediction(path, case, results.task, label_scheme)
        scan = None
        if results.report or case["label"].lower().endswith(".seg.nrrd"):  # Such a label may lack the full grid.
            scan = read_image(case, results.task)
            prediction = replace(prediction, voxels=align_to_reference(prediction, scan), geometry=scan.geometry)
        return _MaskResult(results.measurer.measure_case(case, prediction, scan), assumed_values=assumed_values)
    except UndeclaredMaskValueError as error:
        return _MaskResult(error_message=str(error), assumed_values=case["values"])
    except InputError as error:
        return _MaskResult(error_message=str(error))


def _check_assumed_values(
    cases: Sequence[Case], mask_results: Sequence[_MaskResult], mask_paths: Mapping[str, list[Path]], task: Task
) -> None:
    """Raise InputError if the masks that declare no values fit other values far better than the assumed ones."""
    pairs = [(case, result) for case, result in zip(cases, mask_results, strict=True) if result.assumed_values]
    if not pairs or np.mean([result.has_unmatched_structure for _, result in pairs]) < MIN_UNMATCHED_FRACTION:
        return

    def try_count_overlaps(case: Case) -> np.ndarray | None:
        try:
            return count_value_overlaps(mask_paths[case["case"]][0], case, task)
        except InputError:
            return None  # The case is among the failures.

    counts = prefetch_map(try_count_overlaps, [case for case, _ in pairs], min(get_cpu_count(), MAX_WORKER_COUNT))
    overlaps = [case_counts for case_counts in counts if case_counts is not None]
    if overlaps and (message := describe_better_values(task, overlaps, pairs[0][1].assumed_values or {})):
        unknown_value_messages = [result.error_message for _, result in pairs if result.error_message]
        raise InputError("\n".join([*unknown_value_messages[:1], message]))


def score_masks(
    mask_root: Path,
    cases: Sequence[Case],
    required_cases: Sequence[Case] | None,
    results: ResultDirectory,
    label_scheme: str | None,
) -> None:
    """Score masks and write the tables of `results`.

    Args:
        mask_root: One mask file, or a directory that is searched recursively.
        cases: All labeled cases of the dataset.
        required_cases: The cases to score, each of which must have a mask. If None, every mask is scored and must
            match a case.
        results: The output directory, with a protocol.
        label_scheme: The label scheme of the masks' values, or None to detect it.
    """
    if not mask_root.exists():
        raise InputError(f"{mask_root} does not exist. Check the path.")
    results.overwrite_policy.check_aggregate_files()
    mask_paths, unmatched_paths = _match_masks_to_cases(mask_root, cases, results.task)
    if not mask_paths:
        raise InputError(
            f"Found no mask in {mask_root} that is named after a labeled case, such as {cases[0]['case']}.nii.gz."
        )

    failures = {}
    if required_cases is None:
        required_cases = [case for case in cases if case["case"] in mask_paths]
        for path in unmatched_paths:
            failures[path.name] = f"{path} is not named after any labeled case. Rename or remove it."
        unscored_count = len(cases) - len(required_cases)
        if unscored_count > 0:
            results.notes["labelled_cases_without_a_mask"] = unscored_count
            logger.warning(
                "%d labeled cases have no mask and are not scored. To require a list, set data_list_file_path.",
                unscored_count,
            )

    def score_case(case: Case) -> _MaskResult:
        if "problem" in case:
            return _MaskResult(error_message=case["problem"])
        paths = mask_paths.get(case["case"], [])
        if len(paths) != 1:
            return _MaskResult(
                error_message=f"{mask_root} contains {len(paths)} masks for this case, but must contain exactly one."
            )
        return _score_mask(paths[0], case, results, label_scheme)

    mask_results = list(prefetch_map(score_case, required_cases, min(get_cpu_count(), MAX_WORKER_COUNT)))
    _check_assumed_values(required_cases, mask_results, mask_paths, results.task)
    for case, result in zip(required_cases, mask_results, strict=True):
        if result.measured is None:
            failures[case["case"]] = result.error_message
        else:
            results.record_store.write_record(*result.measured)
    results.finish(required_cases, failures)
