"""Describe everything in a workflow's config that can change a mask."""

import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigExpression, ConfigParser, ReferenceResolver

from ..storage.hashing import hash_files

# Every item that these refer to, directly or not, is part of the description.
ROOT_IDS = ("initialize", "evaluator", "run")
# The items that only locate files, select cases, write results or concern the machine. Weights are hashed separately.
IGNORED_IDS = frozenset(
    {"workflow", "bundle_root", "code", "ckpt_path", "weights", "dataset_dir", "output_dir", "datalist"}
    | {"case_plan", "results", "handlers", "resume", "overwrite", "report", "distributed"}
    | {"dataset::data", "dataloader::cases", "evaluator::val_handlers"}
)
# The same, as a top-level id or as an argument of any component.
IGNORED_NAMES = frozenset({"device", "sw_device", "num_workers", "memory_gb", "batch_size", "sw_batch_size", "_desc_"})
# An expression that refers to one of these would start the run, or would depend on the fingerprint itself.
UNRESOLVABLE_IDS = frozenset({"evaluator", "dataloader", "handlers", "case_plan"})


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain_data, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value))
    return value is None or isinstance(value, str | int | float | Path | torch.dtype)


def _describe_value(value: Any, ancestor_ids: tuple[int, ...] = ()) -> Any:
    """Convert a literal, or an object that a Python caller put in the config, to JSON. Files count by content."""
    if isinstance(value, str | Path):
        return hash_files([value]) if os.path.isfile(value) else str(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray | np.generic):
        return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, torch.dtype | type | ModuleType):
        return str(value)
    if id(value) in ancestor_ids:
        return "cycle"
    ancestor_ids = (*ancestor_ids, id(value))
    if isinstance(value, Mapping):
        return {str(key): _describe_value(item, ancestor_ids) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe_value(item, ancestor_ids) for item in value]
    if isinstance(value, FunctionType):
        code = value.__code__
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        constants = _describe_value([code.co_consts, value.__defaults__, closure], ancestor_ids)
        return [code.co_code.hex(), code.co_names, constants]
    return [type(value).__qualname__, _describe_value(getattr(value, "__dict__", None), ancestor_ids)]


class _ConfigWalker:
    """Follows references from `ROOT_IDS`.

    Attributes:
        descriptions: The description of each item that was reached, by config id.
    """

    def __init__(self, parser: ConfigParser, ignored_ids: Collection[str]) -> None:
        self.parser = parser
        self.ignored_ids = ignored_ids
        self.descriptions: dict[str, Any] = {}

    def visit(self, config_id: str, resolve: bool) -> None:
        if config_id not in self.descriptions and config_id in self.parser:
            self.descriptions[config_id] = None  # References may be circular.
            self.descriptions[config_id] = self._describe_item(config_id, self.parser[config_id], resolve)

    def _is_ignored(self, config_id: str) -> bool:
        return config_id in self.ignored_ids or config_id.rpartition("::")[2] in IGNORED_NAMES

    def _describe_item(self, config_id: str, item: Any, resolve: bool) -> Any:
        if self._is_ignored(config_id):
            return None
        if isinstance(item, dict):
            # MONAI does not instantiate a disabled component, so its arguments need not be valid.
            resolve = resolve and not item.get("_disabled_")
            keys = [key for key in item if not self._is_ignored(f"{config_id}::{key}")]
            return {str(key): self._describe_item(f"{config_id}::{key}", item[key], resolve) for key in keys}
        if isinstance(item, list):
            return [self._describe_item(f"{config_id}::{index}", entry, resolve) for index, entry in enumerate(item)]
        if not isinstance(item, str) or not item.startswith(("$", "@")):
            return _describe_value(item)

        referenced_ids = ReferenceResolver.match_refs_pattern(item)
        # The items of `initialize` and `run` are statements, which must not be executed again.
        is_statement = config_id.partition("::")[0] in ("initialize", "run")
        if resolve and ConfigExpression.is_expression(item) and not is_statement:
            if UNRESOLVABLE_IDS.isdisjoint(referenced_ids):
                value = self.parser.get_parsed_content(config_id)
                if _is_plain_data(value):
                    return _describe_value(value)
        for referenced_id in referenced_ids:
            self.visit(referenced_id, resolve)
        return item


def describe_config(parser: ConfigParser, resolve: bool = True, ignored_ids: Collection[str] = ()) -> dict[str, Any]:
    """Return, as JSON values by config id, the items on which the masks depend.

    Args:
        parser: The parser of an inference or evaluation workflow.
        resolve: Whether to replace each expression whose value is plain data by that value. A default and an equal
            override then have the same description, and "auto" has that of the value that it selects.
        ignored_ids: Items to omit in addition to `IGNORED_IDS`.
    """
    walker = _ConfigWalker(parser, {*IGNORED_IDS, *ignored_ids})
    for config_id in ROOT_IDS:
        walker.visit(config_id, resolve)
    return {config_id: value for config_id, value in walker.descriptions.items() if value is not None}
