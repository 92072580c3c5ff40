"""The record of the files that this package wrote to a directory. It alone decides what is replaced or deleted."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from ..errors import InputError
from ..schemas.file_record import FileRecord
from ..storage.atomic import write_bytes
from ..storage.hashing import hash_files

logger = logging.getLogger("segbundle")

RECORDS_SUBDIRECTORY = ".records"


def _hash_name(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:20]


class FileLedger:
    """Writes and deletes the output files of one directory, and never a file whose content it did not write.

    Each file has a separate record, so threads and processes may write different files concurrently.

    Args:
        output_directory: Contains all paths that are passed to the methods.
    """

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory

    def _get_relative_path(self, path: Path) -> str:
        return path.relative_to(self.output_directory).as_posix()

    def _get_record_path(self, path: Path) -> Path:
        filename = f"{_hash_name(self._get_relative_path(path))}.json"
        return self.output_directory / RECORDS_SUBDIRECTORY / "files" / filename

    def has_record(self, path: Path) -> bool:
        """Return whether a file was ever written to `path`, whatever is there now."""
        return self._get_record_path(path).exists()

    def is_unmodified(self, path: Path) -> bool:
        """Return whether `path` is a file with the content that was written to it."""
        if not path.is_file() or not self.has_record(path):
            return False
        return hash_files([path]) in FileRecord.read(self._get_record_path(path)).content_hashes

    def require_replaceable(self, path: Path) -> None:
        """Raise `InputError` if `path` exists and is not an unmodified output."""
        if path.exists() and not self.is_unmodified(path):
            raise InputError(
                f"{path} is not a recorded output, or was modified after it was written, and will not be replaced. "
                "Rename or delete it, or choose another output directory."
            )

    def register(self, path: Path, content_hashes: list[str]) -> None:
        """Record that `path` is an unmodified output whenever its hash is one of `content_hashes`."""
        FileRecord(self._get_relative_path(path), content_hashes).write(self._get_record_path(path))

    @contextmanager
    def stage(self, path: Path) -> Iterator[Path]:
        """Yield a hidden path to write to, and then record that file and move it to `path`.

        The record accepts the old and the new content before the move, so it is valid wherever the process is killed.
        """
        staging_path = path.with_name(f".{_hash_name(path.name)}.partial")
        try:
            yield staging_path
            self.require_replaceable(path)
            versions = [staging_path, path] if path.exists() else [staging_path]
            self.register(path, [hash_files([version]) for version in versions])
            staging_path.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        finally:
            staging_path.unlink(missing_ok=True)

    def write_bytes(self, path: Path, content: bytes) -> None:
        with self.stage(path) as staging_path:
            write_bytes(staging_path, content)

    def delete(self, path: Path) -> None:
        """Delete an output that is out of date. Any other file at `path` stays."""
        if self.is_unmodified(path):
            path.unlink()
        elif path.exists() and self.has_record(path):
            logger.warning("%s is not from this run. It is kept, because it was modified after it was written.", path)

    def back_up(self, paths: Iterable[Path]) -> None:
        """Rename outputs that have no record, as those of releases up to 0.3.0, since they may have been edited."""
        for path in paths:
            candidates = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
            backup_path = next(candidate for candidate in candidates if not candidate.exists())
            path.rename(backup_path)
            logger.warning(
                "%s has no record that shows it to be unmodified, and is kept as %s.", path, backup_path.name
            )
