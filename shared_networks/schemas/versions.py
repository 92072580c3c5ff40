"""Format versions of stored records."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage.documents import read_json


def check_format_version(path: Path, version: Any, max_version: int) -> None:
    """Raise `InputError` unless `version`, read from the file `path`, is an integer from 1 to `max_version`."""
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{path} has format version {version}, and this release reads up to version {max_version}. "
            "Upgrade the package."
        )


@contextmanager
def open_record(path: Path, max_version: int, record_name: str, remedy: str) -> Iterator[dict[str, Any]]:
    """Yield a JSON record whose "format" is supported. A missing or mistyped field in the block raises `InputError`."""
    content = read_json(path)
    try:
        check_format_version(path, content["format"], max_version)
        yield content
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a valid {record_name} ({error!r}). {remedy}") from error
