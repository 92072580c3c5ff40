"""JSON and YAML files. The readers reject duplicate keys."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError
from .atomic import write_bytes

YAML_MERGE_KEY = "<<"


class _StrictLoader(yaml.SafeLoader):
    """Rejects duplicate keys and reads every key as a string, so that `1.10` and `no` are preserved."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == YAML_MERGE_KEY:
                continue
            if key.value in names:
                raise ValueError(f"the key {key.value!r} occurs twice, again in line {key.start_mark.line + 1}")
            names.add(key.value)
            key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-4 as a string. Positive exponents stay strings, since 1e5 may be a patient id.
_StrictLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?\d+[eE]-\d+$"), "-0123456789")


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} occurs twice")
        content[key] = value
    return content


def write_json(path: Path, content: Any) -> None:
    """Write indented UTF-8 JSON atomically. Unsupported types, such as `Path`, become strings; NaN is an error."""
    text = json.dumps(content, indent=2, default=str, ensure_ascii=False, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def read_yaml(path: Path) -> Any:
    """Read a YAML file, raising `InputError` if it is unreadable or invalid."""
    try:
        return yaml.load(path.read_bytes(), _StrictLoader)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "in ").split())
        raise InputError(f"{path} is not valid YAML: {cause}. Correct it and save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    """Read a JSON file, raising `InputError` if it is unreadable or invalid."""
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_build_unique_dict)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it and save it as UTF-8.") from error


def read_config(path: Path) -> Any:
    """Read a file as JSON if its suffix is .json, and otherwise as YAML."""
    return read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)
