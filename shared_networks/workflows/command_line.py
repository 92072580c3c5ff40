"""Recover the arguments of `python -m monai.bundle` that Fire has converted or MONAI has discarded."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fire.parser import DefaultParseValue

from .options import RAW_STRING_OPTIONS, WORKFLOW_OPTIONS


def _iterate_flags(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the unparsed value of each `--name value` and `--name=value`."""
    for argument, next_argument in zip(arguments, [*arguments[1:], "--"], strict=True):
        flag, separator, value = argument.partition("=")
        if not separator:
            value = next_argument
        if flag.startswith("--") and not value.startswith("--"):
            yield flag.lstrip("-").replace("-", "_"), value


def extract_raw_arguments(arguments: Sequence[str]) -> dict[str, str]:
    """Return the paths and names on a command line as typed, since Fire turns 2021_01 into 202101."""
    raw_values = {}
    for name, value in _iterate_flags(arguments):
        is_quoted = re.fullmatch(r"""(['"]).*\1""", value)
        is_list = name == "ckpt_path" and re.fullmatch(r"\[.*\]", value)
        if name in RAW_STRING_OPTIONS and name in WORKFLOW_OPTIONS and not is_quoted and not is_list:
            raw_values[name] = value
    return raw_values


def extract_config_paths(arguments: Sequence[str]) -> list[Path]:
    """Return the files in `--config_file`, which a `ConfigWorkflow` does not retain."""
    value = DefaultParseValue(dict(_iterate_flags(arguments)).get("config_file", "[]"))
    return [Path(value)] if isinstance(value, str) else [Path(element) for element in value]
