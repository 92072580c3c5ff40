"""The record of one file that this package wrote, stored in `.records/files` of its output directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..storage.documents import write_json
from .versions import open_record

FORMAT_VERSION = 1


@dataclass(frozen=True)
class FileRecord:
    """The contents that identify a file as an unmodified output.

    Attributes:
        relative_path: The file, relative to the output directory.
        content_hashes: The hash of the latest content and, if that replaced an output, of the previous content.
    """

    relative_path: str
    content_hashes: list[str]

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT_VERSION, "path": self.relative_path, "hashes": self.content_hashes})

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_record(path, FORMAT_VERSION, "file record", "Delete it and run again.") as content:
            return cls(content["path"], content["hashes"])
