"""Content hashes."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import InputError


def _list_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(child for child in path.iterdir() if child.is_file())
    return [path]


def hash_files(paths: Iterable[str | Path], *parameters: Any) -> str:
    """Return 32 hexadecimal digits that depend on the contents of files, but not on their names.

    Args:
        paths: Files, or directories, whose files are hashed in sorted order without recursion.
        parameters: JSON-serializable values to include in the hash.
    """
    digest = hashlib.sha256(json.dumps(parameters, sort_keys=True, default=str).encode())
    for path in paths:
        for file_path in _list_files(Path(path)):
            try:
                with file_path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise InputError(f"{file_path} cannot be read: {error.strerror}.") from error
    return digest.hexdigest()[:32]
