"""Convert the option `label_values`, a label scheme or a mapping from structure names to values, to a scheme."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import InputError
from ..schemas.task import MAX_LABEL_VALUE, Task, format_value_list
from .label_names import find_class_index

LabelValues = str | int | Mapping[Any, Any] | None

MAPPING_SEPARATOR = re.compile(r"[=:]")


def parse_label_mapping(label_values: LabelValues) -> list[tuple[str, int]]:
    """Return the (name, value) pairs of a dictionary or of text such as "lv=1,rv=3", or [] for a scheme's name.

    The text may also be a JSON, YAML or Python dictionary. Either side of a pair may be the value.
    """
    if isinstance(label_values, Mapping):
        entries = [[str(key), str(value)] for key, value in label_values.items()]
    elif MAPPING_SEPARATOR.search(text := str(label_values)):
        parts = re.split(r"[,;\n]", re.sub(r"(?<=[=:]) *(\d+) +(?=\w)", r"\1,", text.strip(" \n'\"{}")))
        entries = [MAPPING_SEPARATOR.split(part) for part in parts if part.strip()]
    else:
        return []
    pairs = []
    for entry in entries:
        words = sorted((word.strip(" '\"") for word in entry), key=str.isdecimal)
        if len(words) != 2 or not words[0] or not words[1].isdecimal() or int(words[1]) > MAX_LABEL_VALUE:
            raise InputError(
                f"label_values has the entry '{'='.join(entry).strip()}', but each must pair a structure's name with "
                f"an integer up to {MAX_LABEL_VALUE}, as in liver=1,spleen=2."
            )
        pairs.append((words[0], int(words[1])))
    if not pairs:
        raise InputError("label_values is an empty mapping. Give each structure a value, as in liver=1,spleen=2.")
    return pairs


def format_label_values(task: Task, class_values: Sequence[int]) -> str:
    """Return the `label_values` to type for these values of the classes: a scheme's name or a quoted mapping."""
    for scheme, scheme_values in task.label_schemes.items():
        if scheme_values == list(class_values):
            return scheme
    pairs = sorted(zip(class_values, task.classes, strict=True))
    return '"' + ",".join(f"{name}={value}" for value, name in pairs) + '"'


def resolve_label_scheme(task: Task, label_values: LabelValues) -> str | None:
    """Return the label scheme, as `Task.get_value_to_class` takes it, for a value of the option `label_values`."""
    if label_values is None:
        return None
    pairs = parse_label_mapping(label_values)
    if not pairs:
        scheme = str(label_values)
        scheme = next((name for name in task.label_schemes if name.lower() == scheme.lower()), scheme)
        task.get_value_to_class(scheme)  # raises InputError for an unknown scheme
        return scheme

    values_by_class: dict[int, list[int]] = {index: [] for index in range(len(task.classes) + 1)}
    for name, value in pairs:
        values_by_class[find_class_index(name, task)].append(value)
    background_values = [value for value in values_by_class.pop(0) if value]
    invalid_classes = [task.classes[index - 1] for index, values in values_by_class.items() if len(values) != 1]
    if invalid_classes:
        raise InputError(
            f"label_values names {[name for name, _ in pairs]}, but must give exactly one value to each of "
            f"{task.classes}. Correct the entries for {invalid_classes}."
        )
    class_values = [values[0] for values in values_by_class.values()]
    if len({0, *class_values, *background_values}) <= len(class_values) + len(background_values):
        raise InputError(f"label_values is {dict(pairs)}, but each structure needs a distinct value above 0.")
    return format_value_list(class_values, background_values)
