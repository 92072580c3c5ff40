"""Parsers of option values. Each takes the option's name and value, and returns the typed value or raises."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..datasets.label_mappings import parse_label_mapping
from ..errors import InputError, require_choice

Parser = Callable[[str, Any], Any]

BOOLEAN_STRINGS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
DEVICE_PATTERN = re.compile(r"auto|cpu|mps|cuda(:\d+)?", re.IGNORECASE)


def _make_error(name: str, value: Any, expected: str) -> InputError:
    return InputError(f"{name} is {value!r}, but must be {expected}.")


def parse_bool(name: str, value: Any) -> bool:
    """Parse true/false, yes/no, on/off or 1/0, in any letter case."""
    text = str(value).lower()
    if text not in BOOLEAN_STRINGS:
        raise _make_error(name, value, "true or false")
    return BOOLEAN_STRINGS[text]


def _convert_to_float(value: Any) -> float:
    """Return NaN for booleans and for values that are not numbers."""
    if isinstance(value, bool):
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def make_number_parser(
    minimum: float, maximum: float = math.inf, integer: bool = False, exclude_minimum: bool = False
) -> Parser:
    """Return a parser of finite numbers in [minimum, maximum], or in (minimum, maximum] with `exclude_minimum`."""
    expected = "an integer" if integer else "a number"
    expected += f" above {minimum:g}" if exclude_minimum else f" from {minimum:g}"
    if maximum < math.inf:
        expected += f" to {maximum:.10g}"

    def parse_number(name: str, value: Any) -> float:
        number = _convert_to_float(value)
        is_in_range = math.isfinite(number) and minimum <= number <= maximum
        if not is_in_range or (exclude_minimum and number == minimum) or (integer and not number.is_integer()):
            raise _make_error(name, value, expected)
        return int(number) if integer else number

    return parse_number


def make_choice_parser(*choices: str) -> Parser:
    """Return a case-insensitive parser of the lowercase strings `choices`."""

    def parse_choice(name: str, value: Any) -> str:
        choice = str(value).lower()
        require_choice(name, choice, choices)
        return choice

    return parse_choice


def make_list_parser(element_parser: Parser, lengths: Sequence[int] = ()) -> Parser:
    """Return a parser of lists and comma-separated strings that have one of `lengths`, or any length by default."""
    expected = f"a list of {' or '.join(map(str, lengths)) or 'several'} values"

    def parse_list(name: str, value: Any) -> list[Any]:
        elements = re.split(r"\s*,\s*", value.strip("[]() ")) if isinstance(value, str) else value
        if not isinstance(elements, list | tuple) or (lengths and len(elements) not in lengths):
            raise _make_error(name, value, expected)
        return [element_parser(f"Each of {name}", element) for element in elements]

    return parse_list


def parse_text(name: str, value: Any) -> str:
    """Parse a non-empty string. Numbers are converted, since a name may consist of digits."""
    if isinstance(value, bool | list | tuple | dict) or value == "":
        raise _make_error(name, value, "one name")
    return str(value)


def parse_label_values(name: str, value: Any) -> str:
    """Parse the name of a label scheme, or a mapping from structure names to values, which becomes "lv=1,rv=3"."""
    pairs = parse_label_mapping(value)
    if not pairs:
        return parse_text(name, value)
    return ",".join(f"{structure.replace(',', ' ')}={label_value}" for structure, label_value in pairs)


def parse_dict(name: str, value: Any) -> dict[str, Any]:
    """Require a dictionary. Its entries are validated by the component that receives it."""
    if not isinstance(value, dict):
        raise _make_error(name, value, "a dictionary, such as '{}' for an empty one")
    return value


def parse_device(name: str, value: Any) -> Any:
    """Check the syntax of one or several comma-separated devices. `resolve_device` checks that a device exists."""
    if isinstance(value, str) and not all(DEVICE_PATTERN.fullmatch(part.strip()) for part in value.split(",")):
        raise _make_error(name, value, "auto, cpu, cuda, cuda:N or mps")
    return value


def parse_path(name: str, value: Any) -> Path:
    """Return a `Path`, which MONAI passes on unchanged, whereas it would rewrite every '#' in a string."""
    if not isinstance(value, str | Path) or value == "":
        raise _make_error(name, value, "a path, in quotes if it looks like a number")
    return Path(value).expanduser()


def parse_paths(name: str, value: Any) -> Path | list[Path]:
    """Parse one path or a list of paths."""
    if isinstance(value, list | tuple):
        return [parse_path(name, element) for element in value]
    return parse_path(name, value)


def parse_bool_or_path(name: str, value: Any) -> bool | str | Path:
    """Parse "auto", a boolean or a path."""
    if value == "auto":
        return "auto"
    if str(value).lower() in BOOLEAN_STRINGS:
        return parse_bool(name, value)
    return parse_path(name, value)
