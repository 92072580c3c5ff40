"""The adapter for callers that create a workflow without `open_workflow`, such as MONAI's runner and MONAI Label.

They merge overrides into the config unchecked, so the config's `initialize` passes the result to `check_overrides`.
It is also where a training run's overrides are recorded and restored: a packed bundle does that with its embedded
code, whose version determines the format of settings.json.
"""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from ..errors import InputError
from .command_line import extract_config_paths, extract_raw_arguments
from .components import check_nested_id
from .config_diff import MISSING, find_changes, is_identical
from .process import is_monai_cli_process
from .resume import encode_overrides, restore_overrides
from .validation import CONFIG_FILES, get_config_paths, read_overlay, validate_overrides

RUN_IDS = {"train": "training", "evaluate": "evaluating", "inference": "inference"}


def _check_run_id(workflow: ConfigWorkflow, kind: str) -> None:
    # "train" is the section that defines the trainer: MONAI would instantiate it and exit without training.
    if workflow.run_id == "train" or workflow.run_id not in workflow.parser:
        raise InputError(f"The config has no run id {workflow.run_id!r}. Did you mean '{RUN_IDS[kind]}'?")


def _collect_overrides(parser: ConfigParser, bundle_parser: ConfigParser, kind: str) -> dict[str, Any]:
    overrides = {}
    for key_path, value in find_changes(bundle_parser.config, parser.config):
        if not key_path:
            raise InputError(
                f"The config lacks entries of {CONFIG_FILES[kind][-1]}. List the bundle's configs first in "
                "config_file, and your overlay last."
            )
        if key_path[0] not in ("_meta_", "overrides"):
            overrides["::".join(key_path)] = value
    if is_monai_cli_process():
        for path in extract_config_paths(sys.argv):
            read_overlay(path)  # raises on duplicate keys
        overrides |= {name: value for name, value in extract_raw_arguments(sys.argv).items() if name in bundle_parser}
    return overrides


def check_overrides(workflow: ConfigWorkflow | None, bundle_root: str, kind: str, wiring: ModuleType) -> None:
    """Validate the overrides in a workflow's config and, if that converts or adds a value, update the config.

    Args:
        workflow: The workflow being initialized, or None if the config is parsed without one.
        bundle_root: The bundle's directory.
        kind: "train", "evaluate" or "inference".
        wiring: The module that the config knows as `@code`.
    """
    if workflow is None:
        return
    _check_run_id(workflow, kind)
    parser = workflow.parser
    bundle_parser = ConfigParser()
    bundle_parser.read_config(get_config_paths(bundle_root, kind))

    overrides = _collect_overrides(parser, bundle_parser, kind)
    overrides = validate_overrides(overrides, bundle_parser.get(), parser.config)
    for config_id in overrides:
        if "::" in config_id:
            check_nested_id(config_id, bundle_parser, parser.config, vars(wiring).get)
    if kind == "train":
        if overrides.get("resume") is True:
            run_directory = Path(overrides.get("output_dir") or parser.get_parsed_content("output_dir"))
            overrides = restore_overrides(overrides, run_directory, bundle_parser.get)
        overrides["overrides"] = encode_overrides(overrides)

    if not all(is_identical(parser.get(config_id, MISSING), value) for config_id, value in overrides.items()):
        parser.update(overrides)
        parser.parse(reset=True)
