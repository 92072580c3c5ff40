"""Decide which cases this process segments."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow
from monai.data import Dataset

from ..datasets.cases import Case, as_case
from ..datasets.tasks import Task
from ..results.directory import ResultDirectory
from ..runtime.distributed import barrier, get_rank, get_world_size
from ..schemas.legacy_origin import COVERED_CONFIG_IDS, compute_legacy_model_hash
from ..storage.hashing import hash_files
from ..weights.files import Weights
from .config_fingerprint import describe_config


@dataclass(frozen=True)
class CasePlan:
    """The cases of a run.

    Attributes:
        cases: All of them, finished or not.
        local_cases: This process's shard of the unfinished ones.
    """

    cases: list[Case]
    local_cases: list[Case]


def _has_uncovered_overrides(parser: ConfigParser, is_evaluation: bool) -> bool:
    """Return whether the config differs from the bundle's in an item that records of format 1 do not cover."""
    config_directory = Path(parser.get_parsed_content("bundle_root"), "configs")
    filenames = ["train.json", "evaluate.json"] if is_evaluation else ["inference.json"]
    bundle_parser = ConfigParser()
    bundle_parser.read_config([config_directory / filename for filename in filenames])
    description = describe_config(parser, resolve=False, ignored_ids=COVERED_CONFIG_IDS)
    return description != describe_config(bundle_parser, resolve=False, ignored_ids=COVERED_CONFIG_IDS)


def plan_cases(
    dataset: Dataset,
    task: Task,
    results: ResultDirectory,
    weights: Sequence[Weights],
    settings: Sequence[Any] = (),
    context: int = 0,
    workflow: ConfigWorkflow | None = None,
) -> CasePlan:
    """Validate the output directory, skip the finished cases and shard the others. Every process must call this.

    Args:
        settings: The options that records of format 1 hashed, in their order.
        context: One more such option.
        workflow: The workflow whose config is fingerprinted. Without one, no earlier mask counts as up to date.
    """
    cases = [as_case(item, task) for item in dataset.data]
    if not cases:
        return CasePlan([], [])
    weights_paths = [member.path for member in weights]
    description = secrets.token_hex() if workflow is None else describe_config(workflow.parser)

    def get_legacy_model_hash() -> str | None:
        if workflow is None or not weights or _has_uncovered_overrides(workflow.parser, results.protocol is not None):
            return None
        return compute_legacy_model_hash(weights_paths, settings, context, weights[0].metadata.inference_config.context)

    unfinished_cases = results.plan(cases, hash_files(weights_paths, description), get_legacy_model_hash)
    barrier()  # no process writes before all have inspected the directory
    return CasePlan(cases, unfinished_cases[get_rank() :: get_world_size()])
