"""The exception for invalid user input, and helpers that format its messages."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

MAX_LISTED_ERRORS = 200


class InputError(ValueError):
    """A file or option is invalid. The message names it, the cause and the remedy."""


def format_error_list(heading: str, errors: Sequence[str]) -> str:
    """Format error messages as a bulleted list, truncated to `MAX_LISTED_ERRORS` entries."""
    lines = [f"  - {error}" for error in errors[:MAX_LISTED_ERRORS]]
    if len(errors) > MAX_LISTED_ERRORS:
        lines.append(f"  - and {len(errors) - MAX_LISTED_ERRORS} more")
    return "\n".join([heading, *lines])


def format_suggestion(
    name: str, valid_names: Collection[str], synonyms: Mapping[str, Sequence[str]] | None = None
) -> str:
    """Return " Did you mean ...?" for an invalid name, or an empty string if no valid name is similar.

    Args:
        name: The invalid name.
        valid_names: The names that may be suggested.
        synonyms: Maps a name that other tools use to its equivalents here. Takes precedence over spelling.
    """
    if synonyms and name.lower() in synonyms:
        matches = [match for match in synonyms[name.lower()] if match in valid_names]
    else:
        matches = difflib.get_close_matches(name, list(valid_names), n=1, cutoff=0.5)
    if not matches:
        return ""
    return f" Did you mean {' or '.join(map(repr, matches))}?"


def require_choice(
    name: str, value: Any, choices: Collection[str], synonyms: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Raise `InputError` unless `value`, the value of the parameter `name`, is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        suggestion = format_suggestion(str(value), choices, synonyms)
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(choices)}.{suggestion}")


def find_user_error_message(error: BaseException | None) -> str | None:
    """Return the message of the first `InputError` or `OSError` in an exception chain, or None if there is none.

    MONAI wraps every exception that a config item or transform raises in a `RuntimeError`.
    """
    while error is not None:
        # Compared by name, because each packed bundle loads a separate copy of this module.
        if any(base.__name__ == InputError.__name__ for base in type(error).__mro__):
            return str(error)
        if isinstance(error, OSError) and error.strerror:
            return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
        error = error.__cause__
    return None
