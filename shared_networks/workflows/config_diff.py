"""Find the overrides in a merged config by comparing it with the bundle's unmodified one."""

from collections.abc import Iterator
from typing import Any

from .options import WORKFLOW_OPTIONS

KeyPath = tuple[str, ...]

MISSING = object()


def is_identical(first: Any, second: Any) -> bool:
    """Return whether two values are equal and of the same type, so that 1 differs from True and from 1.0."""
    return type(first) is type(second) and first == second


def _is_extended_dict(original: Any, modified: Any) -> bool:
    """Return whether `modified` keeps the keys and the `_target_` of `original`, rather than replacing it."""
    if not (isinstance(original, dict) and isinstance(modified, dict)):
        return False
    return original.keys() <= modified.keys() and original.get("_target_") == modified.get("_target_")


def _is_same_length_list(original: Any, modified: Any) -> bool:
    return isinstance(original, list) and isinstance(modified, list) and len(original) == len(modified)


def find_changes(original: Any, modified: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key path and the new value of each changed or added item, at the deepest level that identifies it."""
    if _is_extended_dict(original, modified):
        for key, value in modified.items():
            yield from find_changes(original.get(key, MISSING), value, (*key_path, key))
    elif _is_same_length_list(original, modified) and key_path[-1] not in WORKFLOW_OPTIONS:
        for index, value in enumerate(modified):
            yield from find_changes(original[index], value, (*key_path, str(index)))
    elif not is_identical(original, modified):
        yield key_path, modified
