"""The cases that each workflow takes from `dataset_dir`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..datasets.cases import Case, apply_reader_options, find_cases
from ..datasets.label_declaration import declare_label_values, prepare_scored_cases
from ..datasets.label_mappings import LabelValues
from ..datasets.selection import select_evaluation_cases
from ..datasets.splits import SUBSETS, Split
from ..datasets.tasks import Task
from ..datasets.validation import build_validated_split
from ..training.cache import CaseCache
from ..training.metadata import get_training_fingerprints, get_training_patient_hashes
from ..training.run_directory import RunDirectory
from ..weights.files import Weights


def build_training_split(
    dataset_dir: Path | None,
    cache: CaseCache,
    run_directory: RunDirectory,
    split_file: Path | None,
    fold: int | None,
    seed: int,
    reader_options: Mapping[str, Any],
    label_values: LabelValues = None,
) -> Split:
    """The checked split of a dataset, saved with the run. Without a dataset the caller supplies the case lists."""
    if dataset_dir is None:
        return {subset: [] for subset in SUBSETS}
    cases = apply_reader_options(
        find_cases(dataset_dir, cache.task, labelled=True, skip=[run_directory.path]), cache.task, **reader_options
    )
    cases = declare_label_values(cases, cache.task, label_values)
    if run_directory.is_resuming and run_directory.split_path.exists():
        return build_validated_split(cases, cache.task, cache.get_fingerprint, run_directory.split_path, None, seed)
    split = build_validated_split(cases, cache.task, cache.get_fingerprint, split_file, fold, seed)
    run_directory.split = {subset: [case["case"] for case in members] for subset, members in split.items()}
    return split


def find_inference_cases(dataset_dir: Path | None, task: Task, reader_options: Mapping[str, Any]) -> list[Case]:
    if dataset_dir is None:
        return []
    return apply_reader_options(find_cases(dataset_dir, task), task, **reader_options)


def find_evaluation_cases(
    dataset_dir: Path | None,
    task: Task,
    weights: Sequence[Weights],
    split_file: Path | None,
    fold: int | None,
    subset: str,
    seed: int,
    reader_options: Mapping[str, Any],
    label_values: LabelValues = None,
) -> dict[str, Any]:
    cases = apply_reader_options(find_cases(dataset_dir, task, labelled=True), task, **reader_options)
    cases = prepare_scored_cases(cases, task, label_values, is_written=True)
    training_split_file = weights[0].path.with_name("split.json") if len(weights) == 1 else None
    return select_evaluation_cases(
        cases,
        task,
        split_file,
        fold,
        subset,
        seed,
        training_split_file,
        get_training_patient_hashes(weights),
        get_training_fingerprints(weights),
    )
