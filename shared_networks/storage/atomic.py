"""Atomic file writes."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def _get_temporary_prefix(path: Path) -> str:
    """Return a prefix that identifies the target. It is a hash, since the name may already have the maximum length."""
    return "." + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a hidden temporary file that replaces `path` on success, so that `path` is never partially written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{_get_temporary_prefix(path)}{secrets.token_hex(6)}.partial")
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"could not be written: {error.strerror or error}", str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write a file atomically, creating its parent directories."""
    with open_atomic(path) as file:
        file.write(content)


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files of killed processes that were writing `path`.

    A process that is still writing `path` fails with `OSError`, so do not call this where writers may race.
    """
    for temporary_path in path.parent.glob(f"{_get_temporary_prefix(path)}*.partial"):
        temporary_path.unlink(missing_ok=True)
